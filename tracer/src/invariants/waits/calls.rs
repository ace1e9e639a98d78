//! What a thread waits for, as far as its system call tells.

use cordon_model::Syscall;
use cordon_model::invariants::{Releasers, Wait};

use super::peers::Peers;
use super::task::{SleepingCall, kernel_function};
use super::view::ProcessView;
use super::{descriptors, handlers};

/// `FUTEX_LOCK_PI2`, of Linux 5.14.
const LOCK_PI_ON_ANY_CLOCK: i32 = 13;

/// The arguments of a `futex` call that sleeps.
#[derive(Clone, Copy, Debug)]
pub struct FutexWait {
    pub address: u64,
    /// `FUTEX_WAIT` or its like, without flags.
    pub command: i32,
    pub is_private: bool,
    /// The value that the word had when the thread went to sleep.
    pub expected: u32,
    pub has_timeout: bool,
}

impl FutexWait {
    pub fn of(call: &SleepingCall) -> Option<Self> {
        if call.number != libc::SYS_futex || !call.is_64_bit() {
            return None;
        }
        let [address, operation, expected, timeout, ..] = call.arguments;
        let operation = operation as i32;
        let command = operation & libc::FUTEX_CMD_MASK;
        let sleeping_commands = [
            libc::FUTEX_WAIT,
            libc::FUTEX_WAIT_BITSET,
            libc::FUTEX_LOCK_PI,
            LOCK_PI_ON_ANY_CLOCK,
        ];
        sleeping_commands.contains(&command).then_some(Self {
            address,
            command,
            is_private: operation & libc::FUTEX_PRIVATE_FLAG != 0,
            expected: expected as u32,
            has_timeout: timeout != 0,
        })
    }
}

/// Gives `threads[index]` its wait.
pub fn explain(process: &mut ProcessView, index: usize, peers: &mut Peers) {
    let thread = &process.threads[index];
    let (Some(tid), Some(call)) = (thread.tid(), thread.call) else {
        return;
    };
    let wait = match thread.status.state {
        'T' => Some(outside("stop", "a SIGCONT, since it is stopped".into())),
        't' => Some(outside("stop", "the debugger that stopped it".into())),
        'S' if call.is_64_bit() => followed_wait(process, index, &call, peers),
        _ => None,
    };
    let wait = wait.unwrap_or_else(|| other_wait(process, index, tid, &call));
    process.threads[index].wait = Some(wait);
}

/// A wait that only a thread or a process can end.
fn followed_wait(
    process: &mut ProcessView,
    index: usize,
    call: &SleepingCall,
    peers: &mut Peers,
) -> Option<Wait> {
    if let Some(futex) = FutexWait::of(call) {
        return Some(futex_wait(process, index, futex, peers));
    }
    let [first, second, ..] = call.arguments;
    match call.number {
        libc::SYS_wait4 => child_wait(process.pid, first as i32, peers),
        libc::SYS_waitid if first as u32 == libc::P_PID => {
            child_wait(process.pid, second as i32, peers)
        }
        libc::SYS_waitid => child_wait(process.pid, -1, peers),
        // This is how dash waits for its jobs.
        libc::SYS_rt_sigsuspend if handlers::includes(process.handled_signals, libc::SIGCHLD) => {
            child_wait(process.pid, -1, peers)
        }
        _ => descriptors::wait_of(process, index, call, peers),
    }
}

fn futex_wait(
    process: &mut ProcessView,
    index: usize,
    futex: FutexWait,
    peers: &mut Peers,
) -> Wait {
    let releasers = if futex.is_private {
        process.any_thread()
    } else {
        peers.sharers_of(process, index, futex.address)
    };
    let name = process.variable(futex.address);
    let thread = &mut process.threads[index];
    thread.futex = Some(futex);
    thread.is_open_to_handlers = true;
    Wait {
        has_timeout: futex.has_timeout,
        ..Wait::on_object("futex", futex.address, name, releasers)
    }
}

/// A `local_pid` that is not positive stands for a group of children, or for all.
fn child_wait(parent: u32, local_pid: i32, peers: &Peers) -> Option<Wait> {
    let children = peers.children_of(parent, u32::try_from(local_pid).ok().filter(|&pid| pid > 0));
    let what = match children[..] {
        [] => return None,
        [only] => format!("the end of {}", peers.title(only)),
        _ => format!("the end of any of its {} children", children.len()),
    };
    let releasers = Releasers::AnyThreadOf(children);
    Some(Wait::described("process", what, releasers))
}

fn other_wait(process: &ProcessView, index: usize, tid: u32, call: &SleepingCall) -> Wait {
    let mut what = match u64::try_from(call.number) {
        Ok(number) if call.is_64_bit() => {
            format!("`{}` to return", Syscall::numbered(number).name())
        }
        Ok(_) => "a 32-bit system call to return".into(),
        Err(_) => "the kernel, outside any system call".into(),
    };
    if let Some(file) = descriptors::file_of(process, call) {
        what += &format!(", on {file}");
    }
    if process.threads[index].status.state == 'D' {
        what += ", uninterruptibly";
        if let Some(function) = kernel_function(tid) {
            what += &format!(" in the kernel's `{function}`");
        }
    }
    Wait {
        has_timeout: has_timeout(call),
        ..outside("call", what)
    }
}

/// Whether it only sleeps, or waits for a child.
pub fn is_pause(call: &SleepingCall) -> bool {
    let pauses = [
        libc::SYS_wait4,
        libc::SYS_waitid,
        libc::SYS_nanosleep,
        libc::SYS_clock_nanosleep,
        libc::SYS_rt_sigsuspend,
    ];
    pauses.contains(&call.number)
}

/// Of the calls in which programs commonly sleep.
pub fn has_timeout(call: &SleepingCall) -> bool {
    let arguments = call.arguments;
    match call.number {
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep | libc::SYS_restart_syscall => true,
        libc::SYS_poll => arguments[2] as i32 >= 0,
        libc::SYS_epoll_wait | libc::SYS_epoll_pwait => arguments[3] as i32 >= 0,
        libc::SYS_ppoll | libc::SYS_rt_sigtimedwait => arguments[2] != 0,
        libc::SYS_epoll_pwait2 | libc::SYS_semtimedop => arguments[3] != 0,
        libc::SYS_select | libc::SYS_pselect6 => arguments[4] != 0,
        _ => false,
    }
}

fn outside(class: &'static str, what: String) -> Wait {
    Wait::described(class, what, Releasers::Outside)
}
