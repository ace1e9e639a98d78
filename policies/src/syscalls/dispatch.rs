//! Which rules are given each call.
//!
//! Most calls concern only a few of the rules. So each rule's definition says which it wants, and a
//! table that is made once has the set of rules for each system call. A rule may also ask for every
//! call for a while, as when any other call would end a run that it is following.

use cordon_model::{Op, Syscall};

/// The calls that a rule wants. With nothing named, it wants all.
#[derive(Clone, Copy)]
pub struct WantedCalls {
    pub ops: &'static [Op],
    pub names: &'static [&'static str],
    pub exchanges: bool,
}

impl WantedCalls {
    pub const ALL: Self = Self {
        ops: &[],
        names: &[],
        exchanges: false,
    };

    fn has(&self, op: Op, name: &str) -> bool {
        let wants_all = self.ops.is_empty() && self.names.is_empty() && !self.exchanges;
        // A stat of an empty path counts as an fstat.
        let may_be_wanted_fstat = op == Op::Stat && self.ops.contains(&Op::Fstat);
        wants_all || may_be_wanted_fstat || self.ops.contains(&op) || self.names.contains(&name)
    }
}

/// Some of the built-in rules, each by its place in their list. It yields them in that order.
#[derive(Clone, Copy, Default)]
pub struct RuleMask(u64);

impl RuleMask {
    pub const CAPACITY: usize = u64::BITS as usize;

    pub fn set(&mut self, place: usize, is_member: bool) {
        self.0 = self.0 & !(1 << place) | u64::from(is_member) << place;
    }
}

impl Iterator for RuleMask {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        if self.0 == 0 {
            return None;
        }
        let place = self.0.trailing_zeros() as usize;
        self.0 &= self.0 - 1;
        Some(place)
    }
}

/// What a rule asks to be told of for now, beside the calls that its definition names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Interest {
    pub in_every_call: bool,
    pub in_closed_files: bool,
}

impl Default for Interest {
    fn default() -> Self {
        Self {
            in_every_call: false,
            in_closed_files: true,
        }
    }
}

/// The built-in rules that want each system call, and each file that is done with.
pub struct Dispatch {
    by_syscall: Vec<RuleMask>,
    /// For an id that is beyond the table, as a damaged file may have.
    for_unknown_calls: RuleMask,
    for_every_call: RuleMask,
    for_closed_files: RuleMask,
    for_exchanges: RuleMask,
}

impl Dispatch {
    pub fn new(wanted: &[WantedCalls]) -> Self {
        let rules_for = |op: Op, name: &str| {
            let mut rules = RuleMask::default();
            for (place, calls) in wanted.iter().enumerate() {
                rules.set(place, calls.has(op, name));
            }
            rules
        };
        let for_unknown_calls = rules_for(Op::Other, "");
        let by_syscall = (0..Syscall::IDS as u16).map(Syscall).map(|syscall| {
            let name = syscall.known_name();
            name.map_or(for_unknown_calls, |name| {
                rules_for(syscall.signature().op, name)
            })
        });
        let mut dispatch = Self {
            by_syscall: by_syscall.collect(),
            for_unknown_calls,
            for_every_call: RuleMask::default(),
            for_closed_files: RuleMask::default(),
            for_exchanges: RuleMask::default(),
        };
        for (place, calls) in wanted.iter().enumerate() {
            dispatch.for_exchanges.set(place, calls.exchanges);
            dispatch.set_interest(place, Interest::default());
        }
        dispatch
    }

    pub fn for_call(&self, Syscall(id): Syscall) -> RuleMask {
        let listed = self.by_syscall.get(usize::from(id));
        let RuleMask(listed) = listed.unwrap_or(&self.for_unknown_calls);
        RuleMask(listed | self.for_every_call.0)
    }

    pub fn for_closed_file(&self) -> RuleMask {
        self.for_closed_files
    }

    pub fn for_exchanges(&self) -> RuleMask {
        self.for_exchanges
    }

    pub fn set_interest(&mut self, place: usize, interest: Interest) {
        self.for_every_call.set(place, interest.in_every_call);
        self.for_closed_files.set(place, interest.in_closed_files);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syscalls::rules::RULES;

    #[test]
    fn a_rule_gets_the_calls_that_it_names_or_asks_for() {
        let some = WantedCalls {
            ops: &[Op::Fstat],
            names: &["getppid"],
            exchanges: false,
        };
        let mut dispatch = Dispatch::new(&[some, WantedCalls::ALL]);
        let rules_for = |dispatch: &Dispatch, name| -> Vec<usize> {
            dispatch.for_call(Syscall::named(name).unwrap()).collect()
        };
        for name in ["fstat", "fstat64", "newfstatat", "getppid"] {
            assert_eq!(rules_for(&dispatch, name), [0, 1], "{name}");
        }
        assert_eq!(rules_for(&dispatch, "read"), [1]);
        assert!(dispatch.for_call(Syscall(u16::MAX)).eq([1]));

        let interest = Interest {
            in_every_call: true,
            in_closed_files: false,
        };
        dispatch.set_interest(0, interest);
        assert_eq!(rules_for(&dispatch, "read"), [0, 1]);
        assert!(dispatch.for_closed_file().eq([1]));
    }

    #[test]
    fn the_calls_that_rules_name_exist() {
        for name in RULES.iter().flat_map(|rule| rule.wants.names) {
            assert!(Syscall::named(name).is_some(), "{name}");
        }
    }
}
