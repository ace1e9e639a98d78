//! What one limit has really let through, and so what it can still afford.
//!
//! The controller promises its senders more in all than a limit's rate, since most of them will not
//! use their share. A budget is the feedback that keeps this safe. It is a token bucket that fills
//! at the limit's rate, and that is charged in each tick with what the senders really used. A
//! surplus raises the rate that the controller hands out for the next tick, and a debt lowers it,
//! so the long-run rate is exact.
//!
//! A budget also keeps the use of the last 100 ms, a sliding window that may hold at most 110% of
//! the rate plus the burst. What is left of that bounds both the surplus that is handed out and the
//! tokens that idle senders may save up, since they could all spend those at once.

use std::collections::VecDeque;

use super::NextTick;
use crate::rdma::quota::{Quota, TOLERANCE};

const WINDOW_SECONDS: f64 = 0.1;
const WINDOW_NS: u64 = 100_000_000;
/// A surplus of this much time may always be kept, so that feedback works with any burst.
const SLACK_SECONDS: f64 = 0.004;
/// A debt is forgiven beyond this much time.
const MOST_DEBT_SECONDS: f64 = 2.0 * WINDOW_SECONDS;
/// The part of a surplus or a debt that one tick settles. All of it would overshoot.
pub const FEEDBACK_GAIN: f64 = 0.5;
/// The ticks' worth that the window keeps in reserve. Senders that were promised too much may
/// between them earn two in one tick, and each one's bucket holds a third beyond its savings.
const RESERVE_TICKS: f64 = 3.0;
/// A reserve of all the window's tolerance, which is 10 ms, would leave steady senders short.
const MOST_RESERVE_SECONDS: f64 = 0.009;
/// Without contention the ticks are too far apart to watch the window, so senders may save only
/// this much of its tolerance.
const UNCONTENDED_SAVINGS_SECONDS: f64 = 0.006;
/// Senders that take turns have half-full buckets on average, so each token that they have yet to
/// save may be promised this many times.
const SAVINGS_OVERCOMMIT: f64 = 2.0;

/// The account of one quota, at one cgroup or process.
pub struct Budget {
    pub quota: Quota,
    /// A surplus, or below 0 a debt.
    tokens: f64,
    /// What its senders held in their own buckets at the last charge.
    saved: f64,
    charged_ns: Option<u64>,
    window: VecDeque<TickUse>,
    used_in_window: f64,
}

struct TickUse {
    end_ns: u64,
    used: f64,
}

/// The sums over a budget's senders, at the end of a tick.
pub struct Charge {
    pub used: f64,
    /// What they could spend at once.
    pub saved: f64,
    /// What those that sent nothing would like to have saved, and what guarantees have missed.
    pub set_aside: f64,
}

impl Budget {
    pub fn new(quota: Quota) -> Self {
        Self {
            quota,
            tokens: quota.burst,
            saved: 0.0,
            charged_ns: None,
            window: VecDeque::new(),
            used_in_window: 0.0,
        }
    }

    /// A debt, a surplus or past use stays worth as much time as it was.
    pub fn set_quota(&mut self, quota: Quota) {
        let scale = quota.per_second / self.quota.per_second;
        self.quota = quota;
        for tick in &mut self.window {
            tick.used *= scale;
        }
        self.used_in_window *= scale;
        self.tokens = (self.tokens * scale).min(self.most_tokens());
    }

    /// Whether a new budget would be no different.
    pub fn is_full_by(&self, now_ns: u64) -> bool {
        self.charged_ns.is_none_or(|charged_ns| {
            now_ns > charged_ns + WINDOW_NS && self.tokens_by(now_ns) >= self.quota.burst
        })
    }

    pub fn charge(&mut self, charge: Charge, now_ns: u64) {
        // What idle senders want to save is kept for them, and fades only slowly once they wake.
        // Otherwise senders that pause in step would waste the limit in each pause.
        let fading = self.tokens * (-self.seconds_until(now_ns) / WINDOW_SECONDS).exp();
        let most = (self.most_tokens() + charge.set_aside).max(fading);
        let least = -MOST_DEBT_SECONDS * self.quota.per_second;
        self.tokens = (self.tokens_by(now_ns) - charge.used).clamp(least, most);

        self.charged_ns = Some(now_ns);
        self.saved = charge.saved;
        self.slide_window(charge.used, now_ns);
    }

    /// The rate for the next tick: the limit's own, corrected by its surplus or its debt.
    pub fn corrected_rate(&self, tick: NextTick) -> f64 {
        let to_settle = self.tokens.min(self.most_tokens()) * FEEDBACK_GAIN;
        let correction = to_settle.min(self.left_in_window(tick));
        (self.quota.per_second + correction / tick.seconds).max(0.0)
    }

    /// How much its senders may be allowed to save up between them.
    pub fn room_for_savings(&self, tick: NextTick, has_backlog: bool) -> f64 {
        let Quota { per_second, burst } = self.quota;
        let affordable = self.tokens + per_second * WINDOW_SECONDS;
        if !tick.is_contended {
            let room = burst + per_second * UNCONTENDED_SAVINGS_SECONDS;
            return room.min(affordable).max(0.0);
        }

        let mut room = self.left_in_window(tick);
        if has_backlog {
            // Backlogged senders are being given the surplus.
            room -= (self.corrected_rate(tick) - per_second).max(0.0) * tick.seconds;
        }
        let room = room.min(affordable).max(0.0);
        room + (SAVINGS_OVERCOMMIT * (room - self.saved)).clamp(0.0, room)
    }

    fn slide_window(&mut self, used: f64, now_ns: u64) {
        if used > 0.0 {
            let end_ns = now_ns;
            self.window.push_back(TickUse { end_ns, used });
        }
        self.used_in_window += used;

        let has_left = |tick: &mut TickUse| tick.end_ns + WINDOW_NS <= now_ns;
        while let Some(tick) = self.window.pop_front_if(has_left) {
            self.used_in_window -= tick.used;
        }
    }

    /// What could go now without overfilling the window, less the reserve.
    fn left_in_window(&self, tick: NextTick) -> f64 {
        let reserve_seconds = (RESERVE_TICKS * tick.seconds).min(MOST_RESERVE_SECONDS);
        let seconds = TOLERANCE * WINDOW_SECONDS - reserve_seconds;
        self.quota.per_second * seconds + self.quota.burst - self.used_in_window
    }

    fn most_tokens(&self) -> f64 {
        self.quota.burst.max(self.quota.per_second * SLACK_SECONDS)
    }

    fn tokens_by(&self, now_ns: u64) -> f64 {
        self.tokens + self.quota.per_second * self.seconds_until(now_ns)
    }

    fn seconds_until(&self, now_ns: u64) -> f64 {
        now_ns.saturating_sub(self.charged_ns.unwrap_or(now_ns)) as f64 / 1e9
    }
}
