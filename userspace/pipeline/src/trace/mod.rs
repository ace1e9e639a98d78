//! `cordon trace`: prints calls, from a recording or live.
//!
//! A live trace is a recording too. The session writes it to a spool in memory, and another thread
//! replays it from there. So the two print alike, and a slow reader never holds up the tracer.

mod links;
mod lister;
mod names;
mod printer;
mod selection;
mod spool;

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Result};
use cordon_dashboards::syscalls::listing::LineStyle;
use cordon_model::printable;
use cordon_tracer::core::session::Session;
use cordon_tracer::core::supervisor::Supervisor;
use cordon_tracer::core::threads::spawn_without_signals;

use crate::files::open_input;
use crate::{BadInput, Recording, record};
use printer::EventPrinter;
pub use selection::LineSelection;

/// How often a run that has ended, and still prints, looks for a signal.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(500);

/// What to print, and where.
pub struct TraceOutput {
    pub selection: LineSelection,
    pub style: LineStyle,
    pub file: File,
}

/// Prints a session's calls until the target ends, `duration` has passed or the output is closed.
/// Then waits for the command, if there is one, and gives its status.
pub fn live(
    session: Session,
    output: TraceOutput,
    duration: Option<Duration>,
    notify: fn(&str),
) -> Result<u8> {
    let (spool_writer, spool_reader) = spool::spool();
    let recording = Recording::write_to(Box::new(spool_writer), None)?;
    let may_stall = !output.file.metadata().is_ok_and(|file| file.is_file());
    let has_stacks = output.style.stacks;
    let (outcome_sender, outcome) = channel();
    spawn_without_signals("listing", move || {
        let mut printer = EventPrinter::new(output, None);
        let printed = printer.print_all(spool_reader);
        if has_stacks && printer.stackless_calls > 0 {
            notify(&format!(
                "{} calls came too fast for their stacks to be taken; choose fewer with -e, or \
                 raise --buffer",
                printer.stackless_calls
            ));
        }
        let _ = outcome_sender.send(printed.map(drop));
    })?;

    let run = record::run(session, recording, duration, notify)?;
    await_listing(&outcome, may_stall)?;
    match run.written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).context("tracing stopped early")
        }
        _ => Ok(run.status),
    }
}

/// A pipe or a terminal may take the rest of the lines slowly, or never. So a further signal gives
/// up on those, where a file is always finished.
fn await_listing(outcome: &Receiver<Result<()>>, may_stall: bool) -> Result<()> {
    let mut signals = Supervisor::new()?;
    while !(may_stall && signals.must_stop()) {
        match outcome.recv_timeout(SIGNAL_INTERVAL) {
            Err(RecvTimeoutError::Timeout) => signals.update()?,
            printed => return printed.context("the listing stopped early")?,
        }
    }
    Ok(())
}

/// Prints the calls of a recording.
pub fn replay(path: &Path, output: TraceOutput, notify: fn(&str)) -> Result<()> {
    let name = printable(&path.to_string_lossy());
    if path.is_dir() {
        return Err(BadInput(format!(
            "{name} is a folder, and the daemon's rotating recordings keep no calls; give a file \
             from `cordon record` or `cordon daemon --record`"
        ))
        .into());
    }
    let open = || open_input(path).map_err(|cause| BadInput(format!("{name}: {cause}")));
    let has_stacks = output.style.stacks;
    let mut printer = EventPrinter::new(output, Some(notify));
    if has_stacks && path.is_file() {
        printer.read_stacks_ahead(open()?);
    }
    let printed = printer.print_all(open()?);
    let Some(condition) = printed.with_context(|| name.clone())? else {
        return Ok(());
    };

    if !printer.has_calls {
        return Err(BadInput(format!(
            "{name} holds no single calls; make it with `cordon record`, without --counts"
        ))
        .into());
    }
    let lost = printer.lost_events.saturating_add(condition.lost_calls);
    if lost > 0 {
        notify(&format!("{name} lacks {lost} events, which were lost"));
    }
    if condition.cut {
        notify(&format!("{name} is cut short, so the listing is too"));
    }
    if let Some(warning) = condition.unknown_events_warning(&name) {
        notify(&warning);
    }
    Ok(())
}
