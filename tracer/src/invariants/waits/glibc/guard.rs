//! The guard of a C++ function's static variable.
//!
//! The compiler calls `__cxa_guard_acquire` just before the initialiser, and a second thread sleeps in
//! there. libc++abi records the initialising thread in the guard. libstdc++ does not, so that thread is
//! known by a return address that follows such a call for this guard. No thread can be past the
//! variable while its guard is pending, so one that got beyond the call is in the initialiser. The
//! function may have been inlined in many places, and so it is the machine code that is searched.

use cordon_model::invariants::{Releasers, Wait};
use rustc_hash::FxHashMap;

use super::initialiser::{Initialisers, StackSign, is_same_function};
use super::machine_code::{LONGEST_CALL_BYTES, MachineCode};
use super::owners::{OwnerField, Owners};
use super::read_fields;
use super::site::{CallSite, FutexCaller, frames_at};
use crate::invariants::waits::view::ProcessView;

const ACQUIRE: &str = "__cxa_guard_acquire";
/// The first word of a guard that is pending and has waiters.
const GNU_AWAITED: u32 = 0x0001_0100;
const LLVM_AWAITED: u32 = 0x0000_0600;
const LLVM_OWNER_OFFSET: u64 = 4;

/// How far before a return address its function is searched.
const MOST_CODE_BYTES: u64 = 4096;
/// The guard's address is loaded no earlier than this before the call.
const MOST_SETUP_BYTES: u64 = 24;
/// An initialiser's own calls mostly lie this close behind it.
const MOST_INITIALISER_BYTES: u64 = 512;
/// How compilers skip the initialiser if the call gave 0, with and without optimisation. What
/// follows is the initialiser's first instruction.
const SKIPS_IF_DONE: [&[u8]; 6] = [
    b"\x85\xc0\x74",
    b"\x85\xc0\x0f\x84",
    b"\x83\xf8\x00\x74",
    b"\x83\xf8\x00\x0f\x84",
    b"\x85\xc0\x0f\x95\xc0\x84\xc0\x74",
    b"\x85\xc0\x0f\x95\xc0\x84\xc0\x0f\x84",
];

/// A waiter's own call of `__cxa_guard_acquire`.
struct AcquireCall {
    guard: u64,
    return_address: u64,
    callee: Option<u64>,
}

pub fn wait(
    process: &mut ProcessView,
    site: &CallSite,
    owners: &mut Owners,
    initialisers: &mut Initialisers,
) -> Option<Wait> {
    let futex = site.futex;
    if site.caller == FutexCaller::SyscallFunction && futex.expected == GNU_AWAITED {
        // A static or stripped libstdc++ has no name for the function.
        let function = &frames_at(process, *site.stack.addresses.get(1)?);
        let function = &function.last()?.function;
        if function != ACQUIRE && (futex.is_private || !function.contains("+0x")) {
            return None;
        }
        let releasers = gnu_releasers(process, site, initialisers);
        let releasers = releasers.unwrap_or_else(|| site.wakers.clone());
        return Some(wait_on(process, futex.address, releasers));
    }

    let guard = llvm_guard(process, site)?;
    let owner = OwnerField {
        lock: guard,
        address: guard + LLVM_OWNER_OFFSET,
        local_tid: process.memory.read_u32(guard + LLVM_OWNER_OFFSET)?,
        is_process_shared: false,
    };
    let mut wait = wait_on(process, guard, site.wakers.clone());
    owners.assign(process, site, owner, &mut wait);
    if let Releasers::Holders(holders) = &mut wait.releasers {
        holders[0].relation = "is initialising";
    }
    Some(wait)
}

fn wait_on(process: &mut ProcessView, guard: u64, releasers: Releasers) -> Wait {
    let name = process.variable(guard).map(|name| variable_of(&name));
    let what = match &name {
        Some(name) => format!("static variable `{name}`"),
        None => format!("the static variable with guard {guard:#x}"),
    };
    Wait {
        what,
        ..Wait::on_object("static-guard", guard, name, releasers)
    }
}

fn variable_of(guard: &str) -> String {
    let braced = guard.strip_prefix("{guard variable(");
    let name = braced.and_then(|rest| rest.strip_suffix(")}"));
    let name = name.or(guard.strip_prefix("guard variable for "));
    name.unwrap_or(guard).into()
}

/// All of libc++abi's guards share one condition, so the waiter's frames or code must tell which.
fn llvm_guard(process: &mut ProcessView, site: &CallSite) -> Option<u64> {
    if !site.is_in("pthread_cond_wait") {
        return None;
    }
    let addresses = &site.stack.addresses;
    // The preload library may stand between the two.
    let nearest = addresses.iter().take(site.inner_frames.len() + 4);
    let mut functions = nearest.map(|&address| frames_at(process, address));
    let at = functions.position(|frames| frames.last().is_some_and(|it| it.function == ACQUIRE))?;

    let end = *addresses.get(at + 1)?;
    let code = MachineCode::before(process, end, MOST_CODE_BYTES)?;
    let mut variables = code.variables(process, code.start..end).into_iter().rev();
    variables.find(|&address| read_fields(process, address) == Some([LLVM_AWAITED]))
}

fn gnu_releasers(
    process: &mut ProcessView,
    site: &CallSite,
    initialisers: &mut Initialisers,
) -> Option<Releasers> {
    let return_address = *site.stack.addresses.get(2)?;
    let code = MachineCode::before(process, return_address, LONGEST_CALL_BYTES)?;
    let call = AcquireCall {
        guard: site.futex.address,
        return_address,
        callee: code.callee(process, return_address),
    };
    let mut signs = FxHashMap::default();
    Some(initialisers.releasers(process, site, |process, index| {
        let stack = process.stack_of(index);
        let mut best = None;
        for &address in stack.addresses.iter().skip(1) {
            let sign = signs.entry(address);
            best = best.max(*sign.or_insert_with(|| call.sign_of(process, address)));
        }
        best
    }))
}

impl AcquireCall {
    /// What a frame with this return address shows.
    fn sign_of(&self, process: &mut ProcessView, address: u64) -> Option<StackSign> {
        let code = MachineCode::before(process, address, MOST_CODE_BYTES)?;
        let is_beside = is_same_function(process, address, self.return_address);
        if !is_beside && !code.mentions(process, code.start..address, self.guard) {
            return None;
        }
        if self.is_acquire(process, &code, address) {
            return None;
        }

        let earliest = address.saturating_sub(MOST_INITIALISER_BYTES);
        let mut ends = (earliest.max(code.start)..address).rev();
        let is_for_guard = |&end: &u64| {
            self.is_acquire(process, &code, end) && self.is_given_guard(process, &code, end)
        };
        let Some(acquired) = ends.find(is_for_guard) else {
            return Some(StackSign::Weak);
        };

        let after = code.bytes_from(acquired);
        let is_first_call = SKIPS_IF_DONE.iter().any(|skip| after.starts_with(skip))
            && (acquired + 1..address).all(|end| !code.ends_call(process, end));
        if is_first_call || is_on_one_line(process, acquired, address) {
            return Some(StackSign::Proof);
        }
        Some(StackSign::Likely)
    }

    fn is_given_guard(&self, process: &mut ProcessView, code: &MachineCode, end: u64) -> bool {
        let setup = end.saturating_sub(MOST_SETUP_BYTES)..end;
        end == self.return_address
            || code.mentions(process, setup.clone(), self.guard)
            || code.copied_argument(process, setup) == Some(self.guard)
    }

    fn is_acquire(&self, process: &mut ProcessView, code: &MachineCode, end: u64) -> bool {
        end == self.return_address
            || (self.callee.is_some() && code.callee(process, end) == self.callee)
    }
}

/// The second address may be in functions that were inlined on that line.
fn is_on_one_line(process: &mut ProcessView, call: u64, later: u64) -> bool {
    let frames = frames_at(process, call);
    let Some(declaration) = frames.first().filter(|frame| frame.line.is_some()) else {
        return false;
    };
    frames_at(process, later)
        .iter()
        .any(|frame| (&frame.function, frame.line) == (&declaration.function, declaration.line))
}
