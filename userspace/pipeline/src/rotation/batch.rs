//! A second of events on its way to a file.

use cordon_model::rdma::{self, Opcode, QueuePairId, Sender, Source};
use cordon_model::{ClockStep, Event, RunInfo};
use rustc_hash::FxHashMap;

/// A second with more events is stored as one round, which takes a quarter of the room.
const MOST_UNMERGED_EVENTS: usize = 128;

/// The rounds that ended in one second of the clock, or in a few idle ones. Times are the run's.
pub struct SecondBatch {
    /// How things stood as it began.
    pub opening: Option<RecordingOpening>,
    /// The clock was set just before it.
    pub step: Option<ClockStep>,
    pub began_ns: u64,
    pub ended_ns: u64,
    /// The last is a tick.
    pub events: Vec<Event>,
}

/// What a file begins with.
pub struct RecordingOpening {
    pub run: RunInfo,
    pub events: Vec<Event>,
}

/// Is equal for the events whose counts may be added.
#[derive(PartialEq, Eq, Hash)]
enum MergeKey {
    Traffic(Sender, String, Source, u32, Opcode, u8),
    Remote(Sender, String, Source),
    Completions(Sender, String),
    Receives(QueuePairId),
    Throttled(u32, String, String),
}

/// A second's events as they are stored in a file that began at `offset_ns`.
pub fn stored(mut events: Vec<Event>, offset_ns: u64) -> Vec<Event> {
    if events.len() > MOST_UNMERGED_EVENTS {
        events = merge_rounds(events);
    }
    for event in &mut events {
        if let Event::Tick { time_ns } = event {
            *time_ns = time_ns.saturating_sub(offset_ns);
        }
    }
    events
}

fn merge_rounds(events: Vec<Event>) -> Vec<Event> {
    let mut merged = Vec::new();
    let mut places = FxHashMap::default();
    let mut last_tick = None;
    for event in events {
        match &event {
            // The end of idle time says when the traffic began.
            Event::Tick { .. } if !merged.is_empty() => {
                last_tick = Some(event);
                continue;
            }
            // What these mean depends on which counts came before them.
            Event::Rdma(
                rdma::Event::Lifetime(_) | rdma::Event::JobResumed(_) | rdma::Event::JobEnded(_),
            ) => places.clear(),
            Event::Rdma(more) => {
                let place = merge_key(more).map(|key| *places.entry(key).or_insert(merged.len()));
                if let Some(Event::Rdma(sum)) = place.and_then(|place| merged.get_mut(place)) {
                    add(sum, more);
                    continue;
                }
            }
            _ => {}
        }
        merged.push(event);
    }
    merged.extend(last_tick);
    merged
}

fn merge_key(event: &rdma::Event) -> Option<MergeKey> {
    use rdma::Event;
    Some(match event {
        Event::Traffic(it) => {
            let (sender, device) = (it.sender.clone(), it.device.clone());
            MergeKey::Traffic(sender, device, it.source, it.qp, it.opcode, it.size_class)
        }
        Event::Remote(it) => MergeKey::Remote(it.sender.clone(), it.device.clone(), it.source),
        Event::Completions(it) => MergeKey::Completions(it.sender.clone(), it.device.clone()),
        Event::Receives { qp, .. } => MergeKey::Receives(qp.clone()),
        Event::Throttled(it) => MergeKey::Throttled(it.pid, it.device.clone(), it.cgroup.clone()),
        _ => return None,
    })
}

/// The two have the same key.
fn add(sum: &mut rdma::Event, more: &rdma::Event) {
    use rdma::Event;
    let grow = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
    match (sum, more) {
        (Event::Traffic(sum), Event::Traffic(more)) => {
            grow(&mut sum.bytes, more.bytes);
            grow(&mut sum.messages, more.messages);
        }
        (Event::Remote(sum), Event::Remote(more)) => {
            sum.served_bytes = rdma::sum_of_known(sum.served_bytes, more.served_bytes);
            sum.received_bytes = rdma::sum_of_known(sum.received_bytes, more.received_bytes);
        }
        (Event::Completions(sum), Event::Completions(more)) => {
            sum.latencies.merge(&more.latencies);
            rdma::add_failures(&mut sum.failures, &more.failures);
        }
        (Event::Receives { count: sum, .. }, Event::Receives { count, .. }) => grow(sum, *count),
        (Event::Throttled(sum), Event::Throttled(more)) => grow(&mut sum.time_ns, more.time_ns),
        _ => unreachable!("events of different kinds have different keys"),
    }
}
