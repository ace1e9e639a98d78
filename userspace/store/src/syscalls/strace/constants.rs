//! Numbers for the names of calls and errors. Going by name makes every architecture's log alike.

use std::sync::LazyLock;

use cordon_model::{Syscall, errno_name};
use rustc_hash::FxHashMap;

use super::numbers::number;

pub type ByName<T> = LazyLock<FxHashMap<&'static [u8], T>>;

/// For an error that x86-64 lacks.
const OTHER_ERRNO: i64 = 4095;
/// Every error that has a name is below this.
const NAMED_ERRNOS: i32 = 1024;

/// Spellings of old versions of strace, and of other architectures.
const ALIASES: [(&str, &str); 5] = [
    ("pread", "pread64"),
    ("pwrite", "pwrite64"),
    ("fstatat", "newfstatat"),
    ("_exit", "exit"),
    ("umount", "umount2"),
];

pub fn syscall_named(name: &[u8]) -> Option<Syscall> {
    static CALLS: ByName<Syscall> = LazyLock::new(|| {
        let names = (0..Syscall::IDS as u16)
            .filter_map(|id| Syscall(id).known_name())
            .map(|name| (name, name));
        ALIASES
            .into_iter()
            .chain(names)
            .filter_map(|(name, same)| Some((name.as_bytes(), Syscall::named(same)?)))
            .collect()
    });
    if let Some(&syscall) = CALLS.get(name) {
        return Some(syscall);
    }
    let unnamed = number(name.strip_prefix(b"syscall_")?)?;
    Some(Syscall::numbered(unnamed as u64))
}

pub fn errno_named(name: &[u8]) -> i64 {
    static ERRNOS: ByName<i64> = LazyLock::new(|| {
        (1..NAMED_ERRNOS)
            .filter_map(|errno| Some((errno_name(errno)?.as_bytes(), errno.into())))
            .collect()
    });
    if let Some(code) = name.strip_prefix(b"ERRNO_").and_then(number) {
        return code.clamp(1, OTHER_ERRNO);
    }
    let name: &[u8] = match name {
        b"EWOULDBLOCK" => b"EAGAIN",
        _ => name,
    };
    ERRNOS.get(name).copied().unwrap_or(OTHER_ERRNO)
}
