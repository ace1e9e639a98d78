//! Turns events into the pieces of a listing.
//!
//! A call is put into words as it arrives, while the names of its descriptors are still those that
//! it saw. The [`CallListing`] then puts the pieces in order.

use std::io::Write;

use cordon_dashboards::syscalls::listing::{CallListing, CallReturn, PieceOrigin};
use cordon_dashboards::syscalls::notation;
use cordon_model::{
    Call, DeliveredSignal, EarlierCall, Event, OffCpu, Op, ProcessId, ThreadEnding, ThreadId,
    ThreadInfo,
};
use cordon_store::strace::marks::{EARLIER_CALL, LOST_CALLS};
use rustc_hash::FxHashMap;

use super::names::KnownNames;
use super::selection::{CallStatus, LineSelection};

/// One run's threads, and the listing of what they do.
pub(super) struct Lister<W> {
    pub listing: CallListing<W>,
    selection: LineSelection,
    threads: FxHashMap<ThreadId, ListedThread>,
    names: KnownNames,
    has_waits: bool,
    words: CallWords,
}

#[derive(Default)]
struct ListedThread {
    process: ProcessId,
    tid: u32,
    /// The id that it had until an `execve` gave it the main thread's, and began that call with.
    former_tid: Option<u32>,
    /// The time by which its latest piece is sorted. No later piece may come before that one.
    latest_ns: u64,
    /// A call of which the listing has the entry, and not yet the return.
    open_call: Option<Call>,
    /// One that was in progress as tracing began, whether it is shown or not.
    earlier_call: Option<Call>,
    /// Its latest piece is the return of a call that was interrupted, by a signal or by its death.
    was_interrupted: bool,
}

/// The text of the latest call.
#[derive(Default)]
struct CallWords {
    entry: Vec<u8>,
    arguments: Vec<u8>,
    result: Vec<u8>,
}

impl CallWords {
    fn ending(&self, call: &Call) -> CallReturn<'_> {
        CallReturn {
            syscall: call.syscall,
            arguments: &self.arguments,
            result: &self.result,
            duration_ns: call.duration_ns,
            stack: call.sample.map(|sample| sample.stack),
        }
    }
}

impl ListedThread {
    fn origin(&mut self, thread: ThreadId, time_ns: u64) -> PieceOrigin {
        self.latest_ns = self.latest_ns.max(time_ns);
        self.was_interrupted = false;
        PieceOrigin {
            thread,
            tid: self.tid,
            time_ns,
            order_ns: self.latest_ns,
        }
    }
}

impl<W: Write> Lister<W> {
    pub fn new(listing: CallListing<W>, selection: LineSelection, is_replay: bool) -> Self {
        Self {
            listing,
            selection,
            threads: FxHashMap::default(),
            names: KnownNames::new(is_replay),
            has_waits: true,
            words: CallWords::default(),
        }
    }

    pub fn observe(&mut self, event: Event) {
        match event {
            Event::Call(call) => self.add_call(call),
            Event::Start(run) => {
                self.threads.clear();
                self.names.start_run();
                self.has_waits = run.has_waits;
                self.listing.start_run(run.started_unix_ns);
            }
            Event::Thread(info) => self.describe_thread(&info),
            Event::Descriptor(descriptor) => self.names.describe(&descriptor),
            Event::Stack { id, frames } => self.listing.name_stack(id, &frames),
            Event::InProgress(call) => self.add_in_progress(*call),
            Event::EarlierCall(earlier) => self.add_earlier(&earlier),
            Event::Signal(signal) => self.add_signal(&signal),
            Event::ThreadEnding(ending) => self.add_ending(ending),
            Event::ThreadExit(id) => self.remove_thread(id),
            Event::Gap(id) => self.add_gap(id),
            Event::Break => {
                let mut ids: Vec<_> = self.threads.keys().copied().collect();
                ids.sort_unstable();
                for id in ids {
                    self.add_gap(id);
                }
            }
            _ => {}
        }
    }

    fn describe_thread(&mut self, info: &ThreadInfo) {
        if !self.threads.contains_key(&info.id) {
            self.names.add_thread(info);
        }
        let thread = self.threads.entry(info.id).or_default();
        thread.process = info.process;
        let tid = info.tid.unwrap_or_default();
        if thread.tid != 0 && thread.tid != tid {
            thread.former_tid = Some(thread.tid);
        }
        thread.tid = tid;
    }

    /// Fills `words`, and says whether the call is among those chosen by name and by path.
    fn put_into_words(&mut self, call: &Call, has_ended: bool) -> bool {
        let process = self.threads.entry(call.thread).or_default().process;
        self.names.enter(call, process);
        if !self.selection.has_call(call.syscall) {
            self.names.leave(call, process, has_ended);
            return false;
        }
        let wanted_paths = self.selection.paths();
        let words = &mut self.words;

        let names = self.names.of_call(call, process, wanted_paths);
        words.entry.clear();
        words.arguments.clear();
        notation::write_entry(&mut words.entry, call, names.in_context(self.has_waits));
        notation::write_return(&mut words.arguments, call, names.in_context(self.has_waits));
        let is_on_path =
            wanted_paths.is_empty() || names.has_named_wanted.get() || names.takes_wanted_path();

        self.names.leave(call, process, has_ended);
        let names = self.names.of_call(call, process, wanted_paths);
        words.result.clear();
        notation::write_result(&mut words.result, call, names.in_context(self.has_waits));
        is_on_path || names.has_named_wanted.get()
    }

    fn add_call(&mut self, call: Call) {
        let id = call.thread;
        let thread = self.threads.entry(id).or_default();
        // A call in progress that has the time 0 began before tracing did.
        let is_same = |open: &mut Call| open.start_ns == call.start_ns.max(1);
        let has_entry = thread.open_call.take_if(is_same).is_some();
        if thread.open_call.is_some() {
            self.abandon_open_call(id, call.start_ns);
        }
        let is_chosen = self.put_into_words(&call, true);
        if has_entry || is_chosen && self.selection.has_status(CallStatus::of(&call)) {
            self.place(call, has_entry);
        }
    }

    /// Adds the pieces of the call that is in `words`.
    fn place(&mut self, call: Call, has_entry: bool) {
        let id = call.thread;
        let thread = self.threads.entry(id).or_default();
        let end_ns = call.start_ns.saturating_add(call.duration_ns.unwrap_or(0));
        let may_split = !self.selection.depends_on_status();
        let is_cut_off = call.result.is_none()
            && !matches!(call.syscall.known_name(), Some("exit" | "exit_group"));
        // A child's lines belong between the two halves of the call that started it.
        let lets_others_run =
            call.off_cpu == Some(OffCpu::Slept) || call.syscall.signature().op == Op::Spawn;

        let is_interrupted = self.words.result.starts_with(b"? ");
        let former_tid = thread.former_tid.take();
        let former_tid = former_tid.filter(|_| call.syscall.signature().op == Op::Exec);

        if !has_entry {
            let mut origin = thread.origin(id, call.start_ns);
            if !(may_split && (is_cut_off || lets_others_run || former_tid.is_some())) {
                let ending = self.words.ending(&call);
                self.listing.add_call(origin, &self.words.entry, ending);
                thread.was_interrupted = is_interrupted;
                return;
            }
            origin.tid = former_tid.unwrap_or(origin.tid);
            self.listing.add_entry(origin, &self.words.entry);
        }
        if is_cut_off {
            // Whether the thread died in it, or tracing ended, is not known yet.
            thread.open_call = Some(call);
        } else {
            let origin = thread.origin(id, end_ns);
            self.listing.add_return(origin, self.words.ending(&call));
            thread.was_interrupted = is_interrupted;
        }
    }

    fn add_in_progress(&mut self, call: Call) {
        let id = call.thread;
        let is_chosen = self.put_into_words(&call, false);
        let is_earlier = call.start_ns == 0;
        let thread = self.threads.entry(id).or_default();
        if is_earlier {
            thread.earlier_call = Some(call.clone());
        }
        if !is_chosen || self.selection.depends_on_status() {
            return;
        }
        if is_earlier {
            self.add_earlier_entry(&call);
        } else {
            let origin = thread.origin(id, call.start_ns);
            self.listing.add_entry(origin, &self.words.entry);
        }
        self.threads.entry(id).or_default().open_call = Some(call);
    }

    /// The line is ended at once, so that `grep` passes it on even if the program hangs.
    fn add_earlier_entry(&mut self, call: &Call) {
        let id = call.thread;
        self.words.entry.extend(EARLIER_CALL.as_bytes());
        let origin = self.threads.entry(id).or_default().origin(id, 0);
        let stack = call.sample.map(|sample| sample.stack);
        self.listing
            .add_notice_with_stack(origin, &self.words.entry, stack);
    }

    fn add_earlier(&mut self, earlier: &EarlierCall) {
        let id = earlier.thread;
        let ended = earlier.as_call();
        if self.threads.entry(id).or_default().earlier_call.is_none() {
            self.add_in_progress(Call {
                start_ns: 0,
                result: None,
                ..ended.clone()
            });
        }
        let thread = self.threads.entry(id).or_default();
        let begun = thread.earlier_call.take().unwrap_or_default();
        if earlier.result.is_none() {
            return;
        }
        let has_entry = thread.open_call.take().is_some();
        let call = Call {
            start_ns: ended.start_ns,
            duration_ns: ended.duration_ns,
            result: ended.result,
            sample: ended.sample,
            extras: ended.extras.or(begun.extras),
            ..begun
        };
        let is_chosen = self.put_into_words(&call, false);
        if !has_entry {
            if !(is_chosen && self.selection.has_status(CallStatus::of(&call))) {
                return;
            }
            self.add_earlier_entry(&call);
        }
        self.place(call, true);
    }

    /// Ends the line of a call that will never be seen to return.
    fn abandon_open_call(&mut self, id: ThreadId, time_ns: u64) {
        let thread = self.threads.entry(id).or_default();
        let Some(call) = thread.open_call.take() else {
            return;
        };
        let ending = CallReturn {
            syscall: call.syscall,
            arguments: b" <unfinished ...>)",
            result: b"?",
            duration_ns: None,
            stack: call.sample.map(|sample| sample.stack),
        };
        self.listing.add_return(thread.origin(id, time_ns), ending);
    }

    fn add_notice(&mut self, id: ThreadId, time_ns: u64, write: impl FnOnce(&mut Vec<u8>)) {
        let line = &mut self.words.entry;
        line.clear();
        write(line);
        let thread = self.threads.entry(id).or_default();
        let time_ns = time_ns.max(thread.latest_ns);
        self.listing.add_notice(thread.origin(id, time_ns), line);
    }

    fn add_signal(&mut self, signal: &DeliveredSignal) {
        self.threads
            .entry(signal.thread)
            .or_default()
            .was_interrupted = false;
        if self.selection.has_signal(signal.number) {
            self.add_notice(signal.thread, signal.time_ns, |line| {
                notation::write_signal(line, signal);
            });
        }
    }

    fn add_ending(&mut self, ending: ThreadEnding) {
        if self
            .threads
            .entry(ending.thread)
            .or_default()
            .was_interrupted
        {
            self.listing.forget_last_result(ending.thread);
        }
        self.abandon_open_call(ending.thread, ending.time_ns);
        if self.selection.has_exit(ending.status) {
            self.add_notice(ending.thread, ending.time_ns, |line| {
                match ending.superseded_by {
                    Some(tid) => notation::write_superseded(line, tid),
                    None => notation::write_exit(line, ending.status),
                }
            });
        }
    }

    /// For calls that are missing from no thread in particular. The line takes the latest thread's
    /// id, since every line has one.
    pub fn add_loss(&mut self) {
        if let Some(origin) = self.listing.last_origin() {
            self.listing.add_notice(origin, LOST_CALLS.as_bytes());
        }
    }

    fn add_gap(&mut self, id: ThreadId) {
        self.add_notice(id, 0, |line| line.extend(LOST_CALLS.as_bytes()));
        let process = self.threads.entry(id).or_default().process;
        self.names.forget(id, process);
    }

    fn remove_thread(&mut self, id: ThreadId) {
        let latest_ns = self.threads.entry(id).or_default().latest_ns;
        self.abandon_open_call(id, latest_ns);
        if let Some(thread) = self.threads.remove(&id) {
            self.names.remove_thread(id, thread.process);
        }
    }
}
