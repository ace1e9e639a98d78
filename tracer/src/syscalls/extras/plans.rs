//! Turns the model's table of parameters into the plans that `extras.h` follows.

use bytemuck::Zeroable;
use cordon_model::syscalls::parameters::{CopyRule, Count, Direction, Extent, Structure};
use cordon_model::{Arg, Op, Parameter, Prototype, Returns, Syscall};

use super::ExtrasLevel;
use crate::core::abi;

/// The plans of all calls. A call names its own by an index, which is 0 if it has none.
pub struct PlanTable {
    level: ExtrasLevel,
    plans: Vec<abi::plan>,
}

impl PlanTable {
    pub fn new(level: ExtrasLevel) -> Self {
        Self {
            level,
            plans: vec![abi::plan::zeroed()],
        }
    }

    /// Adds the plan of a call and those of its forms, and returns its index.
    pub fn add(&mut self, syscall: Syscall) -> u16 {
        let plan_for = |prototype| plan_of(&steps_of(syscall, prototype, self.level));
        let general = syscall.prototype();
        let mut plans = vec![plan_for(general)];
        if let Some(commands) = &general.commands {
            for form in &commands.forms {
                let plan = plan_for(&form.prototype);
                // A form that is not listed gets the general plan, and a short list is searched
                // sooner.
                if plan != plans[0] {
                    plans.push(abi::plan {
                        command: form.value,
                        ..plan
                    });
                }
            }
            plans[0].form_count = (plans.len() - 1) as u8;
            plans[0].command_position = commands.position as u8;
            plans[0].command = commands.mask;
        }
        if plans.iter().all(|plan| plan.step_count == 0) {
            return 0;
        }
        let index = self.plans.len() as u16;
        self.plans.extend(plans);
        index
    }

    /// The whole array `plans`.
    pub fn finish(mut self) -> Vec<abi::plan> {
        self.plans
            .resize(abi::MOST_PLANS as usize, abi::plan::zeroed());
        self.plans
    }
}

fn plan_of(steps: &[abi::step]) -> abi::plan {
    let mut plan = abi::plan::zeroed();
    plan.steps[..steps.len()].copy_from_slice(steps);
    plan.step_count = steps.len() as u8;
    plan.times = steps.iter().fold(0, |times, step| times | step.times);
    plan
}

/// What to gather for one form of a call.
pub fn steps_of(syscall: Syscall, prototype: &Prototype, level: ExtrasLevel) -> Vec<abi::step> {
    let mut steps = Vec::new();
    if level == ExtrasLevel::Nothing {
        return steps;
    }
    let signature = syscall.signature();
    let is_listing = level == ExtrasLevel::Everything;
    for (position, &parameter) in prototype.parameters.iter().enumerate() {
        let start = abi::step {
            position: position as u8,
            ..abi::step::zeroed()
        };
        if is_listing && parameter.is_descriptor() {
            steps.push(with_kind(start, abi::STEP_LINK_ARGUMENT, abi::AT_ENTRY));
        }
        let Some(rule) = parameter.copy_rule() else {
            continue;
        };
        let mut copy = copy_step(start, rule);
        if matches!(signature.args.get(position), Some(Arg::Path | Arg::Path2)) {
            if !is_listing {
                continue;
            }
            copy.kind = abi::STEP_MISSING_PATH as u8;
        } else if !is_listing && rule.extent == Extent::Message {
            copy.kind = abi::STEP_ADDRESSED_MESSAGE as u8;
        } else if !is_listing && !rule.is_essential {
            continue;
        }
        steps.push(copy);
        steps.extend(link_step(copy, parameter));
    }

    let after_success = |kind| with_kind(abi::step::zeroed(), kind, abi::AT_SUCCESS);
    if prototype.returns == Returns::NewDescriptor {
        steps.push(after_success(abi::STEP_LINK_RESULT));
    }
    // A listing names these as they are used.
    match signature.op {
        Op::Chdir if !is_listing => steps.push(after_success(abi::STEP_LINK_DIRECTORY)),
        Op::Exec if !is_listing => steps.push(after_success(abi::STEP_LINK_INHERITED)),
        _ => {}
    }
    steps
}

fn with_kind(step: abi::step, kind: abi::step_kind, times: abi::step_time) -> abi::step {
    abi::step {
        kind: kind as u8,
        times: times as u8,
        ..step
    }
}

fn copy_step(mut step: abi::step, rule: CopyRule) -> abi::step {
    let kind = match rule.extent {
        Extent::String { most } => {
            step.most_bytes = most;
            abi::STEP_STRING
        }
        Extent::Strings => abi::STEP_STRINGS,
        Extent::StringCount => abi::STEP_STRING_COUNT,
        Extent::Fixed(bytes) => {
            (step.unit_bytes, step.most_bytes) = (bytes, bytes);
            abi::STEP_BYTES
        }
        Extent::Counted { count, unit, most } => {
            let (source, position) = match count {
                Count::Argument(position) => (abi::COUNT_IN_ARGUMENT, position),
                Count::Bits(position) => (abi::COUNT_BITS_IN_ARGUMENT, position),
                Count::Behind(position) => (abi::COUNT_BEHIND_ARGUMENT, position),
                Count::Result => (abi::COUNT_IN_RESULT, 0),
            };
            (step.count, step.count_position) = (source as u8, position.into());
            (step.unit_bytes, step.most_bytes) = (unit, most);
            abi::STEP_BYTES
        }
        Extent::Message => abi::STEP_MESSAGE,
    };
    let times = match rule.direction {
        Direction::In => abi::AT_ENTRY,
        Direction::Out => abi::AT_SUCCESS,
        Direction::Both => abi::AT_ENTRY | abi::AT_SUCCESS,
        Direction::OutIfInterrupted => abi::AT_INTERRUPTION,
    };
    with_kind(step, kind, times)
}

/// For the descriptors in what `copy` copies, if it has any.
fn link_step(copy: abi::step, parameter: Parameter) -> Option<abi::step> {
    let Parameter::Pointer { to, .. } = parameter else {
        return None;
    };
    Some(match to {
        Structure::DescriptorPair => with_kind(copy, abi::STEP_LINK_PAIR, abi::AT_SUCCESS),
        Structure::PollFd => with_kind(copy, abi::STEP_LINK_POLLED, abi::AT_ENTRY),
        Structure::FdSet => with_kind(copy, abi::STEP_LINK_SELECTED, abi::AT_ENTRY),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::super::needs_registers;
    use super::*;

    #[test]
    fn every_plan_fits_in_the_kernels_tables() {
        for level in [ExtrasLevel::Essential, ExtrasLevel::Everything] {
            let mut table = PlanTable::new(level);
            for id in 0..abi::SYSCALL_IDS as u16 {
                table.add(Syscall(id));
            }
            assert!(table.plans.len() <= abi::MOST_PLANS as usize);
            for plan in &table.plans {
                assert!(u32::from(plan.form_count) <= abi::MOST_FORMS);
                for step in plan.steps {
                    assert!(u32::from(step.most_bytes) <= abi::MOST_STRING_BYTES);
                }
            }
        }
    }

    #[test]
    fn a_recording_gathers_nothing_more_for_the_hottest_calls() {
        let mut table = PlanTable::new(ExtrasLevel::Essential);
        let names = "read write pread64 close stat fstat newfstatat getdents64 lseek epoll_wait";
        for name in names.split(' ') {
            let syscall = Syscall::named(name).unwrap();
            assert_eq!(table.add(syscall), 0, "{name}");
            assert!(!needs_registers(syscall, ExtrasLevel::Essential), "{name}");
        }
    }
}
