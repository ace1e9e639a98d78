//! What the tracker keeps of a process, beside its connections.

use std::collections::VecDeque;

use cordon_analysis::{FileId, ResolvedCall};
use cordon_model::FileKind;

use super::channel::Channel;
use super::lookups::NameLookups;
use crate::syscalls::context::HeldCall;

/// A process that uses sockets or pipes.
#[derive(Default)]
pub struct NetworkProcess {
    pub waits: WaitCounts,
    /// The latest wait that found something, until a read takes it for its own.
    pub wait: Option<FinishedWait>,
    pub lookups: NameLookups,
    pub pipes: PipePair,
    /// Until it has, the other ends of its pipes are its own.
    pub has_forked: bool,
    /// The connection that it accepted last, if it has accepted any.
    pub accepted: Option<FileId>,
    /// Connections that it has forked for and closed, until each child's first call.
    pub left_to_children: VecDeque<Box<Channel>>,
    /// The connection that it was forked for, until it first uses it.
    pub inherited: Option<Box<Channel>>,
    /// The other calls that it has made since it was forked for a connection.
    pub startup: Vec<HeldCall>,
}

/// Running totals of a process's calls of `poll`, `select` and `epoll_wait`.
#[derive(Clone, Copy, Default)]
pub struct WaitCounts {
    pub calls: u64,
    pub blocked_ns: u64,
}

/// A wait that found a descriptor ready.
pub struct FinishedWait {
    pub call: HeldCall,
    pub end_ns: u64,
    pub runnable_ns: u64,
    pub is_epoll: bool,
}

/// Pairs the pipe that carries requests to a helper with the one that brings the replies.
#[derive(Default)]
pub struct PipePair {
    requests: Option<FileId>,
    replies: Option<FileId>,
    /// A process that reads before it writes is a helper itself, or only passes data on.
    read_first: Option<FileId>,
}

impl PipePair {
    /// The pipe that stands for the pair, if this transfer is part of one.
    pub fn pair(&mut self, pipe: FileId, is_write: bool) -> Option<FileId> {
        if is_write {
            if self.requests.replace(pipe) != Some(pipe) {
                self.replies = None;
            }
        } else if self.requests.is_none() || self.read_first == Some(pipe) {
            self.read_first = Some(pipe);
            return None;
        } else if *self.replies.get_or_insert(pipe) != pipe {
            return None;
        }
        self.requests
    }
}

/// A filter in a pipeline reads and writes in turn too, but on its standard descriptors. Single
/// bytes are wake-ups, or the tokens of a job server.
pub fn may_talk_to_helper(call: &ResolvedCall, kind: FileKind) -> bool {
    kind == FileKind::Pipe && !is_standard(call) && call.bytes() > 1
}

pub fn is_standard(call: &ResolvedCall) -> bool {
    (0..=2).contains(&call.raw.args.fd)
}
