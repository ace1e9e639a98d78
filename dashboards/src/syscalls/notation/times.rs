//! Times and timers.

use std::io::Write;
use std::mem::MaybeUninit;

use cordon_model::{NS_PER_SECOND, NS_PER_US};
use cordon_store::strace::marks::TIME_TO_DEADLINE;
use nix::libc;

use super::text::{Fields, Notate};

/// `USER_HZ`.
const TICKS_PER_SECOND: u64 = 100;
/// Of a `struct timespec` or a `struct timeval`.
const TIME_BYTES: usize = 16;

pub(super) fn write_timespec(line: &mut Vec<u8>, time: Fields) {
    write_time(line, time.i64(0), "tv_nsec", time.u64(8));
}

pub(super) fn write_timeval(line: &mut Vec<u8>, time: Fields) {
    write_time(line, time.i64(0), "tv_usec", time.u64(8));
}

pub(super) fn write_as_timespec(line: &mut Vec<u8>, ns: u64) {
    write_time(
        line,
        (ns / NS_PER_SECOND) as i64,
        "tv_nsec",
        ns % NS_PER_SECOND,
    );
}

pub(super) fn write_as_timeval(line: &mut Vec<u8>, ns: u64) {
    write_time(
        line,
        (ns / NS_PER_SECOND) as i64,
        "tv_usec",
        ns % NS_PER_SECOND / NS_PER_US,
    );
}

fn write_time(line: &mut Vec<u8>, seconds: i64, fraction_name: &str, fraction: u64) {
    line.text("{tv_sec=").decimal(seconds);
    line.text(", ")
        .text(fraction_name)
        .text("=")
        .decimal(fraction)
        .text("}");
}

/// A recording keeps how far off a deadline was, and not the deadline.
pub(super) fn write_time_to_deadline(line: &mut Vec<u8>, ns: u64) {
    let _ = write!(
        line,
        "{TIME_TO_DEADLINE}{}.{:09} s */",
        ns / NS_PER_SECOND,
        ns % NS_PER_SECOND
    );
}

pub(super) fn write_timer(line: &mut Vec<u8>, timer: Fields, write: fn(&mut Vec<u8>, Fields)) {
    write(line.text("{it_interval="), timer);
    write(line.text(", it_value="), timer.from(TIME_BYTES));
    line.text("}");
}

pub(super) fn write_timezone(line: &mut Vec<u8>, zone: Fields) {
    line.text("{tz_minuteswest=").decimal(zone.i32(0));
    line.text(", tz_dsttime=").decimal(zone.i32(4)).text("}");
}

pub(super) fn write_ticks(line: &mut Vec<u8>, ticks: u64) {
    line.decimal(ticks);
    if ticks != 0 {
        let _ = write!(
            line,
            " /* {}.{:02} s */",
            ticks / TICKS_PER_SECOND,
            ticks % TICKS_PER_SECOND
        );
    }
}

pub(super) fn write_file_timespecs(line: &mut Vec<u8>, times: Fields) {
    line.array(
        [times, times.from(TIME_BYTES)],
        false,
        |line, time| match time.i64(8) {
            libc::UTIME_NOW => _ = line.text("UTIME_NOW"),
            libc::UTIME_OMIT => _ = line.text("UTIME_OMIT"),
            _ => {
                write_timespec(line, time);
                write_date_comment(line, time, 9);
            }
        },
    );
}

pub(super) fn write_file_timevals(line: &mut Vec<u8>, times: Fields) {
    line.array([times, times.from(TIME_BYTES)], false, |line, time| {
        write_timeval(line, time);
        write_date_comment(line, time, 6);
    });
}

/// In the reader's time zone.
fn write_date_comment(line: &mut Vec<u8>, time: Fields, fraction_digits: usize) {
    let (seconds, fraction) = (time.i64(0), time.u64(8));
    let Some(date) = local_time(seconds).filter(|_| seconds != 0 || fraction != 0) else {
        return;
    };
    let year = i64::from(date.tm_year) + 1900;
    let _ = write!(
        line,
        " /* {year}-{:02}-{:02}",
        date.tm_mon + 1,
        date.tm_mday
    );
    let _ = write!(
        line,
        "T{:02}:{:02}:{:02}",
        date.tm_hour, date.tm_min, date.tm_sec
    );
    if fraction != 0 {
        let _ = write!(line, ".{fraction:0fraction_digits$}");
    }
    let sign = if date.tm_gmtoff < 0 { '-' } else { '+' };
    let minutes = date.tm_gmtoff.abs() / 60;
    let _ = write!(line, "{sign}{:02}{:02} */", minutes / 60, minutes % 60);
}

/// `None` if the year is too large.
pub(in crate::syscalls) fn local_time(unix_seconds: i64) -> Option<libc::tm> {
    let mut local = MaybeUninit::uninit();
    // SAFETY: both pointers are valid for the call, which returns null or else the filled `local`.
    unsafe {
        libc::localtime_r(&unix_seconds, local.as_mut_ptr())
            .as_ref()
            .copied()
    }
}
