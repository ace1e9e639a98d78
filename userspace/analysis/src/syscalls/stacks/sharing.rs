//! Divides exact totals in the proportions of estimates, and loses nothing to rounding.

use std::collections::BTreeMap;

use cordon_model::syscalls::Wall;

use super::{BlockedTime, NamedStack};
use crate::syscalls::wall::scale;

/// A stack gets at most this many times what its samples stand for. Chance leaves a call's samples
/// a little short of its total, and they are stretched to cover it. But if they are far short, most
/// of the calls came from places that were too rare to be sampled, and no stack is to blame.
const MOST_STRETCH: u64 = 2;

/// What one row counts.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Figures {
    pub calls: u64,
    pub on_cpu_ns: u64,
    /// These two make up the blocked time.
    pub held_ns: u64,
    pub idle_ns: u64,
}

impl Figures {
    pub fn add(&mut self, other: &Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.on_cpu_ns = self.on_cpu_ns.saturating_add(other.on_cpu_ns);
        self.held_ns = self.held_ns.saturating_add(other.held_ns);
        self.idle_ns = self.idle_ns.saturating_add(other.idle_ns);
    }
}

impl From<BlockedTime> for Figures {
    fn from(time: BlockedTime) -> Self {
        Self {
            held_ns: time.held_ns,
            idle_ns: time.idle_ns,
            ..Self::default()
        }
    }
}

/// All the time of one program.
pub struct ProgramTime {
    /// Unknown without the scheduler's counts. Only the calls' own time is known then.
    on_cpu_ns: Option<u64>,
    held_ns: u64,
    idle_ns: u64,
}

/// The programs' own figures are rounded and clamped one by one, so they serve only as proportions.
pub fn share_among_programs(whole: &Wall, programs: &[Wall]) -> Vec<ProgramTime> {
    let share = |figure: fn(&Wall) -> Option<u64>| {
        let weights = programs.iter().map(|wall| figure(wall).unwrap_or(0));
        divide(figure(whole).unwrap_or(0), &weights.collect::<Vec<_>>())
    };
    let on_cpu = share(|wall| wall.on_cpu_ns);
    let held = share(Wall::held_up_ns);
    let idle = share(|wall| wall.idle_ns);
    let time_of = |index: usize| ProgramTime {
        on_cpu_ns: whole.on_cpu_ns.map(|_| on_cpu[index]),
        held_ns: held[index],
        idle_ns: idle[index],
    };
    (0..programs.len()).map(time_of).collect()
}

impl ProgramTime {
    /// Shrinks the calls' times if they come to more than the program's. Returns the time that is
    /// left between calls.
    pub fn share_among_calls(&self, mut calls: Vec<&mut CallShares>) -> Figures {
        let mut fit = |whole: u64, figure: fn(&mut Figures) -> &mut u64| {
            let times = calls.iter_mut().map(|call| *figure(&mut call.total));
            let division = Division::of(whole, &times.collect::<Vec<_>>(), 1);
            for (call, part) in calls.iter_mut().zip(division.parts) {
                *figure(&mut call.total) = part;
            }
            division.rest
        };
        Figures {
            calls: 0,
            on_cpu_ns: match self.on_cpu_ns {
                Some(on_cpu_ns) => fit(on_cpu_ns, |figures| &mut figures.on_cpu_ns),
                None => 0,
            },
            held_ns: fit(self.held_ns, |figures| &mut figures.held_ns),
            idle_ns: fit(self.idle_ns, |figures| &mut figures.idle_ns),
        }
    }
}

/// The samples of one system call at one stack.
#[derive(Default)]
pub struct StackSamples {
    /// How many calls those that were taken by count stand for, and how much CPU time.
    by_count: Figures,
    /// The very calls that were sampled only because they slept.
    by_sleep: Figures,
    /// The blocked time that the samples stand for.
    pub waits: Figures,
}

impl StackSamples {
    pub fn add_call(&mut self, weight: u16, cpu_ns: u64) {
        let calls = u64::from(weight.max(1));
        let sums = match weight {
            0 => &mut self.by_sleep,
            _ => &mut self.by_count,
        };
        sums.add(&Figures {
            calls,
            on_cpu_ns: cpu_ns.saturating_mul(calls),
            ..Figures::default()
        });
    }

    pub fn add(&mut self, other: &Self) {
        self.by_count.add(&other.by_count);
        self.by_sleep.add(&other.by_sleep);
        self.waits.add(&other.waits);
    }

    /// The calls that are known to have come from here, if no sample stands for them.
    fn unweighted_calls(&self) -> u64 {
        match self.by_count.calls {
            0 => self.by_sleep.calls,
            _ => 0,
        }
    }

    /// What so many calls from here would take.
    fn cpu_ns(&self, calls: u64) -> u64 {
        let sampled = match self.by_count.calls {
            0 => &self.by_sleep,
            _ => &self.by_count,
        };
        scale(calls, sampled.on_cpu_ns, sampled.calls)
    }
}

/// One system call of one program: its exact totals, and its samples.
#[derive(Default)]
pub struct CallShares<'a> {
    pub total: Figures,
    stacks: BTreeMap<NamedStack<'a>, StackSamples>,
}

/// The part of a system call's totals that goes to one stack, or to none.
pub struct StackShare<'a> {
    pub stack: Option<NamedStack<'a>>,
    pub figures: Figures,
}

impl<'a> CallShares<'a> {
    pub fn at(&mut self, stack: NamedStack<'a>) -> &mut StackSamples {
        self.stacks.entry(stack).or_default()
    }

    pub fn share_among_stacks(&self) -> Vec<StackShare<'a>> {
        let total = self.total;
        let share = |whole: u64, estimate: fn(&StackSamples) -> u64, stretch: u64| {
            let estimates: Vec<_> = self.stacks.values().map(estimate).collect();
            Division::of(whole, &estimates, stretch)
        };
        let held = share(total.held_ns, |at| at.waits.held_ns, MOST_STRETCH);
        let idle = share(total.idle_ns, |at| at.waits.idle_ns, MOST_STRETCH);
        let seen = share(total.calls, StackSamples::unweighted_calls, 1);
        let estimated = share(seen.rest, |at| at.by_count.calls, MOST_STRETCH);

        let mut calls = Vec::new();
        let mut cpu_weights = Vec::new();
        for (index, samples) in self.stacks.values().enumerate() {
            calls.push(seen.parts[index] + estimated.parts[index]);
            cpu_weights.push(samples.cpu_ns(calls[index]));
        }
        // A call with no stack is taken to cost what the average one does.
        let stackless_cpu_ns = scale(total.on_cpu_ns, estimated.rest, total.calls);
        let on_cpu = Division::of(total.on_cpu_ns - stackless_cpu_ns, &cpu_weights, u64::MAX);

        let mut shares = vec![StackShare {
            stack: None,
            figures: Figures {
                calls: estimated.rest,
                on_cpu_ns: stackless_cpu_ns + on_cpu.rest,
                held_ns: held.rest,
                idle_ns: idle.rest,
            },
        }];
        for (index, &stack) in self.stacks.keys().enumerate() {
            shares.push(StackShare {
                stack: Some(stack),
                figures: Figures {
                    calls: calls[index],
                    on_cpu_ns: on_cpu.parts[index],
                    held_ns: held.parts[index],
                    idle_ns: idle.parts[index],
                },
            });
        }
        shares
    }
}

/// A total in parts, which add up to it with the rest.
struct Division {
    parts: Vec<u64>,
    rest: u64,
}

impl Division {
    /// Each part is at most `stretch` times its estimate.
    fn of(whole: u64, estimates: &[u64], stretch: u64) -> Self {
        let divided = whole.min(sum(estimates).saturating_mul(stretch));
        Self {
            parts: divide(divided, estimates),
            rest: whole - divided,
        }
    }
}

/// It is the running total that is rounded, so the errors do not add up. If there is no weight at
/// all, the first part has everything.
fn divide(whole: u64, weights: &[u64]) -> Vec<u64> {
    let all_weight = sum(weights);
    let mut weight_so_far: u64 = 0;
    let mut given = 0;
    let mut parts = Vec::new();
    for &weight in weights {
        weight_so_far = weight_so_far.saturating_add(weight);
        let due = match all_weight {
            0 => whole,
            _ => scale(whole, weight_so_far, all_weight),
        };
        parts.push(due - given);
        given = due;
    }
    parts
}

fn sum(values: &[u64]) -> u64 {
    values.iter().copied().fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_add_up_whatever_the_weights() {
        assert_eq!(divide(10, &[1, 1, 0, 1]), [3, 3, 0, 4]);
        assert_eq!(divide(10, &[0, 0]), [10, 0]);
        assert_eq!(sum(&divide(u64::MAX, &[7, u64::MAX, u64::MAX])), u64::MAX);
    }

    #[test]
    fn a_few_samples_are_not_stretched_over_many_calls() {
        let nearly_all = Division::of(1000, &[600, 300], MOST_STRETCH);
        assert_eq!((nearly_all.parts, nearly_all.rest), (vec![666, 334], 0));
        let few = Division::of(1000, &[2], MOST_STRETCH);
        assert_eq!((few.parts, few.rest), (vec![4], 996));
    }
}
