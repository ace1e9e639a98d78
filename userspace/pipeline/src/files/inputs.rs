//! Sorts the paths that a user gives into recordings, strace logs and the file sets of
//! `strace -ff`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::Result;
use cordon_model::{Event, printable};
use cordon_store::strace::{Import, read_strace, read_strace_set};
use cordon_store::{Condition, PartJoiner, is_recording, read_recording};
use cordon_tracer::core::own_files::allow_most_files;

use super::folder::list_folder;
use crate::BadInput;

const READ_BUFFER_BYTES: usize = 64 << 10;

/// The file or files of one traced run.
pub(super) enum TraceInput {
    File(PathBuf),
    /// The logs that `strace -ff` wrote, one a thread, each named PREFIX.PID.
    LogSet {
        prefix: PathBuf,
        logs: BTreeMap<u32, PathBuf>,
    },
}

/// What an input turned out to be, and how much of it could be read.
pub(super) enum InputKind {
    Recording(Condition),
    Log(Import),
}

impl TraceInput {
    /// Logs that share a prefix, and follow one another in `paths`, make one set.
    pub fn gather(paths: &[PathBuf]) -> Vec<Self> {
        let mut inputs = Vec::new();
        for path in paths.iter().flat_map(|path| expand(path)) {
            let Some(pid) = pid_in_name(&path).filter(|_| is_text_file(&path)) else {
                inputs.push(Self::File(path));
                continue;
            };
            let own_prefix = path.with_extension("");
            if let Some(Self::LogSet { prefix, logs }) = inputs.last_mut()
                && *prefix == own_prefix
                && !logs.contains_key(&pid)
            {
                logs.insert(pid, path);
            } else {
                inputs.push(Self::LogSet {
                    prefix: own_prefix,
                    logs: BTreeMap::from([(pid, path)]),
                });
            }
        }
        inputs
    }

    pub fn name(&self) -> String {
        let name = match self {
            Self::File(path) => path.to_string_lossy().into_owned(),
            Self::LogSet { prefix, logs } if logs.len() > 1 => format!("{}.*", prefix.display()),
            Self::LogSet { logs, .. } => logs.values().map(|log| log.to_string_lossy()).collect(),
        };
        printable(&name)
    }

    /// False for a pipe, whatever it holds.
    pub fn is_recording_file(&self) -> bool {
        matches!(self, Self::File(path) if path.is_file() && !is_text_file(path))
    }

    pub fn parse(&self, joiner: &mut PartJoiner, mut sink: impl FnMut(Event)) -> Result<InputKind> {
        match self {
            Self::File(path) => {
                let mut input = open(path)?;
                if is_recording(input.fill_buf()?) {
                    let condition = read_recording(input, |event| joiner.pass(event, &mut sink))?;
                    Ok(InputKind::Recording(joiner.judge(condition)))
                } else {
                    *joiner = PartJoiner::default();
                    Ok(InputKind::Log(read_strace(&self.name(), input, sink)?))
                }
            }
            Self::LogSet { logs, .. } => {
                *joiner = PartJoiner::default();
                // A thread's log stays open until the thread exits.
                allow_most_files()?;
                let pids: Vec<_> = logs.keys().copied().collect();
                let import = read_strace_set(&self.name(), &pids, |pid| open(&logs[&pid]), sink)?;
                Ok(InputKind::Log(import))
            }
        }
    }
}

/// Refuses an output that would replace one of the inputs.
pub fn refuse_overwriting(output: &Path, inputs: &[PathBuf]) -> Result<(), BadInput> {
    if output == "-" {
        return Ok(());
    }
    let Ok(output) = fs::canonicalize(output) else {
        return Ok(());
    };
    let mut files = inputs.iter().flat_map(|input| expand(input));
    if files.any(|file| fs::canonicalize(file).is_ok_and(|file| file == output)) {
        return Err(BadInput(format!(
            "{} is also an input; choose another -o",
            output.display()
        )));
    }
    Ok(())
}

pub(crate) fn open(path: &Path) -> io::Result<BufReader<File>> {
    let file = if path == "-" {
        File::open("/dev/stdin")?
    } else {
        File::open(path)?
    };
    Ok(BufReader::with_capacity(READ_BUFFER_BYTES, file))
}

/// What was given to `strace -ff -o` names no file, and stands for those that strace wrote. A
/// folder stands for its recordings.
fn expand(path: &Path) -> Vec<PathBuf> {
    if path.is_dir()
        && let Ok(listed) = list_folder(path)
    {
        return listed.into_iter().map(|file| file.path).collect();
    }
    if !path.exists() {
        let logs = logs_with_prefix(path);
        if !logs.is_empty() {
            return logs;
        }
    }
    vec![path.to_owned()]
}

fn logs_with_prefix(prefix: &Path) -> Vec<PathBuf> {
    let folder = prefix.parent().filter(|folder| *folder != "");
    let Ok(entries) = fs::read_dir(folder.unwrap_or(Path::new("."))) else {
        return Vec::new();
    };
    entries
        .flatten()
        .map(|entry| prefix.with_file_name(entry.file_name()))
        .filter(|file| pid_in_name(file).is_some() && file.with_extension("") == prefix)
        .collect()
}

fn pid_in_name(path: &Path) -> Option<u32> {
    let pid = path.extension()?.to_str()?.parse().ok()?;
    (pid > 0).then_some(pid)
}

/// Only a regular file is looked into, since reading a pipe would use up its start.
fn is_text_file(path: &Path) -> bool {
    if !path.is_file() {
        return false;
    }
    let Ok(mut file) = open(path) else {
        return false;
    };
    file.fill_buf().is_ok_and(|start| !is_recording(start))
}
