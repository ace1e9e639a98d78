//! An epoll that is told about one live descriptor again and again, or is made anew for each wait.
//!
//! A connection is added once and deleted once, and may be changed a few times between. Asking for
//! `EPOLLOUT` while its buffer is full is right too, so a write that falls short ends a run. The
//! trace lacks the length of a `writev` or a `sendmsg`, so one of those is taken to have fallen
//! short if the next change asks for `EPOLLOUT`.

use cordon_analysis::{FileId, ResolvedCall};
use cordon_model::linux::{EAGAIN, EPOLL_CTL_MOD, EPOLLONESHOT, EPOLLOUT};
use cordon_model::{Arg, Op};
use rustc_hash::FxHashMap;

use crate::syscalls::context::{HeldCall, Occurrence, RuleContext};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};
use crate::syscalls::runs::CallRun;
use crate::syscalls::socket_calls::SocketCall;

pub const RULE: RuleDefinition = RuleDefinition::of::<EpollChurn>(
    "epoll-churn",
    "An epoll is told again and again about a descriptor that stays open.",
)
.for_ops(&[Op::Write, Op::Copy, Op::Notifier])
.for_calls(&["epoll_ctl"]);

const KEEP: Fix = Fix::new(
    "register-once",
    "Add each descriptor once, and leave it there until it is closed. With EPOLLET it reports only \
     what is new; then make it non-blocking, and read and write until EAGAIN.",
);
const KEEP_IN_PYTHON: Fix = Fix::new(
    "register-once",
    "Register each socket once, and leave it until it is closed. asyncio's sock_recv and \
     sock_sendall register it for each wait; its streams and protocols do not.",
);
const EDGE_TRIGGERED: Fix = Fix::new(
    "edge-triggered",
    "EPOLLONESHOT needs a call to arm it after each event. Use EPOLLET instead: give each \
     descriptor to one thread, make it non-blocking, and read and write until EAGAIN.",
);
const WRITE_FIRST: Fix = Fix::new(
    "write-first",
    "Make the descriptor non-blocking, write at once, and ask for EPOLLOUT only after EAGAIN. Or \
     register both directions once with EPOLLET, and read and write until EAGAIN.",
);
const KEEP_EPOLL: Fix = Fix::new(
    "keep-epoll",
    "A whole epoll is made for each wait. Keep one, with its descriptors in it; or use poll, which \
     needs no setting up.",
);

/// A connection's own life takes fewer changes than this, even through TLS and a proxy.
const MIN_CHANGES: usize = 16;
/// An epoll that is waited on more often than this, or is told more, is being kept.
const MOST_WAITS: u32 = 2;
const MOST_CALLS: usize = 64;
/// Far more calls than come between the making of an epoll for one wait and its closing.
const NEW_FOR_CALLS: u64 = 10_000;
/// Descriptors and new epolls beyond these are not followed.
const MAX_WATCHED: usize = 65536;
const MAX_NEW_EPOLLS: usize = 16;

#[derive(Default)]
struct EpollChurn {
    watched: FxHashMap<FileId, Watched>,
    /// The oldest first.
    new_epolls: Vec<NewEpoll>,
}

/// A descriptor that some epoll has been told about.
struct Watched {
    epoll: FileId,
    changes: CallRun<Change>,
    /// Since the last change, there has been a write of unknown length.
    may_be_full: bool,
}

struct Change {
    call: HeldCall,
    fix: &'static Fix,
}

/// An epoll that has hardly been used yet.
struct NewEpoll {
    id: FileId,
    /// All but the waits.
    calls: Vec<HeldCall>,
    waits: u32,
    /// It is dropped once this call has come, so that a quiet epoll costs nothing for long.
    last_serial: u64,
}

impl ConsolidationRule for EpollChurn {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        let Some(file) = call.file else { return };
        if matches!(call.op, Op::Write | Op::Copy) {
            if falls_short(call) {
                self.watched.remove(&file.id);
            } else if !call.raw.syscall.signature().takes(Arg::Len)
                && let Some(watched) = self.watched.get_mut(&file.id)
            {
                watched.may_be_full = true;
            }
            return;
        }

        let kind = SocketCall::of(call.raw.syscall);
        match kind {
            SocketCall::EpollCreate => self.create(call, file.id),
            SocketCall::EpollControl => self.change(call, file.id, context),
            _ => {}
        }
        self.follow_new_epoll(call, kind, file.id, context);
        self.new_epolls.retain(|epoll| epoll.is_new(call.serial));
        context.want_every_call(!self.new_epolls.is_empty());
    }

    fn file_done(&mut self, file: FileId, _: &mut RuleContext) {
        if !self.watched.is_empty() {
            self.watched.remove(&file);
        }
    }
}

impl EpollChurn {
    fn create(&mut self, call: &ResolvedCall, id: FileId) {
        if self.new_epolls.len() == MAX_NEW_EPOLLS {
            self.new_epolls.remove(0);
        }
        self.new_epolls.push(NewEpoll {
            id,
            calls: Vec::new(),
            waits: 0,
            last_serial: call.serial + NEW_FOR_CALLS,
        });
    }

    fn change(&mut self, call: &ResolvedCall, epoll: FileId, context: &mut RuleContext) {
        let Some(file) = call.polled_file else { return };
        if self.watched.len() >= MAX_WATCHED && !self.watched.contains_key(&file.id) {
            return;
        }
        let watched = self.watched.entry(file.id).or_insert_with(|| Watched {
            epoll,
            changes: CallRun::default(),
            may_be_full: false,
        });
        let awaits_room = watched.may_be_full && call.raw.args.len & EPOLLOUT != 0;
        watched.may_be_full = false;
        if watched.epoll != epoll || awaits_room {
            watched.epoll = epoll;
            watched.changes.end();
        }

        let change = Change {
            call: HeldCall::of(call),
            fix: fix_for(call),
        };
        let min_run = context.tuning.min_run.unwrap_or(MIN_CHANGES);
        for (position, change) in watched.changes.extend(change, min_run) {
            // The first one stays.
            if position > 0 {
                context.report_needless(change.fix, change.call, call.owner, Some(&file.name));
            }
        }
    }

    fn follow_new_epoll(
        &mut self,
        call: &ResolvedCall,
        kind: SocketCall,
        file: FileId,
        context: &mut RuleContext,
    ) {
        let Some(index) = self.new_epolls.iter().position(|epoll| epoll.id == file) else {
            return;
        };
        let epoll = &mut self.new_epolls[index];
        if kind == SocketCall::EpollWait {
            epoll.waits += 1;
        } else {
            epoll.calls.push(HeldCall::of(call));
        }
        if call.op != Op::Close {
            return;
        }

        let NewEpoll { calls, waits, .. } = self.new_epolls.remove(index);
        if waits > 0
            && let [create, change, .., close] = calls[..]
        {
            context.report(Occurrence {
                fix: &KEEP_EPOLL,
                sequence: &[create.syscall, change.syscall, close.syscall],
                calls: &calls,
                owner: call.owner,
                file: None,
                calls_saved: calls.len() as u64,
                saved_ns: Some(calls.iter().map(|call| call.work_ns).sum()),
            });
        }
    }
}

impl NewEpoll {
    fn is_new(&self, serial: u64) -> bool {
        self.waits <= MOST_WAITS && self.calls.len() <= MOST_CALLS && serial < self.last_serial
    }
}

fn falls_short(write: &ResolvedCall) -> bool {
    let raw = write.raw;
    raw.errno() == Some(EAGAIN) || raw.returned().is_some_and(|bytes| bytes < raw.args.len)
}

/// The operation is kept as the flags, and the events as the length.
fn fix_for(change: &ResolvedCall) -> &'static Fix {
    let args = &change.raw.args;
    if args.flags == EPOLL_CTL_MOD && args.len & EPOLLONESHOT != 0 {
        &EDGE_TRIGGERED
    } else if args.flags == EPOLL_CTL_MOD {
        &WRITE_FIRST
    } else if change.owner.comm.starts_with("python") {
        &KEEP_IN_PYTHON
    } else {
        &KEEP
    }
}
