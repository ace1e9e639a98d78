//! The output of other tracers. Some of it is so like strace's that it would be misread.

use std::fmt;

use memchr::memmem;

use crate::syscalls::strace::constants::syscall_named;
use crate::syscalls::strace::ending::split_ending;
use crate::syscalls::strace::numbers::split_while;

const PERF_DATA_MAGIC: &[u8] = b"PERFILE2";
const RECORD_INSTEAD: &str = "trace the program with `cordon record -o FILE -- CMD`, or with \
                              `strace -f -ttt -T -y -o FILE CMD`";

/// A kind of file that cordon knows, and cannot read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OtherTool {
    what: &'static str,
}

/// A line is a tool's if it has all the marks of one of its rows. Runs of white space count as one
/// space.
const MARKS: &[(&str, &[&str])] = &[
    (PERF_TRACE, &["? ( ): "]),
    (PERF_TRACE, &["syscall calls ", "total min avg max stddev"]),
    (BPFTRACE, &["@[tracepoint:syscalls:"]),
    (TRACEPOINTS, &["syscalls:sys_enter"]),
    (TRACEPOINTS, &[": sys_enter: NR "]),
    (LTRACE, &["+++ exited (status "]),
    (LTRACE, &["usecs/call calls function"]),
    (LTRACE, &["__libc_start_main(", ", "]),
    (LTRACE, &["@SYS(", ") = "]),
    (TRUSS, &[") ERR#"]),
    (TRUSS, &[") Err#"]),
    (TRUSS, &["process exit, rval = "]),
    (DTRUSS, &["SYSCALL(args) = return"]),
    (DTRUSS, &[") = -1 Err#"]),
    (SYSCOUNT, &["Tracing syscalls, printing top"]),
    (SYSCOUNT, &["SYSCALL COUNT"]),
    (BPFTRACE, &["Attaching ", " probe", "..."]),
];

const PERF_TRACE: &str = "the output of `perf trace`";
const TRACEPOINTS: &str = "the output of `perf script` or ftrace";
const LTRACE: &str = "the output of ltrace, which shows calls of libraries";
const TRUSS: &str = "the output of truss, which is not from Linux";
const DTRUSS: &str = "the output of dtruss, which is not from Linux";
const SYSDIG: &str = "the output of sysdig";
const SYSCOUNT: &str = "a table of syscount's";
const BPFTRACE: &str = "the output of bpftrace";

/// Nearly any program that ltrace traces calls some of these.
const LIBRARY_CALLS: &[&str] = &[
    "malloc",
    "calloc",
    "free",
    "strlen",
    "strcmp",
    "strrchr",
    "memcpy",
    "memset",
    "getenv",
    "setlocale",
    "printf",
    "puts",
    "fopen",
    "fwrite",
    "__errno_location",
];

/// The other tools cut their strings far shorter than this.
const LONGEST_LINE: usize = 1024;

impl OtherTool {
    pub fn of_binary(start: &[u8]) -> Option<Self> {
        let what = "a recording of perf's (perf.data)";
        start.starts_with(PERF_DATA_MAGIC).then_some(Self { what })
    }

    pub fn of_line(line: &[u8]) -> Option<Self> {
        if line.len() > LONGEST_LINE {
            return None;
        }
        let words = words_outside_strings(line);
        let text = words.join(&b' ');
        let has = |mark: &&str| memmem::find(&text, mark.as_bytes()).is_some();
        let what = match MARKS.iter().find(|(_, marks)| marks.iter().all(has)) {
            Some((what, _)) => what,
            None => by_shape(line, &words)?,
        };
        Some(Self { what })
    }
}

fn by_shape(line: &[u8], words: &[&[u8]]) -> Option<&'static str> {
    let is_number = |word: &[u8]| word.iter().all(u8::is_ascii_digit);
    let calls_library = |word: &&[u8]| {
        // The name may follow that of the caller, as `ls->free(`.
        let (name, _) = split_while(word, |&byte| byte != b'(');
        let name = name.rsplit(|&byte| byte == b'>').next().unwrap_or(name);
        let is_known = LIBRARY_CALLS.iter().any(|call| call.as_bytes() == name);
        word.contains(&b'(') && (is_known || name.starts_with(b"SYS_"))
    };
    match words {
        _ if is_call_in_perf_trace(words) => Some(PERF_TRACE),
        [.., b"=", result, in_hex] if is_number(result) && in_hex.starts_with(b"(0x") => {
            Some(TRUSS)
        }
        [.., b"=", _, b"0"] if memmem::find(line, b"\t = ").is_some() => Some(DTRUSS),
        [
            event,
            [_, _, b':', ..],
            cpu,
            _,
            [b'(', .., b')'],
            b">" | b"<",
            ..,
        ] if is_number(event) && is_number(cpu) => Some(SYSDIG),
        _ if words.iter().any(calls_library) && split_ending(line).is_some() => Some(LTRACE),
        _ => None,
    }
}

/// As `1.5 ( 0.004 ms): cat/71 close(fd: 3)`. With one thread there is no `cat/71`.
fn is_call_in_perf_trace(words: &[&[u8]]) -> bool {
    let Some(duration_at) = words.iter().position(|&word| word == b"ms):") else {
        return false;
    };
    let may_precede_call = |word: &[u8]| {
        let after_comm = memchr::memrchr(b'/', word).map(|slash| &word[slash + 1..]);
        let is_thread = after_comm.is_some_and(|pid| pid.iter().all(u8::is_ascii_digit));
        is_thread || matches!(word, b"ms):" | b"[continued]:")
    };
    words[duration_at..].windows(2).any(|pair| {
        let (name, rest) = split_while(pair[1], |&byte| byte != b'(');
        may_precede_call(pair[0]) && !rest.is_empty() && syscall_named(name).is_some()
    })
}

/// A traced program may read or write any of the marks, so from the first quote to the last is
/// left out.
fn words_outside_strings(line: &[u8]) -> Vec<&[u8]> {
    let (before, rest) = split_while(line, |&byte| byte != b'"');
    let after = rest.rsplit(|&byte| byte == b'"').next().unwrap_or_default();
    let words = [before, after].map(|text| text.split(u8::is_ascii_whitespace));
    let words = words.into_iter().flatten();
    words.filter(|word| !word.is_empty()).collect()
}

impl fmt::Display for OtherTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "this is {}; cordon cannot read it, so {RECORD_INSTEAD}",
            self.what
        )
    }
}
