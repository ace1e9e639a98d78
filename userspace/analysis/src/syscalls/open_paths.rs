//! The paths that each process has open, for a listing of calls that do not carry their own.

use cordon_model::{Call, DescriptorInfo, ProcessId, ThreadInfo};
use rustc_hash::FxHashMap;

use super::files::{FileRegistry, FileTable};

/// A [`FileTable`] for each process that has a living thread.
#[derive(Default)]
pub struct OpenPaths {
    processes: FxHashMap<ProcessId, ProcessPaths>,
    registry: FileRegistry,
}

#[derive(Default)]
struct ProcessPaths {
    files: FileTable,
    threads: usize,
}

impl OpenPaths {
    pub fn add_thread(&mut self, thread: &ThreadInfo) {
        if let Some(process) = self.processes.get_mut(&thread.process) {
            process.threads += 1;
            return;
        }
        let files = match self.processes.get_mut(&thread.parent) {
            Some(parent) => parent.files.forked(&mut self.registry),
            None => FileTable::default(),
        };
        self.processes
            .insert(thread.process, ProcessPaths { files, threads: 1 });
    }

    pub fn remove_thread(&mut self, id: ProcessId) {
        if let Some(process) = self.processes.get_mut(&id) {
            process.threads -= 1;
            if process.threads == 0 {
                self.processes.remove(&id);
            }
        }
    }

    pub fn describe(&mut self, descriptor: &DescriptorInfo) {
        if let Some(process) = self.processes.get_mut(&descriptor.process) {
            process.files.learn(descriptor, "", &mut self.registry);
        }
    }

    pub fn follow(&mut self, id: ProcessId, call: &Call) {
        if let Some(process) = self.processes.get_mut(&id) {
            process.files.follow(call, "", &mut self.registry);
            self.registry.closed.clear();
        }
    }

    pub fn forget(&mut self, id: ProcessId) {
        if let Some(process) = self.processes.get_mut(&id) {
            process.files = FileTable::default();
        }
    }

    /// The absolute path by which the file was opened.
    pub fn path(&self, id: ProcessId, fd: i32) -> Option<&[u8]> {
        let name = self.processes.get(&id)?.files.name_at(fd)?;
        name.starts_with(b"/").then_some(name)
    }
}
