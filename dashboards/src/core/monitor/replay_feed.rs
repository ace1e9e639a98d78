//! Shows a recording a second at a time. The reading is done on another thread, the *player*, so
//! no key ever waits for it. [`ReplayCache`] says how the two meet.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::feed::{FETCH_POLL, ReplaySource, SECOND};
use super::replay_cache::{PlayedSecond, ReplayCache};
use super::state::{FeedTiming, Monitor};
use crate::core::dashboard::Dashboard;

/// Holds about two hours of a node with a hundred processes.
const CACHE_BYTES: usize = 128 << 20;

pub(super) struct ReplayFeed {
    /// Until the player takes it.
    source: Option<Box<dyn ReplaySource>>,
    player: Option<JoinHandle<()>>,
    cache: Arc<Mutex<ReplayCache>>,
    seconds: u64,
    /// When the next second is to be shown.
    due: Instant,
}

impl ReplayFeed {
    pub fn new(source: Box<dyn ReplaySource>) -> Self {
        let seconds = source.seconds().max(1);
        Self {
            source: Some(source),
            player: None,
            cache: Arc::new(Mutex::new(ReplayCache::new(seconds, CACHE_BYTES))),
            seconds,
            due: Instant::now(),
        }
    }

    pub fn start(&mut self, monitor: &mut Monitor) {
        let mut first_second = 1;
        if let Some(source) = self.source.take() {
            first_second = source.chosen_second().unwrap_or(first_second);
            let cache = self.cache.clone();
            let dashboards = monitor.data.dashboards;
            self.player = Some(thread::spawn(move || play(source, &cache, dashboards)));
        }
        self.seek(first_second, monitor);
    }

    pub fn time_to_spare(&self, monitor: &Monitor) -> Duration {
        match monitor.timing {
            FeedTiming::Replay {
                is_seeking: true, ..
            } => FETCH_POLL,
            _ if monitor.frozen => Duration::MAX,
            _ => self.due.saturating_duration_since(Instant::now()),
        }
    }

    /// Only sets the goal, so that of many keys in a row only the last costs anything.
    pub fn seek(&mut self, second: u64, monitor: &mut Monitor) {
        let second = second.clamp(1, self.seconds);
        lock(&self.cache).goal = second;
        if let Some(player) = &self.player {
            player.thread().unpark();
        }
        monitor.timing = FeedTiming::Replay {
            second,
            seconds: self.seconds,
            is_seeking: true,
        };
        if second == self.seconds {
            monitor.frozen = true;
        }
    }

    /// Says whether there is anything new to draw.
    pub fn advance(&mut self, monitor: &mut Monitor) -> bool {
        self.pass_on_panic();
        let FeedTiming::Replay {
            second, is_seeking, ..
        } = monitor.timing
        else {
            return false;
        };
        if is_seeking {
            return self.show_goal(monitor);
        }
        let is_due = !monitor.frozen && Instant::now() >= self.due;
        if is_due {
            self.seek(second + 1, monitor);
            self.show_goal(monitor);
        }
        is_due
    }

    /// Says whether it was ready.
    fn show_goal(&mut self, monitor: &mut Monitor) -> bool {
        let Some(frame) = lock(&self.cache).frame_at_goal() else {
            return false;
        };
        monitor.data.trends = frame.trends;
        monitor.show_snapshot(frame.snapshot);
        if let FeedTiming::Replay { is_seeking, .. } = &mut monitor.timing {
            *is_seeking = false;
        }
        self.due = Instant::now() + SECOND;
        true
    }

    /// The player's own message may have been drawn over, so it is given again.
    fn pass_on_panic(&mut self) {
        if let Some(player) = self.player.take_if(|player| player.is_finished())
            && let Err(cause) = player.join()
        {
            let formatted = cause.downcast_ref::<String>().map(String::as_str);
            let message = formatted.or(cause.downcast_ref::<&str>().copied());
            panic!("the replay failed: {}", message.unwrap_or_default());
        }
    }
}

impl Drop for ReplayFeed {
    /// The player is not waited for, since it may be far from its next second.
    fn drop(&mut self) {
        lock(&self.cache).is_closed = true;
        if let Some(player) = &self.player {
            player.thread().unpark();
        }
    }
}

fn play(mut source: Box<dyn ReplaySource>, cache: &Mutex<ReplayCache>, dashboards: &[Dashboard]) {
    while !lock(cache).is_closed {
        let Some(second) = lock(cache).next_to_play() else {
            thread::park();
            continue;
        };
        let played = PlayedSecond::new(source.snapshot_at(second), dashboards);
        lock(cache).insert(second, played);
    }
}

/// A panic on either thread ends the monitor, and need not cause a second one.
fn lock(cache: &Mutex<ReplayCache>) -> MutexGuard<'_, ReplayCache> {
    cache.lock().unwrap_or_else(PoisonError::into_inner)
}
