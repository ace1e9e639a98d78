//! Whether a candidate's fix is worth an engineer's change.
//!
//! What is at stake must pass three tests. It must be a real share of the time in which the program
//! was busy or held up, so that a few calls do not look large in a program that mostly waits for
//! its disk. It must be noticeable beside the idle time, or an idle server's timer would pass. And
//! it must be long enough for anyone to notice, or every short command would.
//!
//! A promised saving that passes `pays`. Time that passes, with no promise to save it, is
//! `unknown`. A strace log shows long waits but not the CPU time outside the calls, so there a
//! saving of CPU time is `unknown` at best.

use cordon_analysis::RunFacts;
use cordon_model::snapshot::Cost;
use cordon_model::syscalls::{Candidate, Verdict};

/// Of the busy time. A smaller gain is lost in the noise between two runs.
const LEAST_SHARE: f64 = 0.05;
/// A smaller gain than that still pays where the pattern takes [`DOMINANT_SHARE`] of the time, as
/// no change elsewhere can do much.
const LEAST_SHARE_IF_DOMINANT: f64 = 0.01;
const DOMINANT_SHARE: f64 = 0.5;
/// Of the time that the program was idle. An idle server's housekeeping takes a tenth of this.
const LEAST_SHARE_OF_IDLE: f64 = 0.005;
/// A pattern that occurs less often than this may be a server's starting and stopping, so it must
/// be [`LEAST_SHARE`] of the idle time too.
const FEW_OCCURRENCES: u64 = 50;
/// About what it takes to start a process.
const LEAST_NS: f64 = 5e6;
/// Every program pays for starting, and little of that is in its author's hands. So such a pattern
/// must be this many times as large as another.
const START_UP_FACTOR: f64 = 4.0;
/// A program that is on a CPU for this share of its busy time, as a loaded server is, is judged by
/// its CPU time, whatever it also waits for.
const BUSY_CPU_SHARE: f64 = 0.5;

const START_UP_FIXES: &[&str] = &["library-path", "locale"];
/// Parts of the paths from which interpreters and compilers load their libraries.
const START_UP_PATHS: &[&str] = &["/lib/python", "/lib/ruby", "/lib/jvm", "/lib/gcc", "/perl"];

/// The times that a candidate is measured against.
pub struct ReferenceTimes {
    /// The part of the run in which nothing was going on.
    idle_ns: f64,
    /// What a saving of wall time is a share of.
    busy_ns: f64,
    /// What a saving of CPU time is a share of.
    work_ns: f64,
    /// The trace shows all of the CPU time, and not only that of the calls.
    knows_cpu: bool,
    /// The trace is a sample of unknown length, so only shares mean anything.
    is_excerpt: bool,
}

impl ReferenceTimes {
    pub fn of(run: RunFacts) -> Self {
        let wall = &run.summary.wall;
        let as_float = |time_ns: Option<u64>| time_ns.map(|time_ns| time_ns as f64);
        let run_ns = as_float(run.cost.run_ns);
        let calls = &run.summary.calls;
        let in_calls_ns = calls.iter().map(|row| row.time_ns.unwrap_or(0) as f64);
        let cpu_ns = as_float(run.cost.cpu_ns.or(run.cost.syscall_cpu_ns))
            .unwrap_or_else(|| in_calls_ns.sum());

        let held_up_ns = wall.held_up_ns().unwrap_or(0) as f64;
        // Waits for a CPU are left out, since they are the host's doing.
        let traced_busy_ns = as_float(run.summary.busy_ns);
        let busy_ns = (cpu_ns + held_up_ns).min(traced_busy_ns.or(run_ns).unwrap_or(f64::MAX));
        let is_cpu_busy = cpu_ns >= BUSY_CPU_SHARE * busy_ns;
        let has_start = calls.iter().any(|row| row.name == "execve");
        Self {
            idle_ns: run_ns.unwrap_or_else(|| span_ns(run)) - traced_busy_ns.unwrap_or(busy_ns),
            busy_ns,
            work_ns: if is_cpu_busy { cpu_ns } else { busy_ns },
            knows_cpu: run.cost.cpu_ns.is_some(),
            is_excerpt: run_ns.is_none() && !has_start,
        }
    }

    /// The larger share of the time that these two figures stand for, or 0 if they are too small
    /// to notice.
    pub fn weight(&self, cpu_ns: Option<u64>, wall_ns: Option<u64>) -> f64 {
        let cpu_weight = self.share(cpu_ns.unwrap_or(0) as f64, self.work_ns);
        let wall_weight = self.share(wall_ns.unwrap_or(0) as f64, self.busy_ns);
        cpu_weight.max(wall_weight)
    }

    fn share(&self, part_ns: f64, whole_ns: f64) -> f64 {
        let is_noticeable = (self.is_excerpt || part_ns >= LEAST_NS)
            && part_ns >= LEAST_SHARE_OF_IDLE * self.idle_ns;
        if is_noticeable {
            part_ns / whole_ns.max(1.0)
        } else {
            0.0
        }
    }

    pub fn verdict(&self, candidate: &Candidate) -> Verdict {
        let &Candidate {
            time_saved_ns,
            wall_saved_ns,
            time_spent_ns,
            wall_spent_ns,
            ..
        } = candidate;
        let factor = if is_start_up(candidate) {
            START_UP_FACTOR
        } else {
            1.0
        };
        let is_dominant = candidate.condition.is_none()
            && self.weight(Some(time_spent_ns), None) >= DOMINANT_SHARE;
        let least_share = if is_dominant {
            LEAST_SHARE_IF_DOMINANT
        } else {
            LEAST_SHARE
        };
        let is_rare = candidate.all_occurrences() < FEW_OCCURRENCES;
        let least_ns = if is_rare {
            LEAST_SHARE * self.idle_ns
        } else {
            0.0
        };
        let matters = |cpu_ns: Option<u64>, wall_ns: Option<u64>| {
            let discounted = |time_ns: u64| (time_ns as f64 / factor) as u64;
            self.weight(cpu_ns.map(discounted), wall_ns.map(discounted)) >= least_share
                && cpu_ns.max(wall_ns).unwrap_or(0) as f64 >= least_ns
        };

        let most_cpu_ns = time_saved_ns.unwrap_or(time_spent_ns);
        if matters(time_saved_ns.filter(|_| self.knows_cpu), wall_saved_ns) {
            Verdict::Pays
        } else if matters(Some(most_cpu_ns), wall_saved_ns.or(wall_spent_ns)) {
            Verdict::Unknown
        } else if time_saved_ns.max(wall_saved_ns) == Some(0) {
            Verdict::NoGain
        } else {
            Verdict::Negligible
        }
    }
}

/// The time from the first call to the last, which is 0 for a log with no timestamps.
fn span_ns(run: RunFacts) -> f64 {
    let timeline = &run.summary.timeline;
    let buckets = timeline
        .series
        .first()
        .map_or(0, |series| series.counts.len());
    buckets.saturating_sub(1) as f64 * timeline.bucket_ns.unwrap_or(0) as f64
}

/// Whether the pattern is one of loading libraries, locales or an interpreter's own modules.
fn is_start_up(candidate: &Candidate) -> bool {
    let is_library = |file: &&String| START_UP_PATHS.iter().any(|part| file.contains(part));
    let libraries = candidate.files.iter().filter(is_library).count();
    START_UP_FIXES.contains(&candidate.fix.as_str()) || 2 * libraries > candidate.files.len()
}

/// Fills in the candidate's shares of the run and of its CPU time.
pub fn fill_shares(candidate: &mut Candidate, cost: &Cost) {
    let Cost { run_ns, cpu_ns, .. } = *cost;
    // Threads that run side by side save side by side.
    let spread_over_ns = run_ns.map(|run_ns| run_ns.max(cpu_ns.unwrap_or(0)));
    candidate.share_of_run =
        share(candidate.wall_saved_ns, run_ns).or(share(candidate.time_saved_ns, spread_over_ns));
    candidate.share_of_cpu = share(candidate.time_saved_ns, cpu_ns);
}

/// From 0 to 1.
fn share(part_ns: Option<u64>, whole_ns: Option<u64>) -> Option<f64> {
    Some((part_ns? as f64 / whole_ns?.max(1) as f64).min(1.0))
}
