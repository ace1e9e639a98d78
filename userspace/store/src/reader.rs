//! Streams the events of a recording, holding one block at a time.

use std::io::{self, Read};
use std::mem;

use cordon_model::Event;
use zstd::bulk::Decompressor;

use crate::block::{BlockCounts, JsonWanted, decode_events};
use crate::core::columns::{COLUMNS, COLUMNS_BEFORE_EXTRAS, unpack};
use crate::core::frame::{Framed, HEADER_BYTES, MAGIC, read_frame, read_up_to, version_in_header};
use crate::core::position::BlockPosition;
use crate::core::versions::{CURRENT_VERSION, FormatVersion, versions_since};

/// This much of the magic number is enough to know what a file is meant to be.
const SIGNATURE_BYTES: usize = 4;

/// Why a file cannot be read as a recording at all.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the file is empty")]
    Empty,
    #[error("this is not a cordon recording; make one with `cordon record -o FILE -- CMD`")]
    NotARecording,
    #[error(
        "the recording has format version {0}, and this cordon reads up to {CURRENT_VERSION}; \
         upgrade cordon"
    )]
    Version(u32),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// How much of a recording could be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    pub whole_blocks: u64,
    /// Those that are missing or out of place count too.
    pub damaged_blocks: u64,
    /// The calls in those blocks. Where no later block tells, each counts for one.
    pub lost_calls: u64,
    /// Events that a newer cordon wrote, and this one skipped. They are not damage.
    pub unknown_events: u64,
    /// The writer's end mark is missing.
    pub cut: bool,
}

impl Condition {
    /// What to say about the skipped events of the recording `name`, if there were any.
    pub fn unknown_events_warning(&self, name: &str) -> Option<String> {
        let count = self.unknown_events;
        let events = if count == 1 { "event" } else { "events" };
        (count > 0).then(|| {
            format!("{name} is from a newer cordon; skipped {count} {events} of unknown kinds")
        })
    }
}

/// Whether a file that begins with these bytes means to be a recording.
pub fn is_recording(start: &[u8]) -> bool {
    start.starts_with(&MAGIC[..SIGNATURE_BYTES])
}

/// Delivers all the events of a recording, without the extras of its calls.
pub fn read_recording(
    input: impl Read,
    mut sink: impl FnMut(Event),
) -> Result<Condition, ReadError> {
    let mut reader = Reader::open(input)?;
    while reader.next_block(&mut sink)? {}
    Ok(reader.condition)
}

/// Reads a recording block by block. Recordings joined end to end are read one after another.
pub struct Reader<R> {
    input: R,
    decompressor: Decompressor<'static>,
    /// How many of a block's columns to read.
    columns: usize,
    wanted: JsonWanted,
    /// From the version in the latest header on.
    versions: &'static [FormatVersion],
    condition: Condition,
    /// What the next block's position should be, by the blocks and calls that have been read.
    expected: BlockPosition,
    /// The damaged blocks since the last one that had a position.
    unmeasured_blocks: u64,
}

impl<R: Read> Reader<R> {
    pub fn open(mut input: R) -> Result<Self, ReadError> {
        Ok(Self {
            versions: read_header(&mut input)?,
            input,
            decompressor: Decompressor::new()?,
            columns: COLUMNS_BEFORE_EXTRAS,
            wanted: JsonWanted::All,
            condition: Condition::default(),
            expected: BlockPosition::default(),
            unmeasured_blocks: 0,
        })
    }

    /// Also reads the [extras](cordon_model::Extras) of calls, which only a listing needs.
    #[must_use]
    pub fn with_extras(mut self) -> Self {
        self.columns = COLUMNS;
        self
    }

    /// Passes over the events that do not say what time it is, which is far quicker.
    #[must_use]
    pub fn only_times(mut self) -> Self {
        self.wanted = JsonWanted::Times;
        self
    }

    /// Of the blocks that have been read so far.
    pub fn condition(&self) -> Condition {
        self.condition
    }

    /// Delivers one block's events, and says whether more may follow.
    pub fn next_block(&mut self, sink: &mut impl FnMut(Event)) -> Result<bool, ReadError> {
        let is_whole = match read_frame(&mut self.input)? {
            Framed::Block(payload) => self.decode(&payload, sink).is_some(),
            Framed::Damaged => false,
            Framed::Cut => {
                self.condition.cut = true;
                return Ok(false);
            }
            Framed::End => return self.open_next_recording(),
        };
        if is_whole {
            self.condition.whole_blocks += 1;
        } else {
            self.condition.damaged_blocks = self.condition.damaged_blocks.saturating_add(1);
            self.condition.lost_calls = self.condition.lost_calls.saturating_add(1);
            self.unmeasured_blocks += 1;
            sink(Event::Break);
        }
        Ok(true)
    }

    fn decode(&mut self, payload: &[u8], sink: &mut impl FnMut(Event)) -> Option<()> {
        let columns = unpack(payload, self.columns, &mut self.decompressor)?;
        if let Some(position) = BlockPosition::read(&columns) {
            self.move_to(position, sink)?;
        }
        let mut counts = BlockCounts::default();
        let decoded = decode_events(&columns, self.versions, self.wanted, &mut counts, sink);
        self.condition.unknown_events += counts.unknown_events;
        self.expected.advance(counts.calls);
        decoded
    }

    /// Counts what is missing before a block. `None` if a later block has been read already.
    fn move_to(&mut self, position: BlockPosition, sink: &mut impl FnMut(Event)) -> Option<()> {
        let unread_blocks = position.blocks.checked_sub(self.expected.blocks)?;
        let unread_calls = position.calls.checked_sub(self.expected.calls)?;
        let noticed_blocks = mem::take(&mut self.unmeasured_blocks);
        let missing_blocks = unread_blocks.saturating_sub(noticed_blocks);
        if missing_blocks > 0 {
            sink(Event::Break);
        }
        let condition = &mut self.condition;
        condition.damaged_blocks = condition.damaged_blocks.saturating_add(missing_blocks);
        condition.lost_calls = (condition.lost_calls - noticed_blocks).saturating_add(unread_calls);
        self.expected = position;
        Some(())
    }

    /// Says whether another recording follows the one that has just ended.
    fn open_next_recording(&mut self) -> Result<bool, ReadError> {
        match read_header(&mut self.input) {
            Ok(versions) => {
                self.versions = versions;
                self.expected = BlockPosition::default();
                self.unmeasured_blocks = 0;
                Ok(true)
            }
            Err(ReadError::Empty) => Ok(false),
            Err(ReadError::NotARecording) => {
                self.condition.cut = true;
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }
}

fn read_header(input: &mut impl Read) -> Result<&'static [FormatVersion], ReadError> {
    let header = read_up_to(input, HEADER_BYTES)?;
    if header.is_empty() {
        return Err(ReadError::Empty);
    }
    let number = version_in_header(&header).ok_or(ReadError::NotARecording)?;
    versions_since(number).ok_or(ReadError::Version(number))
}

#[cfg(test)]
mod tests {
    use cordon_model::Call;
    use zstd::bulk::Compressor;

    use super::*;
    use crate::block::BlockEncoder;
    use crate::core::columns::{ColumnId, ColumnWriter};
    use crate::core::frame::{write_frame, write_header};

    fn call(start_ns: u64) -> Event {
        Event::Call(Call {
            start_ns,
            ..Call::default()
        })
    }

    /// Reads a recording of one block with this payload.
    fn read(payload: &[u8]) -> (Vec<Event>, Condition) {
        let mut file = Vec::new();
        write_header(&mut file).unwrap();
        write_frame(&mut file, payload).unwrap();
        write_frame(&mut file, &[]).unwrap();

        let mut events = Vec::new();
        let condition = read_recording(&file[..], |event| events.push(event)).unwrap();
        (events, condition)
    }

    /// A payload with this JSON between two calls.
    fn between_calls(events: &[&str]) -> Vec<u8> {
        let mut block = BlockEncoder::default();
        block.push(&call(1)).unwrap();
        for json in events {
            block.push_json(json.as_bytes());
        }
        block.push(&call(2)).unwrap();
        block.pack(&mut Compressor::default()).unwrap()
    }

    const ONE_WHOLE_BLOCK: Condition = Condition {
        whole_blocks: 1,
        damaged_blocks: 0,
        lost_calls: 0,
        unknown_events: 0,
        cut: false,
    };

    #[test]
    fn unknown_events_are_counted_and_the_rest_of_their_block_is_kept() {
        let (events, condition) = read(&between_calls(&[
            r#"{"eclipse": 1}"#,
            r#"{"tick": {"time_ns": 7, "eclipse": 1}}"#,
            r#"{"rdma": {"eclipse": {}}}"#,
        ]));
        assert_eq!(events, [call(1), Event::Tick { time_ns: 7 }, call(2)]);
        let expected = Condition {
            unknown_events: 2,
            ..ONE_WHOLE_BLOCK
        };
        assert_eq!(condition, expected);
    }

    #[test]
    fn a_malformed_event_is_damage_although_its_checksum_holds() {
        let (events, condition) = read(&between_calls(&[r#"{"eclipse": "#]));
        assert_eq!(events, [call(1), Event::Break]);
        let expected = Condition {
            damaged_blocks: 1,
            lost_calls: 1,
            ..Condition::default()
        };
        assert_eq!(condition, expected);
    }

    #[test]
    fn a_call_with_a_new_bit_and_a_new_column_is_read_without_them() {
        const CALL_WITH_NEW_FIELD: u64 = 1 | 1 << 20;
        let mut columns = ColumnWriter::default();
        columns.number(ColumnId::Kind, CALL_WITH_NEW_FIELD);
        columns.number(ColumnId::Syscall, 0u16);
        columns.raw(ColumnId::GapLow, &[5]);
        columns.number(ColumnId::GapHigh, 0i64);
        let mut payload = columns.pack(&mut Compressor::default()).unwrap();

        let new_column = zstd::bulk::compress(&[9], 0).unwrap();
        payload.extend([1, new_column.len() as u8]);
        payload.extend(new_column);
        assert_eq!(read(&payload), (vec![call(5)], ONE_WHOLE_BLOCK));
    }

    #[test]
    fn a_version_from_the_future_asks_for_a_newer_cordon() {
        let next = CURRENT_VERSION + 1;
        let header = [&MAGIC[..], &next.to_le_bytes()].concat();
        let message = read_recording(&header[..], drop).unwrap_err().to_string();
        assert!(
            message.contains(&format!("format version {next},")),
            "{message}"
        );
        assert!(message.ends_with("; upgrade cordon"), "{message}");
    }
}
