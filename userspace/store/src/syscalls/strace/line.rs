//! What kind of line it is, from the text after its prefix.

use cordon_model::{Op, Syscall};
use memchr::{memchr, memchr_iter, memmem};

use super::constants::syscall_named;
use super::ending::split_ending;
use super::marks::{EARLIER_CALL, LOST_CALLS};
use super::numbers::leading_decimal;
use super::syntax::split_name;

const EXIT_STARTS: &[&[u8]] = &[b"+++ exited with ", b"+++ killed by "];
const SIGNAL_STARTS: &[&[u8]] = &[b"--- SIG", b"--- stopped by "];
const REMARK_STARTS: &[&[u8]] = &[
    b"strace: ",
    b"[ Process PID=",
    b"> /",
    b"> (",
    b"> [",
    // The dumps of `-e read` and `-e write`.
    b"| 0",
];

/// The kinds of line.
#[derive(Clone, Copy)]
pub enum LineBody<'a> {
    /// With the text after its opening bracket.
    Call(Syscall, &'a [u8]),
    Resumed(Syscall, &'a [u8]),
    Exit,
    Signal,
    /// The thread with this id has taken over the process by `execve`.
    Superseded(u32),
    Attached(u32),
    Detached(u32),
    /// `cordon trace` lost some of the thread's calls.
    Loss,
    /// A stack frame, or a message of strace's own.
    Remark,
    Other,
}

pub fn classify(text: &[u8]) -> LineBody<'_> {
    let (name, rest) = split_name(text);
    if let Some(arguments) = rest.strip_prefix(b"(") {
        return match syscall_named(name) {
            Some(_) if text.ends_with(EARLIER_CALL.as_bytes()) => LineBody::Remark,
            Some(syscall) => LineBody::Call(syscall, arguments),
            None => LineBody::Other,
        };
    }

    if let Some(body) = resumed(text) {
        return body;
    }

    let text = without_folder_of_strace(text);
    let begins = |starts: &[&[u8]]| starts.iter().any(|start| text.starts_with(start));
    if let Some(pid) = pid_after(text, b"+++ superseded by execve in pid ") {
        LineBody::Superseded(pid)
    } else if let Some(pid) = process_that_is(text, b" attached") {
        LineBody::Attached(pid)
    } else if let Some(pid) = process_that_is(text, b" detached") {
        LineBody::Detached(pid)
    } else if begins(EXIT_STARTS) {
        LineBody::Exit
    } else if begins(SIGNAL_STARTS) {
        LineBody::Signal
    } else if text == LOST_CALLS.as_bytes() {
        LineBody::Loss
    } else if begins(REMARK_STARTS) || is_head_of_dump(text) {
        LineBody::Remark
    } else {
        LineBody::Other
    }
}

/// strace signs its messages with the path that it was run by.
fn without_folder_of_strace(text: &[u8]) -> &[u8] {
    match memmem::find(text, b"/strace: ") {
        Some(slash) if !text[..slash].contains(&b' ') => &text[slash + 1..],
        _ => text,
    }
}

fn is_head_of_dump(text: &[u8]) -> bool {
    text.starts_with(b"* ") && memmem::find(text, b" bytes in buffer ").is_some()
}

fn resumed(text: &[u8]) -> Option<LineBody<'_>> {
    let rest = text.strip_prefix(b"<... ")?;
    let (name, rest) = rest.split_at(memchr(b' ', rest)?);
    let rest = rest.strip_prefix(b" resumed>")?;
    Some(LineBody::Resumed(syscall_named(name)?, rest))
}

/// Whether a run of strace may begin with this line: it starts a program, or attaches to one.
pub fn may_begin_run(text: &[u8]) -> bool {
    match classify(text) {
        LineBody::Call(syscall, _) => syscall.signature().op == Op::Exec,
        _ => find_attachment(text).is_some(),
    }
}

/// Where `strace: Process 7 attached` begins. It may go on, as `with 4 threads`.
pub fn find_attachment(line: &[u8]) -> Option<usize> {
    let at = memmem::find(line, b"strace: Process ")?;
    memmem::find(&line[at..], b" attached").map(|_| at)
}

fn process_that_is(text: &[u8], state: &[u8]) -> Option<u32> {
    let text = text.strip_suffix(state)?;
    pid_after(text, b"strace: Process ").or(pid_after(text, b"Process "))
}

fn pid_after(text: &[u8], words: &[u8]) -> Option<u32> {
    leading_decimal(text.strip_prefix(words)?)?.try_into().ok()
}

/// Where strace's part begins, in a line that begins with the program's own output.
pub fn find_embedded(line: &[u8]) -> Option<&[u8]> {
    const LONGEST_NAME: usize = 32;
    const BRACKETS_TRIED: usize = 8;

    let (_, after_first_byte) = line.split_first()?;
    if let Some(at) = memmem::find(after_first_byte, b"[pid ") {
        return Some(&after_first_byte[at..]);
    }

    split_ending(line)?;
    for bracket in memchr_iter(b'(', line).take(BRACKETS_TRIED) {
        // The longest name first, so that `pread` is not taken for `read`.
        for start in bracket.saturating_sub(LONGEST_NAME)..bracket {
            if syscall_named(&line[start..bracket]).is_some() {
                return Some(&line[start..]);
            }
        }
    }
    None
}
