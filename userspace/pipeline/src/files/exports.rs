//! Analyses files for an export.

use std::io::{self, Write};
use std::path::PathBuf;
use std::ptr;

use cordon_analysis::{Filter, Notes, ProcessLabel, ResolvedCall, path_text};
use cordon_dashboards::perfetto::{NamedCall, PerfettoTrace};
use cordon_model::Event;
use cordon_model::syscalls::Summary;

use super::analyser::{AnalysedFiles, Analyser, OutputNeeds};
use crate::BadInput;

/// What the files of a Perfetto trace add up to, and whether all of the trace was written.
pub struct ExportedTrace {
    pub analysed: AnalysedFiles,
    pub written: io::Result<()>,
}

impl Analyser {
    /// For folded stacks or a profile. The remarks say what those will lack.
    pub fn analyse_every_stack(&self, paths: &[PathBuf]) -> Result<AnalysedFiles, BadInput> {
        let mut analysed = self.analyse(paths, OutputNeeds::EveryStack)?;
        let Summary { stacks, wall, .. } = &analysed.snapshot.syscalls;
        let lacks_frames = !stacks.is_empty() && stacks.iter().all(|row| row.frames.is_empty());
        let lacks_other_cpu =
            wall.on_cpu_ns.is_none() && stacks.iter().any(|row| row.on_cpu_ns > 0);
        if lacks_frames {
            analysed.add_remark("no stack was sampled, so only programs and calls are shown");
        }
        if lacks_other_cpu {
            let cause = if !self.window.is_whole() {
                "cannot be cut at --from or --to"
            } else {
                "is not in this trace"
            };
            analysed.add_remark(&format!(
                "the CPU time between calls {cause}, so only the calls' own is shown"
            ));
        }
        Ok(analysed)
    }

    /// Writes the trace while it analyses the files, so that each is read only once.
    pub fn write_perfetto(
        &self,
        paths: &[PathBuf],
        output: &mut dyn Write,
    ) -> Result<ExportedTrace, BadInput> {
        let excerpt = self.excerpt(paths)?;
        let filter = &self.filter_for(&excerpt);
        let window = filter.from_ns.unwrap_or(0)..filter.to_ns.unwrap_or(u64::MAX);
        let has_process = |pid, comm: &str| {
            let comm = comm.into();
            filter.has_process(&ProcessLabel { pid, comm })
        };
        let mut trace = PerfettoTrace::new(output, window, &has_process);
        let analysed =
            self.analyse_and_inspect(&excerpt, OutputNeeds::Times, &mut |events, notes| {
                add_batch(&mut trace, events, notes, filter);
            })?;

        let has_tracks = trace.finish();
        if let Ok(false) = has_tracks {
            let cause = if filter.selects_all() {
                "a Perfetto trace needs single calls, RDMA traffic or violations, and this input \
                 has none; leave out --counts"
            } else {
                "nothing passes the filters, so there is no trace to write"
            };
            return Err(BadInput(cause.into()));
        }
        Ok(ExportedTrace {
            analysed,
            written: has_tracks.map(drop),
        })
    }
}

/// The notes have the calls of the selected processes and times, in the order of the events.
fn add_batch(trace: &mut PerfettoTrace, events: &[Event], notes: &Notes, filter: &Filter) {
    let mut selected = notes.calls(events).peekable();
    for event in events {
        if let Event::EarlierCall(earlier) = event
            && !filter.has_call(earlier.syscall)
        {
            continue;
        }
        trace.observe(event);
        if let Event::Call(raw) = event
            && let Some(call) = selected.next_if(|call| ptr::eq(call.raw, raw))
            && filter.has_call(raw.syscall)
        {
            trace.add_call(&named(&call));
        }
    }
}

fn named<'a>(call: &ResolvedCall<'a>) -> NamedCall<'a> {
    let file = call.file.or(call.polled_file).map(|file| &*file.name);
    NamedCall {
        raw: call.raw,
        file: call.path.or(file).map(path_text),
        second_file: call.path2.map(path_text),
    }
}
