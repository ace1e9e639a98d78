//! Checks programs by uprobes: the locks of those that the preload library cannot enter, and rules'
//! functions.
//!
//! The kernel narrows a uprobe to one process or not at all. A trap in the C library would slow the
//! whole host, so a running target is probed process by process ([`running`]). A command's children
//! would be missed that way, so its files are probed whole, and the BPF programs leave out other
//! processes' calls. The uprobes on locks can cost more than the program does, so they have a
//! [`budget`].

mod budget;
mod cost;
mod cpu_use;
mod decoder;
mod files;
mod hooks;
mod running;

use std::collections::BTreeSet;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::SystemTime;

use aya::programs::UProbe;
use aya::programs::uprobe::UProbeLink;
use cordon_model::invariants::{Location, Rules};
use cordon_model::{Event, Syscall, Target};

use super::elf_symbols::ElfSymbols;
use super::events::{self, array};
use super::ring::{EventRing, detach};
use super::runtimes::RuntimeFinder;
use super::{Options, rules};
use crate::core::bpf::{Context, KernelBtf, embedded};
use crate::core::clock::monotonic_ns;
use crate::core::error::Result;
use crate::core::own_files::allow_most_files;
use crate::core::probe::{Probe, Sink};
use crate::core::target::BpfTarget;
use crate::core::threads::JoinOnDrop;
use crate::core::uprobe_cost::PERCENT;
use budget::LockProbes;
use decoder::UprobeDecoder;
use hooks::HookedFile;
pub use hooks::has_locks;
use running::RunningProcesses;

const RING_BYTES: u32 = 32 << 20;
/// The iterator over the threads that have waited long for a lock.
const STUCK_THREADS: &str = "cordon_stuck";

/// Whose locks the uprobes check.
pub enum ProbedLocks {
    None,
    /// Those of one static program.
    Of(ElfSymbols),
    Everywhere,
}

/// The uprobes on a target's locks, and on the functions that rules name.
pub struct UserProbe {
    programs: UprobePrograms,
    target: Arc<BpfTarget>,
    /// The probes of rules on whole files, for a target that has yet to start.
    whole_files: Vec<UProbeLink>,
    /// Or else the processes of a target that was running.
    running: Option<RunningProcesses>,
}

/// The loaded programs, and what comes of attaching and reading them.
struct UprobePrograms {
    ring: EventRing,
    decoder: UprobeDecoder,
    /// `None` if only rules are checked.
    locks: Option<LockProbes>,
    /// Until they go over their budget.
    checks_locks: bool,
    /// Events for the next drain, such as what is and is not checked.
    pending: Vec<Event>,
}

impl UserProbe {
    pub fn attach(
        locks: ProbedLocks,
        runtimes: RuntimeFinder,
        options: &Options,
        target: &Target,
        context: &Context,
    ) -> Result<Self> {
        let is_running = matches!(target, Target::Processes(_) | Target::Cgroup(_));
        let pids = match target {
            Target::Processes(_) => context.target.processes.all(),
            _ => context.target.cgroup_processes(),
        };
        let rule_files = find_rule_files(&options.rules, target, &pids)?;
        let checks_locks = !matches!(locks, ProbedLocks::None);
        let budget = options.budget_for(target);
        (options.announce_cost)(&describe_cost(checks_locks, is_running, budget));

        let mut ring = load(checks_locks, !rule_files.is_empty(), context)?;
        let start = || LockProbes::start(&mut ring.object, budget, options.announce_cost);
        let lock_probes = checks_locks.then(start).transpose()?;
        let mut probe = Self {
            programs: UprobePrograms {
                ring,
                locks: lock_probes,
                decoder: UprobeDecoder::new(
                    !is_running,
                    context.target.processes.named.clone(),
                    runtimes,
                ),
                checks_locks,
                pending: Vec::new(),
            },
            target: context.target.clone(),
            whole_files: Vec::new(),
            running: None,
        };
        if !rule_files.is_empty() {
            let detail = "the programs' functions that rules name, by uprobes";
            probe.programs.pending.push(events::active("rules", detail));
        }

        if is_running {
            probe.attach_to_processes(&pids, rule_files)?;
        } else {
            probe.attach_to_files(&rule_files, &find_lock_files(locks, target))?;
        }
        Ok(probe)
    }

    fn attach_to_processes(&mut self, pids: &[u32], rule_files: Vec<HookedFile>) -> Result<()> {
        // No command will inherit the higher limit.
        let _ = allow_most_files();
        let programs = &mut self.programs;
        self.running = Some(RunningProcesses::attach(pids, rule_files, programs)?);
        Ok(())
    }

    fn attach_to_files(
        &mut self,
        rule_files: &[HookedFile],
        lock_files: &[HookedFile],
    ) -> Result<()> {
        if self.programs.checks_locks {
            let are_found = lock_files.iter().any(HookedFile::has_hooks);
            self.programs
                .report_locks(lock_files, are_found, "the target");
        }
        for file in rule_files {
            file.attach(&mut self.programs.ring.object, None, &mut self.whole_files)?;
        }
        for file in lock_files {
            self.programs.attach_to_locks(file, None)?;
        }
        Ok(())
    }

    /// Reports the processes that came and went between two rounds.
    fn end_round(&mut self, sink: Sink) {
        let ended = self.programs.decoder.end_round();
        if let Some(running) = &self.running {
            running.report_missed(&ended, sink);
        }
    }
}

impl UprobePrograms {
    fn report_locks(&mut self, files: &[HookedFile], are_found: bool, whose: &str) {
        if files.iter().any(|file| hooks::hides_spinlocks(&file.elf)) {
            self.report_gap("pthread spinlocks, whose first instruction takes no uprobe");
        }
        if are_found {
            let detail = "pthread locks, by uprobes";
            self.pending.push(events::active("uprobes", detail));
        } else {
            self.report_gap(format!(
                "the locks of {whose}, which has no symbols of glibc's locks"
            ));
        }
    }

    fn attach_to_locks(&mut self, file: &HookedFile, pid: Option<u32>) -> Result<()> {
        match &self.locks {
            Some(locks) => locks.attach(file, &mut self.ring.object, pid),
            None => Ok(()),
        }
    }

    fn report_overrun(&mut self, sink: Sink) {
        if self.checks_locks
            && let Some(overrun) = self.locks.as_ref().and_then(LockProbes::overrun)
        {
            self.checks_locks = false;
            sink(events::unchecked(overrun));
            // Nothing would show that a stuck thread had gone on.
            self.decoder.decode_stuck(&[], sink);
        }
    }

    fn report_gap(&mut self, what: impl Into<String>) {
        self.pending.push(events::unchecked(what));
    }

    /// The processes that the target has now.
    fn members(&mut self, target: &BpfTarget) -> Result<Vec<u32>> {
        if !target.is_inherited() {
            return Ok(target.cgroup_processes());
        }
        // The iterator writes a pid for each thread.
        let pids: BTreeSet<u32> = array(&self.ring.object.iterate("cordon_census")?).collect();
        Ok(pids.into_iter().collect())
    }
}

impl Probe for UserProbe {
    fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        Some(self.programs.ring.wake_fd())
    }

    fn drain(&mut self, sink: Sink) -> Result<()> {
        for event in self.programs.pending.drain(..) {
            sink(event);
        }
        self.programs.report_overrun(sink);
        let UprobePrograms { ring, decoder, .. } = &mut self.programs;
        ring.read(sink, |record, sink| decoder.decode(record, sink))
    }

    fn round(&mut self, sink: Sink) -> Result<()> {
        self.drain(sink)?;
        if self.programs.checks_locks {
            let stuck = self.programs.ring.object.iterate(STUCK_THREADS)?;
            self.programs.decoder.decode_stuck(&stuck, sink);
        }
        self.end_round(sink);

        if let Some(running) = &mut self.running {
            let pids = self.programs.members(&self.target)?;
            running.follow(&pids, &mut self.programs)?;
        }
        self.programs.ring.report_skipped_waits(sink)
    }

    /// Nothing is read once probes begin to go: a lock whose release was missed would look held.
    fn finish(&mut self, sink: Sink) -> Result<()> {
        self.drain(sink)?;
        self.end_round(sink);
        self.programs.decoder.finish(sink);

        detach(match self.running.take() {
            Some(running) => running.into_links(),
            None => std::mem::take(&mut self.whole_files),
        });
        self.programs.ring.report_skipped_waits(sink)
    }

    fn take_cleanup(&mut self) -> Option<JoinOnDrop> {
        self.programs.locks.take().map(LockProbes::remove)
    }

    fn census(&mut self) -> Result<Option<usize>> {
        self.programs.ring.census()
    }
}

fn find_rule_files(rules: &Rules, target: &Target, pids: &[u32]) -> Result<Vec<HookedFile>> {
    let mut found = Vec::new();
    for (index, rule) in rules.balances.iter().enumerate() {
        if rule.location != Location::Kernel {
            let path = files::of_rule(rule, target, pids)?;
            found.push(HookedFile::for_rule(index, rule, &path)?);
        }
    }
    Ok(found)
}

/// For a target that has yet to start.
fn find_lock_files(locks: ProbedLocks, target: &Target) -> Vec<HookedFile> {
    match locks {
        ProbedLocks::None => Vec::new(),
        ProbedLocks::Of(elf) => vec![HookedFile::for_locks(elf)],
        ProbedLocks::Everywhere => files::locks_to_come(target)
            .iter()
            .filter_map(|path| ElfSymbols::open(path).ok())
            .map(HookedFile::for_locks)
            .collect(),
    }
}

fn describe_cost(checks_locks: bool, is_running: bool, budget: f64) -> String {
    let calls = if checks_locks {
        "each lock, unlock or call that a rule names"
    } else {
        "each call that a rule names"
    };
    let payers = if is_running {
        "the target"
    } else {
        "every process that uses the same files"
    };
    let mut text = format!("attaching uprobes: {calls} will take 1 to 15 us longer, in {payers}");
    if checks_locks && budget.is_finite() {
        let percent = budget * PERCENT;
        text += &format!("; those on locks come off if they cost over {percent}% of a core");
    }
    text
}

/// Loads the programs, and attaches all but the uprobes.
fn load(checks_locks: bool, has_rules: bool, context: &Context) -> Result<EventRing> {
    let btf = KernelBtf::load()?;
    let Syscall(mmap) = Syscall::named("mmap").unwrap_or_default();
    let constants: [(_, &[u8]); 2] = [
        ("realtime_offset_ns", &realtime_offset_ns().to_ne_bytes()),
        ("mmap_id", &mmap.to_ne_bytes()),
    ];
    let programs = embedded!("invariants/user_checks");
    let mut ring = EventRing::load(programs, RING_BYTES, &constants, &btf, context)?;

    let object = &mut ring.object;
    object.attach_tracepoint("cordon_exit", "sched_process_exit", &btf)?;
    object.attach_tracepoint("cordon_exec", "sched_process_exec", &btf)?;
    object.attach_tracepoint("cordon_mapped", "sys_exit", &btf)?;
    if checks_locks {
        for program in hooks::LOCK_PROGRAMS {
            object.with_program(program, UProbe::load)?;
        }
        object.load_iterator(STUCK_THREADS, &btf)?;
    }
    if has_rules {
        object.with_program(rules::AT_ENTRY, UProbe::load)?;
        object.with_program(rules::AT_RETURN, UProbe::load)?;
    }
    Ok(ring)
}

/// Timed locks have deadlines on the real-time clock, which BPF cannot read.
fn realtime_offset_ns() -> i64 {
    let realtime = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (realtime.as_nanos() as u64).saturating_sub(monotonic_ns()) as i64
}
