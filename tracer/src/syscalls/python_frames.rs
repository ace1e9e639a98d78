//! Gathers the Python frames that come ahead of a stack sample, a record for each.

use rustc_hash::FxHashMap;

use crate::core::abi;
use crate::core::symbols::python::{CopiedFrame, PythonStack};

/// A thread's sample follows its frames at once, so more threads than CPUs wait only when samples
/// were dropped. All is then forgotten.
const MOST_WAITING_THREADS: usize = 1024;

/// The frames whose sample has yet to arrive.
#[derive(Default)]
pub struct WaitingFrames {
    /// By the kernel's key for the thread.
    threads: FxHashMap<u64, Vec<CopiedFrame>>,
}

impl WaitingFrames {
    pub fn accept(&mut self, record: &[u8]) {
        let (header, objects) = record.split_at(size_of::<abi::python_frame>());
        let header: abi::python_frame = bytemuck::pod_read_unaligned(header);
        if self.threads.len() > MOST_WAITING_THREADS {
            self.threads.clear();
        }
        let frames = self.threads.entry(header.thread).or_default();
        frames.truncate(header.depth.into());
        frames.push(CopiedFrame::from_record(&header, objects));
    }

    pub fn take(&mut self, sample: &abi::sample) -> Option<PythonStack> {
        let frames = self.threads.remove(&sample.thread)?;
        if frames.len() != usize::from(sample.python.frames) {
            return None;
        }
        PythonStack::new(sample.python, &frames)
    }
}
