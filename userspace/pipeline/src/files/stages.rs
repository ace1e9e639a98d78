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
use cordon_model::Event;

use super::inputs::{InputKind, TraceInput};
use crate::Pipeline;

/// Enough that waking the next stage costs little, and few enough to stay in a core's cache.
const BATCH_EVENTS: usize = 1024;
const BATCHES_AHEAD: usize = 4;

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
    let kind = input.parse(|event| {
        batch.events.push(event);
        if batch.events.len() == BATCH_EVENTS {
            let next = spent.try_recv().unwrap_or_default();
            let _ = parsed.send(mem::replace(&mut batch, next));
            batch.events.clear();
        }
    });
    let _ = parsed.send(batch);
    kind
}
