//! What the calls show of the target's processes, pipes, sockets and locks, and what that says of
//! a wait.

use std::sync::Arc;

use cordon_model::{Call, FileKind, Op};

use super::call_kind::CallKind;
use super::locks::Locks;
use super::pipes::Pipes;
use super::roles::{Roles, ServerEvidence};
use super::stages::{ProgramId, Stages};
use super::wait::{Rank, Subject, ThreadIdentity, Wait};
use crate::core::bounded::Recent;
use crate::syscalls::files::{CallOperands, TracedFile};

/// A child's name is needed from its exit until its parent waits for it.
const CHILDREN_KEPT: usize = 4096;

/// A call, with what the judging of waits needs beside it.
pub struct JudgedCall<'a> {
    pub raw: &'a Call,
    pub operands: &'a CallOperands<'a>,
    pub kind: CallKind,
    pub has_slept: bool,
}

impl JudgedCall<'_> {
    pub fn op(&self) -> Op {
        match (self.kind, self.operands.op) {
            (CallKind::ReceiveMany, _) => Op::Read,
            (CallKind::SendMany, _) | (_, Op::Copy) => Op::Write,
            (_, op) => op,
        }
    }

    /// A thread that only keeps time, like Go's monitor, makes no such call.
    pub fn shows_work(&self) -> bool {
        let is_housekeeping = matches!(
            self.op(),
            Op::Wait
                | Op::Sleep
                | Op::Futex
                | Op::Yield
                | Op::Identity
                | Op::SignalReturn
                | Op::Map
                | Op::Other
        );
        let file = self.operands.file;
        !is_housekeeping && file.is_none_or(|file| file.kind != FileKind::Notifier)
    }

    /// Whether it got a connection, or data from one, that was there already.
    pub fn finds_request(&self) -> bool {
        let file = self.operands.file.as_ref();
        matches!(self.op(), Op::Read | Op::Accept)
            && file.is_some_and(|file| file.kind == FileKind::Connection)
            && self.raw.result > Some(0)
            && !self.has_slept
    }

    /// Only a socket takes some calls, which tells what an inherited descriptor is.
    pub fn is_on_socket(&self, file: &TracedFile) -> bool {
        file.kind.is_socket()
            || file.kind == FileKind::Unknown && self.raw.syscall.signature().is_for_sockets
    }
}

/// The state of one run.
#[derive(Clone, Default)]
pub struct RunContext {
    pub roles: Roles,
    pub pipes: Pipes,
    pub locks: Locks,
    /// By pid.
    pub programs: Recent<ProgramId, CHILDREN_KEPT>,
    /// How many threads the run has had.
    pub threads: u64,
}

impl RunContext {
    /// Takes in a call that has returned. For one that moved data on a socket, returns whether its
    /// thread now owes an answer.
    pub fn follow(
        &mut self,
        call: &JudgedCall,
        actor: &ThreadIdentity,
        time_ns: u64,
    ) -> Option<bool> {
        let file = call.operands.file;
        let result = call.raw.returned()?;
        match (call.op(), call.kind) {
            (Op::Read | Op::Write, _) => return self.follow_data(call, file?, actor, time_ns),
            (Op::Accept, _) | (_, CallKind::Listen) => {
                self.roles.add_server(actor.process, file?.local_address());
            }
            (Op::Exec, _) => {
                let role = self.roles.of(actor.process);
                role.server = ServerEvidence::None;
                role.is_seen_from_start = true;
            }
            (_, CallKind::MakeNode) if result == 0 => {
                self.pipes.add_fifo(call.operands.path?);
            }
            _ => {}
        }
        None
    }

    fn follow_data(
        &mut self,
        call: &JudgedCall,
        file: &Arc<TracedFile>,
        actor: &ThreadIdentity,
        time_ns: u64,
    ) -> Option<bool> {
        let is_read = call.op() == Op::Read;
        if self.pipes.is_pipe(file) {
            self.pipes.add_use(file, actor, is_read);
        } else if call.is_on_socket(file) && call.raw.result != Some(0) {
            return Some(self.roles.add_data(file, actor, is_read, time_ns));
        }
        None
    }

    /// Corrects a wait by what the calls after it have shown, and tells `stages` who waits for
    /// whom.
    pub fn review(&self, wait: &mut Wait, stages: &mut Stages) {
        match &wait.subject {
            &Subject::Futex { address, .. } if self.locks.is_lock(wait.actor.process, address) => {
                wait.rank = Rank::Always;
                wait.subject = Subject::Lock { address };
            }
            Subject::Pipe(pipe) => {
                let ends = self.pipes.ends(pipe);
                if let (Some(reader), Some(writer)) = (ends.reader, ends.writer)
                    && reader.process != writer.process
                {
                    stages.join(reader.program, writer.program);
                    wait.rank = Rank::Never;
                } else if pipe.pair.is_some() && self.threads > 1 {
                    // The target made it, so the silent end is the target's too.
                    wait.rank = Rank::Never;
                }
            }
            Subject::Server(socket) => {
                if let Some(server) = self.roles.server_of(socket) {
                    if server.process != wait.actor.process {
                        stages.join(wait.actor.program, server.program);
                    }
                    if wait.rank <= Rank::Peer {
                        wait.rank = Rank::TracedServer;
                    }
                }
            }
            _ => {}
        }
    }
}
