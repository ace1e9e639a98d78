//! Where a process has mapped a file as code, from `/proc` or from a BPF program.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use crate::core::abi;
use crate::core::elf::open_regular;

/// A mapping of a file, as code unless said otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    /// As the process sees it.
    pub path: PathBuf,
    /// Distinguishes the file from another at the same path. 0 if unknown.
    pub inode: u64,
}

impl Mapping {
    /// Those that a living process has at this moment.
    pub fn of_process(pid: u32) -> io::Result<Vec<Self>> {
        let maps = fs::read(format!("/proc/{pid}/maps"))?;
        Ok(Self::parse_all(&maps).collect())
    }

    /// Those in the text of a `/proc/PID/maps`. The `procfs` crate would refuse the whole text over
    /// one path that is not UTF-8.
    pub fn parse_all(maps: &[u8]) -> impl Iterator<Item = Self> {
        let lines = maps.split(|&byte| byte == b'\n');
        lines.filter_map(|line| Self::parse(line, 'x'))
    }

    /// A living process's private mappings of files, whether of code or of data.
    pub fn private_of_process(pid: u32) -> io::Result<Vec<Self>> {
        let maps = fs::read(format!("/proc/{pid}/maps"))?;
        let lines = maps.split(|&byte| byte == b'\n');
        Ok(lines.filter_map(|line| Self::parse(line, 'p')).collect())
    }

    fn parse(line: &[u8], wanted_access: char) -> Option<Self> {
        let (fields, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
        let fields: Vec<&str> = str::from_utf8(fields).ok()?.split_whitespace().collect();
        let [addresses, access, offset, _device, inode] = fields[..] else {
            return None;
        };
        if !access.contains(wanted_access) {
            return None;
        }

        let hex = |field| u64::from_str_radix(field, 16).ok();
        let (start, end) = addresses.split_once('-')?;
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        Some(Self {
            addresses: hex(start)?..hex(end)?,
            offset: hex(offset)?,
            path: OsStr::from_bytes(path).into(),
            inode: inode.parse().ok()?,
        })
    }

    /// A path to the mapped file, even if that is in a container or has been replaced.
    pub fn link_in(&self, pid: u32) -> PathBuf {
        let Range { start, end } = self.addresses;
        format!("/proc/{pid}/map_files/{start:x}-{end:x}").into()
    }

    /// The file that a living process has mapped.
    pub fn open_in(&self, pid: u32) -> Option<File> {
        self.open_under(Some(pid), &[format!("/proc/{pid}/root").into()])
    }

    /// The mapped file, through the process if it still lives, or else from cordon's own root.
    pub fn open(&self, pid: Option<u32>) -> Option<File> {
        let process_root = pid.map(|pid| PathBuf::from(format!("/proc/{pid}/root")));
        let roots: Vec<_> = process_root.into_iter().chain(["/".into()]).collect();
        self.open_under(pid, &roots)
    }

    pub(super) fn open_under(&self, pid: Option<u32>, roots: &[PathBuf]) -> Option<File> {
        let relative = self.path.strip_prefix("/").ok()?;
        let mut paths: Vec<PathBuf> = roots.iter().map(|root| root.join(relative)).collect();
        if let Some(pid) = pid {
            paths.insert(0, self.link_in(pid));
        }
        paths
            .iter()
            .find_map(|path| open_regular(path, |file| self.is_of(file)).ok())
    }

    /// An overlay file system puts its layer's number in the high bits of an inode.
    pub(super) fn is_of(&self, file: &Metadata) -> bool {
        self.inode == 0 || self.inode as u32 == file.ino() as u32
    }
}

impl From<&abi::mapping> for Mapping {
    fn from(record: &abi::mapping) -> Self {
        let names = record.names.get(..record.names_size as usize);
        let mut path = PathBuf::from("/");
        for name in names.unwrap_or_default().split(|&byte| byte == 0).rev() {
            path.push(OsStr::from_bytes(name));
        }
        Self {
            addresses: record.start..record.end,
            offset: record.offset,
            path,
            inode: record.inode,
        }
    }
}
