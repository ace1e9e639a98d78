//! Tells an exchange that waited for a delayed ACK from one that was slow for another reason.
//!
//! TCP holds a small write back while an earlier one is unacknowledged. A peer that has half a
//! message has nothing to send, so it acknowledges only when its timer fires: after 40 ms on Linux,
//! and 200 ms on some others. A pause of that length after two writes is the sign. But a peer may
//! simply pause that long, so more things are weighed:
//!
//! - A write that is held only copies its data, and costs a fraction of one that sends a packet.
//!   It does not prove a stall, since the peer may acknowledge as soon as it reads.
//! - A connection's first exchange cannot stall, so it shows how long the peer itself takes.
//! - A timer fires on a tick of the kernel's clock.
//! - A traced sleep that fills the pause explains it.
//! - A timer gives the same pause every time, where a peer's own pauses vary. So each group of
//!   connections has a score, which pauses of other lengths bring down.

use std::ops::{Range, RangeInclusive};

use cordon_analysis::bounded::Recent;
use cordon_model::Op;
use cordon_model::syscalls::calibration::Calibration;

use super::StallCause;
use super::channel::{Channel, LEAST_PAUSE_NS};

const MS: u64 = 1_000_000;
/// Linux's timer is rounded up to a tick, of up to 4 ms on most kernels.
const LINUX_STALL_NS: u64 = 44 * MS;
const OTHER_STALL_NS: u64 = 200 * MS;
/// The timer may fire a tick early.
const LEAST_STALL_NS: u64 = 38 * MS;
/// These stop short of 50 ms, which is a common pace for a client.
const LINUX_PAUSES_NS: RangeInclusive<u64> = LEAST_STALL_NS..=49 * MS;
const OTHER_PAUSES_NS: RangeInclusive<u64> = 195 * MS..=230 * MS;
/// With other evidence, the peer may take this much longer, to work or to be scheduled.
const PEER_WORK_NS: u64 = 55 * MS;
/// A peer that keeps a pace of 25 a second is this exact, and the kernel's timer is later.
const PACED_PAUSES_NS: RangeInclusive<u64> = LEAST_STALL_NS..=40 * MS + 700_000;
/// Against a write that was held, a sleep must leave no more of the pause than this.
const WAKING_NS: u64 = 8 * MS;
const TICK_JITTER_NS: u64 = 80_000;
const ROUND_MS: u64 = 5;
/// Two pauses that differ by less than this have one cause.
const SAME_PAUSE_NS: u64 = 2 * MS;

/// A write that was held takes under this share of the first one's time, and one that was sent
/// takes over that share.
const HELD_SHARE: f64 = 0.25;
const SENT_SHARE: f64 = 0.6;
/// Copying more than this takes about as long as sending it.
const LARGEST_CHEAP_BYTES: u64 = 4096;
/// With no times, only messages of about a packet are sure to stall.
const LARGEST_UNTIMED_BYTES: u64 = 16 << 10;

const SCORES: RangeInclusive<i8> = -8..=8;
const MISFIT_PENALTY: i8 = 2;
/// From this score on, a group's longer pauses are taken for stalls too.
const SURE_SCORE: i8 = 3;

/// The finding about one exchange.
pub struct StallFinding {
    pub cause: StallCause,
    pub during: Range<u64>,
    pub stalled_ns: Option<u64>,
}

/// Judges exchanges, and remembers how each group of connections has behaved.
#[derive(Default)]
pub struct StallJudge {
    scores: Recent<i8, 1024>,
    /// The latest sleep, in any thread, that was long enough to pass for a stall.
    long_sleep: Range<u64>,
    /// In a log with durations and no clock, the stalls are taken to follow one another.
    unclocked_ns: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LastWrite {
    Held,
    Sent,
    Unclear,
}

impl StallJudge {
    pub fn note_sleep(&mut self, start_ns: u64, length_ns: u64) {
        if length_ns >= LEAST_PAUSE_NS {
            self.long_sleep = start_ns..start_ns.saturating_add(length_ns);
        }
    }

    /// Judges the channel's exchange, which has just ended. The next call on it began at `next_ns`.
    pub fn judge(
        &mut self,
        channel: &Channel,
        next_ns: u64,
        costs: &Calibration,
    ) -> Option<StallFinding> {
        if channel.is_tcp == Some(false) {
            return None;
        }
        let may_be_held = channel.exchange.writes >= 2 && channel.no_delay != Some(true);
        let by_writes = may_be_held.then(|| self.judge_writes(channel, next_ns, costs));
        let mut finding = by_writes.flatten().or_else(|| self.judge_reads(channel))?;
        if channel.exchange.started_ns == 0 {
            let start_ns = self.unclocked_ns;
            self.unclocked_ns = start_ns.saturating_add(finding.during.end);
            finding.during = start_ns..self.unclocked_ns;
        }
        Some(finding)
    }

    fn judge_writes(
        &mut self,
        channel: &Channel,
        next_ns: u64,
        costs: &Calibration,
    ) -> Option<StallFinding> {
        let Channel {
            exchange, signs, ..
        } = channel;
        let last_write = signs.last_write?;
        let until_ns = if signs.has_durations {
            signs.first_read_ns
        } else {
            next_ns
        };
        let during = exchange.started_ns..until_ns;
        if during.is_empty() && !signs.has_durations {
            return untimed_stall(channel);
        }
        let pause_ns = until_ns.saturating_sub(during.start);
        // The writer itself may have taken long between its writes.
        if until_ns.saturating_sub(exchange.sent_ns) < LEAST_PAUSE_NS {
            return None;
        }

        let evidence = judge_last_write(channel, costs);
        let is_held = evidence == LastWrite::Held;
        let first_ns = channel.first_exchange_ns;
        let has_slowed = first_ns.is_some_and(|ns| pause_ns.saturating_sub(ns) >= LEAST_STALL_NS);
        let is_as_ever = first_ns.is_some_and(|ns| pause_ns.abs_diff(ns) < SAME_PAUSE_NS);
        let shows_timer = has_slowed || (is_held && is_on_a_tick(channel));

        let is_paced = PACED_PAUSES_NS.contains(&pause_ns) && !shows_timer;
        let is_explained = evidence == LastWrite::Sent
            || (is_as_ever && !shows_timer && channel.endpoint.is_timed)
            || (is_paced && channel.endpoint.is_timed)
            || (signs.has_durations && !signs.was_awaited)
            || self.is_slept_through(&during, evidence);
        let group = channel.endpoint.file.name_hash;
        let is_sure = shows_timer || self.score(group) >= SURE_SCORE;
        let stalled_ns = stall_in(pause_ns, is_sure, channel).filter(|_| !is_explained);

        let cause = if last_write.syscall.signature().op == Op::Copy {
            StallCause::WriteAndSendfile
        } else if is_paced {
            StallCause::WritesOrPause
        } else {
            StallCause::Writes
        };
        self.weigh(group, stalled_ns).then_some(StallFinding {
            cause,
            during,
            stalled_ns,
        })
    }

    /// The reader of a stalled message gets its first piece, and the rest after one pause.
    fn judge_reads(&mut self, channel: &Channel) -> Option<StallFinding> {
        let Channel {
            exchange, signs, ..
        } = channel;
        if signs.pauses == 0 || channel.endpoint.peer_is_traced {
            return None;
        }
        let during = exchange.answered_ns.saturating_sub(signs.pause_ns)..exchange.answered_ns;
        let is_explained = signs.pauses > 1
            || self.is_slept_through(&during, LastWrite::Unclear)
            || (PACED_PAUSES_NS.contains(&signs.pause_ns) && channel.endpoint.is_timed);
        // Its writes have a score of their own.
        let group = !channel.endpoint.file.name_hash;
        let is_sure = self.score(group) >= SURE_SCORE;
        let stalled_ns = stall_in(signs.pause_ns, is_sure, channel).filter(|_| !is_explained);
        self.weigh(group, stalled_ns).then_some(StallFinding {
            cause: StallCause::Peer,
            during,
            stalled_ns,
        })
    }

    fn is_slept_through(&self, pause: &Range<u64>, evidence: LastWrite) -> bool {
        let most_left_ns = match evidence {
            LastWrite::Held => WAKING_NS,
            _ => LEAST_PAUSE_NS,
        };
        let sleep = &self.long_sleep;
        // The peer may be woken, and go to sleep, before the write that woke it is stamped.
        !sleep.is_empty()
            && sleep.start.saturating_add(MS) >= pause.start
            && sleep.end <= pause.end
            && pause.end.saturating_sub(pause.start) < sleep.end - sleep.start + most_left_ns
    }

    fn score(&self, group: u64) -> i8 {
        self.scores.get(group).unwrap_or(0)
    }

    /// Counts a pause for or against the group, and says whether to believe that it was a stall.
    fn weigh(&mut self, group: u64, stalled_ns: Option<u64>) -> bool {
        let change = stalled_ns.map_or(-MISFIT_PENALTY, |_| 1);
        let score = (self.score(group) + change).clamp(*SCORES.start(), *SCORES.end());
        self.scores.insert(group, score);
        stalled_ns.is_some() && score >= 0
    }
}

/// How much of a pause a timer would account for, if it has the length of one.
fn stall_in(pause_ns: u64, is_sure: bool, channel: &Channel) -> Option<u64> {
    let slack_ns = if is_sure { PEER_WORK_NS } else { 0 };
    let fits = |pauses: RangeInclusive<u64>| {
        (*pauses.start()..=pauses.end() + slack_ns).contains(&pause_ns)
    };
    if fits(LINUX_PAUSES_NS) && !channel.is_at_first_exchange() {
        Some(pause_ns.min(LINUX_STALL_NS))
    } else if fits(OTHER_PAUSES_NS) && channel.is_local() != Some(true) {
        Some(pause_ns.min(OTHER_STALL_NS))
    } else {
        None
    }
}

/// Whether the time from one answer to the next is a whole number of ticks, as it is when a timer
/// sets the pace. A round number is more likely the peer's own choice.
fn is_on_a_tick(channel: &Channel) -> bool {
    let cycle_ns = (channel.exchange.answered_ns).saturating_sub(channel.last_answered_ns);
    let ticks = cycle_ns.saturating_add(MS / 2) / MS;
    cycle_ns.abs_diff(ticks * MS) <= TICK_JITTER_NS && !ticks.is_multiple_of(ROUND_MS)
}

fn judge_last_write(channel: &Channel, costs: &Calibration) -> LastWrite {
    let signs = &channel.signs;
    let (Some(first), Some(last)) = (signs.first_write, signs.last_write) else {
        return LastWrite::Unclear;
    };
    let is_cheap = last.bytes <= LARGEST_CHEAP_BYTES && last.syscall.signature().op == Op::Write;
    if !channel.endpoint.is_timed || !is_cheap {
        LastWrite::Unclear
    } else if last.work_ns <= HELD_SHARE * first.work_ns && last.work_ns <= costs.send.call_ns {
        LastWrite::Held
    } else if last.work_ns >= SENT_SHARE * first.work_ns && signs.first_was_undisturbed {
        LastWrite::Sent
    } else {
        LastWrite::Unclear
    }
}

/// A log with no times shows the cause and not the wait, so all of the cause must be in it.
fn untimed_stall(channel: &Channel) -> Option<StallFinding> {
    let is_shown = channel.is_tcp == Some(true)
        && channel.no_delay == Some(false)
        && channel.exchange.bytes_sent <= LARGEST_UNTIMED_BYTES
        && !channel.is_at_first_exchange();
    is_shown.then_some(StallFinding {
        cause: StallCause::WritesOrPause,
        during: 0..0,
        stalled_ns: None,
    })
}
