//! Reads a recording into a listing, and decides when the lines that are held are due.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read};

use anyhow::{Context, Result};
use cordon_dashboards::syscalls::listing::CallListing;
use cordon_model::{Event, Op, SyscallMode, printable};
use cordon_store::{Condition, Reader, SIZE_LIMIT_WARNING, read_recording};

use super::TraceOutput;
use super::lister::Lister;
use crate::BadInput;

/// Lines are sorted within so much text. A call that sleeps for longer than that takes to gather is
/// printed whole, where it returned.
const MAX_HELD_BYTES: usize = 8 << 20;
/// Lines whose stacks have yet to be named wait for longer.
const MAX_HELD_BYTES_FOR_STACKS: usize = 64 << 20;
/// The kernel tells of a call in progress once that has taken 30 ms. A live line waits a little
/// longer, so that it does not come before a call that began earlier.
const LIVE_DELAY_NS: u64 = 50_000_000;
/// How many ticks a live line waits for its stack to be named.
const MAX_TICKS_FOR_STACKS: u32 = 40;
/// A pipe keeps a write of this size whole, even beside the command's own.
const SHARED_BUFFER_BYTES: usize = 4096;
const FILE_BUFFER_BYTES: usize = 64 << 10;

/// A listing that is being printed, and what is to be said about it at the end.
pub(super) struct EventPrinter {
    lister: Lister<BufWriter<File>>,
    /// Given for a replay. A live run has told the user of warnings and losses already.
    notify: Option<fn(&str)>,
    ticks_held: u32,
    /// The `Event::Stack`s of each run that is yet to begin, if they were read ahead.
    known_stacks: Option<VecDeque<Vec<Event>>>,
    pub has_calls: bool,
    pub lost_events: u64,
    pub stackless_calls: u64,
}

impl EventPrinter {
    pub fn new(output: TraceOutput, notify: Option<fn(&str)>) -> Self {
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
            known_stacks: None,
            has_calls: false,
            lost_events: 0,
            stackless_calls: 0,
        }
    }

    /// A stack may be named long after its calls, and Java's only as the process exits.
    pub fn read_stacks_ahead(&mut self, input: impl Read) {
        let mut runs = VecDeque::new();
        // The reading that prints will meet any error again.
        let _ = read_recording(input, |event| match (&event, runs.back_mut()) {
            (Event::Start(_), _) => runs.push_back(Vec::new()),
            (Event::Stack { .. }, Some(stacks)) => stacks.push(event),
            _ => {}
        });
        self.known_stacks = Some(runs);
    }

    /// Gives `None` if the reader of the output, such as `head`, left before the end.
    pub fn print_all(&mut self, input: impl Read) -> Result<Option<Condition>> {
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
        if reader.condition().cut && self.notify.is_some() {
            self.lister.add_loss();
        }
        match written.and_then(|()| self.lister.listing.finish()) {
            Ok(()) => Ok(Some(reader.condition())),
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(None),
            Err(error) => Err(error).context("cannot write the listing"),
        }
    }

    fn observe(&mut self, event: Event) -> io::Result<()> {
        let listing = &mut self.lister.listing;
        if listing.held_bytes() > MAX_HELD_BYTES
            && (!listing.awaits_stacks() || listing.held_bytes() > MAX_HELD_BYTES_FOR_STACKS)
        {
            listing.print_until(u64::MAX)?;
        }
        match (&event, self.notify) {
            // The `execve` that starts the command is cordon's own, and has no stack.
            (Event::Call(call), _) if call.syscall.signature().op != Op::Exec => {
                self.stackless_calls += u64::from(call.sample.is_none());
            }
            (Event::Start(run), _) => {
                self.has_calls |= run.syscalls == Some(SyscallMode::Calls);
                return self.start_run(event);
            }
            (Event::Stack { .. }, _) if self.known_stacks.is_some() => return Ok(()),
            (Event::Tick { time_ns }, None) => {
                self.ticks_held += 1;
                if !listing.awaits_stacks() || self.ticks_held > MAX_TICKS_FOR_STACKS {
                    self.ticks_held = 0;
                    listing.print_until(time_ns.saturating_sub(LIVE_DELAY_NS))?;
                }
            }
            (Event::Warning(text), Some(notify)) => {
                notify(&printable(text));
                if text.starts_with(SIZE_LIMIT_WARNING) {
                    self.lister.add_loss();
                }
            }
            (&Event::Lost { events, threads }, _) => {
                let lost = events.saturating_add(threads);
                self.lost_events = self.lost_events.saturating_add(lost);
                if threads > 0 {
                    self.lister.add_loss();
                }
            }
            _ => {}
        }
        self.lister.observe(event);
        Ok(())
    }

    fn start_run(&mut self, start: Event) -> io::Result<()> {
        self.lister.listing.finish()?;
        self.lister.observe(start);
        let stacks = self.known_stacks.as_mut().and_then(VecDeque::pop_front);
        for stack in stacks.unwrap_or_default() {
            self.lister.observe(stack);
        }
        Ok(())
    }
}
