//! The list of blocked threads: those of the latest graph, and the longest earlier waits for a
//! holder.

use std::cmp::Reverse;

use cordon_model::invariants::{BlockedThread, HolderRow, Releasers, Wait, Waiter};

use super::stuck::IndexedGraph;
use super::wording::{holders_of, object_row, thread_row, waits_for};

const MOST_ROWS: usize = 10_000;
const MOST_EARLIER: usize = 20;
const MOST_HOLDERS: usize = 8;

#[derive(Default)]
pub struct Listing {
    latest: Vec<BlockedThread>,
    earlier: Vec<BlockedThread>,
}

impl Listing {
    pub fn update(&mut self, graph: &IndexedGraph, is_hung: &[bool]) {
        let mut rows = Vec::new();
        for (waiter, &is_hung) in graph.waiters.iter().zip(is_hung) {
            if let Some(wait) = &waiter.wait
                && !waiter.is_housekeeper
                && (waiter.has_waited_long || is_hung)
                && rows.len() < MOST_ROWS
            {
                rows.push(row(graph, waiter, wait, is_hung));
            }
        }
        rows.sort_by_key(|row| (!row.is_hung, !row.waits_for_a_holder(), row.has_timeout));

        let before = std::mem::replace(&mut self.latest, rows);
        for row in before.into_iter().filter(BlockedThread::waits_for_a_holder) {
            self.keep_if_among_longest(row);
        }
    }

    /// One thread's waits for one lock share a row.
    fn keep_if_among_longest(&mut self, row: BlockedThread) {
        self.earlier
            .retain(|old| !is_same_wait(old, &row) || old.blocked_ns > row.blocked_ns);
        if !self.earlier.iter().any(|old| is_same_wait(old, &row)) {
            self.earlier.push(BlockedThread {
                has_ended: true,
                ..row
            });
        }
        self.earlier.sort_by_key(|row| Reverse(row.blocked_ns));
        self.earlier.truncate(MOST_EARLIER);
    }

    /// The target has gone.
    pub fn end(&mut self) {
        for row in &mut self.latest {
            row.has_ended = true;
        }
    }

    pub fn rows(&self) -> Vec<BlockedThread> {
        let is_over = |old: &&BlockedThread| !self.latest.iter().any(|row| is_same_wait(old, row));
        let earlier = self.earlier.iter().filter(is_over);
        self.latest.iter().chain(earlier).cloned().collect()
    }
}

fn is_same_wait(one: &BlockedThread, other: &BlockedThread) -> bool {
    one.thread == other.thread && one.object == other.object
}

fn row(graph: &IndexedGraph, waiter: &Waiter, wait: &Wait, is_hung: bool) -> BlockedThread {
    BlockedThread {
        thread: thread_row(waiter),
        blocked_ns: waiter.blocked_ns,
        object: object_row(wait),
        waits_for: waits_for(graph, waiter, wait),
        has_timeout: wait.has_timeout,
        is_hung,
        has_ended: false,
        frames: waiter.stack.to_vec(),
        holders: holder_rows(graph, waiter, wait),
    }
}

/// Another process that holds something is shown by its first thread.
fn holder_rows(graph: &IndexedGraph, waiter: &Waiter, wait: &Wait) -> Vec<HolderRow> {
    let row_at = |index: usize| HolderRow {
        thread: thread_row(&graph.waiters[index]),
        frames: graph.waiters[index].stack.to_vec(),
        taken_at: Vec::new(),
    };
    let mut rows = Vec::new();
    for holder in holders_of(wait).iter().take(MOST_HOLDERS) {
        if let Some(index) = graph.position(holder.task) {
            let taken_at = holder.taken_at.as_deref().unwrap_or_default().to_vec();
            rows.push(HolderRow {
                taken_at,
                ..row_at(index)
            });
        }
    }
    if let Releasers::AnyThreadOf(pids) = &wait.releasers {
        let others = pids.iter().filter(|&&pid| pid != waiter.pid);
        let first_threads = others.filter_map(|pid| graph.by_process.get(pid)?.first());
        rows.extend(first_threads.take(MOST_HOLDERS).map(|&index| row_at(index)));
    }
    rows
}
