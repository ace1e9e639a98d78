//! Appends events to a recording.

use std::io::{self, Write};
use std::mem;

use cordon_model::Event;
use zstd::bulk::Compressor;

use crate::block::BlockEncoder;
use crate::core::frame::{FRAME_BYTES, HEADER_BYTES, MAX_BLOCK_BYTES, write_frame, write_header};
use crate::core::position::BlockPosition;

/// Begins the warning that ends a full recording. Readers know such a recording by these words.
pub const SIZE_LIMIT_WARNING: &str = "the recording stopped at its size limit";

const BLOCK_BYTES: u64 = 1 << 20;
const COMPRESSION_LEVEL: i32 = 1;
/// Kept free under a size limit, for the event that overfills a block, the framing and the closing
/// warning.
const RESERVE_BYTES: u64 = 4096;
/// What is left of the reserve for the closing warning and the end mark, whatever else comes.
const CLOSING_BYTES: u64 = RESERVE_BYTES / 8;

/// Writes a recording block by block, up to an optional size limit.
pub struct Writer<W: Write> {
    output: W,
    block: BlockEncoder,
    position: BlockPosition,
    calls_in_block: u64,
    compressor: Compressor<'static>,
    written: u64,
    limit: u64,
    full: bool,
}

impl<W: Write> Writer<W> {
    /// The smallest size limit that leaves room for events.
    pub const MIN_LIMIT: u64 = 2 * RESERVE_BYTES;

    /// Writes the file header. The recording will not grow past `limit` bytes.
    pub fn new(mut output: W, limit: Option<u64>) -> io::Result<Self> {
        write_header(&mut output)?;
        Ok(Self {
            output,
            block: BlockEncoder::default(),
            position: BlockPosition::default(),
            calls_in_block: 0,
            compressor: Compressor::new(COMPRESSION_LEVEL)?,
            written: HEADER_BYTES as u64,
            limit: limit.unwrap_or(u64::MAX),
            full: false,
        })
    }

    /// Whether the size limit has been reached, after which events are dropped.
    pub fn is_full(&self) -> bool {
        self.full
    }

    /// A tick also ends the block, so a crash costs only what came after the last one.
    pub fn write(&mut self, event: &Event) -> io::Result<()> {
        self.push(event, matches!(event, Event::Tick { .. }))
    }

    /// Writes the events in as few blocks as they fit, whatever ticks they hold.
    pub fn write_together(&mut self, events: &[Event]) -> io::Result<()> {
        for event in events {
            self.push(event, false)?;
        }
        self.end_block()
    }

    pub fn output(&mut self) -> &mut W {
        &mut self.output
    }

    fn push(&mut self, event: &Event, ends_block: bool) -> io::Result<()> {
        if self.full {
            return Ok(());
        }
        self.block.push(event)?;
        self.calls_in_block += u64::from(matches!(event, Event::Call(_)));
        let is_block_full = self.block.bytes() as u64 >= self.room().min(BLOCK_BYTES);
        if is_block_full || ends_block {
            self.end_block()?;
        }
        Ok(())
    }

    /// Marks the recording as complete, and returns its size.
    pub fn finish(mut self) -> io::Result<u64> {
        self.write_end()?;
        Ok(self.written + FRAME_BYTES as u64)
    }

    /// Marks the recording as complete, and returns its output.
    pub fn into_finished(mut self) -> io::Result<W> {
        self.write_end()?;
        Ok(self.output)
    }

    fn write_end(&mut self) -> io::Result<()> {
        self.end_block()?;
        if self.full {
            let warning = format!("{SIZE_LIMIT_WARNING} of {} bytes", self.limit);
            self.block.push(&Event::Warning(warning))?;
        }
        // Even with no events, a last block shows whether any before it is missing.
        self.write_block()?;
        write_frame(&mut self.output, &[])?;
        self.output.flush()
    }

    fn room(&self) -> u64 {
        self.limit.saturating_sub(self.written + RESERVE_BYTES)
    }

    fn end_block(&mut self) -> io::Result<()> {
        if self.block.bytes() == 0 {
            return Ok(());
        }
        self.write_block()
    }

    fn write_block(&mut self) -> io::Result<()> {
        let calls = mem::take(&mut self.calls_in_block);
        self.block.set_position(self.position);
        if self.block.bytes() > MAX_BLOCK_BYTES {
            self.block.clear();
            return Err(io::Error::other("an event is too large for a block"));
        }
        let payload = self.block.pack(&mut self.compressor)?;
        self.block.clear();
        let size = (FRAME_BYTES + payload.len()) as u64;
        // One very large event can outgrow the reserve.
        let fits = self.full || size <= self.room().saturating_add(RESERVE_BYTES - CLOSING_BYTES);
        if fits {
            write_frame(&mut self.output, &payload)?;
            self.written += size;
            self.position.advance(calls);
        }
        self.full |= !fits || self.room() == 0;
        Ok(())
    }
}
