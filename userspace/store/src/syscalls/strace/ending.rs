//! What follows a call's arguments: its result and duration, or a mark that it is unfinished.

use memchr::{memchr, memrchr, memrchr_iter};

use super::constants::errno_named;
use super::numbers::{leading_decimal, number, seconds_ns, split_digits};
use super::syntax::split_name;

const UNFINISHED_MARKS: &[&[u8]] = &[b"<unfinished", b"<detached", b"<pid changed"];

/// How a call's line ends.
pub enum CallEnding {
    Returned(Returned),
    Unfinished,
}

/// All are unknown where the result is `?`.
#[derive(Clone, Copy, Default)]
pub struct Returned {
    pub result: Option<i64>,
    pub duration_ns: Option<u64>,
    /// For a result that is a pid of another namespace: the id that the log's lines have for it.
    pub translated_pid: Option<u32>,
}

impl Returned {
    /// The id in the log of the child that a `clone` returned.
    pub fn child(&self) -> Option<u32> {
        let returned = u32::try_from(self.result?).ok().filter(|&pid| pid > 0)?;
        Some(self.translated_pid.unwrap_or(returned))
    }
}

/// Splits a call's arguments from how it ended. `None` if the line stops short of that.
pub fn split_ending(text: &[u8]) -> Option<(&[u8], CallEnding)> {
    if text.ends_with(b" ...>") {
        let (arguments, mark) = text.split_at(memrchr(b'<', text)?);
        let is_known = UNFINISHED_MARKS.iter().any(|known| mark.starts_with(known));
        return is_known.then_some((arguments, CallEnding::Unfinished));
    }
    // From the right, since a string among the arguments may hold anything.
    memrchr_iter(b'=', text).find_map(|at| {
        let before = text[..at].strip_suffix(b" ")?;
        let arguments = before.trim_ascii_end().strip_suffix(b")")?;
        let returned = returned(text[at + 1..].strip_prefix(b" ")?, text)?;
        Some((arguments, CallEnding::Returned(returned)))
    })
}

/// `after_sign` is the part of `line` that follows ` = `.
fn returned(after_sign: &[u8], line: &[u8]) -> Option<Returned> {
    let error = after_sign
        .strip_prefix(b"-1 ")
        .or(after_sign.strip_prefix(b"? "));
    let result = match error {
        Some(error) if error.starts_with(b"E") => {
            let (name, _) = split_name(error);
            -errno_named(name)
        }
        // One that has no name is written `(errno 524)`, or by some versions `((errno 524))`.
        Some(error) if error.starts_with(b"(errno ") || error.starts_with(b"((errno ") => {
            let code = leading_decimal(&error[memchr(b' ', error)? + 1..])?;
            -i64::try_from(code).ok()?
        }
        _ if after_sign.starts_with(b"?") => return Some(Returned::default()),
        _ => number(after_sign)?,
    };
    Some(Returned {
        result: Some(result),
        duration_ns: duration_ns(line),
        translated_pid: translated_pid(after_sign),
    })
}

/// From the `/* 812 in strace's PID NS */` that `--pidns-translation` adds.
fn translated_pid(result: &[u8]) -> Option<u32> {
    let end = result.iter().rposition(|&byte| byte == b'*')?;
    let start = memrchr(b'*', &result[..end])?;
    match split_digits(result[start..end].strip_prefix(b"* ")?) {
        (pid, b" in strace's PID NS ") => pid?.try_into().ok(),
        _ => None,
    }
}

/// From the ` <0.000012>` that `-T` adds.
fn duration_ns(line: &[u8]) -> Option<u64> {
    let line = line.strip_suffix(b">")?;
    let bracket = memrchr(b'<', line)?;
    if !line[..bracket].ends_with(b" ") {
        return None;
    }
    seconds_ns(&line[bracket + 1..])
}
