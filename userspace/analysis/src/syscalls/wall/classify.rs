//! Says what a wait was for, and gives it a rank.
//!
//! Most calls say so themselves. A poll does not, so it is taken to be for the file that its thread
//! uses next. Nor does a sleep say whether its thread has work, which the next calls show too. Such
//! a wait stays with its thread as an [`OpenQuestion`] for a few calls.

use std::sync::Arc;

use cordon_model::linux::{EAGAIN, ETIMEDOUT};
use cordon_model::{FileKind, Op};

use super::call_kind::CallKind;
use super::context::{JudgedCall, RunContext};
use super::locks::takes_priority_lock;
use super::roles::ProcessRole;
use super::wait::{Rank, Subject, Wait, length};
use crate::syscalls::files::TracedFile;

/// What a wait that a signal or the end of the trace cut short returns: `EINTR`, or one of the
/// kernel's requests for a restart.
const INTERRUPTIONS: [i64; 5] = [-4, -512, -513, -514, -516];
const TERMINALS: &[&[u8]] = &[b"/dev/pts/", b"/dev/tty", b"/dev/ptmx", b"/dev/console"];
/// Paths that may lead to a pipe or a source of events, rather than to a disk.
const STREAMS: &[&[u8]] = &[
    b"/dev/fd/",
    b"/dev/std",
    b"/proc/self/fd/",
    b"/dev/fuse",
    b"/dev/net/",
    b"/dev/input/",
    b"/dev/kmsg",
];

/// What the next calls of a wait's thread may still tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OpenQuestion {
    WhichFile {
        is_epoll: bool,
    },
    /// The rank that the sleep gets if work follows it.
    HasWork(Rank),
    /// A server that sleeps between looks at its sockets keeps a request waiting.
    WasRequestWaiting,
}

/// What is known of the thread that waited.
pub struct ThreadFacts {
    pub work_calls: u64,
    pub owes_answer: bool,
}

/// Fills in one wait's subject and rank. They begin as unknown, and as [`Rank::Never`].
pub struct Classifier<'a> {
    pub context: &'a mut RunContext,
    pub wait: &'a mut Wait,
}

impl Classifier<'_> {
    /// `call` is the one that waited.
    pub fn classify(&mut self, call: &JudgedCall, thread: &ThreadFacts) -> Option<OpenQuestion> {
        let was_cut = call
            .raw
            .result
            .is_none_or(|code| INTERRUPTIONS.contains(&code));
        let role = self.role();
        role.most_work_calls = role.most_work_calls.max(thread.work_calls);

        match (call.kind, call.op()) {
            (CallKind::Poll | CallKind::Epoll, _) => return self.poll(call, thread, was_cut),
            (_, Op::Futex) => return self.futex(call, thread, was_cut),
            (CallKind::Restart, _) | (_, Op::Sleep) => {
                self.wait.subject = Subject::Words(Subject::SLEEP);
                return self.sleep(thread, was_cut);
            }
            (CallKind::ChildWait, _) | (_, Op::Spawn) => self.child(call),
            (CallKind::SignalWait, _) => self.wait.subject = Subject::Words(Subject::SIGNAL),
            (CallKind::QueueWait, _) => self.wait.rank = self.input_rank(was_cut),
            (_, Op::Accept) => {
                self.wait.rank = Rank::NewWork;
                self.wait.subject = match call.operands.file {
                    Some(file) => Subject::File(file.clone()),
                    None => Subject::Words("a new connection"),
                };
            }
            _ => self.other(call, was_cut),
        }
        None
    }

    /// Returns whether `call`, a later one of the same thread, has answered the question.
    pub fn answer(&mut self, question: OpenQuestion, call: &JudgedCall) -> bool {
        match question {
            OpenQuestion::HasWork(rank) if call.shows_work() => self.wait.rank = rank,
            OpenQuestion::WasRequestWaiting if call.finds_request() => {
                self.wait.rank = Rank::SleepInRequest;
            }
            OpenQuestion::HasWork(_) | OpenQuestion::WasRequestWaiting => return false,
            OpenQuestion::WhichFile { is_epoll } => {
                let Some(file) = call.operands.file else {
                    return false;
                };
                let moves_data = matches!(call.op(), Op::Read | Op::Write | Op::Accept);
                let is_pollable = file.may_have_peer() || self.context.pipes.is_pipe(file);
                if !moves_data || !is_pollable || call.raw.errno() == Some(EAGAIN) {
                    return false;
                }
                // An event loop often writes a log line or wakes a thread before it reads.
                if call.op() == Op::Write && !file.kind.is_socket() && file.kind != FileKind::Pipe {
                    return false;
                }
                // A loop that awaits an answer is also woken for its own timers and threads.
                if file.kind == FileKind::Notifier
                    && matches!(self.wait.subject, Subject::Server(_))
                {
                    return false;
                }
                // An event loop whose start was missed is more often a server than not.
                let is_unknown = file.kind == FileKind::Unknown && !self.role().is_seen_from_start;
                if call.op() == Op::Accept || is_epoll && is_unknown {
                    self.wait.subject = Subject::File(file.clone());
                    self.wait.rank = Rank::NewWork;
                } else {
                    self.file(file, call.op() == Op::Read, call.is_on_socket(file), false);
                }
            }
        }
        true
    }

    fn role(&mut self) -> &mut ProcessRole {
        self.context.roles.of(self.wait.actor.process)
    }

    fn other(&mut self, call: &JudgedCall, was_cut: bool) {
        self.wait.rank = Rank::Always;
        match (call.operands.file, call.operands.path) {
            (Some(file), _) if call.op() == Op::Connect => {
                self.wait.subject = Subject::Server(file.clone());
            }
            (Some(file), _) if matches!(call.op(), Op::Read | Op::Write) => {
                self.file(
                    file,
                    call.op() == Op::Read,
                    call.is_on_socket(file),
                    was_cut,
                );
            }
            (Some(file), _) if self.context.pipes.is_pipe(file) => {
                self.wait.subject = Subject::Pipe(file.clone());
            }
            (Some(file), _) => self.wait.subject = Subject::File(file.clone()),
            (None, Some(path)) => self.wait.subject = Subject::Path(path[..].into()),
            // A snapshot of a live trace has only the name of a call that is in flight.
            (None, None) if was_cut && call.op() != Op::Sync => {
                self.wait.rank = self.input_rank(true);
            }
            (None, None) => {}
        }
    }

    fn file(&mut self, file: &Arc<TracedFile>, is_read: bool, is_socket: bool, was_cut: bool) {
        let is_under = |paths: &[&[u8]]| paths.iter().any(|path| file.name.starts_with(path));
        if self.context.pipes.is_pipe(file) {
            self.wait.subject = Subject::Pipe(file.clone());
            self.wait.rank = if is_read {
                self.input_rank(was_cut)
            } else {
                Rank::Always
            };
            return;
        }
        if is_socket {
            return self.socket(file, is_read, was_cut);
        }

        self.wait.subject = Subject::File(file.clone());
        let is_on_disk = file.kind == FileKind::Named || file.name.starts_with(b"/");
        self.wait.rank = if file.kind == FileKind::Notifier {
            self.notifier_rank(file)
        } else if is_under(STREAMS) || is_read && !is_on_disk {
            self.input_rank(was_cut)
        } else if is_read && is_under(TERMINALS) {
            Rank::NewWork
        } else {
            Rank::Always
        };
    }

    fn socket(&mut self, socket: &Arc<TracedFile>, is_read: bool, was_cut: bool) {
        let roles = &mut self.context.roles;
        let conversation = roles.conversation(socket, &self.wait.actor, is_read);
        if conversation.is_serving {
            self.wait.subject = Subject::File(socket.clone());
            self.wait.rank = if is_read { Rank::NewWork } else { Rank::Peer };
            return;
        }

        self.wait.subject = Subject::Server(socket.clone());
        let during = &self.wait.during;
        let middle_ns = during.start + length(during) / 2;
        self.wait.rank = match conversation.pending_since_ns {
            Some(asked_ns) if asked_ns <= middle_ns => Rank::Always,
            // A thread that reads the answers to others' requests was waiting for one to be sent.
            Some(_) if self.role().has_had_threads => Rank::Timer,
            // It waited for the connection, or for room to send.
            _ if !is_read && !self.role().is_idle_server() => Rank::Always,
            _ => self.input_rank(was_cut),
        };
    }

    fn notifier_rank(&mut self, file: &TracedFile) -> Rank {
        let has_word = |word: &[u8]| file.name.windows(word.len()).any(|part| part == word);
        if has_word(b"inotify") || self.role().is_idle_server() {
            Rank::NewWork
        } else if has_word(b"timerfd") {
            Rank::Sleep
        } else if self.role().is_alone() {
            Rank::Peer
        } else {
            Rank::Never
        }
    }

    /// For input from somewhere that may be outside the trace.
    fn input_rank(&mut self, was_cut: bool) -> Rank {
        let role = self.role();
        if role.is_idle_server() {
            Rank::NewWork
        } else if !was_cut {
            Rank::Peer
        } else if role.is_alone() {
            Rank::Timer
        } else {
            Rank::Never
        }
    }

    fn poll(
        &mut self,
        call: &JudgedCall,
        thread: &ThreadFacts,
        was_cut: bool,
    ) -> Option<OpenQuestion> {
        let is_epoll = call.kind == CallKind::Epoll;
        let timed_out = call.raw.result == Some(0);
        let role = self.role();

        if role.answers_awaited > 0
            && !role.is_idle_server()
            && let Some(socket) = role.last_asked.clone()
        {
            self.wait.subject = Subject::Server(socket);
            self.wait.rank = Rank::Peer;
        } else if timed_out {
            let watches_files = is_epoll || call.raw.args.len > 0;
            let may_be_idle =
                role.is_idle_server() || !role.is_server() && !role.is_seen_from_start;
            self.wait.subject = Subject::Words(Subject::TIMEOUT);
            if !(watches_files && may_be_idle) {
                let question = self.sleep(thread, false);
                if watches_files && self.wait.rank == Rank::Timer {
                    self.wait.rank = Rank::LoopTimer;
                }
                return question;
            }
            self.wait.rank = Rank::NewWork;
        } else if role.is_idle_server() || was_cut && !role.is_seen_from_start {
            self.wait.rank = Rank::NewWork;
        } else if role.is_alone() {
            self.wait.rank = self.input_rank(was_cut);
        } else if was_cut && role.has_had_children {
            self.child(call);
        }

        if timed_out || was_cut {
            if let (Subject::Unknown, Some(file)) = (&self.wait.subject, call.operands.polled_file)
            {
                self.wait.subject = Subject::File(file.clone());
            }
            return None;
        }
        Some(OpenQuestion::WhichFile { is_epoll })
    }

    fn futex(
        &mut self,
        call: &JudgedCall,
        thread: &ThreadFacts,
        was_cut: bool,
    ) -> Option<OpenQuestion> {
        let address = call.raw.args.offset as u64;
        if takes_priority_lock(call.raw) {
            self.wait.subject = Subject::Lock { address };
            self.wait.rank = Rank::Always;
            return None;
        }

        let timed_out = call.raw.errno() == Some(ETIMEDOUT);
        let words = if timed_out {
            Subject::TIMEOUT
        } else {
            Subject::THREAD
        };
        // An old recording has no addresses. And a thread that waited until the end was a spare
        // one.
        self.wait.subject = if address == 0 || was_cut {
            Subject::Words(words)
        } else {
            Subject::Futex { address, words }
        };
        if timed_out {
            return self.sleep(thread, false);
        }
        if !was_cut && self.context.threads == 1 {
            // Whoever woke it is outside the trace.
            self.wait.rank = self.input_rank(false);
        }
        None
    }

    fn sleep(&mut self, thread: &ThreadFacts, was_cut: bool) -> Option<OpenQuestion> {
        let role = self.role();
        let is_main_worker = thread.work_calls > 0 && thread.work_calls >= role.most_work_calls;
        let has_work = !role.has_had_threads || is_main_worker || thread.owes_answer;
        let working_rank = if role.is_server() {
            Rank::SleepInRequest
        } else {
            Rank::Sleep
        };
        // A thread whose start was missed may be the timer of a program that is idle.
        let workless_rank = if role.is_seen_from_start {
            Rank::Timer
        } else {
            Rank::Never
        };

        if role.is_idle_server() {
            self.wait.rank = Rank::Never;
            return Some(OpenQuestion::WasRequestWaiting);
        } else if was_cut {
            // Nothing waited for it to end, as with a watchdog.
            self.wait.rank = if has_work { Rank::Timer } else { Rank::Never };
        } else if has_work {
            self.wait.rank = working_rank;
        } else {
            self.wait.rank = workless_rank;
            return Some(OpenQuestion::HasWork(working_rank));
        }
        None
    }

    fn child(&mut self, call: &JudgedCall) {
        let returns_pid = call.op() == Op::Spawn || call.kind == CallKind::ChildWait;
        let pid = call.raw.returned().filter(|_| returns_pid);
        let by_pid = pid.and_then(|pid| self.context.programs.get(pid));
        let role = self.role();
        let child = by_pid.or(role.last_exited_child.filter(|_| call.raw.result.is_some()));
        let is_traced = role.has_had_children || call.op() == Op::Spawn && role.has_had_threads;
        let was_reaped = pid.is_some();
        // Without `-f`, strace shows no child, and this wait is all that tells of its work.
        self.wait.rank = if is_traced || !was_reaped {
            Rank::Never
        } else {
            Rank::Peer
        };
        self.wait.subject = child.map_or(Subject::Words(Subject::CHILD), Subject::Child);
    }
}
