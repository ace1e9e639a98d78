//! A seek, and then a read or write of the same file.

use cordon_analysis::{FileId, ResolvedCall};
use cordon_model::Op;
use cordon_model::linux::{SEEK_CUR, SEEK_SET};
use rustc_hash::FxHashMap;

use crate::syscalls::context::{HeldCall, Occurrence, RuleContext};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};

pub const RULE: RuleDefinition =
    RuleDefinition::of::<SeekIo>("seek-io", "Each transfer comes after a seek.").for_ops(&[
        Op::Seek,
        Op::Read,
        Op::Write,
    ]);

const PREAD: Fix = Fix::new("pread", "Pass the offset to pread instead.");
const PWRITE: Fix = Fix::new("pwrite", "Pass the offset to pwrite instead.");
const KEEP_READ_AHEAD: Fix = Fix::new(
    "keep-read-ahead",
    "The program reads ahead and then seeks back, as a shell's `read` does for each line. Keep \
     what was read; in a shell, use mapfile, or give the whole loop to awk.",
);

#[derive(Default)]
struct SeekIo {
    /// The last seek on each file, until a transfer follows it.
    seeks: FxHashMap<FileId, Seek>,
}

struct Seek {
    call: HeldCall,
    /// It goes back from the present position in standard input.
    returns_input: bool,
}

impl ConsolidationRule for SeekIo {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        let Some(file) = call.file else { return };
        let args = call.raw.args;
        // A seek from the end needs the size, and one that goes nowhere is a question.
        let moves_to_known_place =
            args.flags == SEEK_SET || (args.flags == SEEK_CUR && args.offset != 0);
        match call.op {
            Op::Seek if moves_to_known_place && call.raw.errno().is_none() => {
                let seek = Seek {
                    call: HeldCall::of(call),
                    returns_input: args.fd == 0 && args.flags == SEEK_CUR && args.offset < 0,
                };
                self.seeks.insert(file.id, seek);
            }
            Op::Seek => {
                self.seeks.remove(&file.id);
            }
            Op::Read | Op::Write => {
                let Some(seek) = self.seeks.remove(&file.id) else {
                    return;
                };
                let fix = match call.op {
                    Op::Read if seek.returns_input => &KEEP_READ_AHEAD,
                    Op::Read => &PREAD,
                    _ => &PWRITE,
                };
                let seek = seek.call;
                context.report(Occurrence {
                    fix,
                    sequence: &[seek.syscall, call.raw.syscall],
                    calls: &[seek],
                    owner: call.owner,
                    file: Some(&file.name),
                    calls_saved: 1,
                    saved_ns: Some(seek.work_ns),
                });
            }
            _ => {}
        }
    }

    fn file_done(&mut self, file: FileId, _: &mut RuleContext) {
        self.seeks.remove(&file);
    }
}
