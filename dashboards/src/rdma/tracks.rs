//! RDMA rates in a Perfetto trace: a counter for each job, each device, and each sender on a
//! device.
//!
//! An event says how many bytes moved, but not when. The tick that follows it does: they moved
//! since the tick before. So each counter gets one value a round, and the area under it is its
//! bytes.

use std::collections::BTreeMap;

use cordon_model::rdma::{self, JobId, Sender};
use cordon_model::{Event, NS_PER_SECOND};

use crate::core::perfetto::{TraceScope, TraceWriter, TrackSource};
use crate::core::table::with_pid;

const UNIT: &str = "bytes/s";
/// With more counters than this, those at 0 are forgotten. One that moves again gets a new track.
const MAX_COUNTERS: usize = 10_000;

/// The counters of one run.
#[derive(Default)]
pub struct RateTracks {
    /// The track that the counters are under.
    group: Option<u64>,
    /// By name.
    counters: BTreeMap<String, RateCounter>,
    /// Since the run began.
    last_tick_ns: u64,
    /// On the trace's time line.
    shown_until_ns: u64,
}

#[derive(Default)]
struct RateCounter {
    track: Option<u64>,
    /// Since the last tick.
    bytes: u64,
    /// The last value written is not 0.
    is_raised: bool,
}

impl TrackSource for RateTracks {
    fn observe(&mut self, event: &Event, scope: &TraceScope, trace: &mut TraceWriter) {
        match event {
            Event::Rdma(rdma::Event::Traffic(traffic)) => {
                let (sender, device) = (&traffic.sender, &traffic.device);
                if (scope.has_process)(sender.pid, &sender.comm) {
                    self.add(format!("{device}: posted"), traffic.bytes);
                    self.add(counter_name(device, "posted", sender), traffic.bytes);
                    if let Some(cgroup) = &sender.cgroup {
                        let job = JobId::of(cgroup).label();
                        self.add(format!("posted by {job}"), traffic.bytes);
                    }
                }
            }
            Event::Rdma(rdma::Event::Remote(remote)) => {
                let (sender, device) = (&remote.sender, &remote.device);
                if (scope.has_process)(sender.pid, &sender.comm) {
                    let served_bytes = remote.served_bytes.unwrap_or(0);
                    let received_bytes = remote.received_bytes.unwrap_or(0);
                    self.add(counter_name(device, "served", sender), served_bytes);
                    self.add(counter_name(device, "received", sender), received_bytes);
                }
            }
            Event::Rdma(rdma::Event::Unattributed { device, bytes })
                if scope.has_every_process() =>
            {
                self.add(format!("{device}: unattributed"), *bytes);
            }
            Event::Tick { time_ns } => self.tick(*time_ns, scope, trace),
            _ => {}
        }
    }

    fn finish(&mut self, _scope: &TraceScope, trace: &mut TraceWriter) {
        for counter in self.counters.values() {
            if let Some(track) = counter.track.filter(|_| counter.is_raised) {
                trace.counter(track, self.shown_until_ns, 0.0);
            }
        }
    }
}

impl RateTracks {
    fn add(&mut self, name: String, bytes: u64) {
        if bytes > 0 {
            let counter = self.counters.entry(name).or_default();
            counter.bytes = counter.bytes.saturating_add(bytes);
        }
    }

    fn tick(&mut self, tick_ns: u64, scope: &TraceScope, trace: &mut TraceWriter) {
        if tick_ns <= self.last_tick_ns {
            return;
        }
        let seconds = (tick_ns - self.last_tick_ns) as f64 / NS_PER_SECOND as f64;
        let (from_ns, to_ns) = (scope.place(self.last_tick_ns), scope.place(tick_ns));
        // As in a report, a round belongs whole to the window in which it ends.
        let is_shown = scope.window.start < to_ns && to_ns <= scope.window.end;
        self.last_tick_ns = tick_ns;
        if is_shown {
            self.shown_until_ns = to_ns;
        }

        for (name, counter) in &mut self.counters {
            if is_shown && (counter.bytes > 0 || counter.is_raised) {
                let group = &mut self.group;
                let group = *group.get_or_insert_with(|| trace.add_named_track(from_ns, "RDMA"));
                let new_track = || trace.add_counter_track(from_ns, group, name, UNIT);
                let track = *counter.track.get_or_insert_with(new_track);
                trace.counter(track, from_ns, counter.bytes as f64 / seconds);
                counter.is_raised = counter.bytes > 0;
            }
            counter.bytes = 0;
        }
        if self.counters.len() > MAX_COUNTERS {
            self.counters.retain(|_, counter| counter.is_raised);
        }
    }
}

/// Inferred traffic has only a cgroup for its sender.
fn counter_name(device: &str, verb: &str, sender: &Sender) -> String {
    let name = match &sender.cgroup {
        Some(cgroup) if sender.comm.is_empty() => cgroup,
        _ => &sender.comm,
    };
    format!("{device}: {verb} by {}", with_pid(name, sender.pid))
}
