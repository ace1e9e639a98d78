//! How processes pass between a daemon and a keeper: over a socket, or else through a file.
//!
//! A message is its length in four bytes, which carry the descriptors of the process's regions, and
//! then JSON. The file is JSON too, and has processes whose regions have been let go.

use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use cordon_model::ProcessId;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::processes::{KeptProcess, MOST_OPEN_REGIONS};
use super::region::KeptRegion;
use crate::core::clock::boot_id;

const FILE_NAME: &str = "handover.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeeperMessage {
    /// A new process, or a known one's new region or cgroup.
    Process(Box<KeptProcess>),
    /// The cgroup of a job that has had a gated process, and may start another.
    Job(String),
    /// The daemon has saved the last counts of every process that it has sent, but these.
    SavedAllBut(Vec<ProcessId>),
    /// The daemon is stopping in order.
    Stop,
}

#[derive(Serialize, Deserialize)]
struct SavedProcesses<Process> {
    /// No job is resumed after a reboot, so these would be counted a second time.
    boot_id: Option<String>,
    processes: Vec<Process>,
}

impl From<KeptProcess> for KeeperMessage {
    fn from(process: KeptProcess) -> Self {
        Self::Process(Box::new(process))
    }
}

pub fn send(mut channel: &UnixStream, message: &KeeperMessage) -> io::Result<()> {
    let mut descriptors = Vec::new();
    if let KeeperMessage::Process(process) = message {
        for region in &process.regions {
            let file = region.file.as_ref();
            descriptors.push(file.ok_or(nix::Error::EMFILE)?.as_raw_fd());
        }
    }
    let body = serde_json::to_vec(message)?;
    sendmsg::<()>(
        channel.as_raw_fd(),
        &[IoSlice::new(&(body.len() as u32).to_ne_bytes())],
        &[ControlMessage::ScmRights(&descriptors)],
        MsgFlags::MSG_NOSIGNAL,
        None,
    )?;
    channel.write_all(&body)
}

/// `None` at the end of the connection.
pub fn receive(mut channel: &UnixStream) -> io::Result<Option<KeeperMessage>> {
    let mut length = [0; size_of::<u32>()];
    let mut buffers = [IoSliceMut::new(&mut length)];
    let mut space = nix::cmsg_space!([RawFd; MOST_OPEN_REGIONS]);
    let flags = MsgFlags::MSG_CMSG_CLOEXEC | MsgFlags::MSG_WAITALL;
    let header = recvmsg::<()>(channel.as_raw_fd(), &mut buffers, Some(&mut space), flags)?;
    if header.bytes == 0 {
        return Ok(None);
    }
    let mut files = Vec::new();
    for control in header.cmsgs()? {
        if let ControlMessageOwned::ScmRights(descriptors) = control {
            // SAFETY: the kernel has just made these descriptors, so nothing else owns them.
            let own = |fd| unsafe { File::from_raw_fd(fd) };
            files.extend(descriptors.into_iter().map(own));
        }
    }

    let mut body = vec![0; u32::from_ne_bytes(length) as usize];
    channel.read_exact(&mut body)?;
    let mut message = serde_json::from_slice(&body)?;
    if let KeeperMessage::Process(process) = &mut message {
        for file in files {
            process.regions.push(KeptRegion::map(file)?);
        }
    }
    Ok(Some(message))
}

pub fn save(state_dir: &Path, processes: Vec<&KeptProcess>) -> io::Result<()> {
    let saved = SavedProcesses {
        boot_id: boot_id(),
        processes,
    };
    let mut file = NamedTempFile::new_in(state_dir)?;
    file.write_all(&serde_json::to_vec(&saved)?)?;
    file.as_file().sync_all()?;
    file.persist(state_dir.join(FILE_NAME))?;
    Ok(())
}

pub fn load(state_dir: &Path) -> io::Result<Vec<KeptProcess>> {
    let path = state_dir.join(FILE_NAME);
    if !path.try_exists()? {
        return Ok(Vec::new());
    }
    let parsed = fs::read(&path).and_then(|text| Ok(serde_json::from_slice(&text)?));
    let saved: SavedProcesses<KeptProcess> =
        parsed.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
    Ok(if saved.boot_id == boot_id() {
        saved.processes
    } else {
        Vec::new()
    })
}

pub fn remove(state_dir: &Path) {
    // There mostly is none.
    let _ = fs::remove_file(state_dir.join(FILE_NAME));
}
