//! Senders, simulated time, and the log of what was sent.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

pub const MS: u64 = 1_000_000;
/// In bytes a second. Each sender can fill such a link alone, so only a limit holds it back.
pub const LINK: f64 = 400e9 / 8.0;
/// The span in which a limit promises to carry at most 110% of its rate.
const WINDOW_NS: u64 = 100 * MS;
/// The kernel's default timer slack, by which every sleep is late.
const OVERSLEEP_NS: u64 = 50_000;

/// One thread of a process.
#[derive(Clone, Debug)]
pub struct SendingThread {
    pub pid: u32,
    pub cgroup: String,
    /// The same for all the threads of a process.
    pub device: &'static str,
    pub message_bytes: u64,
    /// It sends so many messages, rests, and starts again.
    pub burst_messages: u64,
    pub rest_ns: u64,
    /// When it sends at all.
    pub active: Range<u64>,
}

impl SendingThread {
    pub fn greedy(pid: u32, cgroup: &str) -> Self {
        Self {
            pid,
            cgroup: cgroup.to_owned(),
            device: "nic",
            message_bytes: 65536,
            burst_messages: u64::MAX,
            rest_ns: 0,
            active: 0..u64::MAX,
        }
    }
}

/// Decides when each post may go. Senders are known by their indexes.
pub trait Limiter {
    fn next_tick_ns(&self) -> u64;
    fn tick(&mut self, now_ns: u64);
    fn begin_post(&mut self, sender: usize, bytes: u64, now_ns: u64);
    /// 0 once the post may go.
    fn nap_ns(&mut self, sender: usize, now_ns: u64) -> u64;
}

#[derive(Clone, Default)]
struct Progress {
    is_waiting: bool,
    sent_in_burst: u64,
    burst_began_ns: u64,
}

/// All that was sent.
#[derive(Default)]
pub struct Log {
    /// In order of time.
    posts: Vec<Post>,
    /// From the first post of a burst to the end of its last.
    bursts: Vec<Range<u64>>,
}

struct Post {
    at_ns: u64,
    sender: usize,
    bytes: u64,
}

pub fn simulate(senders: &[SendingThread], limiter: &mut dyn Limiter, end_ns: u64) -> Log {
    let mut log = Log::default();
    let mut progress = vec![Progress::default(); senders.len()];
    // When each sender next runs, the soonest first.
    let mut due = BinaryHeap::new();
    for (index, sender) in senders.iter().enumerate() {
        due.push(Reverse((sender.active.start, index)));
    }

    while let Some(Reverse((now_ns, index))) = due.pop()
        && now_ns < end_ns
    {
        while limiter.next_tick_ns() <= now_ns {
            limiter.tick(limiter.next_tick_ns());
        }
        let sender = &senders[index];
        let progress = &mut progress[index];
        if !progress.is_waiting {
            if now_ns >= sender.active.end {
                continue;
            }
            if progress.sent_in_burst == 0 {
                progress.burst_began_ns = now_ns;
            }
            limiter.begin_post(index, sender.message_bytes, now_ns);
        }

        let nap_ns = limiter.nap_ns(index, now_ns);
        progress.is_waiting = nap_ns > 0;
        if progress.is_waiting {
            due.push(Reverse((now_ns + nap_ns + OVERSLEEP_NS, index)));
            continue;
        }

        log.posts.push(Post {
            at_ns: now_ns,
            sender: index,
            bytes: sender.message_bytes,
        });
        let mut next_ns = now_ns + (sender.message_bytes as f64 * 1e9 / LINK).ceil() as u64;
        progress.sent_in_burst += 1;
        if progress.sent_in_burst == sender.burst_messages {
            log.bursts.push(progress.burst_began_ns..next_ns);
            progress.sent_in_burst = 0;
            next_ns += sender.rest_ns;
        }
        due.push(Reverse((next_ns, index)));
    }
    log
}

impl Log {
    /// The bytes a second of each of the first so many senders.
    pub fn rates(&self, senders: usize, during: Range<u64>) -> Vec<f64> {
        let mut rates = vec![0.0; senders];
        let seconds = (during.end - during.start) as f64 / 1e9;
        for post in &self.posts {
            if during.contains(&post.at_ns) && post.sender < senders {
                rates[post.sender] += post.bytes as f64 / seconds;
            }
        }
        rates
    }

    pub fn total_rate(&self, senders: usize, during: Range<u64>) -> f64 {
        self.rates(senders, during).iter().sum()
    }

    /// The most bytes that these senders sent in any 100 ms.
    pub fn fullest_window(&self, counts: impl Fn(usize) -> bool) -> f64 {
        let posts: Vec<&Post> = self
            .posts
            .iter()
            .filter(|post| counts(post.sender))
            .collect();
        let mut oldest = 0;
        let mut bytes = 0;
        let mut most = 0;
        for post in &posts {
            bytes += post.bytes;
            while posts[oldest].at_ns + WINDOW_NS <= post.at_ns {
                bytes -= posts[oldest].bytes;
                oldest += 1;
            }
            most = most.max(bytes);
        }
        most as f64
    }

    pub fn mean_burst_ns(&self, from_ns: u64) -> f64 {
        let bursts = self.bursts.iter().filter(|burst| burst.start >= from_ns);
        let lengths: Vec<u64> = bursts.map(|burst| burst.end - burst.start).collect();
        lengths.iter().sum::<u64>() as f64 / lengths.len() as f64
    }
}
