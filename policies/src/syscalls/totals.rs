//! Adds up the occurrences of a pattern.

use cordon_analysis::bounded::{Heaviest, hash_of};
use cordon_analysis::{Coverage, ProcessLabel};
use cordon_model::{PathBytes, Sample, StackId, Syscall};

use super::context::{Delay, Occurrence};
use super::fix::Fix;

/// The sums over a pattern's occurrences, and where the most of them were.
#[derive(Clone, Default)]
pub struct PatternTotals {
    pub occurrences: u64,
    pub calls: u64,
    pub calls_by_name: CallCounts,
    pub bytes: u64,
    pub work_ns: f64,
    /// The part of that which was outside the calls.
    pub other_work_ns: f64,
    pub savings: Vec<Saving>,
    /// For a rule that reports causes.
    pub delays: Option<DelayTotals>,
    pub sequences: Heaviest<Vec<Syscall>, 8>,
    pub stacks: Heaviest<StackId, 256>,
    pub processes: Heaviest<ProcessLabel, 64>,
    pub files: Heaviest<PathBytes, 32>,
}

/// How many there were of each system call, where there are only a few different ones.
#[derive(Clone, Default)]
pub struct CallCounts {
    counts: Vec<(Syscall, u64)>,
}

impl CallCounts {
    pub fn add(&mut self, syscall: Syscall, calls: u64) {
        match self.counts.iter_mut().find(|(known, _)| *known == syscall) {
            Some((_, count)) => *count = count.saturating_add(calls),
            None => self.counts.push((syscall, calls)),
        }
    }

    pub fn add_all(&mut self, other: &Self) {
        for &(syscall, calls) in &other.counts {
            self.add(syscall, calls);
        }
    }

    pub fn of(&self, syscall: Syscall) -> u64 {
        let found = self.counts.iter().find(|(known, _)| *known == syscall);
        found.map_or(0, |&(_, count)| count)
    }
}

/// The sums over a pattern's delays.
#[derive(Clone)]
pub struct DelayTotals {
    coverage: Coverage,
    /// As if no two had overlapped.
    pub summed_ns: f64,
    /// Likewise; unknown if it is for any of them.
    summed_saved_ns: Option<f64>,
}

impl DelayTotals {
    /// The part of the run during which some occurrence was going on.
    pub fn spent_ns(&self) -> f64 {
        self.coverage.covered_ns() as f64
    }

    pub fn saved_ns(&self) -> Option<f64> {
        let saved_share = self.summed_saved_ns? / self.summed_ns.max(1.0);
        Some(self.spent_ns() * saved_share.clamp(0.0, 1.0))
    }
}

/// What one fix would save.
#[derive(Clone)]
pub struct Saving {
    pub fix: &'static Fix,
    pub calls: u64,
    /// Unknown if it is for any of the occurrences.
    pub time_ns: Option<f64>,
}

impl PatternTotals {
    /// Empty totals of one call, with a fix that promises nothing.
    pub fn of_call(syscall: Syscall, fix: &'static Fix) -> Self {
        let mut totals = Self::default();
        totals.sequences.add(0, 1, || vec![syscall]);
        totals.savings.push(Saving {
            fix,
            calls: 0,
            time_ns: None,
        });
        totals
    }

    pub fn add(&mut self, occurrence: &Occurrence) {
        self.occurrences += 1;
        let sequence = occurrence.sequence;
        self.sequences.add(hash_of(sequence), 1, || sequence.into());
        self.add_calls(occurrence);
    }

    /// Adds its calls and savings, without counting it.
    pub fn add_calls(&mut self, occurrence: &Occurrence) {
        let calls = occurrence.calls.len() as u64;
        self.calls += calls;
        for call in occurrence.calls {
            self.bytes = self.bytes.saturating_add(call.bytes);
            self.work_ns += call.work_ns;
            self.calls_by_name.add(call.syscall, 1);
            if let Some(sample) = call.sample {
                self.add_sample(sample);
            }
        }
        self.add_saving(occurrence);

        self.add_place(occurrence.owner, occurrence.file, calls);
    }

    pub fn add_sample(&mut self, sample: Sample) {
        let StackId(id) = sample.stack;
        // A stack that was taken for its wait stands for its own call at least.
        let weight = sample.weight.max(1);
        self.stacks.add(id.into(), weight.into(), || sample.stack);
    }

    pub fn add_place(&mut self, owner: &ProcessLabel, file: Option<&[u8]>, calls: u64) {
        self.processes.add(hash_of(owner), calls, || owner.clone());
        if let Some(file) = file {
            self.files.add(hash_of(file), calls, || file.into());
        }
    }

    pub fn add_delay(&mut self, delay: Delay) {
        self.work_ns += delay.other_work_ns;
        self.other_work_ns += delay.other_work_ns;
        let delays = self.delays.get_or_insert_with(|| DelayTotals {
            coverage: Coverage::default(),
            summed_ns: 0.0,
            summed_saved_ns: Some(0.0),
        });
        delays.summed_ns += delay.during.end.saturating_sub(delay.during.start) as f64;
        let savings = delays.summed_saved_ns.zip(delay.saved_ns);
        delays.summed_saved_ns = savings.map(|(sum_ns, more_ns)| sum_ns + more_ns);
        delays.coverage.add(delay.during);
    }

    fn add_saving(&mut self, occurrence: &Occurrence) {
        let mut savings = self.savings.iter_mut();
        match savings.find(|saving| saving.fix.is(occurrence.fix)) {
            Some(saving) => {
                saving.calls += occurrence.calls_saved;
                let times = saving.time_ns.zip(occurrence.saved_ns);
                saving.time_ns = times.map(|(sum_ns, more_ns)| sum_ns + more_ns);
            }
            None => self.savings.push(Saving {
                fix: occurrence.fix,
                calls: occurrence.calls_saved,
                time_ns: occurrence.saved_ns,
            }),
        }
    }

    /// The most common form of the pattern.
    pub fn sequence(&self) -> &[Syscall] {
        let most_common = self.sequences.sorted().next();
        most_common.map_or(&[], |(_, sequence)| sequence)
    }
}
