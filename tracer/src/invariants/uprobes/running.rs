//! Puts uprobes on each process of a running target, and follows them as they come and go.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::{io, thread};

use aya::programs::uprobe::UProbeLink;
use rustc_hash::FxHashMap;

use super::hooks::HookedFile;
use super::{UprobePrograms, files};
use crate::core::error::Result;
use crate::core::probe::Sink;
use crate::core::process::ProcessHandle;
use crate::invariants::elf_symbols::ElfSymbols;
use crate::invariants::{OWN_LOCKS, events, runtimes};

/// Each has some forty probes, and the kernel is slow to remove them.
const MAX_PROCESSES: usize = 32;
const LATECOMERS: &str =
    "the first quarter of a second of each process that joined the target after cordon attached";

/// The processes that have uprobes of their own.
pub struct RunningProcesses {
    rule_files: Vec<HookedFile>,
    processes: FxHashMap<ProcessHandle, ProcessProbes>,
    /// True only while the processes that the target had at the start are being probed.
    is_starting: bool,
}

#[derive(Default)]
struct ProcessProbes {
    /// Those of rules.
    links: Vec<UProbeLink>,
    has_rules: bool,
    has_locks: bool,
    /// Those that have been searched for locks.
    files: BTreeSet<FileIdentity>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FileIdentity {
    device: u64,
    inode: u64,
}

impl RunningProcesses {
    pub fn attach(
        pids: &[u32],
        rule_files: Vec<HookedFile>,
        programs: &mut UprobePrograms,
    ) -> Result<Self> {
        let mut running = Self {
            rule_files,
            processes: FxHashMap::default(),
            is_starting: true,
        };
        running.follow(pids, programs)?;
        running.is_starting = false;
        Ok(running)
    }

    /// Probes each of these processes, in any files that are new to it, and lets go of the others.
    pub fn follow(&mut self, pids: &[u32], programs: &mut UprobePrograms) -> Result<()> {
        let members: Vec<ProcessHandle> = pids
            .iter()
            .filter(|&&pid| pid != 0 && pid != std::process::id())
            .map(|&pid| ProcessHandle::of(pid))
            .collect();

        let gone: Vec<_> = self
            .processes
            .extract_if(|process, _| !members.contains(process))
            .collect();
        if !gone.is_empty() {
            let mut lock_links = Vec::new();
            if let Some(locks) = &programs.locks {
                for (process, _) in &gone {
                    lock_links.extend(locks.take_links_of(process.pid()));
                }
            }
            // Dropping them here would leave the ring buffer unread for seconds.
            let _ = thread::Builder::new().spawn(|| drop((gone, lock_links)));
        }

        for process in members {
            self.follow_one(process, programs)?;
        }
        Ok(())
    }

    fn follow_one(&mut self, process: ProcessHandle, programs: &mut UprobePrograms) -> Result<()> {
        let pid = process.pid();
        if process.has_outlived_main_thread() {
            programs.report_gap(format!(
                "process {pid} since its main thread exited, which ends its uprobes"
            ));
            return Ok(());
        }

        let is_new = !self.processes.contains_key(&process);
        if is_new && self.processes.len() >= MAX_PROCESSES {
            programs.report_gap(format!("processes beyond {MAX_PROCESSES} at a time"));
            return Ok(());
        }
        if is_new && !self.is_starting {
            programs.report_gap(LATECOMERS);
        }

        let probes = self.processes.entry(process).or_default();
        if let Err(error) = probes.attach(pid, &self.rule_files, programs)
            && process.is_running()
        {
            if self.is_starting {
                return Err(error);
            }
            programs.report_gap(format!("process {pid}: {error}"));
        }
        Ok(())
    }

    /// Says so if any of the processes that have ended was never probed.
    pub fn report_missed(&self, ended: &[u32], sink: Sink) {
        let was_probed = |&pid: &u32| self.processes.keys().any(|process| process.pid() == pid);
        if !ended.iter().all(was_probed) {
            sink(events::unchecked(LATECOMERS));
        }
    }

    pub fn into_links(self) -> Vec<UProbeLink> {
        let all = self.processes.into_values();
        all.flat_map(|probes| probes.links).collect()
    }
}

impl ProcessProbes {
    fn attach(
        &mut self,
        pid: u32,
        rule_files: &[HookedFile],
        programs: &mut UprobePrograms,
    ) -> Result<()> {
        if !self.has_rules {
            self.has_rules = true;
            programs.decoder.read_mappings_of(pid);
            for file in rule_files {
                file.attach(&mut programs.ring.object, Some(pid), &mut self.links)?;
            }
        }
        if programs.checks_locks {
            self.attach_to_locks(pid, programs)?;
        }
        Ok(())
    }

    fn attach_to_locks(&mut self, pid: u32, programs: &mut UprobePrograms) -> Result<()> {
        let new_files = match self.open_new_files(pid) {
            Ok(files) if files.is_empty() => return Ok(()),
            Ok(files) => files,
            Err(error) => {
                programs.report_gap(format!("the locks of process {pid}, since {error}"));
                return Ok(());
            }
        };
        if new_files.iter().any(HookedFile::has_hooks) {
            self.has_locks = true;
        }
        let go = new_files.iter().find(|file| file.elf.is_go);
        let has_own_locks = |file: &HookedFile| runtimes::has_own_locks(&file.elf.path());
        if go.is_some() || (!self.has_locks && new_files.iter().any(has_own_locks)) {
            programs.pending.push(events::no_locks_to_watch(OWN_LOCKS));
        }
        if let Some(go) = go {
            if go.elf.is_dynamic {
                programs.report_gap(format!(
                    "the pthread locks of process {pid}, a Go program, which probes can crash"
                ));
            }
            return Ok(());
        }

        programs.report_locks(&new_files, self.has_locks, &format!("process {pid}"));
        for file in &new_files {
            programs.attach_to_locks(file, Some(pid))?;
        }
        Ok(())
    }

    /// Those that may have its locks, and have not been searched yet. One that is too large to read
    /// is an error, since it might be a Go program.
    fn open_new_files(&mut self, pid: u32) -> io::Result<Vec<HookedFile>> {
        let mut opened = Vec::new();
        for path in files::locks_of_process(pid) {
            let Ok(metadata) = path.metadata() else {
                continue;
            };
            let is_new = self.files.insert(FileIdentity {
                device: metadata.dev(),
                inode: metadata.ino(),
            });
            if !is_new {
                continue;
            }
            match ElfSymbols::open(&path) {
                Ok(elf) => opened.push(HookedFile::for_locks(elf)),
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => return Err(error),
                Err(_) => {}
            }
        }
        Ok(opened)
    }
}
