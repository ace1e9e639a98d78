//! What a call returned, and what that means.

use std::io;
use std::sync::LazyLock;

use cordon_model::linux::MAX_ERRNO;
use cordon_model::syscalls::parameters::Structure;
use cordon_model::{Parameter, Returns, errno_name};
use cordon_store::strace::names::NameSet;
use nix::libc;

use super::arguments::CallWriter;
use super::text::{Fields, Notate, UNKNOWN, write_set};
use super::{file_structures, signals, times};

/// `ERESTART_RESTARTBLOCK`.
pub(super) const RESTART_BLOCK: i64 = 516;

impl CallWriter<'_> {
    pub fn result(&mut self) {
        match self.call.result {
            None => _ = self.line.text(UNKNOWN),
            Some(result) if (-MAX_ERRNO..0).contains(&result) => write_failure(self.line, -result),
            Some(result)
                if self.call.syscall.is_32_bit()
                    && self.prototype.returns == Returns::MemoryAddress =>
            {
                self.line.hex(result as u32);
            }
            Some(result) => self.success(result),
        }
    }

    fn success(&mut self, result: i64) {
        let value = result as u64;
        match self.prototype.returns {
            Returns::Count => _ = self.line.decimal(result),
            Returns::MemoryAddress => _ = self.line.hex(value),
            Returns::Permissions => _ = self.line.permissions(value),
            Returns::NewDescriptor => {
                self.line
                    .descriptor(result as i32, self.context.names.after(result as i32));
            }
            Returns::Ready if result == 0 => _ = self.line.text("0 (Timeout)"),
            Returns::Ready => {
                self.line.decimal(result);
                self.ready_descriptors();
            }
            Returns::SignalNumber => {
                self.line.decimal(result);
                if result != 0 {
                    signals::write_name(self.line.text(" ("), result as i32);
                    self.line.text(")");
                }
            }
            Returns::Flags(vocabulary) => {
                self.line.hex(value);
                let has_names = |set: &&NameSet| value != 0 || set.constant_mask != 0;
                if let Some(set) = NameSet::of(vocabulary).filter(has_names) {
                    let label = if set.prefix == "F_SEAL_" {
                        " (seals "
                    } else {
                        " (flags "
                    };
                    self.line.text(label).named(set, value).text(")");
                }
            }
            Returns::Constant(vocabulary) => {
                self.line.decimal(result);
                if let Some(set) = NameSet::of(vocabulary) {
                    self.line.text(" (").named(set, value).text(")");
                }
            }
        }
    }

    /// ` (in [3], left {...})` for a `select`, and the like for a `poll`.
    fn ready_descriptors(&mut self) {
        const SET_NAMES: [&str; 4] = ["", "in ", "out ", "except "];
        let mut separator = " (";
        for (position, parameter) in self.prototype.parameters.iter().enumerate() {
            let (&Parameter::Pointer { to, .. }, Some(pointee)) =
                (parameter, self.output(position))
            else {
                continue;
            };
            let fields = Fields(&pointee.bytes);
            let is_whole = pointee.bytes.len() >= to.bytes().into();
            match to {
                Structure::PollFd => {
                    file_structures::write_poll_answers(
                        self.line.text(separator),
                        fields,
                        pointee.is_cut,
                    );
                }
                Structure::FdSet if self.selected(fields).next().is_some() => {
                    let ready = self.selected(fields);
                    write_set(
                        self.line.text(separator).text(SET_NAMES[position]),
                        ready,
                        |line, fd| {
                            line.decimal(fd);
                        },
                    );
                }
                Structure::Timespec if is_whole => {
                    times::write_timespec(self.line.text(separator).text("left "), fields);
                }
                Structure::Timeval if is_whole => {
                    times::write_timeval(self.line.text(separator).text("left "), fields);
                }
                _ => continue,
            }
            separator = ", ";
        }
        if separator == ", " {
            self.line.text(")");
        }
    }
}

fn write_failure(line: &mut Vec<u8>, errno: i64) {
    /// Each error by its number, as `ENOENT (No such file or directory)`.
    static DESCRIPTIONS: LazyLock<Vec<String>> =
        LazyLock::new(|| (0..=libc::EHWPOISON).map(describe_errno).collect());
    match errno {
        // The program never sees these. The kernel runs the call again, or gives it `EINTR`.
        512 => line.text("? ERESTARTSYS (To be restarted if SA_RESTART is set)"),
        513 => line.text("? ERESTARTNOINTR (To be restarted)"),
        514 => line.text("? ERESTARTNOHAND (To be restarted if no handler)"),
        RESTART_BLOCK => line.text("? ERESTART_RESTARTBLOCK (Interrupted by signal)"),
        _ => match DESCRIPTIONS.get(errno as usize) {
            Some(description) => line.text("-1 ").text(description),
            None => line.text("-1 ").text(&describe_errno(errno as i32)),
        },
    };
}

fn describe_errno(errno: i32) -> String {
    let Some(name) = errno_name(errno) else {
        return format!("(errno {errno})");
    };
    let message = io::Error::from_raw_os_error(errno).to_string();
    let message = message.split(" (os error").next().unwrap_or_default();
    format!("{name} ({message})")
}

pub(super) fn write_errno_name(line: &mut Vec<u8>, errno: i32) {
    match errno_name(errno) {
        Some(name) => line.text(name),
        None => line.decimal(errno),
    };
}
