//! Between the analysis's time line and the time of day.
//!
//! On the time line, runs follow one another with nothing between them. In the day, a daemon is
//! down now and then, and clocks are set. So the line is cut into *stretches*, each with the time
//! of day at which it begins.

use std::ops::Range;

use cordon_model::Event;
use jiff::Timestamp;

/// Is shown every event, or at least those that tell the time.
#[derive(Default)]
pub(super) struct TimeMap {
    stretches: Vec<Stretch>,
    run_began_ns: u64,
    now_ns: u64,
    /// Some run does not say when it began.
    has_untimed_run: bool,
}

struct Stretch {
    /// On the time line. It lasts until the next begins.
    at_ns: u64,
    unix_ns: u64,
}

pub(super) fn unix_ns(moment: Timestamp) -> u64 {
    moment.as_nanosecond().clamp(0, u64::MAX.into()) as u64
}

pub(crate) fn moment(unix_ns: u64) -> Timestamp {
    Timestamp::from_nanosecond(unix_ns.into()).expect("the calendar goes on past the year 2554")
}

impl TimeMap {
    #[inline]
    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Call(call) => self.advance(call.start_ns),
            Event::Tick { time_ns } => self.advance(*time_ns),
            Event::Start(run) => {
                self.run_began_ns = self.now_ns;
                self.has_untimed_run |= run.started_unix_ns == 0;
                self.begin_stretch(self.now_ns, run.started_unix_ns);
            }
            Event::ClockStep(step) => {
                let corrected = self.stretches.pop_if(|_| step.corrects_earlier);
                let at_ns = corrected.map_or(self.now_ns, |stretch| stretch.at_ns);
                self.begin_stretch(at_ns, step.started_unix_ns);
            }
            _ => {}
        }
    }

    #[inline]
    fn advance(&mut self, since_start_ns: u64) {
        self.now_ns = self
            .now_ns
            .max(self.run_began_ns.saturating_add(since_start_ns));
    }

    fn begin_stretch(&mut self, at_ns: u64, started_unix_ns: u64) {
        let unix_ns = started_unix_ns.saturating_add(at_ns.saturating_sub(self.run_began_ns));
        self.stretches.push(Stretch { at_ns, unix_ns });
    }

    pub fn length_ns(&self) -> u64 {
        self.now_ns
    }

    /// Where each stretch begins on the time line, and its Unix times.
    fn periods(&self) -> impl DoubleEndedIterator<Item = (u64, Range<u64>)> {
        let stretches = self.stretches.iter().enumerate();
        let timed = stretches.filter(|_| !self.has_untimed_run);
        timed.map(|(index, &Stretch { at_ns, unix_ns })| {
            let next = self.stretches.get(index + 1);
            let length_ns = next.map_or(self.now_ns, |next| next.at_ns) - at_ns;
            (at_ns, unix_ns..unix_ns.saturating_add(length_ns))
        })
    }

    /// From the earliest Unix time to the latest. `None` without a time of day.
    pub fn extent(&self) -> Option<Range<u64>> {
        let periods = self.periods().map(|(_, period)| period);
        periods.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
    }

    /// A Unix time in a gap has the place of the gap. One that came twice has the later place.
    pub fn place(&self, unix_ns: u64) -> u64 {
        let found = self.periods().rfind(|(_, period)| period.start <= unix_ns);
        found.map_or(0, |(at_ns, period)| {
            at_ns + (unix_ns.min(period.end) - period.start)
        })
    }

    /// The Unix times from the earliest to the latest that a part of the time line has.
    pub fn period_of(&self, line: Range<u64>) -> Option<Range<u64>> {
        let parts = self.periods().filter_map(|(at_ns, period)| {
            let in_day = |ns: u64| period.start.saturating_add(ns.saturating_sub(at_ns));
            let part = in_day(line.start)..in_day(line.end).min(period.end);
            (!part.is_empty()).then_some(part)
        });
        parts.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))
    }

    /// The Unix times in `wanted` that no stretch has.
    pub fn gaps(&self, wanted: Range<u64>) -> Vec<Range<u64>> {
        let mut periods: Vec<_> = self.periods().map(|(_, period)| period).collect();
        periods.sort_by_key(|period| period.start);
        periods.push(wanted.end..wanted.end);

        let mut gaps = Vec::new();
        let mut covered_until = wanted.start;
        for period in periods {
            let gap = covered_until..period.start.min(wanted.end);
            covered_until = covered_until.max(period.end).max(gap.end);
            if !gap.is_empty() {
                gaps.push(gap);
            }
        }
        gaps
    }
}
