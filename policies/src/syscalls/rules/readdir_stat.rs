//! A stat of each name in a directory that was just listed.

use cordon_analysis::bounded::{Recent, hash_of};
use cordon_analysis::{ResolvedCall, parent_of};
use cordon_model::linux::{O_DIRECTORY, STATX_BASIC_STATS, STATX_INO, STATX_MODE, STATX_TYPE};
use cordon_model::{Op, ProcessId};

use crate::syscalls::compound::compound_rule;
use crate::syscalls::context::{HeldCall, Occurrence, RuleContext};
use crate::syscalls::fix::{COMPOUND, Fix};
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};

pub const RULE: RuleDefinition = compound_rule!(
    ReaddirStat,
    "readdir-stat",
    "Names from a directory listing then get a stat each.",
    // A trace seldom shows whether the program needs more than the type.
    alternative_to: &[D_TYPE],
)
.for_ops(&[Op::ReadDir, Op::Stat, Op::Open]);

const D_TYPE: Fix = Fix::new(
    "d_type",
    "Take the type from the listing (d_type, os.scandir, DirEntry::file_type), and stat only \
     DT_UNKNOWN. Where sizes, times or modes are needed, the stat must stay.",
)
.only_if("only the type or inode number is used");

/// Programs whose very work is the sizes, times or modes of files.
const NEED_ATTRIBUTES: &[&str] = &["cp", "cpio", "du", "git", "make", "rsync", "tar", "zip"];
/// A program that opens a file after its stat is copying or reading it, and wants its size. It is
/// taken to go on so for this many stats, since it will not open every name.
const STATS_AFTER_AN_OPEN: u8 = 4;

#[derive(Default)]
struct ReaddirStat {
    /// By process and directory: the serial number of its latest listing.
    listed: Recent<u64, 16384>,
    /// By process and path: the serial number of the listing after which it was last given a stat.
    statted: Recent<u64, 32768>,
    /// The key in that table of the latest such stat.
    latest_stat: u64,
    /// The process that last opened a file after its stat, and for how many more stats that counts.
    opener: ProcessId,
    opener_stats_left: u8,
}

impl ConsolidationRule for ReaddirStat {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        match (call.op, call.raw.result, call.path) {
            (Op::ReadDir, Some(1..), _) => self.add_listing(call),
            // A name that does not exist cannot have come from the listing.
            (Op::Stat, Some(0), Some(path)) if parent_of(path) != path => {
                self.add_stat(call, path, context);
            }
            (Op::Open, Some(0..), Some(path))
                if call.raw.args.flags & O_DIRECTORY == 0
                    && hash_of((call.process, path)) == self.latest_stat =>
            {
                self.opener = call.process;
                self.opener_stats_left = STATS_AFTER_AN_OPEN;
            }
            _ => {}
        }
    }
}

impl ReaddirStat {
    fn add_listing(&mut self, call: &ResolvedCall) {
        if let Some(directory) = call.file.and_then(|file| file.path()) {
            self.listed
                .insert(hash_of((call.process, directory)), call.serial);
        }
    }

    fn add_stat(&mut self, call: &ResolvedCall, path: &[u8], context: &mut RuleContext) {
        let directory = parent_of(path);
        let Some(listing) = self.listed.get(hash_of((call.process, directory))) else {
            return;
        };
        // A listing gives each name once, so it does not explain a second stat.
        let key = hash_of((call.process, path));
        let last_listing = self.statted.insert(key, listing);
        if last_listing == Some(listing) {
            return;
        }

        self.latest_stat = key;
        let opens_them = self.opener == call.process && self.opener_stats_left > 0;
        self.opener_stats_left -= u8::from(opens_them);
        let must_stay = opens_them
            || needs_attributes(call.raw.args.len)
            || NEED_ATTRIBUTES.contains(&call.owner.comm.as_str());
        let (fix, saved_ns) = if must_stay {
            (&COMPOUND, context.compound_gain_ns())
        } else {
            (&D_TYPE, call.work_ns)
        };
        context.report(Occurrence {
            fix,
            sequence: &[call.raw.syscall],
            calls: &[HeldCall::of(call)],
            owner: call.owner,
            file: Some(directory),
            calls_saved: 1,
            saved_ns: Some(saved_ns),
        });
    }
}

/// A `statx` that picks its fields says what it needs. Asking for them all, as every other stat
/// does, says nothing.
fn needs_attributes(mask: u64) -> bool {
    mask & STATX_BASIC_STATS != STATX_BASIC_STATS
        && mask & !(STATX_TYPE | STATX_MODE | STATX_INO) != 0
}
