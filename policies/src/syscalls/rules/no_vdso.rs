//! Readings of the time that enter the kernel, where the vDSO should have answered.
//!
//! There are three causes. A CPU-time clock has no vDSO path at all. The vDSO falls back to a system
//! call when it cannot read the host's clock source. Or the program goes round it. The vDSO answers
//! `time`, `getcpu` and the coarse clocks whatever the clock source is, so these prove the last
//! cause. For the precise clocks the stacks tell: the vDSO is no file, so a call from it has none.

use cordon_analysis::{ResolvedCall, RunFacts};
use cordon_model::linux::{
    CLOCK_MONOTONIC_COARSE, CLOCK_PROCESS_CPUTIME_ID, CLOCK_REALTIME_COARSE,
    CLOCK_THREAD_CPUTIME_ID,
};
use cordon_model::syscalls::Candidate;

use crate::syscalls::context::{HeldCall, Occurrence, RuleContext};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};

pub const RULE: RuleDefinition = RuleDefinition {
    min_occurrences: 200,
    ..RuleDefinition::of::<NoVdso>(
        "no-vdso",
        "These are real system calls, though Linux usually gives the time and the CPU's number in \
         user space, through the vDSO.",
    )
    .for_calls(&[
        "clock_gettime",
        "clock_gettime64",
        "gettimeofday",
        "time",
        "getcpu",
    ])
};

const CPU_CLOCK: Fix = Fix::new(
    "monotonic-clock",
    "They read a CPU-time clock, as clock() and Python's time.process_time() do, and the vDSO has \
     none. Read CLOCK_MONOTONIC instead, or read the CPU time once for many items.",
)
.only_if("elapsed time will do, or fewer readings will");
const USE_LIBC: Fix = Fix::new(
    "use-vdso",
    "The program goes round the vDSO. Call libc's clock_gettime, time or sched_getcpu, and not \
     syscall(). If it does, it may be linked statically with a glibc before 2.31, or have an old \
     runtime: rebuild it.",
);
const CLOCK_SOURCE: Fix = Fix::new(
    "clock-source",
    "The vDSO passes them on, as it does when it cannot read the host's clock source. Write tsc \
     or kvm-clock to \
     /sys/devices/system/clocksource/clocksource0/current_clocksource, if available_clocksource \
     beside it lists one; if not, dmesg says why. Else read CLOCK_MONOTONIC_COARSE where a few \
     milliseconds are precise enough.",
);
const EITHER: Fix = Fix::new(
    "check-clock-source",
    "Read /sys/devices/system/clocksource/clocksource0/current_clocksource. If it says hpet, \
     acpi_pm or xen, switch to tsc or kvm-clock. If it is one of those two already, the program \
     goes round the vDSO: call libc and not syscall(), or rebuild a static or old binary.",
);

/// What the vDSO takes to answer.
const VDSO_NS: f64 = 25.0;

#[derive(Default)]
struct NoVdso {
    /// Some call on a precise clock has a stack.
    has_stack: bool,
}

impl ConsolidationRule for NoVdso {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        if call.raw.errno().is_some() {
            return;
        }
        let fix = fix_for(call);
        self.has_stack |= call.sample.is_some() && fix.is(&EITHER);
        context.report(Occurrence {
            fix,
            sequence: &[call.raw.syscall],
            calls: &[HeldCall::of(call)],
            owner: call.owner,
            file: None,
            calls_saved: 1,
            saved_ns: Some(call.work_ns - VDSO_NS),
        });
    }

    fn review(&self, mut candidate: Candidate, run: RunFacts) -> Option<Candidate> {
        // A recording that counts no faults is an old one, which does not say which clock is read.
        let knows_clocks = run.summary.wall.page_faults.is_some();
        let fix = if self.has_stack {
            &USE_LIBC
        } else if knows_clocks && !run.sites.is_empty() {
            &CLOCK_SOURCE
        } else {
            return Some(candidate);
        };
        let is_said = candidate.advice.contains(fix.advice);
        let advice = if is_said { "" } else { fix.advice };
        candidate.advice = candidate.advice.replacen(EITHER.advice, advice, 1);
        if candidate.fix == EITHER.name {
            candidate.fix = fix.name.into();
        }
        Some(candidate)
    }
}

fn fix_for(call: &ResolvedCall) -> &'static Fix {
    match call.raw.syscall.known_name() {
        Some("time" | "getcpu") => &USE_LIBC,
        Some("gettimeofday") => &EITHER,
        // A negative id names the CPU-time clock of some process or thread.
        _ => match call.raw.args.flags as i32 {
            CLOCK_PROCESS_CPUTIME_ID | CLOCK_THREAD_CPUTIME_ID | ..0 => &CPU_CLOCK,
            CLOCK_REALTIME_COARSE | CLOCK_MONOTONIC_COARSE => &USE_LIBC,
            _ => &EITHER,
        },
    }
}
