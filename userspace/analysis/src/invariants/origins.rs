//! Names the wait-for graph's heap locks by their origins. The graph knows only their addresses, but
//! the preload library reports each lock that a thread has waited a second for.

use std::borrow::Cow;

use cordon_model::invariants::{Action, CheckStep, Object, Space, TaskId, WaitGraph};
use rustc_hash::FxHashMap;

use super::wording;

/// The locks with an origin that threads are stuck on, by tid.
#[derive(Default)]
pub struct AwaitedOrigins(FxHashMap<u32, Object>);

impl AwaitedOrigins {
    pub fn step(&mut self, step: &CheckStep) {
        let Some(tid) = step.thread.tid else {
            return;
        };
        match step.action {
            Action::Stuck { .. } if step.object.origin.is_some() => {
                self.0.insert(tid, step.object.clone());
            }
            Action::Stuck { .. } | Action::Resumed => {
                self.0.remove(&tid);
            }
            _ => {}
        }
    }

    pub fn end(&mut self, space: Space) {
        self.0.retain(|_, lock| lock.space != space);
    }

    pub fn name_locks<'a>(&self, graph: &'a WaitGraph) -> Cow<'a, WaitGraph> {
        if self.0.is_empty() {
            return Cow::Borrowed(graph);
        }
        let mut graph = graph.clone();
        for waiter in &mut graph.waiters {
            if let TaskId::Thread(tid) = waiter.task
                && let Some(lock) = self.0.get(&tid)
                && let Some(wait) = &mut waiter.wait
                && wait.address == Some(lock.address)
                && wait.name.is_none()
            {
                let unnamed = format!("{} {:#x}", lock.class.name(), lock.address);
                let row = wording::object_row(lock);
                wait.what = wait.what.replacen(&unnamed, &wording::name(lock), 1);
                wait.name = row.name;
                wait.origin = row.origin.into();
            }
        }
        Cow::Owned(graph)
    }
}
