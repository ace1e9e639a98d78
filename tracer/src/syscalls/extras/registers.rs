//! Which of a call's registers are worth keeping, beyond those that fill its fields.

use cordon_model::syscalls::parameters::Direction;
use cordon_model::{Arg, Call, MAX_ARGUMENTS, Op, Parameter, Prototype, Signature, Syscall};

use super::{ExtrasLevel, extras_of};

/// All that a call may have been given.
pub type Registers = [u64; MAX_ARGUMENTS];

/// Whether the kernel should put the registers in the call's record.
pub fn needs_registers(syscall: Syscall, level: ExtrasLevel) -> bool {
    let signature = syscall.signature();
    let is_needed = |position: usize, parameter: Parameter| match level {
        ExtrasLevel::Nothing => false,
        ExtrasLevel::Essential => is_essential(signature, position, parameter),
        ExtrasLevel::Everything => !is_in_field(signature, position) && !is_data(parameter),
    };
    let needs_any = |prototype: &Prototype| {
        let mut parameters = prototype.parameters.iter().enumerate();
        parameters.any(|(position, &parameter)| is_needed(position, parameter))
    };
    let general = syscall.prototype();
    let mut forms = general.commands.iter().flat_map(|commands| &commands.forms);
    needs_any(general) || forms.any(|form| needs_any(&form.prototype))
}

/// The address of a buffer or of a bulky output says little, and the hottest calls have no other
/// argument that their fields lack.
fn is_essential(signature: Signature, position: usize, parameter: Parameter) -> bool {
    let is_kept = signature
        .args
        .get(position)
        .is_some_and(|&arg| arg != Arg::Skip);
    let is_bulky_output = parameter
        .copy_rule()
        .is_some_and(|rule| rule.direction == Direction::Out && !rule.is_essential);
    !is_kept && !is_bulky_output && !is_data(parameter) && signature.op != Op::ReadDir
}

fn is_in_field(signature: Signature, position: usize) -> bool {
    matches!(
        signature.args.get(position),
        Some(Arg::Fd | Arg::Fd2 | Arg::Len | Arg::Offset | Arg::Flags)
    )
}

fn is_data(parameter: Parameter) -> bool {
    matches!(parameter, Parameter::DataIn { .. } | Parameter::DataOut)
}

/// Keeps the registers that tell something new. The call must have its paths and its result.
pub fn add_registers(call: &mut Call, registers: Registers) {
    let signature = call.syscall.signature();
    let general = call.syscall.prototype();
    let commands = general.commands.as_ref();
    let form = commands.and_then(|commands| commands.form(registers[commands.position]));
    let parameters = &form.map_or(general, |form| &form.prototype).parameters;

    for (position, &parameter) in parameters.iter().enumerate() {
        let register = registers[position];
        let tells_something = match parameter {
            Parameter::Unused => false,
            Parameter::Path => call.path_at(position).is_none(),
            // strace shows the address only if there is no data behind it.
            _ if is_data(parameter) => register == 0 || call.result.is_some_and(i64::is_negative),
            _ => !is_in_field(signature, position),
        };
        if tells_something {
            extras_of(call).registers[position] = Some(register);
        }
        if parameter == Parameter::SplitLong && position + 1 < MAX_ARGUMENTS {
            extras_of(call).registers[position + 1] = Some(registers[position + 1]);
        }
    }
}
