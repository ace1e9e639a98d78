//! From a sampled stack to the place in the program's own code that made the call.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use cordon_model::syscalls::CallSite;
use cordon_model::{Frame, Sample, StackId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::own_code::own_code;
use super::runtimes::is_runtime_stack;

/// Later stacks go without a name.
const MAX_STACKS: usize = 1 << 20;
const MAX_DISTINCT_STACKS: usize = 100_000;

/// The frames and the call site of each sampled stack. A site is a frame and then its callers.
#[derive(Default)]
pub struct Sites {
    by_stack: FxHashMap<StackId, Arc<SitedStack>>,
    distinct: FxHashSet<Arc<SitedStack>>,
    /// Stacks have most of their frames in common, so each is kept once.
    frames: FxHashSet<Arc<Frame>>,
    /// Each run's ids are moved past those of the runs before.
    first_id: u32,
    next_id: u32,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct SitedStack {
    /// Innermost first.
    frames: Vec<Arc<Frame>>,
    site: Vec<Frame>,
    /// A runtime was working for itself.
    is_runtimes_own: bool,
}

/// The samples at one line of source.
struct SampledLine<'a> {
    weight: u64,
    heaviest: &'a SitedStack,
}

impl Sites {
    /// Adds up the weights of stacks by their site's line of source. The heaviest must come first.
    pub fn heaviest_lines(
        &self,
        stacks: impl IntoIterator<Item = (u64, StackId)>,
        most: usize,
    ) -> Vec<CallSite> {
        let mut by_line = BTreeMap::new();
        for (weight, stack) in stacks {
            let Some(heaviest) = self.by_stack.get(&stack) else {
                continue;
            };
            let site = &heaviest.site[0];
            let line = by_line.entry((&site.function, &site.file, site.line, &site.module));
            let line = line.or_insert(SampledLine {
                weight: 0,
                heaviest,
            });
            line.weight = line.weight.saturating_add(weight);
        }

        let mut lines: Vec<_> = by_line.into_values().collect();
        lines.sort_by_key(|line| Reverse(line.weight));
        let all_weight: f64 = lines.iter().map(|line| line.weight as f64).sum();
        let call_site = |line: &SampledLine| CallSite {
            frame: line.heaviest.site[0].clone(),
            share: line.weight as f64 / all_weight.max(1.0),
            callers: line.heaviest.site[1..].into(),
            stack: line.heaviest.frames.clone(),
        };
        lines.iter().take(most).map(call_site).collect()
    }

    /// The stack's site, and a few of its callers.
    pub fn get(&self, stack: StackId) -> Option<&[Frame]> {
        Some(&self.by_stack.get(&stack)?.site)
    }

    /// Every frame of the stack, innermost first.
    pub fn whole_stack(&self, stack: StackId) -> Option<&[Arc<Frame>]> {
        Some(&self.by_stack.get(&stack)?.frames)
    }

    /// Whether a language's runtime was working for itself, which its user cannot change.
    pub fn is_runtimes_own(&self, stack: StackId) -> bool {
        let named = self.by_stack.get(&stack);
        named.is_some_and(|named| named.is_runtimes_own)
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

    /// A later name for a stack replaces the earlier.
    pub(crate) fn name(&mut self, stack: StackId, frames: &[Frame]) {
        let stack = self.unique(stack);
        let is_full =
            self.by_stack.len() >= MAX_STACKS || self.distinct.len() >= MAX_DISTINCT_STACKS;
        if frames.is_empty() || is_full {
            return;
        }
        let named = SitedStack {
            frames: frames
                .iter()
                .map(|frame| shared(&mut self.frames, frame))
                .collect(),
            site: own_code(frames).into(),
            is_runtimes_own: is_runtime_stack(frames),
        };
        self.by_stack
            .insert(stack, shared(&mut self.distinct, &named));
    }

    fn unique(&mut self, stack: StackId) -> StackId {
        let id = self.first_id.saturating_add(stack.0);
        self.next_id = self.next_id.max(id.saturating_add(1));
        StackId(id)
    }
}

/// The set's copy of the value, which is added if it is new.
fn shared<T: Clone + Eq + Hash>(set: &mut FxHashSet<Arc<T>>, value: &T) -> Arc<T> {
    if let Some(known) = set.get(value) {
        return known.clone();
    }
    let new = Arc::new(value.clone());
    set.insert(new.clone());
    new
}
