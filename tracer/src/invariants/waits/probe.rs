//! Takes looks on a thread of its own, since naming a stack can take seconds, and reading a stuck
//! process's memory can take for ever.

use std::collections::BTreeSet;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use cordon_model::{Event, invariants};

use super::family::Family;
use super::sampler::{Look, Patience, Sampler};
use crate::core::error::{Error, Result};
use crate::core::probe::{Probe, Sink};
use crate::core::threads::spawn_without_signals;
use crate::invariants::events;
use crate::invariants::runtimes::RuntimeFinder;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(250);
/// A hang begins with a new wait. After so long without one, looks come less often.
const CALM_AFTER: Duration = Duration::from_millis(1500);
const CALM_INTERVAL: Duration = Duration::from_secs(1);
/// Looks take at most one part in this many of a CPU's time.
const CPU_SHARE_DIVISOR: u32 = 30;
const LONG_WAIT: Duration = Duration::from_secs(1);
/// Shorter than a long wait, so that a runtime's own waits have been seen twice by then.
const LASTING_WAIT: Duration = Duration::from_millis(700);
/// The last looks come in quick succession. Two show that a wait lasts, and a third makes up for one
/// that caught a thread as it woke to try again.
const LAST_LOOKS: u32 = 3;
const BETWEEN_LAST_LOOKS: Duration = Duration::from_millis(100);
const LAST_LOOK_DEADLINE: Duration = Duration::from_secs(20);

/// For how long the target is watched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Watch {
    UntilItEnds,
    Once,
}

/// Delivers the target's wait-for graph.
pub struct WaitsProbe {
    watch: Watch,
    /// Until the thread starts.
    family: Option<Family>,
    runtimes: RuntimeFinder,
    thread: Option<SamplerThread>,
    has_announced: bool,
    unchecked: BTreeSet<String>,
}

struct SamplerThread {
    /// Dropping it asks for the last looks.
    running: Sender<()>,
    looks: Receiver<Look>,
    handle: JoinHandle<()>,
}

impl WaitsProbe {
    pub fn new(family: Family, runtimes: RuntimeFinder, watch: Watch) -> Self {
        Self {
            watch,
            family: Some(family),
            runtimes,
            thread: None,
            has_announced: false,
            unchecked: BTreeSet::new(),
        }
    }

    /// No thread may start before the session has.
    fn start(&mut self) -> Result<()> {
        let Some(family) = self.family.take() else {
            return Ok(());
        };
        let (running, stop) = channel();
        let (sender, looks) = channel();
        let watch = self.watch;
        let runtimes = self.runtimes.clone();
        let work = move || sample(Sampler::new(family, runtimes), watch, &stop, &sender);
        let handle = spawn_without_signals("waits", work).map_err(Error::io("start a thread"))?;
        self.thread = Some(SamplerThread {
            running,
            looks,
            handle,
        });
        Ok(())
    }

    fn deliver(&mut self, look: Look, sink: Sink) {
        if !self.has_announced && !look.graph.has_ended {
            self.has_announced = true;
            sink(events::watching_waits());
        }
        for what in look.unchecked {
            if self.unchecked.insert(what.clone()) {
                sink(events::unchecked(what));
            }
        }
        sink(Event::Invariant(invariants::Event::Waits(look.graph)));
    }
}

impl Probe for WaitsProbe {
    fn round(&mut self, sink: Sink) -> Result<()> {
        self.start()?;
        let thread = self.thread.iter();
        let looks: Vec<_> = thread.flat_map(|thread| thread.looks.try_iter()).collect();
        for look in looks {
            self.deliver(look, sink);
        }
        Ok(())
    }

    fn finish(&mut self, sink: Sink) -> Result<()> {
        self.start()?;
        let Some(SamplerThread {
            running,
            looks,
            handle,
        }) = self.thread.take()
        else {
            return Ok(());
        };
        drop(running);
        let cause = loop {
            match looks.recv_timeout(LAST_LOOK_DEADLINE) {
                Ok(look) => self.deliver(look, sink),
                Err(RecvTimeoutError::Timeout) => {
                    break "the kernel did not let their memory be read in time";
                }
                Err(RecvTimeoutError::Disconnected) => match handle.join() {
                    Ok(()) => return Ok(()),
                    Err(_) => break "cordon's reader failed, which is a bug in cordon",
                },
            }
        };
        sink(events::unchecked(format!(
            "what the threads wait for now, since {cause}"
        )));
        Ok(())
    }

    fn census(&mut self) -> Result<Option<usize>> {
        Ok(None)
    }
}

fn sample(mut sampler: Sampler, watch: Watch, stop: &Receiver<()>, looks: &Sender<Look>) {
    let mut patience = Patience {
        before_explaining: LASTING_WAIT,
        before_listing: LONG_WAIT,
        skips_bystanders: true,
    };
    match watch {
        Watch::Once => patience.before_listing = BETWEEN_LAST_LOOKS,
        Watch::UntilItEnds => sample_until_stopped(&mut sampler, patience, stop, looks),
    }

    patience.before_explaining = Duration::ZERO;
    patience.skips_bystanders = false;
    for remaining in (0..LAST_LOOKS).rev() {
        let next = Instant::now() + BETWEEN_LAST_LOOKS;
        let look = sampler.look(patience);
        let has_ended = look.graph.has_ended;
        if looks.send(look).is_err() || has_ended || remaining == 0 {
            return;
        }
        sleep(next.saturating_duration_since(Instant::now()));
    }
}

fn sample_until_stopped(
    sampler: &mut Sampler,
    patience: Patience,
    stop: &Receiver<()>,
    looks: &Sender<Look>,
) {
    let mut costs = [Duration::ZERO; 3];
    let mut last_new_wait = Instant::now();
    loop {
        let began = cpu_time();
        let look = sampler.look(patience);
        if look.has_new_wait {
            last_new_wait = Instant::now();
        }
        if looks.send(look).is_err() {
            return;
        }
        // The least of the last few, since a look that first names a binary's stacks costs far more.
        costs.rotate_left(1);
        costs[0] = cpu_time() - began;
        let cost = costs.into_iter().min().unwrap_or_default();
        let is_calm = last_new_wait.elapsed() > CALM_AFTER;
        let wanted = if is_calm {
            CALM_INTERVAL
        } else {
            SHORTEST_INTERVAL
        };
        let interval = wanted.max(cost * CPU_SHARE_DIVISOR);
        if stop.recv_timeout(interval) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}

fn cpu_time() -> Duration {
    let time = nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now();
    time.map(Duration::from).unwrap_or_default()
}
