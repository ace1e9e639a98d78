//! Waits on pipes and on file locks, which any process that has the file open may end.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cordon_model::invariants::{Releasers, Wait};

use super::calls::has_timeout;
use super::peers::{OpenFile, Peers};
use super::task::SleepingCall;
use super::view::ProcessView;

/// A `poll` of more descriptors than this is a server's, and has a socket among them.
const MOST_POLLED: u64 = 64;
const PROCESSES_NAMED: usize = 3;

/// The end of a pipe at which a thread waits.
#[derive(Clone, Copy, PartialEq)]
enum PipeEnd {
    Read,
    Write,
}

/// `None` for a call on anything else.
pub fn wait_of(
    process: &mut ProcessView,
    index: usize,
    call: &SleepingCall,
    peers: &mut Peers,
) -> Option<Wait> {
    let [first, second, ..] = call.arguments;
    let fd = first as u32;
    let lock_commands = [libc::F_SETLKW, libc::F_OFD_SETLKW];
    let ends = match call.number {
        libc::SYS_read | libc::SYS_readv => vec![(fd, PipeEnd::Read)],
        libc::SYS_write | libc::SYS_writev => vec![(fd, PipeEnd::Write)],
        libc::SYS_poll | libc::SYS_ppoll => polled(process, first, second)?,
        libc::SYS_select | libc::SYS_pselect6 => selected(process, call)?,
        libc::SYS_flock => return lock_wait(process, index, fd, peers),
        libc::SYS_fcntl if lock_commands.contains(&(second as i32)) => {
            return lock_wait(process, index, fd, peers);
        }
        _ => return None,
    };
    let wait = pipe_wait(process, index, &ends, peers)?;
    Some(Wait {
        has_timeout: has_timeout(call),
        ..wait
    })
}

/// The file that is the first argument of a call that moves data or waits for a peer.
pub fn file_of(process: &ProcessView, call: &SleepingCall) -> Option<String> {
    const ON_A_FILE: &[i64] = &[
        libc::SYS_read,
        libc::SYS_readv,
        libc::SYS_pread64,
        libc::SYS_write,
        libc::SYS_writev,
        libc::SYS_pwrite64,
        libc::SYS_recvfrom,
        libc::SYS_recvmsg,
        libc::SYS_sendto,
        libc::SYS_sendmsg,
        libc::SYS_connect,
        libc::SYS_accept,
        libc::SYS_accept4,
        libc::SYS_fsync,
        libc::SYS_fdatasync,
        libc::SYS_flock,
        libc::SYS_fcntl,
        libc::SYS_ioctl,
    ];
    if !call.is_64_bit() || !ON_A_FILE.contains(&call.number) {
        return None;
    }
    let link = link_of(process.live_tid, call.arguments[0] as u32)?;
    Some(link.to_string_lossy().into_owned())
}

fn link_of(tid: u32, fd: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{tid}/fd/{fd}")).ok()
}

fn polled(process: &mut ProcessView, array: u64, count: u64) -> Option<Vec<(u32, PipeEnd)>> {
    if !(1..=MOST_POLLED).contains(&count) {
        return None;
    }
    let mut ends = Vec::new();
    for entry in (0..count).map(|index| array + index * size_of::<libc::pollfd>() as u64) {
        let fd = process.memory.read_u32(entry)?;
        let events = process.memory.read_u32(entry + size_of::<u32>() as u64)? as i16;
        let end = match events & libc::POLLOUT {
            0 => PipeEnd::Read,
            _ => PipeEnd::Write,
        };
        // The kernel skips a negative descriptor.
        if fd.cast_signed() >= 0 {
            ends.push((fd, end));
        }
    }
    Some(ends)
}

fn selected(process: &mut ProcessView, call: &SleepingCall) -> Option<Vec<(u32, PipeEnd)>> {
    let [count, readable, writable, exceptional, ..] = call.arguments;
    let count = count as u32;
    if count as usize > libc::FD_SETSIZE {
        return None;
    }
    let mut ends = Vec::new();
    for (set, end) in [
        (readable, PipeEnd::Read),
        (writable, PipeEnd::Write),
        (exceptional, PipeEnd::Read),
    ] {
        if set == 0 {
            continue;
        }
        let bits = process.memory.read(set, count.div_ceil(u8::BITS) as usize);
        for fd in 0..count {
            if bits.get((fd / u8::BITS) as usize)? >> (fd % u8::BITS) & 1 != 0 {
                ends.push((fd, end));
            }
        }
    }
    Some(ends)
}

/// `None` unless each is an unnamed pipe. Anybody may yet open a named one.
fn pipe_wait(
    process: &mut ProcessView,
    index: usize,
    ends: &[(u32, PipeEnd)],
    peers: &mut Peers,
) -> Option<Wait> {
    let mut pipes = Vec::new();
    for &(fd, end) in ends {
        let link = link_of(process.live_tid, fd)?;
        link.to_str().filter(|text| text.starts_with("pipe:["))?;
        pipes.push((link, end));
    }

    let mut others = Vec::new();
    let mut is_within_target = true;
    for (link, end) in &pipes {
        let mut inside = peers.opened_inside(link);
        inside.retain(|file| is_other_end(file, *end));
        others.extend(inside.iter().map(|file| file.pid));
        is_within_target &= !inside.is_empty();
    }
    if is_within_target {
        for (link, end) in &pipes {
            let mut outside = peers.opened_outside(link, process.threads[index].in_call_since);
            outside.retain(|file| is_other_end(file, *end));
            is_within_target &= outside.is_empty();
            others.extend(outside.iter().map(|file| file.pid));
        }
    }
    others.sort_unstable();
    others.dedup();

    let (link, end) = pipes.first()?;
    let name = link.to_string_lossy().into_owned();
    let mut what = match end {
        PipeEnd::Read => format!("data in {name}"),
        PipeEnd::Write => format!("room in {name}"),
    };
    if pipes.len() > 1 {
        what += &format!(" or any of {} more pipes", pipes.len() - 1);
    }
    match &others[..] {
        [] => what += ", whose other end is outside the target",
        _ => what += &format!(", whose other end is open in {}", titles(&others, peers)),
    }

    // Writing to a pipe of one's own is the usual way out of a signal handler.
    process.threads[index].is_open_to_handlers =
        *end == PipeEnd::Read && others.contains(&process.pid);
    let releasers = releasers(others, is_within_target && process.threads[index].is_still);
    Some(Wait {
        name: Some(name),
        ..Wait::described("pipe", what, releasers)
    })
}

/// The link's own permissions show how the file was opened.
fn is_other_end(file: &OpenFile, own_end: PipeEnd) -> bool {
    let wanted = match own_end {
        PipeEnd::Read => libc::S_IWUSR,
        PipeEnd::Write => libc::S_IRUSR,
    };
    let link = fs::symlink_metadata(format!("/proc/{}/fd/{}", file.tid, file.fd));
    link.is_ok_and(|link| link.mode() & wanted != 0)
}

/// `/proc/locks` names only the process that took a lock. One from `flock` belongs to an open file,
/// which children inherit, so the holders are found by their `fdinfo`.
fn lock_wait(process: &ProcessView, index: usize, fd: u32, peers: &mut Peers) -> Option<Wait> {
    let tid = process.live_tid;
    let link = link_of(tid, fd)?;
    let inode = fs::metadata(format!("/proc/{tid}/fd/{fd}")).ok()?.ino();
    let table = fs::read_to_string("/proc/locks").ok()?;
    let obstacles = locks_in_the_way(&table, process.pid, inode);
    let holders_among = |files: Vec<OpenFile>| -> Vec<u32> {
        let holding = files.iter().filter(|file| has_any_lock(file, &obstacles));
        holding.map(|file| file.pid).collect()
    };

    let thread = &process.threads[index];
    let mut holders = holders_among(peers.opened_inside(&link));
    let outside = holders_among(peers.opened_outside(&link, thread.in_call_since));
    let is_within_target = !holders.is_empty() && outside.is_empty();
    holders.extend(outside);
    if holders.is_empty() {
        holders.extend(obstacles.iter().filter_map(|lock| taker_of(lock)));
    }
    holders.sort_unstable();
    holders.dedup();

    let name = Path::to_string_lossy(&link).into_owned();
    let mut what = format!("a lock on {name}");
    if !holders.is_empty() {
        what += &format!(", held by {}", titles(&holders, peers));
    }
    let releasers = releasers(holders, is_within_target && thread.is_still);
    Some(Wait {
        name: Some(name),
        ..Wait::described("file-lock", what, releasers)
    })
}

/// The locks under which `/proc/locks` lists a request of this process for this file. Each is as in
/// `POSIX  ADVISORY  WRITE 12 fe:00:345 0 EOF`.
fn locks_in_the_way(table: &str, pid: u32, inode: u64) -> Vec<&str> {
    let mut obstacles = Vec::new();
    let mut granted = "";
    for (_, entry) in table.lines().filter_map(|line| line.split_once(": ")) {
        let Some(request) = entry.trim_start().strip_prefix("-> ") else {
            granted = entry;
            continue;
        };
        let file = request.split_whitespace().nth(4).unwrap_or_default();
        // A request for an open file's own lock has no pid.
        let may_be_ours = taker_of(request).is_none_or(|taker| taker == pid);
        if may_be_ours && file.ends_with(&format!(":{inode}")) {
            obstacles.push(granted);
        }
    }
    obstacles
}

fn taker_of(lock: &str) -> Option<u32> {
    let pid = lock.split_whitespace().nth(3)?.parse().ok()?;
    (pid != 0).then_some(pid)
}

fn has_any_lock(file: &OpenFile, locks: &[&str]) -> bool {
    let path = format!("/proc/{}/fdinfo/{}", file.tid, file.fd);
    let info = fs::read_to_string(path).unwrap_or_default();
    let mut held = info
        .lines()
        .filter_map(|line| line.strip_prefix("lock:")?.split_once(": "));
    held.any(|(_, lock)| locks.contains(&lock))
}

fn releasers(pids: Vec<u32>, are_all: bool) -> Releasers {
    if are_all {
        Releasers::AnyThreadOf(pids)
    } else {
        Releasers::Outside
    }
}

fn titles(pids: &[u32], peers: &Peers) -> String {
    let named = pids.iter().take(PROCESSES_NAMED);
    let mut titles: Vec<_> = named.map(|&pid| peers.title(pid)).collect();
    if pids.len() > PROCESSES_NAMED {
        titles.push(format!("{} more", pids.len() - PROCESSES_NAMED));
    }
    titles.join(" and ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_behind_the_lock_that_it_is_listed_under() {
        let table = "1: FLOCK  ADVISORY  WRITE 10 fe:00:345 0 EOF\n\
                     1: -> FLOCK  ADVISORY  WRITE 11 fe:00:345 0 EOF\n\
                     1:  -> FLOCK  ADVISORY  WRITE 12 fe:00:345 0 EOF\n\
                     2: POSIX  ADVISORY  READ 13 fe:00:45 0 9\n\
                     2: -> OFDLCK ADVISORY  WRITE -1 fe:00:45 5 5\n";
        let takers = |pid, inode| -> Vec<_> {
            let locks = locks_in_the_way(table, pid, inode).into_iter();
            locks.filter_map(taker_of).collect()
        };
        assert_eq!(takers(12, 345), [10]);
        assert_eq!(takers(12, 45), [13]);
        assert!(takers(13, 345).is_empty());
    }
}
