//! A call's blocked time as one small number.
//!
//! In a server that answers one request at a time, every other call sleeps, and the exact time
//! would add two or three bytes of noise to each. But the duration is known, and is nearly all
//! asleep or nearly all awake. So only the smaller part is kept, and roughly. The
//! lowest bit of the code says which part that is, and the rest is a small floating-point number.

/// The finest step, as a power of two: 256 ns is less than any switch of threads takes.
const UNIT_BITS: u32 = 8;
/// Beside the leading one. This keeps a part to within a sixteenth of itself.
const MANTISSA_BITS: u32 = 3;
/// The step stops growing at 33 µs. A call with a longer part is too rare for its bytes to matter.
const MAX_EXPONENT: u32 = 7;
const IS_AWAKE_PART: u64 = 1;

/// The time of a call that has no duration is kept as it is.
pub fn encode(blocked_ns: u64, duration_ns: Option<u64>) -> u64 {
    let Some(duration_ns) = duration_ns else {
        return blocked_ns;
    };
    let awake_ns = duration_ns.saturating_sub(blocked_ns);
    if awake_ns < blocked_ns {
        to_float(awake_ns) << 1 | IS_AWAKE_PART
    } else {
        to_float(blocked_ns) << 1
    }
}

/// It is never more than the duration, whatever the code.
pub fn decode(code: u64, duration_ns: Option<u64>) -> u64 {
    let Some(duration_ns) = duration_ns else {
        return code;
    };
    let part_ns = from_float(code >> 1).min(duration_ns);
    if code & IS_AWAKE_PART != 0 {
        duration_ns - part_ns
    } else {
        part_ns
    }
}

/// Rounds to the nearest, so that sums are not biased. A mantissa that rounds up carries into the
/// exponent.
fn to_float(time_ns: u64) -> u64 {
    let magnitude = time_ns.checked_ilog2().unwrap_or(0);
    let exponent = magnitude.saturating_sub(UNIT_BITS + MANTISSA_BITS);
    let exponent = exponent.min(MAX_EXPONENT);
    let half_steps = time_ns >> (exponent + UNIT_BITS - 1);
    (u64::from(exponent) << MANTISSA_BITS) + half_steps.div_ceil(2)
}

fn from_float(float: u64) -> u64 {
    let exponent = (float >> MANTISSA_BITS).saturating_sub(1);
    let exponent = exponent.min(MAX_EXPONENT.into());
    let steps = float - (exponent << MANTISSA_BITS);
    steps.saturating_mul(1 << (exponent + u64::from(UNIT_BITS)))
}
