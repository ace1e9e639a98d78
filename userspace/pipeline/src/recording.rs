//! A recording that is being written.
//!
//! The first error ends the recording, and nothing else. Later events are dropped, the file opens
//! up to its last whole block, and the error is kept until the recording's owner asks for it. So a
//! full disk never stops a traced command, a check or a daemon.

use std::fs::File;
use std::io::{self, Write};
use std::time::Duration;

use cordon_model::Event;
use cordon_store::Writer;

use crate::BackgroundWriter;

/// The limits of a recording in the background: its size, how far the disk may fall behind, and
/// how long its start and its end wait for the disk.
const BACKGROUND_MAX_BYTES: u64 = 1 << 30;
const BACKGROUND_QUEUE_BYTES: usize = 32 << 20;
const BACKGROUND_FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

/// It is given whole blocks, so the indirection costs nothing for each event.
type Destination = Box<dyn Write + Send>;

/// A recording's writer, or the error that has ended it.
pub struct Recording {
    writer: io::Result<Writer<Destination>>,
}

impl Recording {
    /// The smallest size limit that leaves room for events.
    pub const SMALLEST_LIMIT: u64 = Writer::<Destination>::MIN_LIMIT;

    /// Writes on the caller's thread. Fails if the file does not take the header.
    pub fn start(file: File, max_bytes: Option<u64>) -> io::Result<Self> {
        Self::write_to(Box::new(file), max_bytes)
    }

    /// Writes on a thread of its own, for a caller that must never wait for a disk. One that falls
    /// too far behind ends the recording. Fails if the file does not take the header.
    pub fn start_in_background(file: File) -> io::Result<Self> {
        let mut output = BackgroundWriter::new(
            "recording",
            file,
            BACKGROUND_QUEUE_BYTES,
            BACKGROUND_FLUSH_TIMEOUT,
        )?;
        let recording = Self::write_to(Box::new(output.clone()), Some(BACKGROUND_MAX_BYTES))?;
        output.flush()?;
        Ok(recording)
    }

    pub(crate) fn write_to(destination: Destination, max_bytes: Option<u64>) -> io::Result<Self> {
        let writer = Writer::new(destination, max_bytes)?;
        Ok(Self { writer: Ok(writer) })
    }

    /// Does nothing once the recording has failed.
    pub(crate) fn write(&mut self, event: &Event) {
        if let Ok(writer) = &mut self.writer
            && let Err(error) = writer.write(event)
        {
            self.writer = Err(error);
        }
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.writer.is_err()
    }

    /// Whether it has reached its size limit.
    pub(crate) fn is_full(&self) -> bool {
        self.writer.as_ref().is_ok_and(Writer::is_full)
    }

    /// Marks the file as complete, or gives the error that ended the recording.
    pub(crate) fn finish(self) -> io::Result<()> {
        self.writer?.finish()?;
        Ok(())
    }
}
