//! How long a call was prepared to wait.
//!
//! Some calls take a deadline instead. A log shows how far off that was only if it has the deadline's
//! clock, as `-ttt` has the time of day, or if the call lasted until then and `-T` timed it.

use cordon_model::{Arg, Call, Op, Timeout};
use libc::{
    CLOCK_REALTIME, ETIMEDOUT, FUTEX_CLOCK_REALTIME, FUTEX_CMD_MASK, FUTEX_LOCK_PI, FUTEX_LOCK_PI2,
    FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAIT_REQUEUE_PI, TIMER_ABSTIME,
};

use super::marks::TIME_TO_DEADLINE;
use super::numbers::{SECOND_NS, leading_decimal, seconds_ns};
use super::syntax::Items;

const MICROSECOND_NS: u64 = 1000;

/// What a time among a call's arguments is counted from.
enum DeadlineOrigin {
    StartOfCall,
    UnixEpoch,
    /// That of a clock that no log has, such as the boot.
    Unknown,
}

/// `call` has its result, and the arguments before this one.
pub fn timeout(call: &Call, arg: Arg, value: &[u8], unix_start_ns: Option<u64>) -> Option<Timeout> {
    let op = call.syscall.signature().op;
    let origin = origin(call, op)?;
    if value == b"NULL" {
        return Some(Timeout::Never);
    }
    if let Some(timeout_ns) = time_to_deadline_ns(value) {
        return Some(Timeout::After(timeout_ns));
    }
    let time_ns = time_ns(arg, value)?;
    let has_expired = match op {
        Op::Sleep => call.result == Some(0),
        _ => call.errno() == Some(ETIMEDOUT),
    };
    let timeout_ns = match (origin, unix_start_ns) {
        (DeadlineOrigin::StartOfCall, _) => time_ns,
        (DeadlineOrigin::UnixEpoch, Some(start_ns)) => time_ns.saturating_sub(start_ns),
        _ => call.duration_ns.filter(|_| has_expired)?,
    };
    Some(Timeout::After(timeout_ns))
}

/// `None` for a futex operation that does not wait.
fn origin(call: &Call, op: Op) -> Option<DeadlineOrigin> {
    let flags = call.args.flags as i32;
    let is_time_of_day = match op {
        Op::Sleep if flags & TIMER_ABSTIME != 0 => call.args.fd2 == CLOCK_REALTIME,
        Op::Futex => match flags & FUTEX_CMD_MASK {
            FUTEX_WAIT => return Some(DeadlineOrigin::StartOfCall),
            FUTEX_LOCK_PI => true,
            FUTEX_WAIT_BITSET | FUTEX_WAIT_REQUEUE_PI | FUTEX_LOCK_PI2 => {
                flags & FUTEX_CLOCK_REALTIME != 0
            }
            _ => return None,
        },
        _ => return Some(DeadlineOrigin::StartOfCall),
    };
    Some(if is_time_of_day {
        DeadlineOrigin::UnixEpoch
    } else {
        DeadlineOrigin::Unknown
    })
}

/// From a structure such as `{tv_sec=1, tv_nsec=500}`, or `{1, 500}` in old versions of strace.
fn time_ns(arg: Arg, value: &[u8]) -> Option<u64> {
    let mut fields = Items::inside(value).map(|field| leading_decimal(field.value));
    let seconds = fields.next()??;
    let fraction = fields.next()??;
    let unit_ns = if arg == Arg::Timeval {
        MICROSECOND_NS
    } else {
        1
    };
    let seconds_ns = seconds.saturating_mul(SECOND_NS);
    Some(seconds_ns.saturating_add(fraction.saturating_mul(unit_ns)))
}

/// From `0x7ffc5e10 /* in 0.250000000 s */`, which a replayed recording has.
fn time_to_deadline_ns(value: &[u8]) -> Option<u64> {
    let value = value.strip_suffix(b" s */")?;
    let comment = &value[memchr::memchr(b' ', value)?..];
    seconds_ns(comment.strip_prefix(TIME_TO_DEADLINE.as_bytes())?)
}
