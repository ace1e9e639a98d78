//! Runs a session on a thread of its own, for the daemon and for `cordon top` without one.
//!
//! That thread owns the probes and the analysis, so neither needs a lock. Other threads send it
//! requests through a [`CollectorHandle`], and wake it through an eventfd. It answers between
//! steps, with a snapshot that the asker then keeps, so a slow client never holds up the ring
//! buffers.
//!
//! The daemon plugs its limits in as a [`LimitHook`]. A collector that has one outlives an error in
//! observation, since ending would lift every limit. The error is reported as a probe's failure,
//! and the session is tried again. Counts are cumulative, so the next round that works has what was
//! missed.

mod probe_log;
mod worker;

use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};
use cordon_model::rdma::limit::Limits;
use cordon_model::{Event, Snapshot};
use cordon_tracer::core::session::Session;
use cordon_tracer::core::supervisor::Supervisor;
use nix::sys::eventfd::{EfdFlags, EventFd};
use tokio::sync::{oneshot, watch};

use crate::Sinks;
use crate::history::HistoryFeed;
use worker::CollectorWorker;

/// The side of the limits that runs on the collector's thread.
pub trait LimitHook: Send {
    /// Is shown each event but system calls, which are too many and concern no limit.
    fn observe(&mut self, event: &Event);
    /// Is called as each round ends. The events that it gives join the session's.
    fn end_round(&mut self) -> Vec<Event>;
    /// How each limit and pause stands now.
    fn limits(&mut self) -> Limits;
}

enum CollectorRequest {
    FreshSnapshot(oneshot::Sender<Arc<Snapshot>>),
    RecentSnapshot(oneshot::Sender<Arc<Snapshot>>),
    Limits(oneshot::Sender<Limits>),
    Stop,
}

/// The thread that runs a session.
pub struct Collector {
    handle: CollectorHandle,
    thread: JoinHandle<Result<Supervisor>>,
}

/// Asks a collector for figures. An answer fails to come if the session has ended.
#[derive(Clone)]
pub struct CollectorHandle {
    requests: Sender<CollectorRequest>,
    wake: Arc<EventFd>,
    /// Never written: it closes when the thread ends.
    running: watch::Receiver<()>,
}

impl Collector {
    pub fn spawn(
        session: Session,
        sinks: Sinks,
        hook: Option<Box<dyn LimitHook>>,
        history: Option<HistoryFeed>,
    ) -> Result<Self> {
        let (requests, inbox) = channel();
        let (held_while_running, running) = watch::channel(());
        let wake = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let handle = CollectorHandle {
            requests,
            wake: Arc::new(wake),
            running,
        };

        let worker = CollectorWorker::new(sinks, hook, history, inbox, handle.wake.clone());
        let collect = move || {
            let _held_while_running = held_while_running;
            worker.run(session)
        };
        let thread = thread::Builder::new()
            .name("collector".into())
            .spawn(collect)?;
        Ok(Self { handle, thread })
    }

    pub fn handle(&self) -> CollectorHandle {
        self.handle.clone()
    }

    /// Detaches the probes, if the session has not ended by itself.
    pub fn stop(self) -> Result<Supervisor> {
        self.handle.send(CollectorRequest::Stop);
        self.thread
            .join()
            .map_err(|_| anyhow!("the collector panicked"))?
    }
}

impl CollectorHandle {
    /// The answer includes everything that happened before this call.
    pub fn fresh_snapshot(&self) -> oneshot::Receiver<Arc<Snapshot>> {
        self.ask(CollectorRequest::FreshSnapshot)
    }

    /// The answer is as of the last round, which spares a host of many processes another round.
    pub fn recent_snapshot(&self) -> oneshot::Receiver<Arc<Snapshot>> {
        self.ask(CollectorRequest::RecentSnapshot)
    }

    /// The answer comes after a round of its own.
    pub fn limits(&self) -> oneshot::Receiver<Limits> {
        self.ask(CollectorRequest::Limits)
    }

    pub fn has_ended(&self) -> bool {
        self.running.has_changed().is_err()
    }

    /// Waits for the session to end.
    pub async fn ended(&mut self) {
        while self.running.changed().await.is_ok() {}
    }

    fn ask<T>(&self, request: fn(oneshot::Sender<T>) -> CollectorRequest) -> oneshot::Receiver<T> {
        let (reply, answer) = oneshot::channel();
        self.send(request(reply));
        answer
    }

    fn send(&self, request: CollectorRequest) {
        // These fail only once the thread has ended, which the dropped reply shows the caller.
        let _ = self.requests.send(request);
        let _ = self.wake.write(1);
    }
}
