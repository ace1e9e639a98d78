//! What a listing shows of a call, beyond what the analysis needs.

use serde::{Deserialize, Serialize};

use super::call::{Call, PathBytes};
use super::signature::Arg;

/// The most arguments that a system call takes.
pub const MAX_ARGUMENTS: usize = 6;

/// The arguments of a call that its own fields do not hold. Read them through [`Call::argument`]
/// and [`Call::pointee`]. Positions count from 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    /// As the program passed them.
    pub registers: [Option<u64>; MAX_ARGUMENTS],
    pub pointees: Vec<Pointee>,
    /// A name holds for the thread's later calls too, until another replaces it.
    pub links: Vec<DescriptorLink>,
}

/// A copy of what an argument points to. It is never a buffer of data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pointee {
    pub position: u8,
    /// Taken as the call returned, and not as it began.
    pub is_output: bool,
    /// There was more than this.
    pub is_cut: bool,
    pub bytes: Vec<u8>,
}

/// What a descriptor refers to, in the words of `/proc/PID/fd`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DescriptorLink {
    /// `AT_FDCWD` for the working directory.
    pub fd: i32,
    /// The call made the descriptor, so its arguments had the earlier name.
    pub is_new: bool,
    /// Such as `/etc/passwd` or `pipe:[4026]`. `None` if the descriptor is not open.
    pub target: Option<PathBytes>,
    pub is_deleted: bool,
}

impl Call {
    /// The number that the program passed at `position`, if the trace has it. One that the kernel
    /// takes as an `int` may have anything in its upper half.
    pub fn argument(&self, position: usize) -> Option<u64> {
        if let Some(extras) = &self.extras
            && let Some(&Some(register)) = extras.registers.get(position)
        {
            return Some(register);
        }
        match self.syscall.signature().args.get(position)? {
            Arg::Fd => Some(self.args.fd as u64),
            Arg::Fd2 => Some(self.args.fd2 as u64),
            Arg::Len => Some(self.args.len),
            Arg::Offset => Some(self.args.offset as u64),
            Arg::Flags => Some(self.args.flags),
            _ => None,
        }
    }

    /// The path that the program passed at `position`, if the trace has it.
    pub fn path_at(&self, position: usize) -> Option<&[u8]> {
        match self.syscall.signature().args.get(position)? {
            Arg::Path => self.path.as_deref(),
            Arg::Path2 => self.path2.as_deref(),
            _ => None,
        }
    }

    /// What the argument at `position` pointed to, before the call or after it.
    pub fn pointee(&self, position: usize, is_output: bool) -> Option<&Pointee> {
        let mut pointees = self.extras.as_ref()?.pointees.iter();
        pointees
            .find(|found| usize::from(found.position) == position && found.is_output == is_output)
    }

    pub fn links(&self) -> &[DescriptorLink] {
        self.extras.as_ref().map_or(&[], |extras| &extras.links)
    }
}
