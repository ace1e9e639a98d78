//! The structures of calls on processes and the machine. The numbers are the offsets of their
//! fields.

use cordon_store::strace::names::processes::CAPABILITY;
use cordon_store::strace::names::system::SEMAPHORE_FLAGS;

use super::file_structures::write_longs;
use super::text::{Fields, Notate};
use super::times::{write_ticks, write_timeval};

const CAPABILITY_VERSIONS: [u32; 3] = [0x1998_0330, 0x2007_1026, 0x2008_0522];

pub(super) fn write_rlimit(line: &mut Vec<u8>, limits: Fields) {
    write_limit(line.text("{rlim_cur="), limits.u64(0));
    write_limit(line.text(", rlim_max="), limits.u64(8));
    line.text("}");
}

fn write_limit(line: &mut Vec<u8>, limit: u64) {
    match limit {
        u64::MAX => line.text("RLIM64_INFINITY"),
        1025.. if limit.is_multiple_of(1024) => line.decimal(limit / 1024).text("*1024"),
        _ => line.decimal(limit),
    };
}

pub(super) fn write_rusage(line: &mut Vec<u8>, usage: Fields) {
    write_timeval(line.text("{ru_utime="), usage);
    write_timeval(line.text(", ru_stime="), usage.from(16));
    line.text(", ...}");
}

pub(super) fn write_tms(line: &mut Vec<u8>, times: Fields) {
    write_ticks(line.text("{tms_utime="), times.u64(0));
    write_ticks(line.text(", tms_stime="), times.u64(8));
    write_ticks(line.text(", tms_cutime="), times.u64(16));
    write_ticks(line.text(", tms_cstime="), times.u64(24));
    line.text("}");
}

pub(super) fn write_sysinfo(line: &mut Vec<u8>, info: Fields) {
    line.text("{uptime=").decimal(info.u64(0)).text(", loads=");
    line.array([8, 16, 24], false, |line, offset| {
        line.decimal(info.u64(offset));
    });
    let memory = [
        "totalram",
        "freeram",
        "sharedram",
        "bufferram",
        "totalswap",
        "freeswap",
    ];
    write_longs(line, &memory, info.from(32));
    line.text(", procs=").decimal(info.u16(80));
    write_longs(line, &["totalhigh", "freehigh"], info.from(88));
    line.text(", mem_unit=").decimal(info.u32(104)).text("}");
}

pub(super) fn write_utsname(line: &mut Vec<u8>, names: Fields) {
    line.text("{sysname=").quoted(names.string(0));
    line.text(", nodename=")
        .quoted(names.string(65))
        .text(", ...}");
}

pub(super) fn write_capability_header(line: &mut Vec<u8>, header: Fields) {
    let version = header.u32(0);
    line.text("{version=");
    match CAPABILITY_VERSIONS
        .iter()
        .position(|&known| known == version)
    {
        Some(index) => line.text("_LINUX_CAPABILITY_VERSION_").decimal(index + 1),
        None => line
            .hex(version)
            .text(" /* _LINUX_CAPABILITY_VERSION_??? */"),
    };
    line.text(", pid=").decimal(header.i32(4)).text("}");
}

/// The low words of the three sets come first, and then the high ones.
pub(super) fn write_capability_sets(line: &mut Vec<u8>, sets: Fields) {
    for (label, offset) in [
        ("{effective=", 0),
        (", permitted=", 4),
        (", inheritable=", 8),
    ] {
        line.text(label);
        let words = [sets.bytes::<4>(offset), sets.bytes(offset + 12)];
        let mut separator = "";
        for capability in Fields(words.as_flattened()).set_bits() {
            line.text(separator)
                .text("1<<")
                .named(&CAPABILITY, capability as u64);
            separator = "|";
        }
        if separator.is_empty() {
            line.text("0");
        }
    }
    line.text("}");
}

pub(super) fn write_sembuf(line: &mut Vec<u8>, operation: Fields) {
    line.text("{sem_num=").decimal(operation.u16(0));
    line.text(", sem_op=").decimal(operation.u16(2) as i16);
    line.text(", sem_flg=")
        .named(&SEMAPHORE_FLAGS, operation.u16(4))
        .text("}");
}
