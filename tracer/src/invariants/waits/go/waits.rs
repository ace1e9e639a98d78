//! From why each goroutine is parked to who could wake it.
//!
//! A timer or a signal can end only a wait on its own channel, so one that nobody listens to is no
//! way out. A timer that calls a function may end any wait. An idle program is often left with no
//! other way out than a signal or such a timer, and that is no hang. But no idle program waits for a
//! lock, so if a goroutine does, these ways out become doubts, and the hang is possible.

use cordon_model::invariants::{Releasers, Wait};

use super::census::{GoroutineCensus, StackFindings};
use super::holders::LockHolders;
use super::names::ObjectNames;
use super::parking::ParkReason;
use super::records::{Goroutine, PendingTimers};

/// Of one `select`.
const CHANNELS_NAMED: usize = 3;

/// What bears on the wait of every goroutine of a process.
pub struct WaitContext<'a> {
    pid: u32,
    timers: &'a PendingTimers,
    holders: &'a LockHolders,
    names: &'a ObjectNames,
    /// `signal.Notify` has been called.
    relays_signals: bool,
    has_lock_waiter: bool,
    /// Each of the program's goroutines is in a `select {}`, which is never a mistake.
    is_parked_for_good: bool,
}

impl<'a> WaitContext<'a> {
    pub fn new(
        pid: u32,
        census: &'a GoroutineCensus,
        holders: &'a LockHolders,
        names: &'a ObjectNames,
    ) -> Self {
        let reasons = || census.resting().map(|(_, findings)| findings.reason);
        let is_content = |reason| {
            use ParkReason::{EmptySelect, Housekeeping, Signals};
            matches!(reason, EmptySelect | Housekeeping | Signals)
        };
        Self {
            pid,
            timers: &census.timers,
            holders,
            names,
            relays_signals: reasons().any(|reason| reason == ParkReason::Signals),
            has_lock_waiter: reasons().any(ParkReason::is_for_a_lock),
            is_parked_for_good: reasons().all(is_content),
        }
    }

    /// Whether a timer will set something going, whatever the goroutines wait for.
    pub fn has_way_out(&self) -> bool {
        self.timers.will_end_a_wait || (self.timers.callback.is_some() && !self.has_lock_waiter)
    }

    pub fn wait_of(&self, goroutine: &Goroutine, findings: &StackFindings) -> Wait {
        let outside = |class, what: &str| Wait::described(class, what.into(), Releasers::Outside);
        let mut wait = match findings.reason {
            ParkReason::Mutex => self.on_object("mutex", findings, ""),
            ParkReason::Read => self.on_object("rwlock", findings, " (to read)"),
            ParkReason::WriteAfterWriter | ParkReason::WriteAfterReaders => {
                self.on_object("rwlock", findings, " (to write)")
            }
            ParkReason::WaitGroup => self.on_object("wait-group", findings, ""),
            ParkReason::Condition => self.on_object("condition", findings, ""),
            ParkReason::Receive => self.on_channels(goroutine, findings, "a value from"),
            ParkReason::Send => self.on_channels(goroutine, findings, "a receiver on"),
            ParkReason::Select => self.on_channels(goroutine, findings, "a `select` on"),
            ParkReason::EmptySelect if self.is_parked_for_good => {
                outside("channel", "ever, in `select {}`")
            }
            ParkReason::EmptySelect => self.internal("channel", "ever, in `select {}`".into()),
            ParkReason::Coroutine => {
                self.internal("coroutine", "the other side of an `iter.Pull`".into())
            }
            ParkReason::Descriptor => {
                self.internal("mutex", "its turn to use a file or socket".into())
            }
            ParkReason::Sleep => Wait {
                has_timeout: true,
                ..outside("call", "`time.Sleep` to return")
            },
            ParkReason::Network => outside("network", "a socket or pipe to be ready"),
            ParkReason::Signals | ParkReason::Housekeeping | ParkReason::Other => {
                outside("call", "Go's runtime")
            }
        };
        if let Some(callback) = &self.timers.callback
            && self.has_lock_waiter
            && wait.doubt.is_none()
            && wait.releasers != Releasers::Outside
        {
            wait.doubt = Some(format!(
                "a timer will call {callback}, which may end a wait"
            ));
        }
        wait
    }

    /// One that only another goroutine, or a thread that calls Go, can end.
    fn internal(&self, class: &'static str, what: String) -> Wait {
        Wait::described(class, what, Releasers::AnyThreadOf(vec![self.pid]))
    }

    fn on_object(&self, class: &'static str, findings: &StackFindings, purpose: &str) -> Wait {
        let Some(address) = findings.object else {
            return self.internal(class, format!("a {class}{purpose}"));
        };
        let holders = self.holders.of(findings.reason, address);
        let releasers = if findings.reason.is_for_a_lock() && !holders.is_empty() {
            Releasers::Holders(holders)
        } else {
            Releasers::AnyThreadOf(vec![self.pid])
        };
        let mut wait = Wait::on_object(class, address, self.names.get(address), releasers);
        wait.what += purpose;
        wait
    }

    fn on_channels(&self, goroutine: &Goroutine, findings: &StackFindings, verb: &str) -> Wait {
        let channels = &goroutine.channels;
        let mut wait = self.internal("channel", format!("{verb} {}", self.titles(channels)));
        if let [only] = channels[..] {
            wait.address = Some(only);
            wait.name = self.names.get(only);
        }
        let is_timed = |channel| self.timers.channels.contains(channel);
        wait.has_timeout = channels.iter().any(is_timed);

        if findings.takes_signals && self.relays_signals {
            wait.what = match channels.len() {
                1 => format!("a signal, on {}", self.titles(channels)),
                _ => format!("a signal, in {}", wait.what),
            };
            if self.has_lock_waiter {
                let doubt = format!("goroutine {} waits for a signal", goroutine.id);
                wait.doubt = Some(doubt);
            } else {
                wait.releasers = Releasers::Outside;
            }
        }
        wait
    }

    fn titles(&self, channels: &[u64]) -> String {
        let title = |&channel: &u64| match self.names.get(channel) {
            Some(name) => format!("`{name}`"),
            None => format!("{channel:#x}"),
        };
        let mut titles: Vec<_> = channels.iter().take(CHANNELS_NAMED).map(title).collect();
        if channels.len() > CHANNELS_NAMED {
            titles.push(format!("{} more", channels.len() - CHANNELS_NAMED));
        }
        match &titles[..] {
            [] => "a nil channel".into(),
            [only] => format!("channel {only}"),
            [most @ .., last] => format!("channels {} and {last}", most.join(", ")),
        }
    }
}
