//! Turns lock events into steps, and makes the other events that the checker takes. The preload
//! library and the BPF programs send the same lock events.

use std::sync::Arc;

use bytemuck::Pod;
use cordon_model::invariants::{
    self, Action, Actor, CheckStep, Class, Departure, Durations, Hold, Mode, Object, Reach, Space,
};
use cordon_model::{Event, ExitStatus, ProbeState, ProbeStatus};

use crate::core::abi;
use crate::core::probe::Sink;

/// `payload` has the holds that follow the event. `resolve` names a lock, its thread and its stack.
pub fn lock_step(
    event: &abi::lock_event,
    payload: &[u8],
    mut resolve: impl FnMut(&abi::lock_info) -> Hold,
) -> Option<CheckStep> {
    let Hold {
        object,
        mode,
        thread,
        place,
        ..
    } = resolve(&event.lock);
    let mut held = array::<abi::lock_info>(payload).map(|lock| resolve(&lock));
    let action = match u32::from(event.kind) {
        abi::LOCK_EVENT_ORDER => Action::Request {
            mode,
            is_brief: event.lock.has(abi::LOCK_BRIEF),
            held: held.collect(),
        },
        abi::LOCK_EVENT_STUCK => Action::Stuck {
            mode,
            held: held.collect(),
        },
        abi::LOCK_EVENT_RESUMED => Action::Resumed,
        abi::LOCK_EVENT_READ_AGAIN => Action::ReadAgain(held.next()?),
        abi::LOCK_EVENT_JOINED => Action::JoinUnder {
            held: held.next()?,
            taken: held.next()?.into(),
        },
        abi::LOCK_EVENT_NOT_HELD => Action::ReleaseFree,
        abi::LOCK_EVENT_NOT_OWNER => Action::ReleaseOthers(held.next()),
        abi::LOCK_EVENT_HELD_EARLIER => Action::ReleaseEarlier,
        abi::LOCK_EVENT_DESTROY_HELD => Action::DestroyHeld(held.next()),
        abi::LOCK_EVENT_ABANDONED => Action::Abandon(departure(event.value), mode),
        abi::LOCK_EVENT_RETIRED => Action::Retire,
        abi::LOCK_EVENT_WAITED | abi::LOCK_EVENT_WAITED_FOR_GIL => {
            Action::Waited(durations(event, payload))
        }
        abi::LOCK_EVENT_KEPT_WAITING => Action::KeptWaiting(durations(event, payload)),
        _ => return None,
    };
    Some(CheckStep {
        object,
        action,
        thread,
        place,
    })
}

/// The thread that a BPF program's event is from.
pub fn actor(head: &abi::probe_event) -> Arc<Actor> {
    Arc::new(Actor {
        id: head.thread,
        pid: abi::visible(head.owner.pid),
        tid: abi::visible(head.event.lock.thread),
        name: abi::text(&head.comm),
    })
}

/// An event with no tally is of one wait.
fn durations(event: &abi::lock_event, payload: &[u8]) -> Durations {
    let tally = split::<abi::lock_tally>(payload).map(|(tally, _)| tally);
    Durations {
        times: tally.map_or(1, |tally| tally.times),
        total_ns: event.value,
        longest_ns: tally.map_or(event.value, |tally| tally.longest_ns),
    }
}

fn departure(value: u64) -> Departure {
    match value as u32 {
        abi::LEFT_BY_FORK => Departure::Fork,
        abi::LEFT_FOR_USER_SPACE => Departure::ReturnToUser,
        abi::LEFT_GLOBAL_BY_EXIT => Departure::Exit(Reach::Global),
        _ => Departure::Exit(Reach::Unknown),
    }
}

impl abi::lock_info {
    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    pub fn mode(&self) -> Mode {
        if self.has(abi::LOCK_SHARED) {
            Mode::Shared
        } else {
            Mode::Exclusive
        }
    }

    /// The stack to give where there is no other.
    pub fn caller_alone(&self) -> Vec<u64> {
        match self.caller {
            0 => Vec::new(),
            caller => vec![caller],
        }
    }

    /// As yet without a name.
    pub fn object(&self, space: Space) -> Object {
        let class = match self.type_ {
            abi::LOCK_MUTEX => Class::Mutex,
            abi::LOCK_RWLOCK => Class::Rwlock,
            abi::LOCK_SPIN => Class::Spinlock,
            _ => Class::Other,
        };
        Object {
            space,
            address: self.address,
            generation: self.generation,
            class,
            ..Object::default()
        }
    }
}

/// The struct at the start of `bytes`, and what follows it.
pub fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (head, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(head), rest))
}

/// The structs that lie one after another in `bytes`.
pub fn array<T: Pod>(bytes: &[u8]) -> impl Iterator<Item = T> {
    bytes
        .chunks_exact(size_of::<T>())
        .map(bytemuck::pod_read_unaligned)
}

pub fn rules(rules: invariants::Rules) -> Event {
    Event::Invariant(invariants::Event::Rules(Box::new(rules)))
}

pub fn step(step: CheckStep) -> Event {
    Event::Invariant(invariants::Event::Step(Box::new(step)))
}

pub fn end(space: Space, ending: invariants::Ending) -> Event {
    Event::Invariant(invariants::Event::End(space, ending))
}

/// A line of the report, under "not checked".
pub fn unchecked(what: impl Into<String>) -> Event {
    Event::Invariant(invariants::Event::Unchecked(what.into()))
}

pub fn named_process_ended(status: ExitStatus) -> Event {
    Event::Invariant(invariants::Event::NamedProcessEnded(status))
}

pub fn module_never_loaded(name: &str) -> Event {
    Event::Invariant(invariants::Event::ModuleNeverLoaded(name.into()))
}

/// A line of the report, under "checked".
pub fn active(input: &str, detail: impl ToString) -> Event {
    Event::Probe(ProbeStatus::new(
        &format!("{}{input}", invariants::PROBE_PREFIX),
        ProbeState::Active,
        detail,
    ))
}

/// The line for the wait-for graph.
pub fn watching_waits() -> Event {
    active(
        invariants::WAITS_INPUT,
        "what each thread waits for, from /proc",
    )
}

/// Says why the wait-for graph alone is enough for the check to pass.
pub fn no_locks_to_watch(why: &str) -> Event {
    let name = [invariants::PROBE_PREFIX, invariants::LOCKS_INPUT].concat();
    Event::Probe(ProbeStatus::new(&name, ProbeState::Absent, why))
}

/// Passes a loss on, and lets the checker know that it bears on verdicts.
pub fn pass_loss(loss: Event, sink: Sink) {
    sink(loss);
    sink(Event::Invariant(invariants::Event::Gap));
}
