//! `cordon trace`: prints calls, from a recording or live.
//!
//! A live trace is a recording too. The session writes it to a spool in memory, and another thread
//! replays it from there. So the two print alike, and a slow reader never holds up the tracer.

mod links;
mod lister;
mod names;
mod selection;
mod spool;

use std::fs::File;
use std::io::{BufWriter, ErrorKind, Read};
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Result};
use cordon_dashboards::syscalls::listing::{CallListing, LineStyle};
use cordon_model::{Event, Op, SyscallMode, printable};
use cordon_store::{Condition, Reader};
use cordon_tracer::core::session::Session;
use cordon_tracer::core::supervisor::Supervisor;
use cordon_tracer::core::threads::spawn_without_signals;

use crate::files::open_input;
use crate::{BadInput, Recording, record};
use lister::Lister;
pub use selection::LineSelection;

/// Lines are sorted within so much text. A call that sleeps for longer than that takes to gather is
/// printed whole, where it returned.
const MAX_HELD_BYTES: usize = 8 << 20;
/// The kernel tells of a call in progress once that has taken 30 ms. A live line waits a little
/// longer, so that it does not come before a call that began earlier.
const LIVE_DELAY_NS: u64 = 50_000_000;
/// How many ticks a live line waits for its stack to be named.
const MAX_TICKS_FOR_STACKS: u32 = 40;
/// A pipe keeps a write of this size whole, even beside the command's own.
const SHARED_BUFFER_BYTES: usize = 4096;
const FILE_BUFFER_BYTES: usize = 64 << 10;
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
    let input = open_input(path).map_err(|cause| BadInput(format!("{name}: {cause}")))?;
    let mut printer = EventPrinter::new(output, Some(notify));
    let printed = printer.print_all(input);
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

/// Reads a recording, and decides when the lines that are held are due.
struct EventPrinter {
    lister: Lister<BufWriter<File>>,
    /// Given for a replay. A live run has told the user of warnings and losses already.
    notify: Option<fn(&str)>,
    ticks_held: u32,
    has_calls: bool,
    lost_events: u64,
    stackless_calls: u64,
}

impl EventPrinter {
    fn new(output: TraceOutput, notify: Option<fn(&str)>) -> Self {
        let is_regular = output.file.metadata().is_ok_and(|file| file.is_file());
        let buffer_bytes = if is_regular {
            FILE_BUFFER_BYTES
        } else {
            SHARED_BUFFER_BYTES
        };
        let writer = BufWriter::with_capacity(buffer_bytes, output.file);
        let listing = CallListing::new(output.style, writer);
        Self {
            lister: Lister::new(listing, output.selection, notify.is_some()),
            notify,
            ticks_held: 0,
            has_calls: false,
            lost_events: 0,
            stackless_calls: 0,
        }
    }

    /// Gives `None` if the reader of the output, such as `head`, left before the end.
    fn print_all(&mut self, input: impl Read) -> Result<Option<Condition>> {
        let reader = Reader::open(input).map_err(|cause| BadInput(cause.to_string()))?;
        let mut reader = reader.with_extras();
        let mut written = Ok(());
        let mut has_more = true;
        while has_more && written.is_ok() {
            has_more = reader.next_block(&mut |event| {
                if written.is_ok() {
                    written = self.observe(event);
                }
            })?;
        }
        match written.and_then(|()| self.lister.listing.finish()) {
            Ok(()) => Ok(Some(reader.condition())),
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(None),
            Err(error) => Err(error).context("cannot write the listing"),
        }
    }

    fn observe(&mut self, event: Event) -> std::io::Result<()> {
        let listing = &mut self.lister.listing;
        if listing.held_bytes() > MAX_HELD_BYTES {
            listing.print_until(u64::MAX)?;
        }
        match (&event, self.notify) {
            // The `execve` that starts the command is cordon's own, and has no stack.
            (Event::Call(call), _) if call.syscall.signature().op != Op::Exec => {
                self.stackless_calls += u64::from(call.sample.is_none());
            }
            (Event::Start(run), _) => {
                listing.finish()?;
                self.has_calls |= run.syscalls == Some(SyscallMode::Calls);
            }
            (Event::Tick { time_ns }, None) => {
                self.ticks_held += 1;
                if !listing.awaits_stacks() || self.ticks_held > MAX_TICKS_FOR_STACKS {
                    self.ticks_held = 0;
                    listing.print_until(time_ns.saturating_sub(LIVE_DELAY_NS))?;
                }
            }
            (Event::Warning(text), Some(notify)) => notify(&printable(text)),
            (Event::Lost { events, threads }, _) => {
                let lost = events.saturating_add(*threads);
                self.lost_events = self.lost_events.saturating_add(lost);
            }
            _ => {}
        }
        self.lister.observe(event);
        Ok(())
    }
}
