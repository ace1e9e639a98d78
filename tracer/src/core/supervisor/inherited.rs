//! What cordon was started with, which its command must get in turn.
//!
//! Before `main`, Rust's runtime ignores SIGPIPE and opens `/dev/null` on any standard descriptor
//! that is closed. cordon then blocks signals, and may raise its limit on open files. All of that
//! would pass to the command. So the state is saved by a constructor, which runs before the runtime
//! does, and is put back between the command's fork and its exec.

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;
use std::sync::LazyLock;

use libc::{c_int, rlim_t};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{dup2_stdin, dup2_stdout};

static INHERITED: LazyLock<InheritedState> = LazyLock::new(InheritedState::read);

// SAFETY: the section holds pointers to C functions, and this one needs nothing of Rust's runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = before_main;

extern "C" fn before_main() {
    LazyLock::force(&INHERITED);
    // While SIGCHLD is ignored, the kernel throws away the status of every child.
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
}

struct InheritedState {
    ignored_signals: Vec<c_int>,
    blocked_signals: SigSet,
    closed_streams: Vec<RawFd>,
    /// The soft limit.
    most_files: Option<rlim_t>,
}

impl InheritedState {
    fn read() -> Self {
        let signals = 1..=libc::SIGRTMAX();
        let streams = libc::STDIN_FILENO..=libc::STDERR_FILENO;
        let file_limits = getrlimit(Resource::RLIMIT_NOFILE);
        Self {
            ignored_signals: signals.filter(|&signal| is_ignored(signal)).collect(),
            blocked_signals: SigSet::thread_get_mask().unwrap_or(SigSet::empty()),
            closed_streams: streams.filter(|&fd| is_closed(fd)).collect(),
            most_files: file_limits.ok().map(|(soft, _hard)| soft),
        }
    }

    fn restore(&self) -> io::Result<()> {
        for &signal in &self.ignored_signals {
            // SAFETY: no handler is installed.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        for &fd in &self.closed_streams {
            // SAFETY: nothing owns a standard descriptor, and nothing is opened before the exec.
            unsafe { libc::close(fd) };
        }
        if let Some(soft) = self.most_files {
            let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
            setrlimit(Resource::RLIMIT_NOFILE, soft.min(hard), hard)?;
        }
        Ok(self.blocked_signals.thread_set_mask()?)
    }
}

fn is_ignored(signal: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action the call only fills in the old one, and zeros are a valid action.
    let action = unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init()
    };
    action.sa_sigaction == libc::SIG_IGN
}

fn is_closed(fd: RawFd) -> bool {
    // SAFETY: it takes no pointer, and changes nothing.
    unsafe { libc::fcntl(fd, libc::F_GETFD) < 0 }
}

/// Makes the command start as it would have without cordon.
pub(super) fn restore_in(command: &mut Command) {
    let state = &*INHERITED;
    // SAFETY: the closure makes only system calls and allocates nothing, which is safe after a
    // fork.
    unsafe { command.pre_exec(|| state.restore()) };
}

/// Whether whoever started cordon had it ignore this signal, as `nohup` does.
pub(super) fn was_ignored(signal: c_int) -> bool {
    INHERITED.ignored_signals.contains(&signal)
}

/// Whether this standard descriptor was closed, although it is now open on `/dev/null`.
pub fn was_closed(fd: RawFd) -> bool {
    INHERITED.closed_streams.contains(&fd)
}

/// Lets go of stdin and stdout once the command has them, so that the other end of a pipe notices
/// when the command closes its own.
pub fn release_streams() -> io::Result<()> {
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&nothing)?;
    Ok(dup2_stdout(&nothing)?)
}
