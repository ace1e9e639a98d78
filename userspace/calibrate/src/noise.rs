//! Tells whether the host was quiet enough to measure on.
//!
//! The benchmarks count CPU time, which leaves out the waits for a CPU. But whatever took the CPU
//! also emptied its caches, and a busy neighbour slows a shared core. The figures are then too
//! high, and unevenly so. There are four signs of that: the benchmark had to wait for a CPU, the
//! hypervisor took time, one and the same loop changed its speed, or two figures disagree.

use std::fs;
use std::time::Instant;

use anyhow::{Ok, Result};
use cordon_model::syscalls::calibration::Calibration;
use nix::unistd::getppid;
use procfs::{CurrentSI, FromRead, KernelStats};

use crate::stopwatch::time_each;

/// Of a benchmark's time. A quiet host's daemons take a few hundredths.
const MOST_RUNNABLE_SHARE: f64 = 0.2;
/// Of all the CPUs' time.
const MOST_STOLEN_SHARE: f64 = 0.05;
/// The slow rounds of the reference loop may take this many times as long as the fast ones. A quiet
/// virtual machine stays well under it, although its cores are shared and change their clocks.
const MOST_SPREAD: f64 = 1.6;

const REFERENCE_ROUNDS: usize = 5;
const REFERENCE_CALLS: usize = 5000;

/// Measures how long this thread waits for a CPU.
pub struct RunQueueWatch {
    start: Instant,
    runnable_ns: Option<u64>,
}

impl RunQueueWatch {
    pub fn start() -> Self {
        Self {
            start: Instant::now(),
            runnable_ns: runnable_ns(),
        }
    }

    /// Says so, if the thread has waited too much. A kernel that does not count it gives `None`.
    pub fn complaint(&self) -> Option<String> {
        let waited_ns = runnable_ns()?.saturating_sub(self.runnable_ns?);
        let share = waited_ns as f64 / self.start.elapsed().as_nanos() as f64;
        (share > MOST_RUNNABLE_SHARE).then(|| {
            let percent = 100.0 * share;
            format!("other work kept it waiting for a CPU {percent:.0}% of the time")
        })
    }
}

/// Watches the host for the whole of a calibration.
pub struct HostWatch {
    start: Option<CpuTicks>,
    /// Each round's time for one call of the reference loop.
    reference_ns: Vec<f64>,
}

/// Summed over all CPUs.
#[derive(Clone, Copy)]
struct CpuTicks {
    stolen: u64,
    all: u64,
}

impl HostWatch {
    pub fn start() -> Self {
        Self {
            start: cpu_ticks(),
            reference_ns: Vec::new(),
        }
    }

    /// To be called between the benchmarks.
    pub fn time_reference(&mut self) -> Result<()> {
        for _ in 0..REFERENCE_ROUNDS {
            let call_ns = time_each(REFERENCE_CALLS, || Ok(getppid()))?;
            self.reference_ns.push(call_ns);
        }
        Ok(())
    }

    /// Each sign of noise, in words.
    pub fn complaints(self, costs: &Calibration) -> Vec<String> {
        let ticks = self.start.zip(cpu_ticks());
        let signs = [
            ticks.and_then(|(start, end)| theft(start, end)),
            spread(self.reference_ns),
            contradiction(costs),
        ];
        signs.into_iter().flatten().collect()
    }
}

fn theft(start: CpuTicks, end: CpuTicks) -> Option<String> {
    let all = end.all.saturating_sub(start.all).max(1);
    let share = end.stolen.saturating_sub(start.stolen) as f64 / all as f64;
    let percent = 100.0 * share;
    (share > MOST_STOLEN_SHARE)
        .then(|| format!("the hypervisor took {percent:.0}% of the CPUs' time"))
}

/// Compares the quartiles, so that a few odd rounds do not count.
fn spread(mut rounds_ns: Vec<f64>) -> Option<String> {
    rounds_ns.sort_by(f64::total_cmp);
    let fast_ns = *rounds_ns.get(rounds_ns.len() / 4)?;
    let slow_ns = *rounds_ns.get(rounds_ns.len() * 3 / 4)?;
    (slow_ns > MOST_SPREAD * fast_ns).then(|| {
        format!("the same call took {fast_ns:.0} ns in some rounds and {slow_ns:.0} ns in others")
    })
}

/// Each of these operations does all that the other of its pair does, and much more.
fn contradiction(costs: &Calibration) -> Option<String> {
    let empty_call = ("an empty call", costs.crossing_ns);
    let fstat = ("an fstat", costs.fstat_ns);
    let pairs = [
        (("a stat", costs.stat_ns), empty_call),
        (("an open", costs.open_ns), fstat),
        (("a send", costs.send.call_ns), empty_call),
        (empty_call, ("a buffered write", costs.buffer_ns)),
    ];
    let mut pairs = pairs.into_iter();
    let ((more, _), (less, _)) = pairs.find(|((_, more_ns), (_, less_ns))| more_ns <= less_ns)?;
    Some(format!("{more} seemed cheaper than {less}"))
}

fn runnable_ns() -> Option<u64> {
    let text = fs::read("/proc/thread-self/schedstat").ok()?;
    let counts = procfs::process::Schedstat::from_read(&text[..]).ok()?;
    Some(counts.run_delay)
}

fn cpu_ticks() -> Option<CpuTicks> {
    let ticks = KernelStats::current().ok()?.total;
    let stolen = ticks.steal?;
    let others = [ticks.iowait, ticks.irq, ticks.softirq]
        .into_iter()
        .flatten();
    Some(CpuTicks {
        stolen,
        all: ticks.user + ticks.nice + ticks.system + ticks.idle + stolen + others.sum::<u64>(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_odd_rounds_are_no_noise_but_many_are() {
        let rounds = |slow| [vec![100.0; 20 - slow], vec![300.0; slow]].concat();
        assert_eq!(spread(rounds(3)), None);
        assert!(spread(rounds(8)).unwrap().contains("300 ns"));
    }

    #[test]
    fn stolen_time_counts_by_its_share() {
        let ticks = |stolen, all| CpuTicks { stolen, all };
        assert_eq!(theft(ticks(500, 1000), ticks(502, 1200)), None);
        let complaint = theft(ticks(500, 1000), ticks(550, 1200));
        assert!(complaint.unwrap().contains("25%"));
    }

    #[test]
    fn figures_must_agree_with_each_other() {
        assert_eq!(contradiction(&Calibration::default()), None);
        let costs = Calibration {
            crossing_ns: 1500.0,
            ..Calibration::default()
        };
        assert!(contradiction(&costs).unwrap().contains("a stat"));
    }
}
