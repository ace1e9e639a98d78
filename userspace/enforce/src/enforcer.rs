//! Runs the governor on a thread of its own, and lets other threads reach it.
//!
//! It shares no work with the session's thread, whose rounds are far longer than its ticks.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use cordon_model::Target;
use cordon_model::rdma::limit::Limits;
use cordon_policies::rdma::Policy;
use cordon_tracer::core::target::TargetFilter;
use cordon_tracer::core::threads::{lock, spawn_without_signals};
use cordon_tracer::rdma::gate::{Gates, Registrar};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use tokio::sync::oneshot;

use crate::governor::{Feedback, Governor, GovernorOutput, Order};
use crate::hardware::{HardwareHandle, HardwareStatus, HardwareThread};
use crate::host::Host;
use crate::reporter::LimitReporter;

/// After a tick the thread rests this many times as long as the tick took. That bounds its share of
/// a core, however many senders there are and however often they wake it.
const REST_PER_WORK: u32 = 8;
/// A tick that took long because the thread was preempted says nothing of the next.
const LONGEST_REST: Duration = Duration::from_millis(50);

/// The running governor. Dropping it lifts every limit, pause and freeze.
pub struct Enforcer {
    handle: EnforcerHandle,
    thread: Option<JoinHandle<()>>,
    _hardware: HardwareThread,
}

/// Reaches the governor from any thread. No method waits for a tick.
#[derive(Clone)]
pub struct EnforcerHandle {
    messages: Sender<GovernorMessage>,
    wake: Arc<EventFd>,
    gates: Arc<Gates>,
    output: Arc<GovernorOutput>,
    hardware: HardwareHandle,
    policy_error: Arc<Mutex<Option<String>>>,
}

enum GovernorMessage {
    Order(Order, oneshot::Sender<()>),
    Feedback(Feedback),
    Stop,
}

impl Enforcer {
    /// The policy is in force when this returns. `socket` is where gates will register.
    pub fn start(target: &Target, socket: &Path, policy: Arc<Policy>) -> Result<Self> {
        let target_filter = TargetFilter::of(target)?;
        let gates = Gates::new(target_filter.clone(), Some(socket))?;
        let wake = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let wake = Arc::new(wake);

        let host = Host::real(target, gates.clone())?;
        let mut governor = Governor::new(host, target_filter.clone());
        governor.obey(Order::Apply(policy));
        governor.tick(Duration::ZERO);
        let hardware = HardwareThread::start(target, target_filter, socket, governor.output())?;

        let (messages, inbox) = channel();
        let handle = EnforcerHandle {
            messages,
            wake: wake.clone(),
            gates,
            output: governor.output(),
            hardware: hardware.handle(),
            policy_error: Arc::default(),
        };
        let follower = hardware.handle();
        let work = move || govern(governor, &inbox, &wake, &follower);
        let thread = spawn_without_signals("governor", work)?;
        Ok(Self {
            handle,
            thread: Some(thread),
            _hardware: hardware,
        })
    }

    pub fn handle(&self) -> EnforcerHandle {
        self.handle.clone()
    }

    /// For the session's options, so that it counts the gates that the daemon admits.
    pub fn registrar(&self) -> Registrar {
        Registrar::Daemon(self.handle.gates.clone())
    }

    /// Make only one, since it takes the governor's counts away as it reads them.
    pub fn limit_reporter(&self) -> LimitReporter {
        LimitReporter::new(self.handle())
    }
}

impl Drop for Enforcer {
    fn drop(&mut self) {
        self.handle.send(GovernorMessage::Stop);
        if let Some(thread) = self.thread.take() {
            // A panic on that thread has ended the process already.
            let _ = thread.join();
        }
    }
}

impl EnforcerHandle {
    /// Is answered once the senders have their new terms. It fails if the governor has ended.
    pub fn order(&self, order: Order) -> oneshot::Receiver<()> {
        let (reply, done) = oneshot::channel();
        self.send(GovernorMessage::Order(order, reply));
        done
    }

    /// Asks for a tick, as a gate does when it needs a grant.
    pub fn wake(&self) {
        // It fails only when the count is already as high as it goes.
        let _ = self.wake.write(1);
    }

    /// Answers a gated process that has connected to the daemon's socket.
    pub fn register_gate(&self, connection: BorrowedFd) -> io::Result<()> {
        self.gates.register(connection)
    }

    pub fn target_filter(&self) -> &TargetFilter {
        self.gates.target_filter()
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.output.status().policy.clone()
    }

    /// Why the policy's files were last refused, to be shown with the limits.
    pub fn set_policy_error(&self, error: Option<String>) {
        *lock(&self.policy_error) = error;
    }

    /// What is known without the meters: the pauses, but no limit's row.
    pub fn outline(&self) -> Limits {
        let policy_error = self.policy_error();
        let status = self.output.status();
        Limits {
            pauses: status
                .pauses
                .iter()
                .map(|pause| pause.row.clone())
                .collect(),
            released: status.released,
            policy_error,
            ..Limits::default()
        }
    }

    pub(crate) fn policy_error(&self) -> Option<String> {
        lock(&self.policy_error).clone()
    }

    pub(crate) fn output(&self) -> &GovernorOutput {
        &self.output
    }

    pub(crate) fn hardware_status(&self) -> Arc<HardwareStatus> {
        self.hardware.status()
    }

    pub(crate) fn feed_back(&self, feedback: Feedback) {
        self.send(GovernorMessage::Feedback(feedback));
    }

    fn send(&self, message: GovernorMessage) {
        // It fails only once the thread has ended.
        let _ = self.messages.send(message);
        self.wake();
    }
}

/// Ends the process if its thread panics. A daemon that went on without its governor would show
/// limits that nothing applies.
pub struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if thread::panicking() {
            std::process::abort();
        }
    }
}

fn govern(
    mut governor: Governor,
    inbox: &Receiver<GovernorMessage>,
    wake: &EventFd,
    hardware: &HardwareHandle,
) {
    let _guard = AbortOnPanic;
    let mut rest = Duration::ZERO;
    loop {
        thread::sleep(rest);
        await_tick(&governor, wake, governor.interval().saturating_sub(rest));
        let began = Instant::now();

        let mut replies = Vec::new();
        for message in inbox.try_iter() {
            match message {
                GovernorMessage::Order(order, reply) => {
                    governor.obey(order);
                    replies.push(reply);
                }
                GovernorMessage::Feedback(feedback) => governor.learn(feedback),
                GovernorMessage::Stop => {
                    governor.obey(Order::Release);
                    governor.tick(rest);
                    return;
                }
            }
        }
        governor.tick(rest);
        if !replies.is_empty() {
            hardware.wake();
        }
        for reply in replies {
            // Whoever asked may have stopped waiting.
            let _ = reply.send(());
        }

        rest = (began.elapsed() * REST_PER_WORK).min(LONGEST_REST);
    }
}

fn await_tick(governor: &Governor, wake: &EventFd, timeout: Duration) {
    let sources = [wake.as_fd()].into_iter().chain(governor.wake_fd());
    let mut fds: Vec<_> = sources
        .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
        .collect();
    // Whatever ends the wait, a tick is the answer.
    let _ = ppoll(&mut fds, Some(timeout.into()), None);
    let _ = wake.read();
}
