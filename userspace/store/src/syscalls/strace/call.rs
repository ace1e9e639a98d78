//! Fills a call from the text of its arguments, with the values that a recording of it would have.

use cordon_model::linux::{AT_FDCWD, EPOLL_CTL_DEL};
use cordon_model::{Arg, Args, Call, Op};

use super::address::socket_address;
use super::flags::flags;
use super::numbers::number;
use super::syntax::{Items, annotation, string, unescape};
use super::timeout::timeout;

/// `unix_start_ns` is when the call began, if the log has dates. `describe` gets each descriptor
/// that `-y` has named.
pub fn read_arguments(
    call: &mut Call,
    text: &[u8],
    unix_start_ns: Option<u64>,
    mut describe: impl FnMut(i32, Vec<u8>),
) {
    let signature = call.syscall.signature();
    let wanted: &[Arg] = match signature.op {
        // strace joins the two halves of `_llseek`'s offset.
        Op::Seek if signature.takes(Arg::Skip) => &[Arg::Fd, Arg::Offset, Arg::Skip, Arg::Flags],
        Op::Spawn => {
            call.args.flags = clone_flags(text);
            return;
        }
        _ => signature.args,
    };
    let mut descriptor = |value: &[u8]| {
        let fd = integer(value);
        if let Some(name) = annotation(value).and_then(unescape) {
            describe(fd, name);
        }
        fd
    };

    let mut items = Items::of_arguments(text);
    for &arg in wanted {
        // A call that never returned may lack its later arguments.
        let item = items.next();
        let value = item.unwrap_or_default().value;
        match arg {
            Arg::Offset if signature.op == Op::Wait => {
                call.args.offset = number(value).unwrap_or(Args::UNREAD_TIMEOUT);
            }
            Arg::OptionValue => call.args.len = option_value(value).unwrap_or(Args::UNREAD_OPTION),
            _ if item.is_none() => {}
            // strace leaves out the value that `FUTEX_LOCK_PI` ignores, so the timeout comes early.
            Arg::Len if signature.op == Op::Futex && matches!(value, b"NULL" | [b'{', ..]) => {
                read_timeout(call, Arg::Timespec, value, unix_start_ns);
            }
            Arg::Fd => call.args.fd = descriptor(value),
            // This is a pid, which `-Y` annotates as `-y` does a descriptor.
            Arg::Fd2 if signature.op == Op::Wait => call.args.fd2 = integer(value),
            Arg::Fd2 => call.args.fd2 = descriptor(value),
            Arg::Len => call.args.len = flags(value),
            Arg::Offset => call.args.offset = number(value).unwrap_or(0),
            Arg::Flags => call.args.flags = flags(value),
            Arg::Path => call.path = string(value).map(Into::into),
            Arg::Path2 => call.path2 = string(value).map(Into::into),
            Arg::Pair => {
                let mut pair = Items::inside(value).map(|item| integer(item.value));
                call.args.fd = pair.next().unwrap_or(-1);
                call.args.fd2 = pair.next().unwrap_or(-1);
            }
            Arg::Timespec | Arg::Timeval => read_timeout(call, arg, value, unix_start_ns),
            Arg::Address | Arg::ReturnedAddress => {
                if let Some(address) = socket_address(value) {
                    call.set_address(address);
                }
            }
            Arg::EpollEvent if call.args.flags == EPOLL_CTL_DEL => {}
            Arg::EpollEvent => call.args.len = epoll_events(value).unwrap_or(0),
            Arg::PollFds => {
                if let Some(only) = only_item(value) {
                    let field = |name| Items::inside(only).value_named(name);
                    call.args.fd = field(b"fd").map_or(-1, &mut descriptor);
                    call.args.flags = field(b"events").map_or(0, flags);
                }
            }
            Arg::CloneArgs | Arg::Skip => {}
        }
    }
}

fn read_timeout(call: &mut Call, arg: Arg, value: &[u8], unix_start_ns: Option<u64>) {
    if let Some(timeout) = timeout(call, arg, value, unix_start_ns) {
        call.set_timeout(timeout);
    }
}

/// The flags and exit signal of a `clone` or `clone3`. strace shows those of `clone` in the same
/// place on every architecture, but for `-e raw`.
pub fn clone_flags(text: &[u8]) -> u64 {
    let first = Items::of_arguments(text).next().unwrap_or_default().value;
    if first.starts_with(b"{") {
        let field = |name| Items::inside(first).value_named(name).map_or(0, flags);
        return field(b"flags") | field(b"exit_signal");
    }
    let named = Items::of_arguments(text).value_named(b"flags");
    named.map_or_else(|| number(first).unwrap_or(0) as u64, flags)
}

/// The name in the arguments of a `prctl`, if it sets one.
pub fn new_thread_name(text: &[u8]) -> Option<Vec<u8>> {
    let mut items = Items::of_arguments(text);
    if items.next()?.value != b"PR_SET_NAME" {
        return None;
    }
    // strace cuts a long name where the kernel does.
    let name = items.next()?.value;
    string(name.strip_suffix(b"...").unwrap_or(name))
}

/// An `int`, which may be written as a name.
fn integer(value: &[u8]) -> i32 {
    match value {
        _ if value.starts_with(b"AT_FDCWD") => AT_FDCWD,
        [b'A'..=b'Z', ..] => flags(value) as i32,
        _ => number(value).unwrap_or(-1) as i32,
    }
}

fn only_item(array: &[u8]) -> Option<&[u8]> {
    let mut items = Items::inside(array);
    let first = items.next()?;
    items.next().is_none().then_some(first.value)
}

/// An `int` is written `[1]`.
fn option_value(value: &[u8]) -> Option<u64> {
    let only = only_item(value).filter(|_| value.starts_with(b"["))?;
    Some(u64::from(flags(only) as u32))
}

/// They are the first field, which old versions of strace do not name.
fn epoll_events(value: &[u8]) -> Option<u64> {
    Some(flags(Items::inside(value).next()?.value))
}
