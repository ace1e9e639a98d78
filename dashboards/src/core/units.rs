//! Numbers as people read them.

use bytesize::ByteSize;
pub use cordon_model::time_text as time;

/// Stands for a value that was not measured, which is not the same as 0.
pub const UNKNOWN: &str = "-";

const BITS_PER_BYTE: f64 = 8.0;
const SI_PREFIXES: [(f64, &str); 4] = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
/// At three figures, a value from this share of a power of ten is rounded up to it.
const ROUNDS_UP: f64 = 0.9995;

/// Shows a value, or [`UNKNOWN`].
pub fn known<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| UNKNOWN.into(), show)
}

/// For a total whose 0 is not worth showing.
pub fn nonzero(value: impl Into<Option<u64>>) -> Option<u64> {
    value.into().filter(|value| *value > 0)
}

pub fn count(value: u64) -> String {
    value.to_string()
}

/// Such as `2:05`, or `26:02:05`.
pub fn clock_time(all_seconds: u64) -> String {
    let hours = all_seconds / 3600;
    let minutes = all_seconds / 60 % 60;
    let seconds = all_seconds % 60;
    if hours == 0 {
        format!("{minutes}:{seconds:02}")
    } else {
        format!("{hours}:{minutes:02}:{seconds:02}")
    }
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

pub fn byte_rate(bytes_per_second: f64) -> String {
    format!("{}/s", size(bytes_per_second as u64))
}

/// In the SI's steps, as links and policies give it.
pub fn bit_rate(bytes_per_second: f64) -> String {
    format!("{}bit/s", scaled(bytes_per_second * BITS_PER_BYTE, " "))
}

pub fn rate(per_second: f64) -> String {
    format!("{per_second:.0}")
}

/// `part` as a percentage of `whole`.
pub fn share(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// A fraction from 0 to 1 as a percentage.
pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

/// The same in whole numbers, for a sentence.
pub fn rough_percent(fraction: f64) -> String {
    format!("{:.0}%", 100.0 * fraction)
}

/// Three figures and an SI prefix, with `gap` between.
pub fn scaled(value: f64, gap: &str) -> String {
    let step = SI_PREFIXES
        .into_iter()
        .find(|(factor, _)| value >= factor * ROUNDS_UP);
    let Some((factor, prefix)) = step else {
        return format!("{value:.0}{gap}");
    };

    let figures = value / factor;
    let decimals = match figures {
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{figures:.decimals$}{gap}{prefix}")
}
