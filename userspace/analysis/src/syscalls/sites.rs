//! From a sampled stack to the place in the program's own code that made the call.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use cordon_model::syscalls::CallSite;
use cordon_model::{Frame, Sample, StackId, Syscall};
use rustc_hash::{FxHashMap, FxHashSet};

use super::runtimes::is_runtime_stack;

const CALLERS: usize = 4;
/// Later stacks go without a name.
const MAX_STACKS: usize = 1 << 20;
const MAX_SITES: usize = 50_000;

const RUNTIME_MODULES: &[&str] = &[
    "libc.",
    "libc-",
    "ld-",
    "ld.so",
    "libpthread",
    "librt.",
    "libdl.",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libstd-",
    "libgfortran",
    "libasan",
    "libtsan",
    "libcordon",
];
/// Of C++, Rust and Go.
const RUNTIME_NAMESPACES: &[&str] = &[
    "std::",
    "__gnu_cxx::",
    "core::",
    "alloc::",
    "runtime.",
    "runtime/",
    "syscall.",
    "internal/",
    "os.",
    "io.",
    "bufio.",
    "fmt.",
    "net.",
];
const RUNTIME_SOURCES: &[&str] = &[
    "/usr/include/",
    "/rustc/",
    "library/std/",
    "library/core/",
    "/usr/lib/gcc/",
];
/// What a statically linked libc calls its functions, beside names of system calls and names with
/// an underscore first.
const LIBC_FUNCTIONS: &[&str] = &[
    "syscall",
    "fopen",
    "fopen64",
    "fclose",
    "fflush",
    "fread",
    "fwrite",
    "fgets",
    "fputs",
    "fputc",
    "puts",
    "printf",
    "fprintf",
    "fseek",
    "new_do_write",
    "opendir",
    "readdir",
    "readdir64",
    "open64",
    "lseek64",
    "fstatat",
    "usleep",
];

/// The call site of each sampled stack. A site is a frame and then its callers.
#[derive(Default)]
pub struct Sites {
    by_stack: FxHashMap<StackId, Arc<[Frame]>>,
    /// The stacks on which a runtime was working for itself.
    of_runtimes: FxHashSet<StackId>,
    distinct: FxHashSet<Arc<[Frame]>>,
    /// Each run's ids are moved past those of the runs before.
    first_id: u32,
    next_id: u32,
}

/// The samples at one line of source.
struct SampledLine<'a> {
    weight: u64,
    /// Of the heaviest stack there.
    frames: &'a [Frame],
}

impl Sites {
    /// Adds up the weights of sites by their line of source. The heaviest must come first.
    pub fn heaviest_lines<'a>(
        sites: impl IntoIterator<Item = (u64, &'a [Frame])>,
        most: usize,
    ) -> Vec<CallSite> {
        let mut by_line = BTreeMap::new();
        for (weight, frames) in sites {
            let site = &frames[0];
            let line = by_line.entry((&site.function, &site.file, site.line, &site.module));
            let line = line.or_insert(SampledLine { weight: 0, frames });
            line.weight = line.weight.saturating_add(weight);
        }

        let mut lines: Vec<_> = by_line.into_values().collect();
        lines.sort_by_key(|line| Reverse(line.weight));
        let all_weight: f64 = lines.iter().map(|line| line.weight as f64).sum();
        let call_site = |line: &SampledLine| CallSite {
            frame: line.frames[0].clone(),
            share: line.weight as f64 / all_weight.max(1.0),
            callers: line.frames[1..].into(),
        };
        lines.iter().take(most).map(call_site).collect()
    }

    pub fn get(&self, stack: StackId) -> Option<&[Frame]> {
        self.by_stack.get(&stack).map(AsRef::as_ref)
    }

    /// Whether a language's runtime was working for itself, which its user cannot change.
    pub fn is_runtimes_own(&self, stack: StackId) -> bool {
        self.of_runtimes.contains(&stack)
    }

    /// No stack has a site, as in a log, or a recording made without them.
    pub fn is_empty(&self) -> bool {
        self.by_stack.is_empty()
    }

    pub(crate) fn start_run(&mut self) {
        self.first_id = self.next_id;
    }

    pub(crate) fn renumber(&mut self, sample: Sample) -> Sample {
        Sample {
            stack: self.unique(sample.stack),
            ..sample
        }
    }

    pub(crate) fn name(&mut self, stack: StackId, frames: &[Frame]) {
        let stack = self.unique(stack);
        let site = own_code(frames);
        if self.distinct.len() < MAX_SITES && !site.is_empty() && !self.distinct.contains(site) {
            self.distinct.insert(site.into());
        }
        if self.by_stack.len() < MAX_STACKS
            && let Some(site) = self.distinct.get(site)
        {
            self.by_stack.insert(stack, site.clone());
            if is_runtime_stack(frames) {
                self.of_runtimes.insert(stack);
            }
        }
    }

    pub(crate) fn unique(&mut self, stack: StackId) -> StackId {
        let id = self.first_id.saturating_add(stack.0);
        self.next_id = self.next_id.max(id.saturating_add(1));
        StackId(id)
    }
}

/// The innermost frame of the program's own code, and a few of its callers. Where the runtime acts
/// by itself, as the dynamic loader does, its own innermost frame is the site.
fn own_code(frames: &[Frame]) -> &[Frame] {
    let has_shared_libc = frames.iter().any(is_in_runtime_module);
    let is_runtime =
        |frame: &Frame| is_language_runtime(frame) || !has_shared_libc && is_static_libc(frame);
    let first_own = frames.iter().position(|frame| !is_runtime(frame));
    let own = &frames[first_own.unwrap_or(0)..];
    let callers = own
        .iter()
        .skip(1)
        .take(CALLERS)
        .take_while(|frame| !is_in_runtime_module(frame))
        .count();
    &own[..own.len().min(1 + callers)]
}

fn is_in_runtime_module(frame: &Frame) -> bool {
    frame
        .module_name()
        .is_some_and(|name| starts_with_any(name, RUNTIME_MODULES))
}

fn is_language_runtime(frame: &Frame) -> bool {
    // A C++ template's name follows its return type, and a Rust method's follows `<`.
    let unqualified = frame.function.trim_start_matches(['<', '&']);
    let name = unqualified
        .split(['(', '<'])
        .next()
        .and_then(|head| head.rsplit(' ').next());
    let is_runtime_function = starts_with_any(name.unwrap_or_default(), RUNTIME_NAMESPACES);
    let is_runtime_method =
        frame.function.starts_with('<') && starts_with_any(unqualified, RUNTIME_NAMESPACES);
    let source = frame.file.as_deref().unwrap_or_default();

    is_in_runtime_module(frame)
        || is_runtime_function
        || is_runtime_method
        || starts_with_any(source, RUNTIME_SOURCES)
}

fn is_static_libc(frame: &Frame) -> bool {
    let name = frame.function.as_str();
    frame.file.is_none()
        && (name.starts_with('_')
            || LIBC_FUNCTIONS.contains(&name)
            || Syscall::named(name).is_some())
}

pub(super) fn starts_with_any(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}
