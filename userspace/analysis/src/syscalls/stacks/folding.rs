//! Keeps the list of stacks short, with its totals unchanged.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cordon_model::syscalls::StackRow;

use super::DraftRow;
use super::sharing::Figures;
use crate::syscalls::wall::scale;

/// A flame graph has about a pixel for each.
const MOST_STACKS: usize = 1000;
/// In all the stacks together. Their JSON takes some 3 MB.
const MOST_FRAMES: usize = 12_000;
/// Enough for every system call of the programs in a large build.
const MOST_STACKLESS_ROWS: usize = 2000;

/// Puts the heaviest first. A row weighs its largest share of any figure, so that long idle waits
/// do not crowd out the work.
pub(super) fn sort(rows: &mut [DraftRow]) {
    let mut all = Figures::default();
    for row in rows.iter() {
        all.add(&row.figures);
    }
    let share = |part: u64, whole: u64| scale(u64::MAX, part, whole);
    rows.sort_by_cached_key(|DraftRow { figures, .. }| {
        let shares = [
            share(figures.calls, all.calls),
            share(figures.on_cpu_ns, all.on_cpu_ns),
            share(figures.held_ns, all.held_ns),
            share(figures.idle_ns, all.idle_ns),
        ];
        Reverse(shares.into_iter().max())
    });
}

/// Of these sorted rows, the lightest lose their stacks. Of those with no stack, the lightest then
/// lose their programs. Returns how many rows lost either.
pub(super) fn fold(rows: &mut Vec<DraftRow>) -> u64 {
    let mut folded = 0;
    let mut frames = 0;
    let with_stacks = rows.iter_mut().filter(|row| row.stack.is_some());
    for (heavier_stacks, row) in with_stacks.enumerate() {
        frames += row.stack.unwrap_or_default().len();
        if heavier_stacks >= MOST_STACKS || frames > MOST_FRAMES {
            row.stack = None;
            folded += 1;
        }
    }
    merge_equals(rows);

    let stackless = rows.iter_mut().filter(|row| row.stack.is_none());
    for row in stackless.skip(MOST_STACKLESS_ROWS) {
        row.comm = StackRow::UNKNOWN_PROGRAM;
        folded += 1;
    }
    merge_equals(rows);
    folded
}

fn merge_equals(rows: &mut Vec<DraftRow>) {
    let mut merged = BTreeMap::<_, Figures>::new();
    for row in rows.drain(..) {
        let sum = merged.entry((row.comm, row.call, row.stack)).or_default();
        sum.add(&row.figures);
    }
    for ((comm, call, stack), figures) in merged {
        rows.push(DraftRow {
            comm,
            call,
            stack,
            figures,
        });
    }
    sort(rows);
}
