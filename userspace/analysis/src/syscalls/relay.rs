//! Lets an observer of calls run on a thread of its own.
//!
//! A [`Relay`] passes all that it is told to its observer. While the observer is detached, it takes
//! [`Notes`] instead, for one batch of events at a time. The notes go to the other thread with
//! their batch, and are replayed there. So the observer is told the same things in the same order
//! either way, and gives the same result.
//!
//! A note borrows nothing, and yet costs no allocation: it has the place of its call in the batch,
//! and the places of its paths, files and process in lists that the notes share.

use std::ops::Range;
use std::sync::Arc;

use cordon_model::syscalls::Candidate;
use cordon_model::{Event, Op, ProcessId, Sample, ThreadId};

use super::files::{FileId, TracedFile};
use super::observer::{CallObserver, ProcessLabel, ResolvedCall, RunFacts};
use crate::core::bounded::hash_of;

/// About as many files as a busy server uses within one batch.
const RECENTLY_LISTED: usize = 256;

/// Stands between the account of calls and their observer.
pub struct Relay<O> {
    observer: Option<O>,
    pub(crate) notes: Notes,
}

/// What an observer would have been told during one batch of events.
#[derive(Default)]
pub struct Notes {
    /// The place in the batch of the event that is being observed.
    pub(crate) event: u32,
    notes: Vec<Note>,
    owners: SharedList<ProcessLabel>,
    files: SharedList<TracedFile>,
    paths: Vec<u8>,
}

enum Note {
    Call(NotedCall),
    FileDone(FileId),
    ThreadDone(ThreadId),
    ProcessDone(ProcessId),
}

/// A [`ResolvedCall`], with a place for each thing that it borrows.
struct NotedCall {
    event: u32,
    owner: u32,
    file: Option<u32>,
    polled_file: Option<u32>,
    path: Option<Range<u32>>,
    path2: Option<Range<u32>>,
    serial: u64,
    op: Op,
    process: ProcessId,
    parent: Option<ProcessId>,
    serial_in_process: u64,
    work_ns: f64,
    start_ns: u64,
    blocked_ns: u64,
    is_timed: bool,
    is_runtimes_own: bool,
    sample: Option<Sample>,
}

/// Lists each item about once, since to count a reference is slow when another core reads the item.
struct SharedList<T> {
    items: Vec<Arc<T>>,
    /// Where an item may be, by the hash of its address.
    guesses: Box<[u32; RECENTLY_LISTED]>,
}

impl<O> Relay<O> {
    pub fn new(observer: O) -> Self {
        Self {
            observer: Some(observer),
            notes: Notes::default(),
        }
    }

    /// The observer must be attached again before a snapshot is taken.
    pub fn detach(&mut self) -> O {
        self.observer.take().expect("it is detached only once")
    }

    pub fn attach(&mut self, observer: O) {
        self.observer = Some(observer);
    }
}

impl<O: CallObserver> CallObserver for Relay<O> {
    #[inline]
    fn call(&mut self, call: &ResolvedCall) {
        match &mut self.observer {
            Some(observer) => observer.call(call),
            None => self.notes.add_call(call),
        }
    }

    fn file_done(&mut self, file: FileId) {
        match &mut self.observer {
            Some(observer) => observer.file_done(file),
            None => self.notes.notes.push(Note::FileDone(file)),
        }
    }

    fn thread_done(&mut self, thread: ThreadId) {
        match &mut self.observer {
            Some(observer) => observer.thread_done(thread),
            None => self.notes.notes.push(Note::ThreadDone(thread)),
        }
    }

    fn process_done(&mut self, process: ProcessId) {
        match &mut self.observer {
            Some(observer) => observer.process_done(process),
            None => self.notes.notes.push(Note::ProcessDone(process)),
        }
    }

    fn candidates(&self, run: RunFacts) -> Vec<Candidate> {
        let observer = self.observer.as_ref();
        observer.expect("it is attached again").candidates(run)
    }
}

impl Notes {
    pub(crate) fn clear(&mut self) {
        self.notes.clear();
        self.owners.items.clear();
        self.files.items.clear();
        self.paths.clear();
    }

    #[inline]
    fn add_call(&mut self, call: &ResolvedCall) {
        let noted = NotedCall {
            event: self.event,
            owner: self.owners.place_of(call.owner),
            file: call.file.map(|file| self.files.place_of(file)),
            polled_file: call.polled_file.map(|file| self.files.place_of(file)),
            path: call.path.map(|path| self.add_path(path)),
            path2: call.path2.map(|path| self.add_path(path)),
            serial: call.serial,
            op: call.op,
            process: call.process,
            parent: call.parent,
            serial_in_process: call.serial_in_process,
            work_ns: call.work_ns,
            start_ns: call.start_ns,
            blocked_ns: call.blocked_ns,
            is_timed: call.is_timed,
            is_runtimes_own: call.is_runtimes_own,
            sample: call.sample,
        };
        self.notes.push(Note::Call(noted));
    }

    fn add_path(&mut self, path: &[u8]) -> Range<u32> {
        let start = self.paths.len() as u32;
        self.paths.extend_from_slice(path);
        start..self.paths.len() as u32
    }

    /// `events` is the batch that the notes were taken of.
    pub fn replay(&self, events: &[Event], observer: &mut impl CallObserver) {
        for note in &self.notes {
            match note {
                Note::Call(noted) => observer.call(&self.resolve(noted, events)),
                Note::FileDone(file) => observer.file_done(*file),
                Note::ThreadDone(thread) => observer.thread_done(*thread),
                Note::ProcessDone(process) => observer.process_done(*process),
            }
        }
    }

    /// The selected calls of `events`, in order. That is the batch that the notes were taken of.
    pub fn calls<'a>(&'a self, events: &'a [Event]) -> impl Iterator<Item = ResolvedCall<'a>> {
        self.notes.iter().filter_map(|note| match note {
            Note::Call(noted) => Some(self.resolve(noted, events)),
            _ => None,
        })
    }

    #[inline]
    fn resolve<'a>(&'a self, noted: &NotedCall, events: &'a [Event]) -> ResolvedCall<'a> {
        let Event::Call(raw) = &events[noted.event as usize] else {
            unreachable!("only a call is resolved");
        };
        let file = |place: u32| &self.files.items[place as usize];
        let path = |place: &Range<u32>| &self.paths[place.start as usize..place.end as usize];
        ResolvedCall {
            raw,
            owner: &self.owners.items[noted.owner as usize],
            file: noted.file.map(file),
            polled_file: noted.polled_file.map(file),
            path: noted.path.as_ref().map(path),
            path2: noted.path2.as_ref().map(path),
            serial: noted.serial,
            op: noted.op,
            process: noted.process,
            parent: noted.parent,
            serial_in_process: noted.serial_in_process,
            work_ns: noted.work_ns,
            start_ns: noted.start_ns,
            blocked_ns: noted.blocked_ns,
            is_timed: noted.is_timed,
            is_runtimes_own: noted.is_runtimes_own,
            sample: noted.sample,
        }
    }
}

impl<T> Default for SharedList<T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            guesses: Box::new([0; RECENTLY_LISTED]),
        }
    }
}

impl<T> SharedList<T> {
    fn place_of(&mut self, item: &Arc<T>) -> u32 {
        let guess = &mut self.guesses[hash_of(Arc::as_ptr(item)) as usize % RECENTLY_LISTED];
        let listed = self.items.get(*guess as usize);
        if !listed.is_some_and(|listed| Arc::ptr_eq(listed, item)) {
            *guess = self.items.len() as u32;
            self.items.push(item.clone());
        }
        *guess
    }
}
