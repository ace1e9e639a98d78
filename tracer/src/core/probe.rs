//! What a session needs of each thing that it observes.

use std::os::fd::BorrowedFd;
use std::process::Command;
use std::time::Duration;

use cordon_model::Event;

use crate::core::error::Result;
use crate::core::threads::JoinOnDrop;

/// Where a probe delivers its events.
pub type Sink<'a> = &'a mut dyn FnMut(Event);

/// Something attached, from which a session collects events.
pub trait Probe: Send {
    /// Adds to the target command's environment, just before it starts.
    fn prepare(&mut self, _command: &mut Command) -> Result<()> {
        Ok(())
    }

    /// Readable when [`drain`](Self::drain) has work.
    fn wake_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Given if it wants rounds more often than usual.
    fn round_interval(&self) -> Option<Duration> {
        None
    }

    /// Empties the buffers that would overflow before the next round.
    fn drain(&mut self, _sink: Sink) -> Result<()> {
        Ok(())
    }

    /// Delivers all that has happened so far.
    fn round(&mut self, sink: Sink) -> Result<()>;

    /// Stops observing, and delivers the rest.
    fn finish(&mut self, sink: Sink) -> Result<()>;

    /// After [`finish`](Self::finish), any slow detaching that the output need not wait for.
    fn take_cleanup(&mut self) -> Option<JoinOnDrop> {
        None
    }

    /// How many of the target's threads are alive, if this probe follows them.
    fn census(&mut self) -> Result<Option<usize>>;

    /// Events for calls that have begun but not returned, to add to a snapshot of this instant.
    fn in_flight(&self) -> Vec<Event> {
        Vec::new()
    }
}
