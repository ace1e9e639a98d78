//! Recordings: versioned, append-only, checksummed, compressed, and read as a stream.
//!
//! A file is a header and then blocks (`core::frame`). A block holds a few thousand events
//! (`block`) in compressed columns (`core::columns`). No block depends on another, so a file that
//! is cut or damaged loses only the blocks concerned. Calls have columns of their own, and every
//! other event is JSON, so a new kind of event needs no change here: a reader that does not know it
//! skips it. `docs/recording-format.md` has the layout.
//!
//! [`strace`] turns strace's logs into the same events, and [`history`] keeps a record of each job.

#[doc(hidden)]
pub mod block;
mod core;
mod parts;
mod rdma;
mod reader;
mod syscalls;
#[cfg(test)]
mod tests;
mod writer;

pub use parts::PartJoiner;
pub use rdma::history;
pub use reader::{Condition, ReadError, Reader, is_recording, read_recording};
pub use syscalls::strace;
pub use writer::{SIZE_LIMIT_WARNING, Writer};
