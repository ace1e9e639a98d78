//! Keeps the RDMA figures to the time between `--from` and `--to`.
//!
//! An RDMA event has no time of its own: it tells of the round that the next tick ends. So events
//! are held until that tick, and the round counts whole in the window in which it ends. No round
//! is split, and none counts twice, so adjacent windows add up exactly.
//!
//! The rounds before the window only update how things stand, which the account is told as the
//! window opens. Those after it are dropped.

use std::mem;

use cordon_model::rdma::{self, Directions, JobRow, Summary};
use cordon_model::{Event, NS_PER_SECOND, Snapshot};

use super::account::RdmaAccount;
use super::limit_gains::LimitGains;
use super::standing::RdmaStanding;
use crate::core::account::Account;
use crate::core::run::{Horizon, RunState, TimeRange};

/// The ticks that end a window's last second of peaks.
const CLOSING_TICKS: u64 = 4;

/// The RDMA account, behind the window of a report.
#[derive(Default)]
pub struct WindowedAccount {
    account: RdmaAccount,
    stage: WindowStage,
    /// The events of the round that has yet to end.
    round: Vec<Event>,
    last_tick_ns: u64,
    before: RdmaStanding,
    limit_gains: LimitGains,
    /// The events are those that a part of a run begins with, which tell of the time before it.
    is_restating: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum WindowStage {
    #[default]
    Before,
    Within,
    After,
}

impl Account for WindowedAccount {
    fn observe(&mut self, event: &Event, run: &mut RunState) {
        let Some(window) = run.window() else {
            return self.count(event, run);
        };
        match event {
            Event::Rdma(_) => return self.round.push(event.clone()),
            Event::Tick { time_ns } => {
                let time_ns = run.place(*time_ns);
                self.end_round(time_ns, window, run);
            }
            // No tick will come for what is held.
            Event::Start(_) | Event::Break => self.end_round(run.now_ns(), window, run),
            _ => {}
        }
        if self.stage == WindowStage::Before {
            self.before.observe(event);
        }
        if self.stage != WindowStage::After {
            self.count(event, run);
        }
    }

    fn tick(&mut self, time_ns: u64, run: &RunState) {
        if run.window().is_none() || self.stage == WindowStage::Within {
            self.account.tick(time_ns, run);
        }
        self.last_tick_ns = time_ns;
    }

    fn fill(&self, snapshot: &mut Snapshot, run: &RunState, in_flight: &[Event]) {
        self.account.fill(snapshot, run, in_flight);
        if run.horizon() == Horizon::Whole {
            self.limit_gains.fill(&mut snapshot.rdma.limits);
        }
        if run.window().is_some() {
            let summary = &mut snapshot.rdma;
            drop_idle_rows(summary);
            let unlisted = self.account.used_queue_pairs() - summary.queue_pairs.len();
            summary.queue_pairs_omitted = unlisted as u64;
        }
    }
}

impl WindowedAccount {
    fn end_round(&mut self, time_ns: u64, window: TimeRange, run: &mut RunState) {
        let has_begun = window
            .from_ns
            .is_none_or(|from| from == 0 || time_ns > from);
        if self.stage == WindowStage::Before && has_begun {
            self.open(run);
        }
        if self.stage == WindowStage::Within && window.to_ns.is_some_and(|to| time_ns > to) {
            self.close(run);
        }
        for event in mem::take(&mut self.round) {
            match self.stage {
                WindowStage::Before => self.before.observe(&event),
                WindowStage::Within => self.count(&event, run),
                WindowStage::After => {}
            }
        }
    }

    /// A peak is over a second, and here the time outside the window counts as idle. Otherwise the
    /// first round alone would make one.
    fn open(&mut self, run: &mut RunState) {
        self.stage = WindowStage::Within;
        let second_before_ns = self.last_tick_ns.saturating_sub(NS_PER_SECOND);
        self.account.tick(second_before_ns, run);

        let was_restating = mem::replace(&mut self.is_restating, true);
        for event in mem::take(&mut self.before).restate() {
            self.count(&event, run);
        }
        self.is_restating = was_restating;
        self.account.tick(second_before_ns, run);
        self.account.tick(self.last_tick_ns, run);
    }

    fn close(&mut self, run: &RunState) {
        self.stage = WindowStage::After;
        for tick in 1..=CLOSING_TICKS {
            let after_ns = tick * NS_PER_SECOND / CLOSING_TICKS;
            self.account
                .tick(self.last_tick_ns.saturating_add(after_ns), run);
        }
    }

    fn count(&mut self, event: &Event, run: &mut RunState) {
        self.account.observe(event, run);
        if run.horizon() == Horizon::Live {
            return;
        }
        match event {
            Event::Start(started) => {
                self.limit_gains.begin_at(&[]);
                self.is_restating = started.part.is_some();
            }
            Event::Tick { .. } => self.is_restating = false,
            Event::Rdma(rdma::Event::Limits(limits)) if self.is_restating => {
                self.limit_gains.begin_at(&limits.limits);
            }
            Event::Rdma(rdma::Event::Limits(limits)) => self.limit_gains.add(&limits.limits),
            _ => {}
        }
    }
}

/// Ports stay, since one that is down or idle is news too.
fn drop_idle_rows(summary: &mut Summary) {
    summary.senders.retain(|row| {
        has_moved(row.bytes, &row.directions) || is_any(&[row.messages, row.throttled_ns])
    });
    summary.cgroups.retain(|row| {
        has_moved(row.bytes, &row.directions) || is_any(&[row.messages, row.throttled_ns])
    });
    summary.jobs.retain(is_active);
    summary
        .queue_pairs
        .retain(|row| row.source.is_some() || row.receives.is_some());
}

fn is_active(job: &JobRow) -> bool {
    has_moved(job.bytes, &job.directions)
        || is_any(&[job.messages, job.throttled_ns, job.failed_completions])
        || job.latency.is_some()
}

fn has_moved(bytes: u64, directions: &Directions) -> bool {
    bytes > 0 || is_any(&[directions.served_bytes, directions.received_bytes])
}

fn is_any(counts: &[Option<u64>]) -> bool {
    counts.iter().flatten().any(|&count| count > 0)
}
