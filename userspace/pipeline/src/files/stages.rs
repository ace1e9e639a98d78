//! Analyses an input in three stages: parsing, the accounts, and the rules.
//!
//! The rules have a thread of their own. They take about as long as decoding a recording and
//! keeping the accounts do together, so those two share the other core. A log takes longer to
//! parse than to analyse, and so its parser gets a third thread.
//!
//! Events go from stage to stage in batches, through bounded channels that keep memory flat. A
//! batch then goes round again, and each stage empties the part that it fills, because freeing
//! memory on a thread other than the one that allocated it is slow.

use std::sync::mpsc::{self, Receiver};
use std::{mem, panic, thread};

use anyhow::Result;
use cordon_analysis::Notes;
use cordon_model::{DescriptorInfo, Event, rdma};
use cordon_store::PartJoiner;

use super::inputs::{InputKind, TraceInput};
use crate::Pipeline;

/// Enough that waking the next stage costs little, and few enough to stay in a core's cache.
const BATCH_EVENTS: usize = 1024;
const BATCHES_AHEAD: usize = 8;
/// Far more than the events of an ordinary batch hold, beside its calls. A batch with more is seen
/// through every stage before parsing goes on, so that large events cannot pile up.
const LARGE_BATCH_BYTES: usize = 1 << 20;

#[derive(Default)]
struct EventBatch {
    events: Vec<Event>,
    notes: Notes,
}

/// Leaves the pipeline as observing each event in turn would. `inspect` is shown the events too, a
/// batch at a time, with the notes that the accounts took of them.
pub(super) fn analyse_in_stages(
    input: &TraceInput,
    joiner: &mut PartJoiner,
    pipeline: &mut Pipeline,
    mut inspect: impl FnMut(&[Event], &Notes),
) -> Result<InputKind> {
    let analysis = &mut pipeline.analysis;
    let mut rules = analysis.relay().detach();

    // A send fails only once the stage that would receive has ended.
    let kind = thread::scope(|scope| {
        let (send_counted, counted) = mpsc::sync_channel::<EventBatch>(BATCHES_AHEAD);
        let (send_spent, spent) = mpsc::channel();

        let rules = &mut rules;
        thread::Builder::new().spawn_scoped(scope, move || {
            for batch in counted {
                batch.notes.replay(&batch.events, rules);
                let _ = send_spent.send(batch);
            }
        })?;
        let mut count = |mut batch: EventBatch| {
            analysis.observe_batch(&batch.events, &mut batch.notes);
            inspect(&batch.events, &batch.notes);
            let _ = send_counted.send(batch);
        };
        if input.is_recording_file() {
            return parse_in_batches(input, joiner, &mut count, &spent);
        }

        let (send_parsed, parsed) = mpsc::sync_channel(BATCHES_AHEAD);
        let parser = thread::Builder::new().spawn_scoped(scope, move || {
            let mut send = |batch| drop(send_parsed.send(batch));
            parse_in_batches(input, joiner, &mut send, &spent)
        })?;
        for batch in parsed {
            count(batch);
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
    joiner: &mut PartJoiner,
    pass_on: &mut dyn FnMut(EventBatch),
    spent: &Receiver<EventBatch>,
) -> Result<InputKind> {
    let mut batch = EventBatch::default();
    let mut batch_bytes = 0;
    let mut batches_out = 0;
    let kind = input.parse(joiner, |event| {
        if !matches!(event, Event::Call(_)) {
            batch_bytes += size_estimate(&event);
        }
        batch.events.push(event);
        let is_large = batch_bytes > LARGE_BATCH_BYTES;
        if batch.events.len() == BATCH_EVENTS || is_large {
            let next = spent.try_recv().ok();
            batches_out += usize::from(next.is_none());
            pass_on(mem::replace(&mut batch, next.unwrap_or_default()));
            batch.events.clear();
            batch_bytes = 0;
            while is_large && batches_out > 0 && spent.recv().is_ok() {
                batches_out -= 1;
            }
        }
    });
    pass_on(batch);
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
        // These are most of a daemon's recording.
        Event::Rdma(rdma::Event::Traffic(traffic)) => {
            let sender = &traffic.sender;
            let names = sender.user.iter().chain(&sender.cgroup);
            sender.comm.len() + traffic.device.len() + names.map(String::len).sum::<usize>()
        }
        _ => serde_json::to_vec(event).map_or(0, |json| json.len()),
    }
}
