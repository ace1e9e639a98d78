//! What each call is to a loop that sleeps and checks.

use cordon_analysis::ResolvedCall;
use cordon_analysis::bounded::hash_of;
use cordon_model::linux::{
    EACCES, EAGAIN, ECONNREFUSED, EEXIST, EINPROGRESS, ENOENT, ETIMEDOUT, F_OFD_SETLK, F_SETLK,
    FUTEX_CMD_MASK, FUTEX_WAKE, O_RDWR, O_WRONLY, TIMER_ABSTIME, WNOHANG,
};
use cordon_model::{Op, Timeout};

use crate::syscalls::timing::{MS, US};

/// A shorter sleep is a spin, and `busy-poll` has it.
const SHORTEST_SLEEP_NS: u64 = 200 * US;
/// A length that a programmer wrote is a multiple of this.
const ROUND_NS: u64 = 100 * US;
/// Python turns a length into a deadline, which is this much nearer by the time of the call. The
/// timer's slack alone takes 50 us off the sleeps of a loop that keeps a rate.
const DEADLINE_DRIFT_NS: u64 = 30 * US;
/// A log gives the length of such a sleep only by its duration, which is up to this much longer.
const LOGGED_OVERSHOOT_NS: u64 = 300 * US;

/// A call's part in the loop.
pub enum PollStep {
    Sleep(Sleep),
    Failed(Check),
    /// It may be the check that failed before, and if not it may be work.
    Passed(Check, Option<Work>),
    Work(Work),
    Nothing,
}

/// A call that only lets time pass.
#[derive(Clone, Copy)]
pub struct Sleep {
    /// What it took or, failing that, what it asked for.
    pub length_ns: u64,
    /// Its length is a constant, and not what is left of a period.
    pub is_fixed: bool,
    /// It was a wait for something else, whose timeout ran out. Java and Node sleep so.
    pub is_timeout: bool,
}

/// A question that can be asked again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Check {
    pub kind: CheckKind,
    /// A hash of what it is about.
    pub subject: u64,
}

/// What a check asks about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CheckKind {
    Path,
    Child,
    Data,
    Lock,
    Server,
    /// A program that a shell runs for its exit status.
    Command,
}

/// Something that a thread does when it has what it was waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Work {
    /// Prints, or sees a child succeed. A loop may do these while it waits, too.
    Slight,
    Sends,
    Receives,
    /// Opens the file with this hash, for reading.
    Opens(u64),
    /// Reads `/proc` or `/sys`, as a monitor does.
    Watches,
    Other,
}

impl PollStep {
    pub fn of(call: &ResolvedCall) -> Self {
        match call.op {
            Op::Sleep => sleep(call, false),
            Op::Wait => wait(call),
            Op::Futex => futex(call),
            Op::Stat | Op::Access | Op::Open | Op::Change => on_path(call),
            Op::Read | Op::Accept => read(call),
            Op::Write | Op::WriteAt | Op::Copy => write(call),
            Op::Connect => match call.raw.errno() {
                // Whether it connects shows only in what follows.
                Some(ECONNREFUSED | ENOENT | EINPROGRESS) => failed(CheckKind::Server, 0),
                _ => Self::Nothing,
            },
            Op::Fcntl if matches!(call.raw.args.flags, F_SETLK | F_OFD_SETLK) => {
                match call.raw.errno() {
                    // An unlock looks like a lock, so success too shows only in what follows.
                    Some(EAGAIN | EACCES) => failed(CheckKind::Lock, 0),
                    _ => Self::Nothing,
                }
            }
            Op::Other if call.file.is_some() && call.raw.syscall.known_name() == Some("flock") => {
                match call.raw.errno() {
                    Some(EAGAIN) => failed(CheckKind::Lock, 0),
                    _ => passed(CheckKind::Lock, 0, None),
                }
            }
            _ => Self::Nothing,
        }
    }

    /// For the parent of a process that exits with this call.
    pub fn of_exit(exit: &ResolvedCall) -> Self {
        let subject = hash_of(&exit.owner.comm);
        match exit.raw.args.flags {
            0 => passed(CheckKind::Command, subject, Some(Work::Slight)),
            _ => failed(CheckKind::Command, subject),
        }
    }
}

fn failed(kind: CheckKind, subject: u64) -> PollStep {
    PollStep::Failed(Check { kind, subject })
}

fn passed(kind: CheckKind, subject: u64, work: Option<Work>) -> PollStep {
    PollStep::Passed(Check { kind, subject }, work)
}

fn sleep(call: &ResolvedCall, is_timeout: bool) -> PollStep {
    let asked_ns = match call.raw.timeout() {
        Some(Timeout::After(asked_ns)) => Some(asked_ns),
        _ => None,
    };
    let took_ns = call.raw.duration_ns;
    let was_cut_short = call.op == Op::Sleep && call.raw.result != Some(0);
    if was_cut_short
        || asked_ns
            .or(took_ns)
            .is_some_and(|ns| ns < SHORTEST_SLEEP_NS)
    {
        return PollStep::Nothing;
    }
    PollStep::Sleep(Sleep {
        length_ns: took_ns.or(asked_ns).unwrap_or(0),
        is_fixed: asked_ns.is_some_and(|asked_ns| is_round(asked_ns, call)),
        is_timeout,
    })
}

fn is_round(asked_ns: u64, sleep: &ResolvedCall) -> bool {
    let has_deadline = sleep.op == Op::Sleep && sleep.raw.args.flags & TIMER_ABSTIME != 0;
    match (has_deadline, sleep.is_timed) {
        (false, _) => asked_ns.is_multiple_of(ROUND_NS),
        (true, true) => asked_ns.saturating_add(DEADLINE_DRIFT_NS) % MS <= DEADLINE_DRIFT_NS,
        (true, false) => asked_ns % MS <= LOGGED_OVERSHOOT_NS,
    }
}

fn wait(call: &ResolvedCall) -> PollStep {
    let raw = call.raw;
    let name = raw.syscall.known_name().unwrap_or_default();
    if matches!(name, "wait4" | "waitpid" | "waitid") {
        return match raw.result {
            // `waitid` returns 0 whatever it finds.
            _ if raw.args.flags & WNOHANG == 0 || name == "waitid" => PollStep::Nothing,
            Some(0) => failed(CheckKind::Child, 0),
            Some(1..) => passed(CheckKind::Child, 0, None),
            _ => PollStep::Nothing,
        };
    }
    match (raw.timeout(), raw.result) {
        (Some(Timeout::After(0)), Some(0)) => failed(CheckKind::Data, 0),
        (Some(Timeout::After(0)), Some(1..)) => passed(CheckKind::Data, 0, None),
        // With no descriptors to watch, it is a plain sleep.
        (Some(Timeout::After(_)), Some(0)) => sleep(call, raw.args.len != 0),
        _ => PollStep::Nothing,
    }
}

fn futex(call: &ResolvedCall) -> PollStep {
    let wakes = call.raw.args.flags & FUTEX_CMD_MASK == FUTEX_WAKE;
    match call.raw.result {
        _ if call.raw.errno() == Some(ETIMEDOUT) => sleep(call, true),
        Some(1..) if wakes => PollStep::Work(Work::Other),
        _ => PollStep::Nothing,
    }
}

fn on_path(call: &ResolvedCall) -> PollStep {
    let Some(path) = call.path else {
        return PollStep::Nothing;
    };
    let subject = hash_of(path);
    let work = match call.op {
        _ if path.starts_with(b"/proc/") || path.starts_with(b"/sys/") => Some(Work::Watches),
        Op::Open if call.raw.args.flags & (O_WRONLY | O_RDWR) == 0 => Some(Work::Opens(subject)),
        Op::Open | Op::Change => Some(Work::Other),
        _ => None,
    };
    match call.raw.errno() {
        // A lock file is taken by making it.
        Some(ENOENT | EEXIST) => failed(CheckKind::Path, subject),
        Some(_) => PollStep::Nothing,
        None => passed(CheckKind::Path, subject, work),
    }
}

fn read(call: &ResolvedCall) -> PollStep {
    let Some(file) = call.file else {
        return PollStep::Nothing;
    };
    // An accept that succeeds has the new connection as its file.
    let subject = hash_of(call.raw.args.fd);
    match call.raw.returned() {
        None if call.raw.errno() == Some(EAGAIN) => failed(CheckKind::Data, subject),
        Some(1..) => passed(
            CheckKind::Data,
            subject,
            file.may_have_peer().then_some(Work::Receives),
        ),
        _ => PollStep::Nothing,
    }
}

fn write(call: &ResolvedCall) -> PollStep {
    const STANDARD_OUTPUTS: [i32; 2] = [1, 2];
    match call.file {
        _ if call.bytes() == 0 => PollStep::Nothing,
        _ if STANDARD_OUTPUTS.contains(&call.raw.args.fd) => PollStep::Work(Work::Slight),
        Some(file) if file.may_have_peer() => PollStep::Work(Work::Sends),
        _ => PollStep::Work(Work::Other),
    }
}
