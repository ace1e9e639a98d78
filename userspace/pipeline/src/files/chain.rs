//! Reads several recordings as one.

use std::fs::File;
use std::io::{BufReader, Seek};
use std::mem;
use std::path::PathBuf;
use std::sync::Arc;

use cordon_model::Event;
use cordon_store::{Condition, PartJoiner, ReadError, Reader};
use cordon_tracer::core::own_files::allow_most_files;

use super::time_map::TimeMap;
use super::unreadable;
use crate::BadInput;

/// Recordings that are held open, so that a daemon may delete them meanwhile. Clones share the
/// files' offsets, so only one pass may be under way.
#[derive(Clone)]
pub(super) struct RecordingChain {
    files: Arc<[(PathBuf, File)]>,
}

/// One pass through a chain.
pub(super) struct ChainReader {
    chain: RecordingChain,
    next_file: usize,
    reader: Option<Reader<BufReader<File>>>,
    joiner: PartJoiner,
    only_times: bool,
    /// Of the files that have been read to their ends.
    pub condition: Condition,
}

impl RecordingChain {
    pub fn open(paths: &[PathBuf]) -> Result<Self, BadInput> {
        // If this fails, so may an `open`, with the better message.
        let _ = allow_most_files();
        let open = |path: &PathBuf| match File::open(path) {
            Ok(file) => Ok((path.clone(), file)),
            Err(cause) => Err(unreadable(path, cause.into())),
        };
        let files = paths.iter().map(open).collect::<Result<_, _>>()?;
        Ok(Self { files })
    }

    pub fn read(&self) -> ChainReader {
        ChainReader {
            chain: self.clone(),
            next_file: 0,
            reader: None,
            joiner: PartJoiner::default(),
            only_times: false,
            condition: Condition::default(),
        }
    }

    /// Reads it through for its times. That is far quicker with `only_times`, but does not find
    /// the events that are unknown.
    pub fn survey(&self, only_times: bool) -> Result<(TimeMap, Condition), BadInput> {
        let mut reader = ChainReader {
            only_times,
            ..self.read()
        };
        let mut times = TimeMap::default();
        while reader.next_block(&mut |event| times.observe(&event))? {}
        Ok((times, reader.condition))
    }
}

impl ChainReader {
    /// Delivers one block's events, and says whether more may follow.
    pub fn next_block(&mut self, sink: &mut impl FnMut(Event)) -> Result<bool, BadInput> {
        self.read_block(sink)
            .map_err(|cause| unreadable(&self.chain.files[self.next_file - 1].0, cause))
    }

    fn read_block(&mut self, sink: &mut impl FnMut(Event)) -> Result<bool, ReadError> {
        let Some(mut reader) = mem::take(&mut self.reader) else {
            return self.open_next();
        };
        if reader.next_block(&mut |event| self.joiner.pass(event, sink))? {
            self.reader = Some(reader);
            return Ok(true);
        }
        let read = self.joiner.judge(reader.condition());
        let all = &mut self.condition;
        all.cut |= read.cut;
        all.damaged_blocks = all.damaged_blocks.saturating_add(read.damaged_blocks);
        all.unknown_events += read.unknown_events;
        Ok(true)
    }

    fn open_next(&mut self) -> Result<bool, ReadError> {
        let Some((_, file)) = self.chain.files.get(self.next_file) else {
            return Ok(false);
        };
        self.next_file += 1;
        let mut file = file.try_clone()?;
        file.rewind()?;
        let reader = Reader::open(BufReader::new(file))?;
        self.reader = Some(if self.only_times {
            reader.only_times()
        } else {
            reader
        });
        Ok(true)
    }
}
