//! What the account of system calls passes on to the consolidation rules.

use std::sync::Arc;

use cordon_model::snapshot::Cost;
use cordon_model::syscalls::{Candidate, ProcessShare, Summary, Waiter};
use cordon_model::{Call, Op, ProcessId, Sample, ThreadId};

use super::files::{FileId, TracedFile};
use super::requests::RequestTracker;
use super::sites::Sites;
use super::wall::WallTracker;

/// A process, as people know it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ProcessLabel {
    pub pid: Option<u32>,
    pub comm: String,
}

/// A call, with its descriptor and paths resolved from the process's earlier calls.
pub struct ResolvedCall<'a> {
    /// The call as it was traced.
    pub raw: &'a Call,
    /// Counts the resolved calls, from 1.
    pub serial: u64,
    /// A stat of an empty path counts as [`Op::Fstat`].
    pub op: Op,
    pub process: ProcessId,
    /// The process that started this one, if that was traced too.
    pub parent: Option<ProcessId>,
    /// Counts the resolved calls of this process, from 1.
    pub serial_in_process: u64,
    pub owner: &'a Arc<ProcessLabel>,
    /// The file that the call acted on, or opened.
    pub file: Option<&'a Arc<TracedFile>>,
    /// The file of a `poll` or `ppoll` that watched only one, or the one that an `epoll_ctl` is
    /// about.
    pub polled_file: Option<&'a Arc<TracedFile>>,
    /// The call's paths, each joined to the directory that it starts from.
    pub path: Option<&'a [u8]>,
    pub path2: Option<&'a [u8]>,
    /// The CPU time that it would have taken untraced.
    pub work_ns: f64,
    /// When it began. Unlike the raw call's, this time goes on from one run to the next.
    pub start_ns: u64,
    /// The time that it was asleep, as far as the trace shows.
    pub blocked_ns: u64,
    /// Its times come from cordon, so they are close to those of an untraced run.
    pub is_timed: bool,
    /// A language's runtime made it for itself, as far as its thread and its shape show. No rule's
    /// occurrence of such calls is counted.
    pub is_runtimes_own: bool,
    /// With an id that is unique across runs, as [`Sites`] takes it.
    pub sample: Option<Sample>,
}

/// What is known of the whole run when the candidates are made.
#[derive(Clone, Copy)]
pub struct RunFacts<'a> {
    pub sites: &'a Sites,
    pub cost: &'a Cost,
    /// All but its candidates.
    pub summary: &'a Summary,
}

impl RunFacts<'_> {
    /// Of the time that these processes were blocked in these calls, the share that held the work
    /// up, from 0 to 1. `None` if the trace shows no such wait.
    ///
    /// A row of waits lists only its heaviest processes. If none of these is listed, others of the
    /// same name stand in.
    pub fn held_share(&self, calls: &[impl AsRef<str>], processes: &[ProcessShare]) -> Option<f64> {
        let share_among = |is_wanted: &dyn Fn(&Waiter) -> bool| {
            let mut held_ns = 0.0;
            let mut blocked_ns = 0.0;
            for row in &self.summary.waits {
                if !calls.iter().any(|call| call.as_ref() == row.call) {
                    continue;
                }
                for waiter in row.processes.iter().filter(|waiter| is_wanted(waiter)) {
                    blocked_ns += waiter.blocked_ns as f64;
                    if !row.idle {
                        held_ns += waiter.blocked_ns as f64;
                    }
                }
            }
            (blocked_ns > 0.0).then(|| held_ns / blocked_ns)
        };
        let has_pid = |waiter: &Waiter| processes.iter().any(|one| one.pid == waiter.pid);
        let has_name = |waiter: &Waiter| processes.iter().any(|one| one.comm == waiter.comm);
        share_among(&has_pid).or_else(|| share_among(&has_name))
    }
}

impl ResolvedCall<'_> {
    /// When it returned, or when it began if that is not known.
    #[inline]
    pub fn end_ns(&self) -> u64 {
        self.start_ns
            .saturating_add(self.raw.duration_ns.unwrap_or(0))
    }

    /// What it read or wrote.
    #[inline]
    pub fn bytes(&self) -> u64 {
        match self.op {
            Op::Read | Op::ReadAt | Op::Write | Op::WriteAt | Op::Copy => {
                self.raw.returned().unwrap_or(0)
            }
            _ => 0,
        }
    }
}

/// Follows the calls, and finds candidates in them.
///
/// After lost calls, the files, thread and process concerned are all reported as done, since
/// nothing may be inferred across the gap.
pub trait CallObserver: Send {
    fn call(&mut self, call: &ResolvedCall);
    /// No later call will name this file.
    fn file_done(&mut self, file: FileId);
    fn thread_done(&mut self, thread: ThreadId);
    /// It has exited, or is now another program.
    fn process_done(&mut self, process: ProcessId);
    /// What it has found so far.
    fn candidates(&self, run: RunFacts) -> Vec<Candidate>;
}

/// All that follows calls and their files: the account's own count of requests and of time, and the
/// caller's observer.
pub struct Observers<O> {
    pub requests: RequestTracker,
    pub wall: WallTracker,
    pub rules: O,
}

impl<O: CallObserver> Observers<O> {
    pub fn call(&mut self, call: &ResolvedCall) {
        self.requests.add(call);
        self.rules.call(call);
    }

    pub fn file_done(&mut self, file: FileId) {
        self.requests.file_done(file);
        self.wall.file_done(file);
        self.rules.file_done(file);
    }

    pub fn thread_done(&mut self, thread: ThreadId) {
        self.requests.thread_done(thread);
        self.rules.thread_done(thread);
    }

    pub fn process_done(&mut self, process: ProcessId) {
        self.rules.process_done(process);
    }
}
