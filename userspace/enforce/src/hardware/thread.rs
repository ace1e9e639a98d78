//! Runs the rounds on a thread of their own, which no other thread ever waits for until the end.

use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use cordon_model::Target;
use cordon_tracer::core::target::TargetFilter;
use cordon_tracer::core::threads::lock;
use cordon_tracer::core::threads::{JoinOnDrop, spawn_without_signals};

use super::functions::LinuxFunctions;
use super::journal::{JournalFolder, OF_DAEMON, OF_SELFTEST};
use super::keeper::RateKeeper;
use super::settings::NetlinkRates;
use super::{HardwareLimits, HardwareStatus};
use crate::AbortOnPanic;
use crate::governor::GovernorOutput;
use crate::host::{CgroupTree, HostCgroups};

const SHORTEST_REST: Duration = Duration::from_secs(1);
/// After a slow round the thread rests this many times as long as that took, up to the longest.
const REST_PER_WORK: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(5);
/// The most that a round waits to learn whose a name is, or who runs in a cgroup.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

/// The running thread. Dropping it puts every rate back.
pub struct HardwareThread {
    handle: HardwareHandle,
    _thread: JoinOnDrop,
}

/// Reaches it from any thread.
#[derive(Clone)]
pub struct HardwareHandle {
    messages: Sender<HardwareMessage>,
    status: Arc<Mutex<Arc<HardwareStatus>>>,
}

#[derive(PartialEq)]
enum HardwareMessage {
    Wake,
    Stop,
}

impl HardwareThread {
    /// It follows whichever policy the governor has in force.
    pub fn start(
        target: &Target,
        target_filter: TargetFilter,
        socket: &Path,
        governor: Arc<GovernorOutput>,
    ) -> Result<Self> {
        let mut journal = JournalFolder::beside(socket, OF_DAEMON);
        // Once the session follows cordon's children, it would take the helper for the target.
        if matches!(target, Target::Command(_)) {
            journal.start_helper()?;
        }
        let of_selftest = JournalFolder::beside(socket, OF_SELFTEST);
        let keeper = RateKeeper::new(Box::new(NetlinkRates::default()), Box::new(journal));
        let limits = HardwareLimits::new(Box::new(LinuxFunctions::new(target_filter)), keeper);

        let (messages, inbox) = channel();
        let status = Arc::<Mutex<_>>::default();
        let published = status.clone();
        let thread = spawn_without_signals("hardware", move || {
            let _guard = AbortOnPanic;
            // Or a rate that a killed selftest left would pass for an administrator's.
            of_selftest.replay();
            run_rounds(limits, &governor, &inbox, &published);
        })?;
        Ok(Self {
            handle: HardwareHandle { messages, status },
            _thread: JoinOnDrop::new(thread),
        })
    }

    pub fn handle(&self) -> HardwareHandle {
        self.handle.clone()
    }
}

impl Drop for HardwareThread {
    fn drop(&mut self) {
        self.handle.send(HardwareMessage::Stop);
    }
}

impl HardwareHandle {
    /// Asks for a round, since the policy may have changed.
    pub fn wake(&self) {
        self.send(HardwareMessage::Wake);
    }

    pub fn status(&self) -> Arc<HardwareStatus> {
        lock(&self.status).clone()
    }

    fn send(&self, message: HardwareMessage) {
        // It fails only once the thread has ended.
        let _ = self.messages.send(message);
    }
}

fn run_rounds(
    mut limits: HardwareLimits,
    governor: &GovernorOutput,
    inbox: &Receiver<HardwareMessage>,
    published: &Mutex<Arc<HardwareStatus>>,
) {
    let cgroups = HostCgroups::find();
    let no_policy = Arc::default();
    loop {
        let began = Instant::now();
        let ordered = governor.status();
        let policy = Arc::clone(if ordered.released {
            &no_policy
        } else {
            &ordered.policy
        });
        drop(ordered);

        limits.follow(policy);
        cgroups.forget_users();
        cgroups.wait_at_most(LOOKUP_TIMEOUT);
        let status = limits.run_round(&cgroups);
        let status = Arc::new(status);
        let earlier = std::mem::replace(&mut *lock(published), status.clone());
        for warning in &status.warnings {
            if !earlier.warnings.contains(warning) {
                tracing::warn!("{warning}");
            }
        }

        let first = if limits.is_idle() {
            inbox.recv().ok()
        } else {
            let rest = (began.elapsed() * REST_PER_WORK).clamp(SHORTEST_REST, LONGEST_REST);
            inbox.recv_timeout(rest).ok()
        };
        let mut messages = first.into_iter().chain(inbox.try_iter());
        if messages.any(|message| message == HardwareMessage::Stop) {
            return;
        }
    }
}
