//! Joins the files of one run.
//!
//! Each of the daemon's rotating recordings is a *part* of its run. A part opens alone: it begins
//! with a `Start`, restates how things stand, ends that with a tick at 0, and counts its times from
//! there. Read after an earlier part of the same run, its `Start` is dropped and its times are moved
//! on, so that the analysis sees one run. Time that is missing between two parts is left out, as
//! the time between two runs is.

use cordon_model::{ClockStep, Event, RunInfo, RunPart};

use crate::Condition;

/// Is given the events of all files in turn. Those of other recordings pass unchanged.
#[derive(Default)]
pub struct PartJoiner {
    /// The part that is being read.
    part: Option<RunPart>,
    /// Where that part begins in the joined run.
    shift_ns: u64,
    /// Its last tick, in its own time.
    reached_ns: u64,
    /// It is restating what the part before has said.
    is_repeating: bool,
}

impl PartJoiner {
    /// The condition of the file that has just been read. A part with no end mark is not cut: it
    /// is still being written, or else what it lacks is a gap before the next.
    pub fn judge(&self, condition: Condition) -> Condition {
        Condition {
            cut: condition.cut && self.part.is_none(),
            ..condition
        }
    }

    #[inline]
    pub fn pass(&mut self, event: Event, sink: &mut impl FnMut(Event)) {
        match event {
            Event::Start(run) => sink(self.begin(run)),
            event if self.part.is_none() => sink(event),
            Event::Tick { time_ns } => {
                self.is_repeating = false;
                self.reached_ns = time_ns;
                let time_ns = self.shift_ns.saturating_add(time_ns);
                sink(Event::Tick { time_ns });
            }
            Event::ClockStep(step) => sink(Event::ClockStep(ClockStep {
                started_unix_ns: step.started_unix_ns.saturating_sub(self.shift_ns),
                ..step
            })),
            _ if self.is_repeating => {}
            event => sink(event),
        }
    }

    /// Gives the event that stands for this start.
    fn begin(&mut self, run: RunInfo) -> Event {
        let part = run.part.as_deref().copied();
        let missing_ns = part.and_then(|part| self.time_missing_before(part));
        let shift_ns = missing_ns.map_or(0, |_| self.shift_ns.saturating_add(self.reached_ns));
        *self = Self {
            part,
            shift_ns,
            reached_ns: 0,
            is_repeating: missing_ns == Some(0),
        };
        if missing_ns.is_none() {
            return Event::Start(run);
        }
        Event::ClockStep(ClockStep {
            started_unix_ns: run.started_unix_ns.saturating_sub(shift_ns),
            corrects_earlier: false,
        })
    }

    /// `None` unless it comes later in the same run.
    fn time_missing_before(&self, next: RunPart) -> Option<u64> {
        let current = self.part.filter(|current| current.run == next.run)?;
        let end_ns = current.offset_ns.saturating_add(self.reached_ns);
        next.offset_ns.checked_sub(end_ns)
    }
}
