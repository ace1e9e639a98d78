//! A stream of events as a Perfetto trace, with every job's tracks on one time line.

use std::io::{self, Write};
use std::ops::Range;

use cordon_model::Event;

use crate::DASHBOARDS;
use crate::core::perfetto::{TraceScope, TraceWriter, TrackSource};
pub use crate::syscalls::tracks::NamedCall;
use crate::syscalls::tracks::ThreadTracks;

/// A trace that is written as the events come. Its memory does not grow with their number.
pub struct PerfettoTrace<'a> {
    writer: TraceWriter<'a>,
    scope: TraceScope<'a>,
    /// These two are of the current run. The first is apart because it needs each call's file.
    threads: ThreadTracks,
    sources: Vec<Box<dyn TrackSource>>,
}

impl<'a> PerfettoTrace<'a> {
    /// The trace has the times in `window`, and the processes whose pid and name `has_process`
    /// accepts.
    pub fn new(
        output: &'a mut dyn Write,
        window: Range<u64>,
        has_process: &'a dyn Fn(Option<u32>, &str) -> bool,
    ) -> Self {
        Self {
            writer: TraceWriter::new(output),
            scope: TraceScope {
                run_start_ns: 0,
                now_ns: 0,
                window,
                has_process,
            },
            threads: ThreadTracks::default(),
            sources: new_sources(),
        }
    }

    /// Takes every event in turn. A call gets a slice only if it is given to [`Self::add_call`]
    /// too.
    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Call(call) => return self.advance(call.start_ns),
            Event::Tick { time_ns } => self.advance(*time_ns),
            Event::Start(_) => self.finish_run(),
            _ => {}
        }
        self.threads.observe(event, &self.scope, &mut self.writer);
        for source in &mut self.sources {
            source.observe(event, &self.scope, &mut self.writer);
        }
    }

    pub fn add_call(&mut self, call: &NamedCall) {
        if !self.writer.has_failed() {
            self.threads.add_call(call, &self.scope, &mut self.writer);
        }
    }

    /// Writes the rest, and says whether the trace has anything in it.
    pub fn finish(mut self) -> io::Result<bool> {
        self.finish_run();
        let has_tracks = !self.writer.is_empty();
        self.writer.finish()?;
        Ok(has_tracks)
    }

    /// Runs follow one another on the time line, just as in a report.
    fn advance(&mut self, since_start_ns: u64) {
        self.scope.now_ns = self.scope.now_ns.max(self.scope.place(since_start_ns));
    }

    fn finish_run(&mut self) {
        for source in &mut self.sources {
            source.finish(&self.scope, &mut self.writer);
        }
        self.threads = ThreadTracks::default();
        self.sources = new_sources();
        self.scope.run_start_ns = self.scope.now_ns;
    }
}

fn new_sources() -> Vec<Box<dyn TrackSource>> {
    let makers = DASHBOARDS.iter().filter_map(|dashboard| dashboard.tracks);
    makers.map(|new_source| new_source()).collect()
}
