//! Which rule each recent call counts for, so that none counts in two savings.
//!
//! Calls are numbered as they arrive, and a ring has a byte for each of the recent ones. Most rules
//! can claim only calls that are free. But a cause often shows later than its symptoms: the
//! resolver's files are read before the `connect` that needs them. So a rule that finds a cause
//! takes its calls over, and the rules that had them lose that share of their totals.

use cordon_analysis::ResolvedCall;

use super::context::HeldCall;

/// A call can be claimed until this many have followed it.
const REMEMBERED: u64 = 1 << 22;

/// Names a rule among those that run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClaimingRule(u8);

impl ClaimingRule {
    const NOBODY: Self = Self(0);
    /// Has a runtime's own calls, and those that a policy silenced. They are in no totals.
    pub const SILENCED: Self = Self(1);
    const FIRST_RULE: usize = 2;

    /// A policy has too few sequences to pass the limit.
    pub fn of_rule(index: usize) -> Self {
        Self(u8::try_from(Self::FIRST_RULE + index).expect("there are under 254 rules"))
    }
}

/// Some calls that one rule took over from another.
#[derive(Clone, Copy, Debug)]
pub struct Takeover {
    pub by: ClaimingRule,
    pub from: ClaimingRule,
    pub calls: u64,
    pub work_ns: f64,
}

/// The claimant of each recent call.
pub struct CallClaims {
    claimants: Vec<u8>,
    latest: u64,
    takeovers: Vec<Takeover>,
}

impl Default for CallClaims {
    fn default() -> Self {
        Self {
            claimants: vec![0; REMEMBERED as usize],
            latest: 0,
            takeovers: Vec::new(),
        }
    }
}

impl CallClaims {
    /// A new call has come, and takes the place of the oldest.
    pub fn begin(&mut self, call: &ResolvedCall) {
        let claimant = if call.is_runtimes_own {
            ClaimingRule::SILENCED
        } else {
            ClaimingRule::NOBODY
        };
        self.set(call.serial, claimant);
        self.latest = call.serial;
    }

    pub fn calls_so_far(&self) -> u64 {
        self.latest
    }

    pub fn is_free(&self, call: &HeldCall) -> bool {
        self.claimant(call.serial) == Some(ClaimingRule::NOBODY)
    }

    /// Claims all of the calls, or none if any is claimed already.
    pub fn claim(&mut self, calls: &[HeldCall], by: ClaimingRule) -> bool {
        if !calls.iter().all(|call| self.is_free(call)) {
            return false;
        }
        for call in calls {
            self.set(call.serial, by);
        }
        true
    }

    /// Claims the calls, whoever has them.
    pub fn take_over(&mut self, calls: &[HeldCall], by: ClaimingRule) {
        for call in calls {
            let Some(from) = self.claimant(call.serial) else {
                continue;
            };
            self.set(call.serial, by);
            if ![ClaimingRule::NOBODY, ClaimingRule::SILENCED, by].contains(&from) {
                let takeover = self.takeover(by, from);
                takeover.calls += 1;
                takeover.work_ns += call.work_ns;
            }
        }
    }

    pub fn takeovers(&self) -> &[Takeover] {
        &self.takeovers
    }

    fn takeover(&mut self, by: ClaimingRule, from: ClaimingRule) -> &mut Takeover {
        let is_same = |takeover: &Takeover| takeover.by == by && takeover.from == from;
        let index = self.takeovers.iter().position(is_same).unwrap_or_else(|| {
            self.takeovers.push(Takeover {
                by,
                from,
                calls: 0,
                work_ns: 0.0,
            });
            self.takeovers.len() - 1
        });
        &mut self.takeovers[index]
    }

    /// `None` for a call that is too old to be remembered.
    fn claimant(&self, serial: u64) -> Option<ClaimingRule> {
        let is_remembered = self.latest - serial < REMEMBERED;
        is_remembered.then(|| ClaimingRule(self.claimants[(serial % REMEMBERED) as usize]))
    }

    fn set(&mut self, serial: u64, ClaimingRule(number): ClaimingRule) {
        self.claimants[(serial % REMEMBERED) as usize] = number;
    }
}
