//! A question whose answer the process already has.

use cordon_analysis::{FileId, ResolvedCall, TracedFile};
use cordon_model::linux::{F_GETFD, F_GETFL, SEEK_CUR, TCGETS, TCGETS2};
use cordon_model::{Op, ProcessId, Syscall, ThreadId};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::syscalls::context::{HeldCall, RuleContext};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};

pub const RULE: RuleDefinition = RuleDefinition::of::<RedundantCall>(
    "redundant-call",
    "The process asks what it has already been told.",
);

const IDENTITY: Fix = Fix::new(
    "remember",
    "Ask once for ids and the working directory, and again only after a fork or a change.",
);
const STATUS: Fix = Fix::new(
    "reuse",
    "Keep what the first fstat, fcntl or isatty said about a descriptor, unless others may change \
     the file.",
);
const POSITION: Fix = Fix::new(
    "track-offset",
    "Keep count of the file position instead of asking lseek.",
);

/// For one process, whose threads may come and go for ever.
const MAX_IDENTITIES: usize = 4096;

/// Bits for what is known of a file.
mod known {
    pub const ATTRIBUTES: u8 = 1;
    pub const POSITION: u8 = 2;
    pub const FLAGS: u8 = 4;
    pub const DESCRIPTOR_FLAGS: u8 = 8;
    pub const NO_TERMINAL: u8 = 16;
    pub const WAS_READ: u8 = 32;
}

#[derive(Default)]
struct RedundantCall {
    /// Each thread has its own id and credentials.
    identities: FxHashMap<ProcessId, FxHashSet<(ThreadId, Syscall)>>,
    /// The bits of [`known`].
    files: FxHashMap<FileId, u8>,
}

/// What a call does to the bits of [`known`].
enum Effect {
    /// It is redundant if this is known, and makes it known.
    Asks(u8),
    /// It makes this known, but has another purpose.
    Learns(u8),
    Invalidates(u8),
    Reads,
}

impl ConsolidationRule for RedundantCall {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        match call.op {
            Op::Identity if call.raw.errno().is_none() => self.ask_identity(call, context),
            Op::SetIdentity | Op::Chdir => self.process_done(call.process),
            _ => {}
        }
        if let Some(file) = call.file {
            self.use_file(call, file, context);
        }
    }

    fn file_done(&mut self, file: FileId, _: &mut RuleContext) {
        self.files.remove(&file);
    }

    fn process_done(&mut self, process: ProcessId) {
        self.identities.remove(&process);
    }
}

impl RedundantCall {
    fn ask_identity(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        let asked = self.identities.entry(call.process).or_default();
        if asked.len() > MAX_IDENTITIES {
            asked.clear();
        }
        let is_new = asked.insert((call.raw.thread, call.raw.syscall));
        if !is_new {
            context.report_needless(&IDENTITY, HeldCall::of(call), call.owner, None);
        }
    }

    fn use_file(&mut self, call: &ResolvedCall, file: &TracedFile, context: &mut RuleContext) {
        match effect_of(call) {
            Some(Effect::Asks(fact)) => {
                let knowledge = self.files.entry(file.id).or_default();
                if *knowledge & fact != 0 {
                    let fix = if fact == known::POSITION {
                        &POSITION
                    } else {
                        &STATUS
                    };
                    context.report_needless(fix, HeldCall::of(call), call.owner, Some(&file.name));
                }
                *knowledge |= fact;
            }
            Some(Effect::Learns(fact)) => *self.files.entry(file.id).or_default() |= fact,
            Some(Effect::Invalidates(facts)) => *self.files.entry(file.id).or_default() &= !facts,
            // One fstat after reading is how tar and its like see that the file did not change
            // meanwhile.
            Some(Effect::Reads) => {
                if let Some(knowledge) = self.files.get_mut(&file.id)
                    && *knowledge & known::WAS_READ == 0
                {
                    *knowledge |= known::WAS_READ;
                    *knowledge &= !known::ATTRIBUTES;
                }
            }
            None => {}
        }
    }
}

fn effect_of(call: &ResolvedCall) -> Option<Effect> {
    let raw = call.raw;
    Some(match (call.op, raw.args.flags) {
        (Op::Fstat, _) => Effect::Asks(known::ATTRIBUTES),
        (Op::Seek, SEEK_CUR) if raw.args.offset == 0 => Effect::Asks(known::POSITION),
        (Op::Seek, _) => Effect::Learns(known::POSITION),
        (Op::Fcntl, F_GETFL) => Effect::Asks(known::FLAGS),
        (Op::Fcntl, F_GETFD) => Effect::Asks(known::DESCRIPTOR_FLAGS),
        (Op::Ioctl, TCGETS | TCGETS2) if raw.errno().is_some() => Effect::Asks(known::NO_TERMINAL),
        // Taking a lock is how a program learns that others have finished changing the file.
        (Op::Fcntl | Op::Ioctl | Op::Dup | Op::Connect | Op::Bind | Op::Other, _) => {
            Effect::Invalidates(!known::NO_TERMINAL)
        }
        (Op::Write | Op::WriteAt | Op::Copy | Op::Alter, _) => {
            Effect::Invalidates(known::ATTRIBUTES)
        }
        (Op::Read | Op::ReadAt | Op::ReadDir, _) => Effect::Reads,
        _ => return None,
    })
}
