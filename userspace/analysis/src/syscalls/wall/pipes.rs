//! Which programs are at the ends of each pipe. A pair of sockets counts as a pipe.

use cordon_model::FileKind;
use rustc_hash::FxHashSet;

use super::wait::{Party, ThreadIdentity};
use crate::core::bounded::{Recent, hash_of};
use crate::syscalls::files::TracedFile;

/// More than the pipes that can be used between a wait and its judgement.
const PIPES_KEPT: usize = 8192;
const MAX_FIFOS: usize = 4096;

/// The pipes that were last used.
#[derive(Clone, Default)]
pub struct Pipes {
    ends: Recent<PipeEnds, PIPES_KEPT>,
    /// The hashes of the paths of the named pipes that the target made.
    fifos: FxHashSet<u64>,
}

/// Who last read a pipe, and who last wrote to it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct PipeEnds {
    pub reader: Option<Party>,
    pub writer: Option<Party>,
}

impl Pipes {
    pub fn add_fifo(&mut self, path: &[u8]) {
        if self.fifos.len() < MAX_FIFOS {
            self.fifos.insert(hash_of(path));
        }
    }

    pub fn is_pipe(&self, file: &TracedFile) -> bool {
        match file.kind {
            FileKind::Pipe => true,
            FileKind::Named => !self.fifos.is_empty() && self.fifos.contains(&file.name_hash),
            FileKind::Unknown if file.name.starts_with(b"pipe:") => true,
            _ => file.pair.is_some(),
        }
    }

    pub fn add_use(&mut self, file: &TracedFile, actor: &ThreadIdentity, is_read: bool) {
        let user = Some(Party {
            process: actor.process,
            program: actor.program,
        });
        let known = self.ends(file);
        let mut ends = known;
        if is_read {
            ends.reader = user;
        } else {
            ends.writer = user;
        }
        if ends != known {
            self.ends.insert(key(file), ends);
        }
    }

    pub fn ends(&self, file: &TracedFile) -> PipeEnds {
        self.ends.get(key(file)).unwrap_or_default()
    }
}

/// A pipe that is older than the trace has its inode in its name.
fn key(file: &TracedFile) -> u64 {
    file.pair.map_or(file.name_hash, hash_of)
}
