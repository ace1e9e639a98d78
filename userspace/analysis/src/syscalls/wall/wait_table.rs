//! The blocked time by call and subject, with its call sites and processes.

use std::cmp::Reverse;
use std::sync::Arc;

use cordon_model::syscalls::{WaitRow, Waiter};
use cordon_model::{FileKind, StackId, Syscall};
use rustc_hash::FxHashMap;

use super::pipes::Pipes;
use super::stages::Stages;
use super::wait::{Subject, Wait, scale};
use crate::core::bounded::{Heaviest, hash_of};
use crate::syscalls::files::TracedFile;
use crate::syscalls::observer::ProcessLabel;
use crate::syscalls::paths::path_text;
use crate::syscalls::sites::Sites;

/// Up to twice as many are kept. The time of the rest goes to a row that has their call and no
/// subject, so that the sum for each call stays whole.
const ROWS_KEPT: usize = 2048;
const STACKS_KEPT: usize = 32;
const PROCESSES_KEPT: usize = 16;
const SITES_LISTED: usize = 5;
const PROCESSES_LISTED: usize = 8;

/// The waits that have been judged.
#[derive(Clone, Default)]
pub struct WaitTable {
    rows: FxHashMap<WaitKey, WaitTotals>,
    dropped: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct WaitKey {
    is_idle: bool,
    syscall: Option<Syscall>,
    /// A hash, or `None` where the subject is unknown.
    subject: Option<u64>,
}

#[derive(Clone, Default)]
struct WaitTotals {
    on: Option<String>,
    blocked_ns: u64,
    count: u64,
    stacks: Heaviest<StackId, STACKS_KEPT>,
    processes: Heaviest<ProcessWaits, PROCESSES_KEPT>,
}

#[derive(Clone)]
struct ProcessWaits {
    owner: Arc<ProcessLabel>,
    calls: u64,
}

/// The part of a wait that goes into one row.
pub struct WaitPart {
    pub blocked_ns: u64,
    pub is_idle: bool,
    /// Of the whole wait.
    pub whole_ns: u64,
}

/// What gives a subject its name.
pub struct SubjectNames<'a> {
    pub pipes: &'a Pipes,
    pub stages: &'a Stages,
}

/// The rows of the longest waits, and how many more there were.
pub struct WaitRows {
    pub rows: Vec<WaitRow>,
    pub omitted: u64,
}

impl WaitTable {
    pub fn add(&mut self, wait: &Wait, part: WaitPart, names: &SubjectNames) {
        if part.blocked_ns == 0 {
            return;
        }
        if self.rows.len() >= 2 * ROWS_KEPT {
            self.fold_lighter_half();
        }
        let key = WaitKey {
            is_idle: part.is_idle,
            syscall: wait.syscall,
            subject: names.hash(&wait.subject),
        };
        let row = self.rows.entry(key).or_insert_with(|| WaitTotals {
            on: names.text(&wait.subject),
            ..WaitTotals::default()
        });
        row.blocked_ns = row.blocked_ns.saturating_add(part.blocked_ns);
        row.count += 1;

        let actor = &wait.actor;
        let key = hash_of((actor.process_serial, actor.program));
        let process = row.processes.add(key, part.blocked_ns, || ProcessWaits {
            owner: actor.owner.clone(),
            calls: 0,
        });
        process.calls += 1;
        if let Some(sample) = wait.sample {
            let weight = scale(sample.blocked_ns, part.blocked_ns, part.whole_ns).max(1);
            row.stacks
                .add(sample.stack.0.into(), weight, || sample.stack);
        }
    }

    fn fold_lighter_half(&mut self) {
        let named = self.rows.iter().filter(|(key, _)| key.subject.is_some());
        let mut order: Vec<_> = named
            .map(|(&key, row)| (Reverse(row.blocked_ns), key))
            .collect();
        order.sort_unstable();
        for &(_, key) in order.iter().skip(order.len() / 2) {
            let Some(row) = self.rows.remove(&key) else {
                continue;
            };
            let rest = self
                .rows
                .entry(WaitKey {
                    subject: None,
                    ..key
                })
                .or_default();
            rest.blocked_ns = rest.blocked_ns.saturating_add(row.blocked_ns);
            rest.count += row.count;
            rest.stacks.absorb(row.stacks, |_, _| {});
            rest.processes
                .absorb(row.processes, |kept, more| kept.calls += more.calls);
            self.dropped += 1;
        }
    }

    /// Those that held the work up come first, and then the longest. Each kind has up to
    /// `most_rows`.
    pub fn rows(&self, sites: &Sites, most_rows: usize) -> WaitRows {
        let mut all: Vec<_> = self.rows.iter().collect();
        all.sort_unstable_by_key(|&(key, row)| (key.is_idle, Reverse(row.blocked_ns), key));
        let mut rows = Vec::new();
        for of_one_kind in all.chunk_by(|(one, _), (other, _)| one.is_idle == other.is_idle) {
            let listed = of_one_kind.iter().take(most_rows);
            rows.extend(listed.map(|(key, totals)| totals.row(key, sites)));
        }
        let omitted = self.dropped + (all.len() - rows.len()) as u64;
        WaitRows { rows, omitted }
    }
}

impl WaitTotals {
    fn row(&self, key: &WaitKey, sites: &Sites) -> WaitRow {
        let stacks = self.stacks.sorted().map(|(weight, &stack)| (weight, stack));
        let waiter = |(blocked_ns, process): (u64, &ProcessWaits)| Waiter {
            pid: process.owner.pid,
            comm: process.owner.comm.clone(),
            calls: process.calls,
            blocked_ns,
        };
        WaitRow {
            call: key
                .syscall
                .map_or(WaitRow::NO_CALL.into(), Syscall::name)
                .into(),
            on: self.on.clone(),
            blocked_ns: self.blocked_ns,
            count: self.count,
            idle: key.is_idle,
            call_sites: sites.heaviest_lines(stacks, SITES_LISTED),
            processes: self
                .processes
                .sorted()
                .take(PROCESSES_LISTED)
                .map(waiter)
                .collect(),
        }
    }
}

impl SubjectNames<'_> {
    /// Subjects that have the same text have the same hash, which needs no text to be made.
    fn hash(&self, subject: &Subject) -> Option<u64> {
        Some(match subject {
            Subject::Unknown => return None,
            Subject::Words(words) | Subject::Futex { words, .. } => hash_of(words),
            Subject::File(file) => file.name_hash,
            Subject::Path(path) => hash_of(&path[..]),
            Subject::Server(socket) => socket.peer().map_or(socket.name_hash, hash_of),
            Subject::Pipe(pipe) if pipe.path().is_some() => pipe.name_hash,
            Subject::Pipe(pipe) => {
                let ends = self.pipes.ends(pipe);
                let programs = [ends.writer, ends.reader].map(|end| end.map(|party| party.program));
                hash_of((programs, pipe.kind.is_socket()))
            }
            Subject::Child(program) => hash_of(("child", program)),
            Subject::Lock { address } => hash_of(("lock", address)),
        })
    }

    fn text(&self, subject: &Subject) -> Option<String> {
        Some(match subject {
            Subject::Unknown => return None,
            Subject::Words(words) | Subject::Futex { words, .. } => (*words).into(),
            Subject::File(file) => file_text(file),
            Subject::Path(path) => path_text(path),
            Subject::Server(socket) => path_text(socket.peer().unwrap_or(&socket.name)),
            Subject::Pipe(pipe) if pipe.path().is_some() => path_text(&pipe.name),
            Subject::Pipe(pipe) => self.pipe_text(pipe),
            Subject::Child(program) => format!("child {}", self.stages.name(*program)),
            Subject::Lock { address } => format!("lock at {address:#x}"),
        })
    }

    fn pipe_text(&self, pipe: &TracedFile) -> String {
        let ends = self.pipes.ends(pipe);
        let mut text = String::from(if pipe.kind.is_socket() {
            "socket pair"
        } else {
            "pipe"
        });
        if let Some(writer) = ends.writer {
            text += &format!(" from {}", self.stages.name(writer.program));
        }
        if let Some(reader) = ends.reader {
            text += &format!(" to {}", self.stages.name(reader.program));
        }
        text
    }
}

/// An inherited descriptor has only its number for a name, and three of those have better ones.
fn file_text(file: &TracedFile) -> String {
    let name = path_text(&file.name);
    let stream = match name.rsplit_once(": fd ") {
        Some((comm, "0")) => Some((comm, "input")),
        Some((comm, "1")) => Some((comm, "output")),
        Some((comm, "2")) => Some((comm, "error")),
        _ => None,
    };
    match stream {
        Some((comm, stream)) if file.kind == FileKind::Unknown => {
            format!("{comm}: standard {stream}")
        }
        _ => name,
    }
}
