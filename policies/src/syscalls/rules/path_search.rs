//! One name tried in directory after directory, or with ending after ending.

use cordon_analysis::bounded::hash_of;
use cordon_analysis::{ResolvedCall, name_of, parent_of};
use cordon_model::linux::{ENOENT, ENOTDIR};
use cordon_model::{Op, PathBytes, ThreadId};
use rustc_hash::FxHashMap;

use crate::syscalls::context::{HeldCall, RuleContext};
use crate::syscalls::fix::Fix;
use crate::syscalls::rule::{ConsolidationRule, RuleDefinition};

pub const RULE: RuleDefinition = RuleDefinition::of::<PathSearch>(
    "path-search",
    "A name is looked for in places where it is not.",
)
.for_ops(&[Op::Open, Op::Stat, Op::Access, Op::ReadLink, Op::Exec]);

const SHORTEN: Fix = Fix::new(
    "shorten-path",
    "Remember where it is and is not, or put the right place first in the search path.",
);
const LIBRARY: Fix = Fix::new(
    "library-path",
    "For libraries, trim LD_LIBRARY_PATH and the RUNPATH, or list the directory in ld.so.conf.",
);
const LOCALE: Fix = Fix::new(
    "locale",
    "For locale files, set LC_ALL=C where no translation is needed.",
);

#[derive(Default)]
struct PathSearch {
    searches: FxHashMap<ThreadId, LastMiss>,
}

/// A failed lookup, which the same thread's next call may continue.
struct LastMiss {
    /// The hashes of that call's name without its endings, of its path, and of its directory.
    stem: u64,
    path: u64,
    directory: u64,
    /// That call, until a second try shows that it was the start of a search.
    first: Option<FirstTry>,
    fix: &'static Fix,
}

struct FirstTry {
    call: HeldCall,
    path: PathBytes,
}

pub(super) fn is_miss(call: &ResolvedCall) -> bool {
    matches!(call.raw.errno(), Some(ENOENT | ENOTDIR))
}

/// Every dynamic program misses this and then opens `ld.so.cache`, which is no search.
const PRELOAD_LIST: &[u8] = b"/etc/ld.so.preload";

impl ConsolidationRule for PathSearch {
    fn call(&mut self, call: &ResolvedCall, context: &mut RuleContext) {
        let thread = call.raw.thread;
        // Few threads are searching, and this spares the others a lookup for each call.
        let previous = if self.searches.is_empty() {
            None
        } else {
            self.searches.remove(&thread)
        };
        // Any other call of the thread's ends its search.
        context.want_every_call(previous.is_some() || !self.searches.is_empty() || is_miss(call));
        let Some(path) = call.path else { return };
        let looks_up = matches!(
            call.op,
            Op::Open | Op::Stat | Op::Access | Op::ReadLink | Op::Exec
        );
        let may_be_search = looks_up && (previous.is_some() || is_miss(call));
        if !may_be_search || path == PRELOAD_LIST {
            return;
        }

        let held = HeldCall::of(call);
        let mut lookup = LastMiss {
            stem: hash_of(stem_of(name_of(path))),
            path: hash_of(path),
            directory: hash_of(parent_of(path)),
            first: None,
            fix: fix_for(path),
        };
        match previous {
            // The dynamic loader also asks whether the directory itself is there.
            Some(previous) if previous.directory == lookup.path && call.op == Op::Stat => {
                if previous.fix == &LIBRARY {
                    context.report_needless(&LIBRARY, held, call.owner, None);
                }
                self.searches.insert(thread, previous);
                return;
            }
            Some(previous) if previous.stem == lookup.stem && previous.path != lookup.path => {
                if let Some(first) = previous.first {
                    context.report_needless(
                        previous.fix,
                        first.call,
                        call.owner,
                        Some(&first.path),
                    );
                }
                if is_miss(call) {
                    context.report_needless(lookup.fix, held, call.owner, Some(path));
                }
            }
            _ if is_miss(call) => {
                lookup.first = Some(FirstTry {
                    call: held,
                    path: path.into(),
                });
            }
            _ => {}
        }
        if is_miss(call) {
            self.searches.insert(thread, lookup);
        }
    }

    fn thread_done(&mut self, thread: ThreadId, _: &mut RuleContext) {
        self.searches.remove(&thread);
    }
}

/// A name without its endings. A dot at its start begins no ending.
fn stem_of(name: &[u8]) -> &[u8] {
    let first_dot = (1..name.len()).find(|&index| name[index] == b'.');
    &name[..first_dot.unwrap_or(name.len())]
}

fn fix_for(path: &[u8]) -> &'static Fix {
    let name = name_of(path);
    if name.starts_with(b"lib") && contains(name, b".so") {
        &LIBRARY
    } else if contains(path, b"/LC_") {
        &LOCALE
    } else {
        &SHORTEN
    }
}

fn contains(text: &[u8], part: &[u8]) -> bool {
    text.windows(part.len()).any(|window| window == part)
}
