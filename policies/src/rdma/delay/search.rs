//! Decides how much one device should send in all, so that the most gets through.
//!
//! A congested NIC has full send queues, and sends as fast as it can whatever is posted. So a delay
//! does nothing until posts fall below the goodput, and then the queues drain and the congestion
//! ends at once. Between that rate and the one at which congestion returns, the fabric can be in
//! either state. A delay that simply followed the counters would swing across that range for ever.
//! The [`Search`] finds its upper end once, and stays there:
//!
//! 1. *Watch.* With no delay, measure the goodput and the counters. That is the baseline.
//! 2. *Drain.* Aim below the baseline's goodput, until the counters ease.
//! 3. *Climb.* Aim a little above the baseline, and higher step by step, until they rise again.
//! 4. *Hold.* Drain once more, and stay at the step that had the best goodput.
//! 5. *Check.* Now and then, and when congestion returns, lift the delay and measure the baseline
//!    again. If it is the same, go back to holding: a little lower, if congestion came soon.
//!
//! If the counters do not ease, or no step beats the baseline, a delay is not the cure. The search
//! then rests with none, for twice as long each time.

use super::load::PortLoad;
use super::rest::Rest;

const SECOND_NS: u64 = 1_000_000_000;

pub const WATCH_ROUNDS: u32 = 4;
/// What a drain aims at, as a part of the baseline's goodput.
const DRAIN_PART: f64 = 0.8;
const MOST_DRAIN_ROUNDS: u32 = 8;
/// The delay of a sender with many threads takes some rounds more to slow it at all.
const MOST_ROUNDS_TO_SLOW: u32 = 6;
/// Each step of a climb aims this much higher than the last.
const STEP: f64 = 1.03;
const STEP_ROUNDS: u32 = 2;
/// Enough to climb from a twentieth of what the fabric can carry.
const MOST_STEPS: u32 = 100;
/// A delay must raise the goodput by this part, and by more than the baseline's own noise.
const LEAST_GAIN: f64 = 0.02;
const HOLD_ROUNDS: u32 = 2;
/// What is left of the aim, if congestion comes back this soon. Later, a drain costs less.
const RETREAT: f64 = 0.98;
const RETREAT_WITHIN_NS: u64 = 45 * SECOND_NS;
/// After this many holds in a row that soon failed, the search gives up.
const MOST_SHORT_HOLDS: u32 = 5;
const SHORT_HOLD_NS: u64 = 5 * SECOND_NS;
const FIRST_CHECK_NS: u64 = 15 * SECOND_NS;
const LONGEST_CHECK_NS: u64 = 60 * SECOND_NS;
const CHECK_ROUNDS: u32 = 2;
/// A hold only ever retreats, so it is searched for anew when it is this old.
const LONGEST_HOLD_NS: u64 = 600 * SECOND_NS;
/// Two baselines whose goodputs differ by less than this part are the same, as are those within
/// this many standard deviations.
const SAME_BASELINE: f64 = 0.05;
const SAME_DEVIATIONS: f64 = 3.0;

/// What all the senders of a device should post together.
#[derive(Clone, Copy)]
pub struct Aim {
    pub bytes_per_second: f64,
    pub queues: SendQueues,
}

/// While they are full, a sender's rate says nothing of how fast it could post.
#[derive(Clone, Copy, PartialEq)]
pub enum SendQueues {
    Empty,
    Full,
    /// Even after a round of draining.
    StillFull,
}

/// One device's search. It takes a step in each round.
#[derive(Default)]
pub struct Search {
    phase: Phase,
    /// The rounds since the last decision.
    window: PortLoad,
    baseline: PortLoad,
    rest: Option<Rest>,
    short_holds: u32,
}

#[derive(Clone, Copy, Default)]
enum Phase {
    #[default]
    Watch,
    /// With no `then`, a climb follows.
    Drain {
        rounds: u32,
        then: Option<Optimum>,
    },
    Climb {
        steps: u32,
        best: f64,
    },
    Hold {
        optimum: Optimum,
        since_ns: u64,
        so_far: PortLoad,
    },
    Check {
        optimum: Optimum,
        stage: CheckStage,
    },
}

/// The result of a climb.
#[derive(Clone, Copy)]
struct Optimum {
    bytes_per_second: f64,
    found_ns: u64,
    /// When congestion last came back by itself, or else `found_ns`.
    congested_ns: u64,
    check_after_ns: u64,
}

/// How far a check has come.
#[derive(Clone, Copy, PartialEq)]
enum CheckStage {
    /// While the queues fill, more is posted than gets through.
    Filling,
    Measuring,
    /// The baseline seems to have changed, which may be noise.
    Confirming,
}

impl Aim {
    /// The first of a search that starts from this baseline.
    pub fn to_drain(baseline: &PortLoad) -> Self {
        Self {
            bytes_per_second: baseline.goodput() * DRAIN_PART,
            queues: SendQueues::Full,
        }
    }

    fn to_send(bytes_per_second: f64) -> Self {
        Self {
            bytes_per_second,
            queues: SendQueues::Empty,
        }
    }
}

impl Search {
    /// `None` is no delay.
    pub fn aim(&self) -> Option<Aim> {
        match self.phase {
            Phase::Watch | Phase::Check { .. } => None,
            Phase::Drain { rounds: 0, .. } => Some(Aim::to_drain(&self.baseline)),
            Phase::Drain { .. } => Some(Aim {
                queues: SendQueues::StillFull,
                ..Aim::to_drain(&self.baseline)
            }),
            Phase::Climb { steps, .. } => {
                let factor = STEP.powf(steps.into());
                Some(Aim::to_send(self.baseline.goodput() * factor))
            }
            Phase::Hold { optimum, .. } => Some(Aim::to_send(optimum.bytes_per_second)),
        }
    }

    /// Goes back to watching, as when there is nobody to delay. A rest goes on.
    pub fn abandon(&mut self) {
        self.phase = Phase::Watch;
        self.window = PortLoad::default();
    }

    /// `was_delayed` says whether any sender had a delay in that round.
    pub fn advance(&mut self, round: &PortLoad, was_delayed: bool, now_ns: u64) {
        self.window.add(round);
        if self.window.rounds < self.phase.rounds() {
            return;
        }
        let load = std::mem::take(&mut self.window);
        let has_eased = load.has_eased_since(&self.baseline);
        self.phase = match self.phase {
            Phase::Watch => self.watch(load, now_ns),
            Phase::Drain { rounds, then } => self.drain(rounds + 1, then, &load, now_ns),
            // The senders want no more than the fabric takes.
            Phase::Climb { best, .. } if has_eased && !was_delayed => {
                if self.is_gain(best.max(load.goodput())) {
                    Phase::Watch
                } else {
                    self.give_up(now_ns)
                }
            }
            Phase::Hold { .. } if has_eased && !was_delayed => Phase::Watch,
            Phase::Climb { steps, best } if has_eased && steps < MOST_STEPS => Phase::Climb {
                steps: steps + 1,
                best: best.max(load.goodput()),
            },
            Phase::Climb { best, .. } => self.end_climb(best, now_ns),
            Phase::Hold {
                optimum,
                since_ns,
                so_far,
            } if has_eased => self.hold(optimum, since_ns, so_far, load, now_ns),
            Phase::Hold {
                optimum, since_ns, ..
            } => self.retreat(optimum, since_ns, now_ns),
            Phase::Check { optimum, stage } => self.check(optimum, stage, load, now_ns),
        };
    }

    fn watch(&mut self, load: PortLoad, now_ns: u64) -> Phase {
        let goes_on = |rest: Rest| !rest.is_over(&self.baseline, &load, now_ns);
        if !load.is_congested() || self.rest.is_some_and(goes_on) {
            return Phase::Watch;
        }
        self.baseline = load;
        Phase::draining_for(None)
    }

    fn drain(&mut self, rounds: u32, then: Option<Optimum>, load: &PortLoad, now_ns: u64) -> Phase {
        let has_slowed = load.goodput() < self.baseline.goodput() * DRAIN_PART.midpoint(1.0);
        let most_rounds = MOST_DRAIN_ROUNDS + if has_slowed { 0 } else { MOST_ROUNDS_TO_SLOW };
        if !load.has_eased_since(&self.baseline) {
            return if rounds < most_rounds {
                Phase::Drain { rounds, then }
            } else {
                self.give_up(now_ns)
            };
        }
        match then {
            Some(optimum) => Phase::Hold {
                optimum,
                since_ns: now_ns,
                so_far: PortLoad::default(),
            },
            None => Phase::Climb {
                steps: 1,
                best: 0.0,
            },
        }
    }

    fn end_climb(&mut self, best: f64, now_ns: u64) -> Phase {
        if !self.is_gain(best) {
            return self.give_up(now_ns);
        }
        Phase::draining_for(Some(Optimum {
            bytes_per_second: best,
            found_ns: now_ns,
            congested_ns: now_ns,
            check_after_ns: FIRST_CHECK_NS,
        }))
    }

    fn hold(
        &mut self,
        mut optimum: Optimum,
        since_ns: u64,
        mut so_far: PortLoad,
        load: PortLoad,
        now_ns: u64,
    ) -> Phase {
        if now_ns - since_ns >= SHORT_HOLD_NS {
            self.short_holds = 0;
            self.rest = None;
        }
        if now_ns - since_ns >= optimum.check_after_ns || load.has_fallen_silent_since(&so_far) {
            optimum.check_after_ns = (optimum.check_after_ns * 2).min(LONGEST_CHECK_NS);
            return Phase::checking(optimum);
        }
        so_far.add(&load);
        Phase::Hold {
            optimum,
            since_ns,
            so_far,
        }
    }

    fn retreat(&mut self, mut optimum: Optimum, since_ns: u64, now_ns: u64) -> Phase {
        if now_ns - since_ns < SHORT_HOLD_NS {
            self.short_holds += 1;
        }
        if self.short_holds >= MOST_SHORT_HOLDS {
            return self.give_up(now_ns);
        }
        if now_ns - optimum.congested_ns < RETREAT_WITHIN_NS {
            let lowest = self.baseline.goodput() * (1.0 + LEAST_GAIN);
            optimum.bytes_per_second = (optimum.bytes_per_second * RETREAT).max(lowest);
        }
        optimum.congested_ns = now_ns;
        Phase::checking(optimum)
    }

    fn check(&mut self, optimum: Optimum, stage: CheckStage, load: PortLoad, now_ns: u64) -> Phase {
        let change = (load.goodput() / self.baseline.goodput() - 1.0).abs();
        let is_same = change < SAME_BASELINE.max(self.baseline.noise() * SAME_DEVIATIONS);
        let still_helps = optimum.bytes_per_second > load.goodput();
        let is_fresh = now_ns - optimum.found_ns < LONGEST_HOLD_NS;
        let still_holds = load.is_congested() && is_same && still_helps && is_fresh;
        let stage = match stage {
            CheckStage::Filling => CheckStage::Measuring,
            _ if still_holds => return Phase::draining_for(Some(optimum)),
            CheckStage::Measuring => CheckStage::Confirming,
            CheckStage::Confirming => return self.watch(load, now_ns),
        };
        Phase::Check { optimum, stage }
    }

    fn is_gain(&self, goodput: f64) -> bool {
        goodput > self.baseline.goodput() * (1.0 + LEAST_GAIN.max(self.baseline.noise()))
    }

    fn give_up(&mut self, now_ns: u64) -> Phase {
        self.rest = Some(Rest::after(self.rest, now_ns));
        self.short_holds = 0;
        Phase::Watch
    }
}

impl Phase {
    fn draining_for(then: Option<Optimum>) -> Self {
        Self::Drain { rounds: 0, then }
    }

    fn checking(optimum: Optimum) -> Self {
        Self::Check {
            optimum,
            stage: CheckStage::Filling,
        }
    }

    /// How many rounds it measures before each decision.
    fn rounds(&self) -> u32 {
        match self {
            Self::Watch => WATCH_ROUNDS,
            Self::Drain { .. } => 1,
            Self::Climb { .. } => STEP_ROUNDS,
            Self::Hold { .. } => HOLD_ROUNDS,
            Self::Check { stage, .. } => match stage {
                CheckStage::Filling => 1,
                CheckStage::Measuring => CHECK_ROUNDS,
                CheckStage::Confirming => WATCH_ROUNDS,
            },
        }
    }
}
