//! Analyses an input in three stages, each on a thread of its own: parsing, the accounts, and the
//! rules.
//!
//! Which stage is slowest depends on the input, so with two cores the scheduler shares them out
//! better than any fixed split in two would. Events go from stage to stage in batches, through
//! bounded channels that keep memory flat. A batch then goes round again, and each stage empties
//! the part that it fills, because freeing memory on a thread other than the one that allocated it
//! is slow.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::{mem, panic, thread};

use anyhow::Result;
use cordon_analysis::Notes;
use cordon_model::{DescriptorInfo, Event};

use super::inputs::{InputKind, TraceInput};
use crate::Pipeline;

/// Enough that waking the next stage costs little, and few enough to stay in a core's cache.
const BATCH_EVENTS: usize = 1024;
const BATCHES_AHEAD: usize = 4;
/// Far more than the events of an ordinary batch hold, beside its calls. A batch with more is seen
/// through every stage before parsing goes on, so that large events cannot pile up.
const LARGE_BATCH_BYTES: usize = 1 << 20;

#[derive(Default)]
struct EventBatch {
    events: Vec<Event>,
    notes: Notes,
}

/// Leaves the pipeline as observing each event in turn would. `inspect` is shown the events too, a
/// batch at a time.
pub(super) fn analyse_in_stages(
    input: &TraceInput,
    pipeline: &mut Pipeline,
    mut inspect: impl FnMut(&[Event]),
) -> Result<InputKind> {
    let analysis = &mut pipeline.analysis;
    let mut rules = analysis.relay().detach();

    // A send fails only once the stage that would receive has ended.
    let kind = thread::scope(|scope| {
        let (send_parsed, parsed) = mpsc::sync_channel(BATCHES_AHEAD);
        let (send_counted, counted) = mpsc::sync_channel::<EventBatch>(BATCHES_AHEAD);
        let (send_spent, spent) = mpsc::channel();

        let parse = move || parse_in_batches(input, &send_parsed, &spent);
        let parser = thread::Builder::new().spawn_scoped(scope, parse)?;
        let rules = &mut rules;
        thread::Builder::new().spawn_scoped(scope, move || {
            for batch in counted {
                batch.notes.replay(&batch.events, rules);
                let _ = send_spent.send(batch);
            }
        })?;
        for mut batch in parsed {
            inspect(&batch.events);
            analysis.observe_batch(&batch.events, &mut batch.notes);
            let _ = send_counted.send(batch);
        }
        parser
            .join()
            .unwrap_or_else(|cause| panic::resume_unwind(cause))
    });
    analysis.relay().attach(rules);
    kind
}

fn parse_in_batches(
    input: &TraceInput,
    parsed: &SyncSender<EventBatch>,
    spent: &Receiver<EventBatch>,
) -> Result<InputKind> {
    let mut batch = EventBatch::default();
    let mut batch_bytes = 0;
    let mut batches_out = 0;
    let kind = input.parse(|event| {
        if !matches!(event, Event::Call(_)) {
            batch_bytes += size_estimate(&event);
        }
        batch.events.push(event);
        let is_large = batch_bytes > LARGE_BATCH_BYTES;
        if batch.events.len() == BATCH_EVENTS || is_large {
            let next = spent.try_recv().ok();
            batches_out += usize::from(next.is_none());
            let _ = parsed.send(mem::replace(&mut batch, next.unwrap_or_default()));
            batch.events.clear();
            batch_bytes = 0;
            while is_large && batches_out > 0 && spent.recv().is_ok() {
                batches_out -= 1;
            }
        }
    });
    let _ = parsed.send(batch);
    kind
}

/// About how many bytes an event other than a call holds.
fn size_estimate(event: &Event) -> usize {
    match event {
        // A log made with `-y` has one of these for nearly every call.
        Event::Descriptor(descriptor) if descriptor.socket.is_none() => descriptor.name.len(),
        Event::Descriptor(DescriptorInfo {
            name,
            socket: Some(socket),
            ..
        }) => {
            let addresses = socket.local.iter().chain(&socket.peer);
            name.len() + addresses.map(String::len).sum::<usize>()
        }
        _ => serde_json::to_vec(event).map_or(0, |json| json.len()),
    }
}
