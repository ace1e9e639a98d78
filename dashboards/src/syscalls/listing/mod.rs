//! Puts the lines of `cordon trace` in order, and lays them out as `strace -f -o` does.
//!
//! Calls arrive as they return, but a listing shows them as they began. So their text is held for a
//! while, as *pieces*, and sorted by time before it is printed. A call that did not sleep is one
//! piece. One that slept is two: its entry and its return. If another piece falls between those,
//! they become an `<unfinished ...>` line and a `<... resumed>` line; otherwise they are joined.

mod clock;
mod stacks;

use std::io::{self, Write};
use std::ops::Range;

use cordon_model::{Frame, StackId, Syscall, ThreadId};

pub use clock::ClockStyle;
use clock::{LineClock, write_seconds};
use stacks::StackLines;

/// strace pads a call to this column, where its `=` goes.
const RESULT_COLUMN: usize = 40;

/// What a line shows beside the call.
#[derive(Clone, Copy, Debug, Default)]
pub struct LineStyle {
    pub clock: Option<ClockStyle>,
    pub durations: bool,
    pub stacks: bool,
}

/// Whose a piece is, and where it belongs.
#[derive(Clone, Copy)]
pub struct PieceOrigin {
    pub thread: ThreadId,
    pub tid: u32,
    /// The time that its line shows.
    pub time_ns: u64,
    /// The time by which it is sorted.
    pub order_ns: u64,
}

/// The end of a call's line.
#[derive(Clone, Copy)]
pub struct CallReturn<'a> {
    pub syscall: Syscall,
    /// The arguments that the entry lacks, and the closing bracket.
    pub arguments: &'a [u8],
    pub result: &'a [u8],
    pub duration_ns: Option<u64>,
    pub stack: Option<StackId>,
}

struct LinePiece {
    origin: PieceOrigin,
    text: Range<usize>,
    kind: PieceKind,
}

enum PieceKind {
    Entry,
    Return(HeldReturn),
    Whole(HeldReturn),
    /// A signal, an exit, a loss, or a call that began before tracing.
    Notice(Option<StackId>),
}

impl PieceKind {
    fn stack(&self) -> Option<StackId> {
        match self {
            Self::Entry => None,
            Self::Return(held) | Self::Whole(held) => held.stack,
            Self::Notice(stack) => *stack,
        }
    }
}

struct HeldReturn {
    syscall: Syscall,
    result: Range<usize>,
    duration_ns: Option<u64>,
    stack: Option<StackId>,
}

/// The pieces that are held, and the line that is being printed.
pub struct CallListing<W> {
    /// The text of all the pieces.
    text: Vec<u8>,
    pieces: Vec<LinePiece>,
    last_origin: Option<PieceOrigin>,
    printer: LinePrinter<W>,
}

impl<W: Write> CallListing<W> {
    /// Each line is one write, so a buffered `output` never cuts one in two.
    pub fn new(style: LineStyle, output: W) -> Self {
        Self {
            text: Vec::new(),
            pieces: Vec::new(),
            last_origin: None,
            printer: LinePrinter {
                style,
                output,
                clock: LineClock::default(),
                stacks: StackLines::default(),
                line: Vec::new(),
                printed_bytes: 0,
                open_thread: None,
                padded_tid: (0, Vec::new()),
            },
        }
    }

    pub fn start_run(&mut self, started_unix_ns: u64) {
        self.printer.clock.started_unix_ns = started_unix_ns;
        self.printer.stacks = StackLines::default();
    }

    pub fn name_stack(&mut self, id: StackId, frames: &[Frame]) {
        if self.printer.style.stacks {
            self.printer.stacks.name(id, frames);
        }
    }

    /// Whether a held call has a stack that has yet to be named.
    pub fn awaits_stacks(&self) -> bool {
        !self.printer.stacks.are_all_named()
    }

    /// That of the piece that was added last.
    pub fn last_origin(&self) -> Option<PieceOrigin> {
        self.last_origin
    }

    pub fn held_bytes(&self) -> usize {
        self.text.len() + self.pieces.len() * size_of::<LinePiece>()
    }

    pub fn add_entry(&mut self, origin: PieceOrigin, entry: &[u8]) {
        self.add(origin, &[entry], PieceKind::Entry);
    }

    pub fn add_return(&mut self, origin: PieceOrigin, end: CallReturn) {
        let outcome = self.hold_outcome(end);
        self.add(origin, &[end.arguments], PieceKind::Return(outcome));
    }

    pub fn add_call(&mut self, origin: PieceOrigin, entry: &[u8], end: CallReturn) {
        let outcome = self.hold_outcome(end);
        self.add(origin, &[entry, end.arguments], PieceKind::Whole(outcome));
    }

    pub fn add_notice(&mut self, origin: PieceOrigin, notice: &[u8]) {
        self.add_notice_with_stack(origin, notice, None);
    }

    pub fn add_notice_with_stack(
        &mut self,
        origin: PieceOrigin,
        notice: &[u8],
        stack: Option<StackId>,
    ) {
        let stack = stack.filter(|_| self.printer.style.stacks);
        self.add(origin, &[notice], PieceKind::Notice(stack));
    }

    /// The thread died in its last call, so the program never saw that result.
    pub fn forget_last_result(&mut self, thread: ThreadId) {
        let result = self.hold(&[b"?"]);
        let last = self
            .pieces
            .iter_mut()
            .rfind(|piece| piece.origin.thread == thread);
        if let Some(PieceKind::Return(held) | PieceKind::Whole(held)) =
            last.map(|piece| &mut piece.kind)
        {
            held.result = result;
            held.duration_ns = None;
        }
    }

    fn add(&mut self, origin: PieceOrigin, parts: &[&[u8]], kind: PieceKind) {
        self.last_origin = Some(origin);
        self.printer.stacks.expect(kind.stack());
        let text = self.hold(parts);
        self.pieces.push(LinePiece { origin, text, kind });
    }

    fn hold(&mut self, parts: &[&[u8]]) -> Range<usize> {
        let start = self.text.len();
        for part in parts {
            self.text.extend_from_slice(part);
        }
        start..self.text.len()
    }

    fn hold_outcome(&mut self, end: CallReturn) -> HeldReturn {
        HeldReturn {
            syscall: end.syscall,
            result: self.hold(&[end.result]),
            duration_ns: end.duration_ns,
            stack: end.stack.filter(|_| self.printer.style.stacks),
        }
    }

    /// Prints the pieces up to that time. If the last is an entry, its line stays open.
    pub fn print_until(&mut self, time_ns: u64) -> io::Result<()> {
        self.pieces.sort_by_key(|piece| piece.origin.order_ns);
        let is_due = |piece: &LinePiece| piece.origin.order_ns <= time_ns;
        for piece in self.pieces.drain(..self.pieces.partition_point(is_due)) {
            self.printer.print(&piece, &self.text)?;
        }
        self.drop_printed_text();
        self.printer.stacks.stop_waiting();
        for piece in &self.pieces {
            self.printer.stacks.expect(piece.kind.stack());
        }
        self.printer.flush()
    }

    fn drop_printed_text(&mut self) {
        let mut kept = Vec::new();
        let mut keep = |range: &mut Range<usize>| {
            let start = kept.len();
            kept.extend_from_slice(&self.text[range.clone()]);
            *range = start..kept.len();
        };
        for piece in &mut self.pieces {
            keep(&mut piece.text);
            if let PieceKind::Return(held) | PieceKind::Whole(held) = &mut piece.kind {
                keep(&mut held.result);
            }
        }
        self.text.clear();
        self.text.append(&mut kept);
    }

    /// Prints the rest of a run.
    pub fn finish(&mut self) -> io::Result<()> {
        self.print_until(u64::MAX)?;
        self.printer.close_line(b" <detached ...>")?;
        self.printer.flush()
    }
}

struct LinePrinter<W> {
    style: LineStyle,
    output: W,
    clock: LineClock,
    stacks: StackLines,
    line: Vec<u8>,
    /// So much of `line` has been written already, while it was open.
    printed_bytes: usize,
    /// The thread whose entry is in `line`.
    open_thread: Option<ThreadId>,
    /// The latest line's first column, which most lines repeat.
    padded_tid: (u32, Vec<u8>),
}

impl<W: Write> LinePrinter<W> {
    fn print(&mut self, piece: &LinePiece, text: &[u8]) -> io::Result<()> {
        let is_joined = matches!(piece.kind, PieceKind::Return(_))
            && self.open_thread == Some(piece.origin.thread);
        if !is_joined {
            self.close_line(b" <unfinished ...>")?;
            self.begin_line(piece.origin);
            if let PieceKind::Return(outcome) = &piece.kind {
                write!(self.line, "<... {} resumed>", outcome.syscall.name())?;
            }
        }
        self.line.extend_from_slice(&text[piece.text.clone()]);

        match &piece.kind {
            PieceKind::Entry => {
                self.open_thread = Some(piece.origin.thread);
                Ok(())
            }
            PieceKind::Return(outcome) | PieceKind::Whole(outcome) => self.end_call(outcome, text),
            PieceKind::Notice(stack) => self.end_line(*stack),
        }
    }

    fn begin_line(&mut self, origin: PieceOrigin) {
        let (tid, padded) = &mut self.padded_tid;
        if *tid != origin.tid || padded.is_empty() {
            *tid = origin.tid;
            padded.clear();
            let _ = write!(padded, "{tid:<5} ");
        }
        self.line.extend_from_slice(padded);
        if let Some(style) = self.style.clock {
            self.clock.write(&mut self.line, style, origin.time_ns);
        }
    }

    fn end_call(&mut self, outcome: &HeldReturn, text: &[u8]) -> io::Result<()> {
        let line = &mut self.line;
        line.resize(RESULT_COLUMN.max(line.len() + 1), b' ');
        line.extend_from_slice(b"= ");
        line.extend_from_slice(&text[outcome.result.clone()]);
        if self.style.durations
            && let Some(duration_ns) = outcome.duration_ns
        {
            line.extend_from_slice(b" <");
            write_seconds(line, duration_ns, 0);
            line.push(b'>');
        }
        self.end_line(outcome.stack)
    }

    fn close_line(&mut self, mark: &[u8]) -> io::Result<()> {
        if self.open_thread.is_none() {
            return Ok(());
        }
        self.line.extend_from_slice(mark);
        self.end_line(None)
    }

    fn end_line(&mut self, stack: Option<StackId>) -> io::Result<()> {
        self.line.push(b'\n');
        if let Some(id) = stack {
            self.line.extend(self.stacks.lines(id).as_bytes());
        }
        self.output.write_all(&self.line[self.printed_bytes..])?;
        self.line.clear();
        self.printed_bytes = 0;
        self.open_thread = None;
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.write_all(&self.line[self.printed_bytes..])?;
        self.printed_bytes = self.line.len();
        self.output.flush()
    }
}
