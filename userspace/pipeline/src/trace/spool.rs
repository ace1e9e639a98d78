//! A queue in memory between the thread that records a live trace and the thread that prints it.
//!
//! It holds the blocks of a recording, which take a few bytes for each call. So the output may be a
//! pager or a slow terminal, and fall millions of calls behind, before tracing has to stop.

use std::io::{self, Cursor, ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

const MAX_QUEUED_MIB: usize = 256;

/// A write never waits. It fails if the queue is full, or the reader has gone.
pub(super) struct SpoolWriter {
    chunks: Sender<Vec<u8>>,
    queued_bytes: Arc<AtomicUsize>,
}

/// A read waits for the writer, and comes to the end once that has gone.
pub(super) struct SpoolReader {
    chunks: Receiver<Vec<u8>>,
    queued_bytes: Arc<AtomicUsize>,
    chunk: Cursor<Vec<u8>>,
}

pub(super) fn spool() -> (SpoolWriter, SpoolReader) {
    let (sender, receiver) = channel();
    let queued_bytes = Arc::new(AtomicUsize::new(0));
    let writer = SpoolWriter {
        chunks: sender,
        queued_bytes: queued_bytes.clone(),
    };
    let reader = SpoolReader {
        chunks: receiver,
        queued_bytes,
        chunk: Cursor::default(),
    };
    (writer, reader)
}

impl Write for SpoolWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.queued_bytes.fetch_add(bytes.len(), Ordering::Relaxed) > MAX_QUEUED_MIB << 20 {
            return Err(io::Error::other(format!(
                "the output fell more than {MAX_QUEUED_MIB} MiB of calls behind; choose fewer with \
                 -e, or use `cordon record`"
            )));
        }
        match self.chunks.send(bytes.to_vec()) {
            Ok(()) => Ok(bytes.len()),
            Err(_) => Err(ErrorKind::BrokenPipe.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for SpoolReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().len() as u64 {
            let Ok(chunk) = self.chunks.recv() else {
                return Ok(0);
            };
            self.queued_bytes.fetch_sub(chunk.len(), Ordering::Relaxed);
            self.chunk = Cursor::new(chunk);
        }
        self.chunk.read(buffer)
    }
}
