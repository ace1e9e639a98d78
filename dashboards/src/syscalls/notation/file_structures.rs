//! The structures of calls on files and terminals. The numbers are the offsets of their fields.

use cordon_model::syscalls::parameters::Structure;
use cordon_store::strace::names::files::*;
use nix::libc;

use super::DescriptorNames;
use super::arguments::is_device;
use super::constants::{write_device, write_file_mode};
use super::text::{Fields, Notate};

pub(super) fn write_open_how(line: &mut Vec<u8>, how: Fields) {
    line.text("{flags=").named(&OPEN_FLAGS, how.u64(0));
    if how.u64(8) != 0 || how.i32(0) & libc::O_CREAT != 0 {
        line.text(", mode=").permissions(how.u64(8));
    }
    line.text(", resolve=")
        .named(&RESOLVE_FLAGS, how.u64(16))
        .text("}");
}

pub(super) fn write_stat(line: &mut Vec<u8>, stat: Fields) {
    let mode = stat.u32(24);
    write_file_mode(line.text("{st_mode="), mode);
    if is_device(mode) {
        write_device(line.text(", st_rdev="), stat.u64(40));
    } else {
        line.text(", st_size=").decimal(stat.u64(48));
    }
    line.text(", ...}");
}

pub(super) fn write_statx(line: &mut Vec<u8>, statx: Fields) {
    let mask = statx.u32(0);
    line.text("{stx_mask=").named(&STATX_MASK, mask);
    line.text(", stx_attributes=")
        .named(&STATX_ATTRIBUTES, statx.u64(8));
    if mask & (libc::STATX_TYPE | libc::STATX_MODE) != 0 {
        write_file_mode(line.text(", stx_mode="), statx.u16(28).into());
    }
    if mask & libc::STATX_SIZE != 0 {
        line.text(", stx_size=").decimal(statx.u64(40));
    }
    line.text(", ...}");
}

pub(super) fn write_statfs(line: &mut Vec<u8>, statfs: Fields) {
    line.text("{f_type=").named(&FILE_SYSTEM, statfs.u64(0));
    let counts = [
        "f_bsize", "f_blocks", "f_bfree", "f_bavail", "f_files", "f_ffree",
    ];
    write_longs(line, &counts, statfs.from(8));
    line.text(", f_fsid={val=[")
        .hex(statfs.u32(56))
        .text(", ")
        .hex(statfs.u32(60))
        .text("]}");
    write_longs(line, &["f_namelen", "f_frsize"], statfs.from(64));
    line.text(", f_flags=")
        .named(&STATFS_FLAGS, statfs.u64(80))
        .text("}");
}

/// Further fields of a structure, which lie side by side.
pub(super) fn write_longs(line: &mut Vec<u8>, names: &[&str], fields: Fields) {
    for (name, field) in names
        .iter()
        .zip(fields.items(Structure::LongInteger.bytes()))
    {
        line.text(", ").text(name).text("=").decimal(field.u64(0));
    }
}

pub(super) fn write_flock(line: &mut Vec<u8>, lock: Fields, has_owner: bool) {
    line.text("{l_type=").named(&LEASE_TYPE, lock.u16(0));
    line.text(", l_whence=").named(&WHENCE, lock.u16(2));
    line.text(", l_start=").decimal(lock.i64(8));
    line.text(", l_len=").decimal(lock.i64(16));
    if has_owner {
        line.text(", l_pid=").decimal(lock.i32(24));
    }
    line.text("}");
}

/// `filled` is how much a read put into them all.
pub(super) fn write_iovecs(line: &mut Vec<u8>, iovecs: Fields, is_cut: bool, filled: Option<u64>) {
    let mut left = filled.unwrap_or(u64::MAX);
    line.array(
        iovecs.items(Structure::Iovec.bytes()),
        is_cut,
        |line, iovec| {
            let length = iovec.u64(8);
            line.text("{iov_base=");
            match iovec.u64(0) {
                0 => line.text("NULL"),
                _ => line.data(length.min(left)),
            };
            line.text(", iov_len=").decimal(length).text("}");
            left = left.saturating_sub(length);
        },
    );
}

pub(super) fn write_poll_request(line: &mut Vec<u8>, entry: Fields, names: &dyn DescriptorNames) {
    let fd = entry.i32(0);
    line.text("{fd=").descriptor(fd, names.before(fd));
    if fd >= 0 {
        line.text(", events=").named(&POLL_EVENTS, entry.u16(4));
    }
    line.text("}");
}

/// The entries that have something to report.
pub(super) fn write_poll_answers(line: &mut Vec<u8>, entries: Fields, is_cut: bool) {
    let ready = entries
        .items(Structure::PollFd.bytes())
        .filter(|entry| entry.u16(6) != 0);
    line.array(ready, is_cut, |line, entry| {
        line.text("{fd=").decimal(entry.i32(0));
        line.text(", revents=")
            .named(&POLL_EVENTS, entry.u16(6))
            .text("}");
    });
}

pub(super) fn write_epoll_event(line: &mut Vec<u8>, event: Fields) {
    line.text("{events=").named(&EPOLL_EVENTS, event.u32(0));
    line.text(", data={u32=").decimal(event.u32(4));
    line.text(", u64=").decimal(event.u64(4)).text("}}");
}

pub(super) fn write_termios(line: &mut Vec<u8>, termios: Fields) {
    const DELAYS: [(&str, libc::tcflag_t); 6] = [
        ("NL", libc::NLDLY),
        ("CR", libc::CRDLY),
        ("TAB", libc::TABDLY),
        ("BS", libc::BSDLY),
        ("VT", libc::VTDLY),
        ("FF", libc::FFDLY),
    ];
    line.text("{c_iflag=")
        .named(&TERMINAL_INPUT, termios.u32(0))
        .text(", c_oflag=");
    let mut output = termios.u32(4);
    for (name, mask) in DELAYS {
        line.text(name)
            .decimal((output & mask) >> mask.trailing_zeros())
            .text("|");
        output &= !mask;
    }
    line.named(&TERMINAL_OUTPUT, output);
    let control = termios.u32(8);
    line.text(", c_cflag=")
        .named(&TERMINAL_SPEED, control & libc::CBAUD);
    line.text("|")
        .named(&TERMINAL_CONTROL, control & !libc::CBAUD);
    line.text(", c_lflag=")
        .named(&TERMINAL_LOCAL, termios.u32(12))
        .text(", ...}");
}

pub(super) fn write_winsize(line: &mut Vec<u8>, size: Fields) {
    line.text("{ws_row=").decimal(size.u16(0));
    line.text(", ws_col=").decimal(size.u16(2));
    line.text(", ws_xpixel=").decimal(size.u16(4));
    line.text(", ws_ypixel=").decimal(size.u16(6)).text("}");
}
