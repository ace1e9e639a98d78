//! The verdicts on locks.
//!
//! When a thread asks for a lock while it holds others, each of those gives an edge in the graph of
//! lock orders, and `orders` decides whether that closes a cycle that could deadlock.
//! Apart from that, threads that have waited for a second are listed as stuck, and a circle of
//! stuck threads is a deadlock that has happened.

use std::sync::Arc;

use cordon_model::invariants::{Action, CheckStep, Hold, Mode, Space};
use rustc_hash::FxHashMap;

use super::findings::Findings;
use super::latent;
use super::orders::{Cycle, LockOrder, LockOrders, Witness};
use super::wording;

/// Judges the steps on locks, in each address space apart.
#[derive(Default)]
pub struct LockChecker {
    spaces: FxHashMap<Space, SpaceLocks>,
    time: u64,
}

#[derive(Default)]
struct SpaceLocks {
    orders: LockOrders,
    /// By thread.
    stuck: FxHashMap<u64, Arc<LockOrder>>,
    /// When each thread last released a lock that it had held since before the input attached.
    held_earlier_until: FxHashMap<u64, u64>,
}

impl LockChecker {
    pub fn step(&mut self, step: &CheckStep, findings: &mut Findings) {
        self.time += 1;
        let time = self.time;
        let thread = step.thread.id;
        let program = self.spaces.entry(step.object.space).or_default();
        let order = |mode: Mode, is_brief, held: &[Hold]| {
            Arc::new(LockOrder {
                wanted: step.object.clone(),
                mode,
                is_brief,
                thread: step.thread.clone(),
                place: step.place.clone(),
                held: held.to_vec(),
                time,
            })
        };

        match &step.action {
            Action::Request {
                mode,
                is_brief,
                held,
            } => program.request(order(*mode, *is_brief, held), findings),
            Action::Stuck { mode, held } => program.get_stuck(order(*mode, false, held), findings),
            Action::Resumed => {
                program.stuck.remove(&thread);
            }
            Action::Retire => program
                .orders
                .retire(step.object.address, step.object.generation),
            Action::ReleaseEarlier => {
                program.held_earlier_until.insert(thread, time);
                findings.doubt_orders_of(step.object.space, thread);
            }
            Action::ReadAgain(first) => findings.add(latent::second_read(step, first)),
            Action::JoinUnder { held, taken } => {
                findings.add(latent::join_under_lock(step, held, taken))
            }
            Action::ReleaseFree => findings.add(wording::release_free(step)),
            Action::ReleaseOthers(hold) => {
                findings.add(wording::release_others(step, hold.as_ref()))
            }
            Action::DestroyHeld(hold) => findings.add(wording::destroy_held(step, hold.as_ref())),
            Action::Abandon(..) => {}
            Action::Waited(_) | Action::KeptWaiting(_) | Action::Count(_) | Action::Fault(_) => {}
        }
    }

    pub fn end(&mut self, space: Space) {
        self.spaces.remove(&space);
    }
}

impl SpaceLocks {
    fn request(&mut self, order: Arc<LockOrder>, findings: &mut Findings) {
        if let Some(own) = blocking_hold(&order, &order) {
            findings.add(wording::self_deadlock(&own, false));
            return;
        }
        // An order is stale if its thread then held a lock that the input did not know of.
        let is_stale = |Witness { order, .. }: &Witness| {
            self.held_earlier_until
                .get(&order.thread.id)
                .is_some_and(|&end| order.time < end)
        };
        // Innermost first, which gives the most direct explanation.
        for (index, hold) in order.held.iter().enumerate().rev() {
            if hold.is_guard_only || hold.object.address == order.wanted.address {
                continue;
            }
            let witness = Witness {
                order: order.clone(),
                index,
            };
            let outcome = self.orders.add(&witness, &is_stale);
            if let Some(cycle) = &outcome.cycle {
                findings.add(wording::lock_order(cycle, false));
            }
            if let Some(what) = outcome.unchecked {
                findings.note_unchecked(what);
            }
        }
    }

    fn get_stuck(&mut self, order: Arc<LockOrder>, findings: &mut Findings) {
        let doubt = order.wanted.doubt;
        if let Some(own) = blocking_hold(&order, &order) {
            let mut evidence = wording::self_deadlock(&own, true);
            evidence.set_doubt(doubt);
            findings.add(evidence);
            return;
        }

        self.stuck.insert(order.thread.id, order.clone());
        let mut visited = vec![order.thread.id];
        let mut witnesses = Vec::new();
        if self.waits_lead_back(&order, &order, &mut visited, &mut witnesses) {
            witnesses.reverse();
            findings.add(wording::lock_order(&Cycle { witnesses, doubt }, true));
        }
    }

    /// Follows who holds what `waiter` wants, depth first. If that leads back to `start`, `cycle`
    /// has the way there, backwards.
    fn waits_lead_back(
        &self,
        start: &LockOrder,
        waiter: &LockOrder,
        visited: &mut Vec<u64>,
        cycle: &mut Vec<Witness>,
    ) -> bool {
        for (&thread, order) in &self.stuck {
            let Some(witness) = blocking_hold(order, waiter) else {
                continue;
            };
            let mut leads_back = thread == start.thread.id;
            if !visited.contains(&thread) {
                visited.push(thread);
                leads_back = self.waits_lead_back(start, order, visited, cycle);
            }
            if leads_back {
                cycle.push(witness);
                return true;
            }
        }
        false
    }
}

/// The hold of `holder`'s that keeps `waiter` waiting.
fn blocking_hold(holder: &Arc<LockOrder>, waiter: &LockOrder) -> Option<Witness> {
    let blocks = |hold: &Hold| {
        hold.object.address == waiter.wanted.address && hold.mode.excludes(waiter.mode)
    };
    holder.held.iter().position(blocks).map(|index| Witness {
        order: holder.clone(),
        index,
    })
}
