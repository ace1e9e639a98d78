//! The fields at the start of a line, which say whose it is and when it was written.
//!
//! Which fields there are depends on strace's options, so each is recognised by its shape:
//!
//! | field | from | is |
//! |---|---|---|
//! | `[pid 12]`, `12`, `12<sh>` | `-f`, `-Y` | the thread |
//! | `[httpd_t]` | `--secontext` | ignored |
//! | `09:30:00.25`, `1700000000.25`, `0.25` | `-tt`, `-ttt`, `-r` | the time |
//! | `[ 59]`, `[7f3a]`, `(+ 0.25)` | `-n`, `-i`, `-r` with `-t` | ignored |

use memchr::{memchr, memchr2, memmem};

use super::numbers::{SECOND_NS, leading_decimal, seconds_ns, split_digits, whole_decimal};

const MINUTE_NS: u64 = 60 * SECOND_NS;
const HOUR_NS: u64 = 60 * MINUTE_NS;
const DAY_NS: u64 = 24 * HOUR_NS;
/// Linux's largest pid. A larger number is a time since 1970, and a smaller time is relative.
const MAX_PID: u64 = 1 << 22;

/// A line's time, in nanoseconds.
#[derive(Clone, Copy)]
pub enum LineTime {
    Unix(u64),
    OfDay(u64),
    SinceLastLine(u64),
}

/// What the fields of a line say.
#[derive(Default)]
pub struct LinePrefix<'a> {
    pub pid: Option<u32>,
    /// From `-Y`.
    pub comm: Option<&'a [u8]>,
    pub time: Option<LineTime>,
    /// strace would not have written them so, which shows that some are not its own.
    pub is_out_of_order: bool,
    last_field: Option<PrefixField>,
}

/// In the order in which strace writes them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PrefixField {
    Pid,
    Context,
    Time,
    /// There may be several.
    Ignored,
}

/// Gives the prefix, and the rest of the line.
pub fn split_prefix(line: &[u8]) -> (LinePrefix<'_>, &[u8]) {
    let mut prefix = LinePrefix::default();
    let mut rest = line.trim_ascii_start();
    while let Some(closer) = closer_of_field(rest)
        && let Some(end) = end_of_field(closer, rest)
        && let Some(field) = prefix.read_field(&rest[..end], closer)
    {
        let is_late = field != PrefixField::Ignored && prefix.last_field >= Some(field);
        prefix.is_out_of_order |= is_late;
        prefix.last_field = Some(field);
        rest = rest[end + 1..].trim_ascii_start();
    }
    (prefix, rest)
}

/// The byte that would end a field that begins here.
fn closer_of_field(text: &[u8]) -> Option<u8> {
    match text {
        [b'[', ..] => Some(b']'),
        [b'(', b'+', ..] => Some(b')'),
        [b'0'..=b'9', ..] => match split_digits(text) {
            (_, [b'<', ..]) => Some(b'>'),
            _ => Some(b' '),
        },
        _ => None,
    }
}

/// An editor may have turned spaces into a tab.
fn end_of_field(closer: u8, text: &[u8]) -> Option<usize> {
    match closer {
        b' ' => memchr2(b' ', b'\t', text),
        _ => memchr(closer, text),
    }
}

/// A type such as `httpd_t`, alone or among the other parts of an SELinux context.
fn is_security_context(text: &[u8]) -> bool {
    let has_type = text.ends_with(b"_t") || memmem::find(text, b"_t:").is_some();
    has_type && !text.contains(&b' ')
}

impl<'a> LinePrefix<'a> {
    /// `None` if it is not one of strace's fields. `field` lacks its `closer`.
    fn read_field(&mut self, field: &'a [u8], closer: u8) -> Option<PrefixField> {
        if let Some(pid) = field.strip_prefix(b"[pid") {
            self.read_pid(pid.trim_ascii_start());
            return Some(PrefixField::Pid);
        }
        let is_numeric = |byte: &u8| byte.is_ascii_hexdigit() || b" ?+.,".contains(byte);
        match closer {
            b'>' => {
                self.read_pid(field);
                Some(PrefixField::Pid)
            }
            b' ' => self.read_pid_or_time(field),
            _ if field[1..].iter().all(is_numeric) => Some(PrefixField::Ignored),
            _ => is_security_context(field).then_some(PrefixField::Context),
        }
    }

    fn read_pid(&mut self, field: &'a [u8]) {
        let (pid, rest) = split_digits(field);
        self.pid = pid.and_then(|pid| pid.try_into().ok());
        self.comm = rest
            .strip_prefix(b"<")
            .map(|comm| comm.strip_suffix(b">").unwrap_or(comm));
    }

    fn read_pid_or_time(&mut self, field: &[u8]) -> Option<PrefixField> {
        if self.pid.is_none()
            && let Some(pid @ ..=MAX_PID) = whole_decimal(field)
        {
            self.pid = Some(pid as u32);
            return Some(PrefixField::Pid);
        }
        self.time.get_or_insert(line_time(field)?);
        Some(PrefixField::Time)
    }
}

fn line_time(field: &[u8]) -> Option<LineTime> {
    if let [_, _, b':', _, _, b':', seconds @ ..] = field {
        let hours = leading_decimal(field)?;
        let minutes = leading_decimal(&field["HH:".len()..])?;
        let time_ns = seconds_ns(seconds)?.checked_add(hours * HOUR_NS + minutes * MINUTE_NS)?;
        return Some(LineTime::OfDay(time_ns));
    }
    let time_ns = seconds_ns(field)?;
    if time_ns / SECOND_NS > MAX_PID {
        Some(LineTime::Unix(time_ns))
    } else {
        Some(LineTime::SinceLastLine(time_ns))
    }
}

/// Turns the times of one file's lines into times that do not wrap.
#[derive(Clone, Copy, Default)]
pub struct LogClock {
    last_ns: Option<u64>,
}

impl LogClock {
    /// `now_ns` is where a file of relative times starts.
    pub fn advance(&mut self, time: LineTime, now_ns: u64) -> u64 {
        let last_ns = self.last_ns.unwrap_or(now_ns);
        let time_ns = match time {
            LineTime::Unix(time_ns) => time_ns,
            LineTime::SinceLastLine(delay_ns) => last_ns.saturating_add(delay_ns),
            // It is taken to be on whichever day puts it nearest to the last line.
            LineTime::OfDay(time_ns) => {
                let days = last_ns.saturating_add(DAY_NS / 2).saturating_sub(time_ns) / DAY_NS;
                time_ns.saturating_add(days * DAY_NS)
            }
        };
        self.last_ns = Some(time_ns);
        time_ns
    }

    /// 0 for a line that has none.
    pub fn absolute_time(mut self, line: &[u8]) -> u64 {
        let (prefix, _) = split_prefix(line);
        match prefix.time {
            None | Some(LineTime::SinceLastLine(_)) => 0,
            Some(time) => self.advance(time, 0),
        }
    }
}
