//! The events of one block. The kind column has an entry for each, which says whether it is a call
//! or JSON.

use std::io;

use cordon_model::Event;
use zstd::bulk::{Compressor, Decompressor};

pub use crate::core::columns::Columns;
use crate::core::columns::{COLUMNS, ColumnId, ColumnReader, ColumnWriter, unpack};
use crate::core::frame::{Framed, HEADER_BYTES, read_frame};
use crate::core::json::{JsonEvent, parse_event};
use crate::core::position::BlockPosition;
use crate::core::versions::FormatVersion;
use crate::syscalls::call_columns::CallCodec;
use crate::syscalls::extra_columns::{ExtrasDecoder, ExtrasEncoder};

/// Any other kind is a call.
const JSON_KIND: u64 = 0;

/// Gathers the events of a block.
#[derive(Default)]
pub(crate) struct BlockEncoder {
    columns: ColumnWriter,
    calls: CallCodec,
    extras: ExtrasEncoder,
}

impl BlockEncoder {
    pub fn push(&mut self, event: &Event) -> serde_json::Result<()> {
        match event {
            Event::Call(call) => {
                self.calls.write(call, &mut self.columns);
                self.extras.write(call.extras.as_deref(), &mut self.columns);
            }
            _ => self.push_json(&serde_json::to_vec(event)?),
        }
        Ok(())
    }

    pub fn push_json(&mut self, json: &[u8]) {
        self.columns.number(ColumnId::Kind, JSON_KIND);
        self.columns.number(ColumnId::Json, json.len());
        self.columns.raw(ColumnId::Json, json);
    }

    pub fn set_position(&mut self, position: BlockPosition) {
        position.write(&mut self.columns);
    }

    /// The block's size before compression.
    pub fn bytes(&self) -> usize {
        self.columns.bytes()
    }

    pub fn pack(&self, compressor: &mut Compressor) -> io::Result<Vec<u8>> {
        self.columns.pack(compressor)
    }

    pub fn clear(&mut self) {
        self.columns.clear();
        self.calls = CallCodec::default();
        self.extras = ExtrasEncoder::default();
    }
}

/// Which of a block's JSON events to parse.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JsonWanted {
    All,
    /// Only those that say what time it is.
    Times,
}

impl JsonWanted {
    fn has(self, json: &[u8]) -> bool {
        let of_time: [&[u8]; 3] = [br#"{"tick""#, br#"{"start""#, br#"{"clock_step""#];
        self == Self::All || of_time.iter().any(|name| json.starts_with(name))
    }
}

/// What was read of a block.
#[derive(Default)]
pub(crate) struct BlockCounts {
    pub calls: u64,
    /// These were skipped.
    pub unknown_events: u64,
}

/// Delivers a block's events, and counts them. Gives `None` on reaching damage. `versions` begins
/// with that of the recording.
pub(crate) fn decode_events(
    columns: &Columns,
    versions: &[FormatVersion],
    wanted: JsonWanted,
    counts: &mut BlockCounts,
    sink: &mut impl FnMut(Event),
) -> Option<()> {
    let mut columns = ColumnReader::new(columns);
    let mut calls = CallCodec::default();
    let mut extras = ExtrasDecoder::default();
    let has_extras = !columns.is_empty(ColumnId::Outline);
    while !columns.is_empty(ColumnId::Kind) {
        let kind = columns.number(ColumnId::Kind)?;
        if kind != JSON_KIND {
            let mut call = calls.read(kind, &mut columns)?;
            if has_extras {
                call.extras = extras.read(&mut columns)?;
            }
            sink(Event::Call(call));
            counts.calls += 1;
            continue;
        }
        let size = columns.number(ColumnId::Json)?;
        let json = columns.raw(ColumnId::Json, size)?;
        if !wanted.has(json) {
            continue;
        }
        match parse_event(json, versions) {
            JsonEvent::Known(event) => sink(event),
            JsonEvent::Unknown => counts.unknown_events += 1,
            JsonEvent::Damaged => return None,
        }
    }
    Some(())
}

/// For the fuzzer: delivers the events of a block that it has patched.
pub fn decode(columns: &Columns, sink: &mut impl FnMut(Event)) -> Option<()> {
    decode_events(
        columns,
        &[],
        JsonWanted::All,
        &mut BlockCounts::default(),
        sink,
    )
}

/// For the fuzzer: a recording's blocks up to its first fault.
pub fn all(recording: &[u8]) -> Vec<Columns> {
    let mut rest = recording.get(HEADER_BYTES..).unwrap_or_default();
    let mut blocks = Vec::new();
    while let Ok(Framed::Block(payload)) = read_frame(&mut rest)
        && let Ok(mut decompressor) = Decompressor::new()
        && let Some(columns) = unpack(&payload, COLUMNS, &mut decompressor)
    {
        blocks.push(columns);
    }
    blocks
}
