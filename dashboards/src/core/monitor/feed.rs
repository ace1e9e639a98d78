//! Where snapshots come from, and when.
//!
//! A live snapshot is fetched on a thread of its own, so that keys work while a daemon hangs.
//! `replay_feed` does the same for a recording.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cordon_model::Snapshot;
use nix::time::{ClockId, clock_gettime};

use super::entity::PauseToggle;
use super::replay_feed::ReplayFeed;
use super::state::{FeedRequest, FeedTiming, Monitor};

pub(super) const SECOND: Duration = Duration::from_secs(1);
/// On a host with very many rows, the default refresh slows until fetching takes one part in so
/// many of a core.
const INTERVAL_PER_CPU_TIME: u32 = 80;
/// How often a running fetch is looked at.
pub(super) const FETCH_POLL: Duration = Duration::from_millis(15);
/// A fetch that takes longer is reported.
const FETCH_OVERDUE: Duration = Duration::from_secs(3);

/// A running session or daemon.
pub trait LiveSource: Send + Sync {
    /// An error is shown over the last good snapshot, and the monitor tries again.
    fn snapshot(&self) -> Result<Snapshot, String>;
    /// Why this user cannot pause a cgroup.
    fn pause_obstacle(&self) -> Option<String>;
    fn set_paused(&self, cgroup: &str, paused: bool) -> Result<(), String>;
}

/// A recording.
pub trait ReplaySource: Send {
    fn seconds(&self) -> u64;
    /// Where to begin, if the user has said.
    fn chosen_second(&self) -> Option<u64> {
        None
    }
    /// Is quickest when asked in rising order.
    fn snapshot_at(&mut self, second: u64) -> Result<Snapshot, String>;
}

/// Brings the monitor its snapshots, each when it is due.
pub struct Feed {
    kind: FeedKind,
}

enum FeedKind {
    Live(LiveFeed),
    Replay(ReplayFeed),
}

impl Feed {
    /// With no `interval`, it refreshes each second, or more slowly if that would cost too much.
    pub fn live(source: impl LiveSource + 'static, interval: Option<Duration>) -> Self {
        let feed = LiveFeed {
            source: Arc::new(source),
            interval,
            fetch: None,
            due: Instant::now(),
        };
        Self {
            kind: FeedKind::Live(feed),
        }
    }

    pub fn replay(source: impl ReplaySource + 'static) -> Self {
        Self {
            kind: FeedKind::Replay(ReplayFeed::new(Box::new(source))),
        }
    }

    pub(super) fn start(&mut self, monitor: &mut Monitor) {
        match &mut self.kind {
            FeedKind::Live(feed) => monitor.pause_obstacle = feed.source.pause_obstacle(),
            FeedKind::Replay(feed) => {
                monitor.pause_obstacle = Some("this is a recording".into());
                feed.start(monitor);
            }
        }
    }

    /// How long until `advance` has something to do.
    pub(super) fn time_to_spare(&self, monitor: &Monitor) -> Duration {
        match &self.kind {
            FeedKind::Replay(feed) => feed.time_to_spare(monitor),
            FeedKind::Live(LiveFeed { fetch: Some(_), .. }) => FETCH_POLL,
            FeedKind::Live(_) if monitor.frozen => Duration::MAX,
            FeedKind::Live(feed) => feed.due.saturating_duration_since(Instant::now()),
        }
    }

    /// Says whether there is anything new to draw.
    pub(super) fn advance(&mut self, monitor: &mut Monitor) -> bool {
        match &mut self.kind {
            FeedKind::Live(feed) => feed.advance(monitor),
            FeedKind::Replay(feed) => feed.advance(monitor),
        }
    }

    pub(super) fn perform(&mut self, request: FeedRequest, monitor: &mut Monitor) {
        match (&mut self.kind, request) {
            (FeedKind::Live(feed), FeedRequest::SetPaused(toggle)) => {
                monitor.notice = Some(feed.set_paused(toggle));
            }
            (FeedKind::Replay(feed), FeedRequest::Seek(second)) => feed.seek(second, monitor),
            _ => {}
        }
    }
}

struct LiveFeed {
    source: Arc<dyn LiveSource>,
    interval: Option<Duration>,
    fetch: Option<JoinHandle<Fetched>>,
    /// When the next fetch is to begin, or when the running one began.
    due: Instant,
}

struct Fetched {
    snapshot: Result<Snapshot, String>,
    cpu_time: Duration,
}

impl LiveFeed {
    fn advance(&mut self, monitor: &mut Monitor) -> bool {
        if let Some(finished) = self.fetch.take_if(|fetch| fetch.is_finished()) {
            match finished.join() {
                Ok(fetched) => self.deliver(fetched, monitor),
                Err(panic) => std::panic::resume_unwind(panic),
            }
            return true;
        }

        if self.fetch.is_none() && !monitor.frozen && Instant::now() >= self.due {
            self.begin_fetch();
        }

        let is_overdue = self.fetch.is_some() && self.due.elapsed() > FETCH_OVERDUE;
        if is_overdue && monitor.refresh_error.is_none() {
            monitor.update(Err("the daemon is not answering".into()));
            return true;
        }
        false
    }

    fn begin_fetch(&mut self) {
        let source = self.source.clone();
        self.fetch = Some(thread::spawn(move || {
            let snapshot = source.snapshot();
            let cpu_time = clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)
                .map_or(Duration::ZERO, Duration::from);
            Fetched { snapshot, cpu_time }
        }));
        self.due = Instant::now();
    }

    fn deliver(&mut self, fetched: Fetched, monitor: &mut Monitor) {
        let affordable = SECOND.max(fetched.cpu_time * INTERVAL_PER_CPU_TIME);
        let every = self.interval.unwrap_or(affordable);
        self.due += every;
        monitor.timing = FeedTiming::Live { every };
        if !monitor.frozen {
            monitor.update(fetched.snapshot);
        }
    }

    /// Returns what to say to the user.
    fn set_paused(&mut self, toggle: PauseToggle) -> String {
        let result = self.source.set_paused(&toggle.cgroup, toggle.paused);

        // A fetch in flight is from before the change.
        self.fetch = None;
        self.due = Instant::now();

        match result {
            Ok(()) if toggle.paused => format!("{} is paused", toggle.name),
            Ok(()) => format!("{} is resumed", toggle.name),
            Err(error) => error,
        }
    }
}
