//! The time at the start of a line.

use std::io::Write;

use cordon_model::{NS_PER_SECOND, NS_PER_US};

use crate::syscalls::notation::local_time;

/// strace pads the seconds of `-r` to this.
const RELATIVE_WIDTH: usize = 6;

/// strace's `-t`, `-tt`, `-ttt` and `-r`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockStyle {
    Seconds,
    Microseconds,
    Unix,
    SinceLastLine,
}

/// Writes the times of a run's lines.
#[derive(Default)]
pub(super) struct LineClock {
    pub started_unix_ns: u64,
    last_line_ns: Option<u64>,
    /// The local time of day in this second since 1970, which many lines share.
    second: Option<u64>,
    time_of_day: String,
}

impl LineClock {
    pub fn write(&mut self, line: &mut Vec<u8>, style: ClockStyle, time_ns: u64) {
        let unix_ns = self.started_unix_ns.saturating_add(time_ns);
        match style {
            ClockStyle::Seconds => line.extend(self.time_of_day(unix_ns)),
            ClockStyle::Microseconds => {
                line.extend(self.time_of_day(unix_ns));
                write_fraction(line, unix_ns);
            }
            ClockStyle::Unix => write_seconds(line, unix_ns, 0),
            ClockStyle::SinceLastLine => {
                let last_ns = self.last_line_ns.unwrap_or(unix_ns);
                self.last_line_ns = Some(last_ns.max(unix_ns));
                write_seconds(line, unix_ns.saturating_sub(last_ns), RELATIVE_WIDTH);
            }
        }
        line.push(b' ');
    }

    fn time_of_day(&mut self, unix_ns: u64) -> &[u8] {
        let second = unix_ns / NS_PER_SECOND;
        if self.second.replace(second) != Some(second)
            && let Some(local) = local_time(second as i64)
        {
            self.time_of_day = format!(
                "{:02}:{:02}:{:02}",
                local.tm_hour, local.tm_min, local.tm_sec
            );
        }
        self.time_of_day.as_bytes()
    }
}

/// To the microsecond.
pub(super) fn write_seconds(line: &mut Vec<u8>, ns: u64, width: usize) {
    let _ = write!(line, "{:width$}", ns / NS_PER_SECOND);
    write_fraction(line, ns);
}

fn write_fraction(line: &mut Vec<u8>, ns: u64) {
    let _ = write!(line, ".{:06}", ns % NS_PER_SECOND / NS_PER_US);
}
