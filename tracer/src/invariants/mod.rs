//! The probes of locks and reference counts, and which of them a target gets.
//!
//! Three front ends watch locks: the preload library in a command ([`preload`]), uprobes on
//! programs that it cannot enter ([`uprobes`]), and kprobes on the kernel ([`kernel`]). The last
//! two also count the calls that the user's rules name. All three send the lock events of
//! `abi/invariants.h`, which [`events`] turns into the steps that the checker takes. None of them
//! gives a verdict, and each says what it could not check. Beside them, [`waits`] reads what each
//! thread waits for, which needs no probe, and [`runtimes`] names the locks that none of them sees.

mod command;
mod doctor;
mod elf_symbols;
mod events;
mod kernel;
mod name_cache;
mod preload;
mod ring;
mod rules;
mod runtimes;
mod uprobes;
mod waits;

use cordon_model::Target;
use cordon_model::invariants::{Location, Rules};

use crate::core::bpf::Context;
use crate::core::error::Result;
use crate::core::feature::{Feature, FeatureOptions, Startup};
use crate::core::probe::Probe;
use command::CommandPlan;
pub use kernel::{KernelChecks, KernelLock};
use kernel::{KernelProbe, LogProbe};
use preload::PreloadProbe;
use runtimes::RuntimeFinder;
use uprobes::{ProbedLocks, UserProbe};
pub use waits::Watch;
use waits::{Family, WaitsProbe};

/// As a share of one core.
const DEFAULT_UPROBE_BUDGET: f64 = 0.25;
const OWN_LOCKS: &str = "the program's locks are its runtime's own, and not pthread's";

pub const FEATURE: Feature = Feature {
    name: "invariants",
    default_options: |target| Box::new(Options::new(Rules::default(), target)),
    examine: |checkup| checkup.details.extend(doctor::examine()),
    libraries: &[preload::LIBRARY],
};

/// How programs' locks are watched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UserLocks {
    /// By the preload library where it can load, and otherwise by uprobes.
    Auto,
    Uprobe,
    Off,
}

/// What to check.
pub struct Options {
    pub rules: Rules,
    /// A check that looks once attaches nothing, and sees only waits.
    pub watch: Watch,
    pub user_locks: UserLocks,
    pub kernel: Option<KernelChecks>,
    /// The share of one core that uprobes on locks may cost, if the user has given one.
    pub uprobe_budget: Option<f64>,
    /// Is given what a costly probe will cost, before it is attached, and then what it does cost.
    pub announce_cost: fn(&str),
}

impl Options {
    pub fn new(rules: Rules, target: &Target) -> Self {
        Self {
            rules,
            watch: Watch::UntilItEnds,
            user_locks: UserLocks::Auto,
            kernel: matches!(target, Target::All).then(KernelChecks::default),
            uprobe_budget: None,
            announce_cost: |_| {},
        }
    }

    /// Whether these leave out programs' locks, the kernel and counted calls alike.
    pub fn check_nothing(&self) -> bool {
        self.user_locks == UserLocks::Off && self.kernel.is_none() && self.rules.balances.is_empty()
    }

    /// The default protects a program that was at work before cordon came. Whoever starts a command
    /// under a checker, or asks for uprobes by name, wants all of the run checked.
    fn budget_for(&self, target: &Target) -> f64 {
        let is_wanted_whole =
            matches!(target, Target::Command(_)) || self.user_locks == UserLocks::Uprobe;
        match self.uprobe_budget {
            Some(budget) => budget,
            None if is_wanted_whole => f64::INFINITY,
            None => DEFAULT_UPROBE_BUDGET,
        }
    }

    fn look_once(&self, family: Family, startup: &mut Startup) {
        startup.events.extend([
            events::rules(self.rules.clone()),
            events::unchecked("the order and use of locks, which one look cannot show"),
            events::no_locks_to_watch("one look attaches nothing"),
        ]);
        let runtimes = RuntimeFinder::default();
        startup.probes.push(Box::new(runtimes.clone()));
        let waits = WaitsProbe::new(family, runtimes, Watch::Once);
        startup.probes.push(Box::new(waits));
    }
}

impl FeatureOptions for Options {
    fn name(&self) -> &'static str {
        FEATURE.name
    }

    fn needs_bpf(&self, target: &Target) -> bool {
        let preload_suffices = matches!(target, Target::Command(_))
            && self.kernel.is_none()
            && self.rules.balances.is_empty()
            && self.user_locks != UserLocks::Uprobe;
        !preload_suffices && self.watch != Watch::Once
    }

    fn attach(&self, target: &Target, context: &Context, startup: &mut Startup) -> Result<()> {
        let family = Family::of(target, &context.target)?;
        if self.watch == Watch::Once {
            self.look_once(family, startup);
            return Ok(());
        }

        let mut rules = self.rules.clone();
        if self.kernel.is_some() {
            rules.balances.push(rules::module_references());
        }
        let mut opening = vec![events::rules(rules.clone())];
        let mut probes: Vec<Box<dyn Probe>> = Vec::new();
        let runtimes = RuntimeFinder::default();
        if self.user_locks != UserLocks::Off {
            probes.push(Box::new(runtimes.clone()));
        }

        let locks = match (self.user_locks, target) {
            (UserLocks::Off, _) => ProbedLocks::None,
            (UserLocks::Auto, Target::All) => {
                opening.push(events::unchecked(
                    "programs' locks; name a narrower target, or give --user-locks uprobe",
                ));
                ProbedLocks::None
            }
            (UserLocks::Auto, Target::Command(words)) => {
                let plan = CommandPlan::of(&words[0]);
                if let Some(gap) = plan.gap {
                    opening.push(events::unchecked(gap));
                }
                if !plan.loads_library {
                    runtimes.notice_program(&words[0]);
                }
                if plan.has_own_locks {
                    // It may well have ended before the first look, and then it did not hang.
                    opening.push(events::watching_waits());
                    opening.push(events::no_locks_to_watch(OWN_LOCKS));
                }
                // Even a program that cannot load the library may start others that can.
                let preload =
                    PreloadProbe::new(plan.loads_library, family.newcomers(), runtimes.clone())?;
                probes.push(Box::new(preload));
                plan.for_uprobes.map_or(ProbedLocks::None, ProbedLocks::Of)
            }
            _ => ProbedLocks::Everywhere,
        };

        let locations = || rules.balances.iter().map(|rule| &rule.location);
        let has_program_rules = locations().any(|location| *location != Location::Kernel);
        let has_kernel_rules = locations().any(|location| *location == Location::Kernel);
        if has_program_rules || !matches!(locks, ProbedLocks::None) {
            let uprobes = UserProbe::attach(locks, runtimes.clone(), self, target, context)?;
            probes.push(Box::new(uprobes));
        }
        if self.kernel.is_some() {
            probes.push(Box::new(LogProbe::open()));
        }
        if has_kernel_rules {
            probes.push(Box::new(KernelProbe::attach(&rules, self, context)?));
        }
        if self.user_locks != UserLocks::Off && !matches!(target, Target::All) {
            probes.push(Box::new(WaitsProbe::new(family, runtimes, self.watch)));
        }

        startup.events.extend(opening);
        startup.probes.extend(probes);
        Ok(())
    }
}
