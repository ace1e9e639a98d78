//! From the `timespec` or `timeval` that a call was given, to how long it was prepared to wait.

use cordon_model::{Arg, Call, NS_PER_SECOND, NS_PER_US, Op, Timeout};
use nix::time::ClockId;

use crate::core::clock::{host_time_ns, monotonic_ns};

/// A deadline was worked out some moments before its call, so finer digits are noise.
const DEADLINE_DIGITS: u32 = 3;

/// How far the clocks that a deadline can be on are ahead of the monotonic one.
#[derive(Clone, Copy, Default)]
pub struct ClockOffsets {
    realtime_ns: Option<i64>,
    boottime_ns: Option<i64>,
    tai_ns: Option<i64>,
}

impl ClockOffsets {
    pub fn now() -> Self {
        Self {
            realtime_ns: offset_of(ClockId::CLOCK_REALTIME),
            boottime_ns: offset_of(ClockId::CLOCK_BOOTTIME),
            tai_ns: offset_of(ClockId::CLOCK_TAI),
        }
    }
}

/// Takes the closest of a few readings, since cordon may be preempted in the middle of one.
fn offset_of(clock: ClockId) -> Option<i64> {
    let read = || {
        let time_ns = host_time_ns(clock)? as i64;
        Some(time_ns - monotonic_ns() as i64)
    };
    read().max(read())
}

/// What the clocks of a thread read as it entered a call.
#[derive(Clone, Copy)]
pub struct EntryTime {
    pub monotonic_ns: u64,
    pub offsets: ClockOffsets,
    /// A time namespace moves the monotonic and boot clocks, by an amount that is not known here.
    pub is_shifted: bool,
}

impl EntryTime {
    fn on(&self, clock: libc::clockid_t) -> Option<u64> {
        let offset_ns = match clock {
            libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_ALARM => self.offsets.realtime_ns,
            libc::CLOCK_TAI => self.offsets.tai_ns,
            _ if self.is_shifted => None,
            libc::CLOCK_MONOTONIC => Some(0),
            libc::CLOCK_BOOTTIME | libc::CLOCK_BOOTTIME_ALARM => self.offsets.boottime_ns,
            _ => None,
        };
        self.monotonic_ns.checked_add_signed(offset_ns?)
    }
}

/// The timeout of a call that was given a null pointer for one.
pub fn without_limit(call: &Call) -> Option<Timeout> {
    let waits = match call.syscall.signature().op {
        Op::Futex => matches!(
            futex_command(call),
            libc::FUTEX_WAIT
                | libc::FUTEX_WAIT_BITSET
                | libc::FUTEX_WAIT_REQUEUE_PI
                | libc::FUTEX_LOCK_PI
                | libc::FUTEX_LOCK_PI2
        ),
        Op::Sleep => false,
        _ => true,
    };
    waits.then_some(Timeout::Never)
}

/// `None` if the kernel would refuse the time, or it is a deadline on a clock that is not known.
pub fn decode(call: &Call, arg: Arg, bytes: &[u8], entry: &EntryTime) -> Option<Timeout> {
    let (seconds, fraction) = bytes.split_at(bytes.len() / 2);
    let seconds = match *seconds {
        [a, b, c, d] => i32::from_ne_bytes([a, b, c, d]).into(),
        _ => i64::from_ne_bytes(seconds.try_into().ok()?),
    };
    // A valid fraction fits in 32 bits, and a 32-bit program may leave anything in the others.
    let fraction = u64::from(u32::from_ne_bytes(*fraction.first_chunk()?));
    let fraction_ns = match arg {
        Arg::Timeval => fraction * NS_PER_US,
        _ if fraction < NS_PER_SECOND => fraction,
        _ => return None,
    };
    let whole_ns = u64::try_from(seconds).ok()?.saturating_mul(NS_PER_SECOND);
    let time_ns = whole_ns.saturating_add(fraction_ns);
    // The kernel's own times end here, after 292 years.
    if time_ns >= i64::MAX as u64 {
        return Some(Timeout::Never);
    }
    Some(Timeout::After(match deadline_clock(call) {
        Some(clock) => rounded(time_ns.saturating_sub(entry.on(clock)?)),
        None => time_ns,
    }))
}

fn futex_command(call: &Call) -> i32 {
    call.args.flags as i32 & libc::FUTEX_CMD_MASK
}

/// `None` if the call takes a length of time, and not a deadline.
fn deadline_clock(call: &Call) -> Option<libc::clockid_t> {
    let flags = call.args.flags as i32;
    match call.syscall.signature().op {
        Op::Sleep if flags & libc::TIMER_ABSTIME != 0 => Some(call.args.fd2),
        Op::Futex => match futex_command(call) {
            libc::FUTEX_WAIT => None,
            libc::FUTEX_LOCK_PI => Some(libc::CLOCK_REALTIME),
            _ if flags & libc::FUTEX_CLOCK_REALTIME != 0 => Some(libc::CLOCK_REALTIME),
            _ => Some(libc::CLOCK_MONOTONIC),
        },
        _ => None,
    }
}

fn rounded(length_ns: u64) -> u64 {
    let digits = length_ns.checked_ilog10().map_or(0, |log| log + 1);
    let step = 10u64.pow(digits.saturating_sub(DEADLINE_DIGITS));
    (length_ns + step / 2) / step * step
}
