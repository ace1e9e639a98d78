//! Cuts a server's calls into requests.
//!
//! A request is data read from an accepted connection and then an answer written to it. It lasts
//! until the next data comes or the connection closes. Calls on other files belong to the request
//! that their thread last touched, until that thread waits. So an event loop that reads from many
//! clients before it answers any is cut correctly.

use cordon_model::syscalls::{RequestPath, Requests};
use cordon_model::{FileKind, Op, Syscall, ThreadId};
use rustc_hash::FxHashMap;

use super::files::FileId;
use super::observer::ResolvedCall;
use crate::core::bounded::{Heaviest, hash_of};

const MAX_PATH_CALLS: usize = 32;
const PATHS_KEPT: usize = 256;
const PATH_ROWS: usize = 10;

/// Follows the request on each connection, and counts those that have been answered.
#[derive(Default)]
pub struct RequestTracker {
    open: FxHashMap<FileId, OpenRequest>,
    /// The connection that each thread last touched.
    serving: FxHashMap<ThreadId, FileId>,
    answered: AnsweredRequests,
}

#[derive(Default)]
struct OpenRequest {
    path: CallPath,
    was_read: bool,
    was_answered: bool,
}

/// The first calls of a request, or of all the requests that made the same ones.
#[derive(Clone, Default)]
struct CallPath {
    /// A call that comes several times in a row stands once.
    steps: Vec<Syscall>,
    /// How many calls each step stands for.
    calls: Vec<u64>,
    is_cut_short: bool,
}

impl CallPath {
    fn push(&mut self, syscall: Syscall) {
        if self.is_cut_short {
            return;
        }
        match self.calls.last_mut() {
            Some(calls) if self.steps.last() == Some(&syscall) => *calls += 1,
            _ if self.steps.len() == MAX_PATH_CALLS => self.is_cut_short = true,
            _ => {
                self.steps.push(syscall);
                self.calls.push(1);
            }
        }
    }

    fn clear(&mut self) {
        self.steps.clear();
        self.calls.clear();
        self.is_cut_short = false;
    }
}

#[derive(Clone, Default)]
struct AnsweredRequests {
    count: u64,
    paths: Heaviest<CallPath, PATHS_KEPT>,
}

impl AnsweredRequests {
    fn add(&mut self, request: &OpenRequest) {
        if !request.was_answered {
            return;
        }
        self.count += 1;
        let steps = &request.path.steps;
        let summed = self.paths.add(hash_of(steps), 1, || CallPath {
            steps: steps.clone(),
            calls: vec![0; steps.len()],
            is_cut_short: false,
        });
        for (sum, calls) in summed.calls.iter_mut().zip(&request.path.calls) {
            *sum += calls;
        }
    }
}

impl RequestTracker {
    pub fn add(&mut self, call: &ResolvedCall) {
        let thread = call.raw.thread;
        if let Some(file) = call.file
            && file.kind == FileKind::Connection
        {
            self.add_on_connection(call, file.id);
        } else if self.open.is_empty() {
            // Most programs are not servers, and need no lookup for each call.
        } else if matches!(call.op, Op::Wait | Op::Sleep | Op::Accept) {
            self.serving.remove(&thread);
        } else if let Some(connection) = self.serving.get(&thread)
            && let Some(request) = self.open.get_mut(connection)
        {
            request.path.push(call.raw.syscall);
        }
    }

    fn add_on_connection(&mut self, call: &ResolvedCall, connection: FileId) {
        self.serving.insert(call.raw.thread, connection);
        let request = self.open.entry(connection).or_default();
        if call.bytes() > 0 {
            match call.op {
                Op::Read if request.was_answered => {
                    self.answered.add(request);
                    request.path.clear();
                    request.was_answered = false;
                }
                Op::Read => request.was_read = true,
                _ => request.was_answered = request.was_read,
            }
        }
        request.path.push(call.raw.syscall);
    }

    pub fn file_done(&mut self, file: FileId) {
        if let Some(request) = self.open.remove(&file) {
            self.answered.add(&request);
        }
    }

    pub fn thread_done(&mut self, thread: ThreadId) {
        self.serving.remove(&thread);
    }

    pub fn summary(&self) -> Requests {
        let mut all = self.answered.clone();
        for request in self.open.values() {
            all.add(request);
        }
        let row = |(count, path): (u64, &CallPath)| RequestPath {
            sequence: path.steps.iter().map(|step| step.name().into()).collect(),
            repeats: path
                .calls
                .iter()
                .map(|calls| (calls + count / 2) / count)
                .collect(),
            count,
            share: count as f64 / all.count as f64,
        };
        Requests {
            count: all.count,
            paths: all.paths.sorted().take(PATH_ROWS).map(row).collect(),
        }
    }
}
