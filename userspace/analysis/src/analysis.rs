//! Hands each event to the run's state and to every job's account.

use std::mem;

use cordon_model::syscalls::calibration::Calibration;
use cordon_model::{Event, Snapshot};

use crate::ACCOUNTS;
use crate::core::account::Account;
use crate::core::run::{Horizon, RunState, TimeRange};
use crate::syscalls::account::SyscallAccount;
use crate::syscalls::filter::Filter;
use crate::syscalls::observer::CallObserver;
use crate::syscalls::relay::{Notes, Relay};
use crate::syscalls::stacks::StackDetail;

/// Everything that is known from one stream of events. `O` follows each call, and gives the
/// snapshot's candidates: the consolidation rules are such an observer.
pub struct Analysis<O> {
    run: RunState,
    syscalls: SyscallAccount<O>,
    registered: Vec<Box<dyn Account>>,
}

impl<O: CallObserver> Analysis<O> {
    pub fn new(horizon: Horizon, calibration: Calibration, filter: Filter, observer: O) -> Self {
        let window = TimeRange {
            from_ns: filter.from_ns,
            to_ns: filter.to_ns,
        };
        let mut syscalls = SyscallAccount::new(calibration, filter, observer);
        // A live snapshot must stay small.
        if horizon == Horizon::Live {
            syscalls.set_stack_detail(StackDetail::Nothing);
        }
        Self {
            run: RunState::new(horizon).within(window),
            syscalls,
            registered: ACCOUNTS.iter().map(|new_account| new_account()).collect(),
        }
    }

    /// It must come before the first call.
    pub fn set_stack_detail(&mut self, detail: StackDetail) {
        self.syscalls.set_stack_detail(detail);
    }

    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Call(call) => self.syscalls.add_call(call, &mut self.run),
            _ => self.broadcast(event),
        }
    }

    fn broadcast(&mut self, event: &Event) {
        self.syscalls.observe(event, &mut self.run);
        for account in &mut self.registered {
            account.observe(event, &mut self.run);
        }
        self.run.observe(event);

        if let Event::Tick { time_ns } = *event {
            let time_ns = self.run.advance(time_ns);
            self.syscalls.tick(time_ns, &self.run);
            for account in &mut self.registered {
                account.tick(time_ns, &self.run);
            }
        }
    }

    /// `in_flight` has the calls that have begun but not returned. They count already, and will be
    /// observed when they return.
    pub fn snapshot(&self, in_flight: &[Event]) -> Snapshot {
        self.run.snapshot(|snapshot| {
            for account in &self.registered {
                account.fill(snapshot, &self.run, in_flight);
            }
            self.syscalls.fill(snapshot, &self.run, in_flight);
        })
    }

    /// Grows whenever there is something new that a user who is waiting should hear of at once,
    /// such as a violation. It is much cheaper than a snapshot.
    pub fn revision(&self) -> u64 {
        let revisions = self.registered.iter().map(|account| account.revision());
        revisions.sum()
    }

    /// Gives `write` what a recording keeps of an event that has just been observed. That is
    /// usually the event itself, but an account may omit its events, and add checkpoints at ticks.
    pub fn record<E>(
        &mut self,
        event: &Event,
        mut write: impl FnMut(&Event) -> Result<(), E>,
    ) -> Result<(), E> {
        if matches!(event, Event::Call(_)) {
            return write(event);
        }
        for account in &mut self.registered {
            if account.omits_from_recording(event) {
                return Ok(());
            }
            if let Event::Tick { time_ns } = *event
                && account.is_checkpoint_due(time_ns)
                && let Some(checkpoint) = account.checkpoint()
            {
                write(&checkpoint)?;
            }
        }
        write(event)
    }

    /// Gives `write` the last checkpoints, with which a recording must end.
    pub fn finish_recording<E>(
        &mut self,
        mut write: impl FnMut(&Event) -> Result<(), E>,
    ) -> Result<(), E> {
        for account in &mut self.registered {
            if let Some(checkpoint) = account.checkpoint() {
                write(&checkpoint)?;
            }
        }
        Ok(())
    }
}

impl<O: CallObserver> Analysis<Relay<O>> {
    pub fn relay(&mut self) -> &mut Relay<O> {
        self.syscalls.observer_mut()
    }

    /// Observes a batch of events while the observer is detached, and replaces `notes` with what it
    /// must be told of them.
    pub fn observe_batch(&mut self, events: &[Event], notes: &mut Notes) {
        for (place, event) in (0..).zip(events) {
            self.relay().notes.event = place;
            self.observe(event);
        }
        notes.clear();
        mem::swap(notes, &mut self.relay().notes);
    }
}
