//! Writes a call's arguments in turn.

use std::ops::Range;

use cordon_model::linux::{AT_FDCWD, PAGE_BYTES};
use cordon_model::syscalls::parameters::{Direction, Structure, Vocabulary};
use cordon_model::{Call, Op, Parameter, Pointee, Prototype};
use nix::libc;

use super::CallContext;
use super::signals;
use super::text::{Fields, Notate, UNKNOWN};

/// `O_TMPFILE` includes `O_DIRECTORY`, which by itself creates nothing.
const CREATING_FLAGS: u64 = (libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY)) as u64;

/// Writes the parts of one call's line.
pub(super) struct CallWriter<'a> {
    pub line: &'a mut Vec<u8>,
    pub call: &'a Call,
    pub context: CallContext<'a>,
    pub prototype: &'static Prototype,
    pub name: &'static str,
}

impl<'a> CallWriter<'a> {
    pub fn new(line: &'a mut Vec<u8>, call: &'a Call, context: CallContext<'a>) -> Self {
        let name = call.syscall.known_name().unwrap_or_default();
        let mut writer = Self {
            line,
            call,
            context,
            prototype: call.syscall.prototype(),
            name,
        };
        if let Some(commands) = &writer.prototype.commands
            && let Some(form) = writer
                .argument(commands.position)
                .and_then(|at| commands.form(at))
        {
            writer.prototype = &form.prototype;
        }
        writer
    }

    pub fn entry(&mut self) {
        match self.name {
            "" => self.line.text(&self.call.syscall.name()),
            name => self.line.text(name),
        };
        self.line.text("(");
        match self.name {
            "clone" => return self.clone_entry(),
            "clone3" => return self.parameter(0),
            "rt_sigreturn" | "sigreturn" => _ = self.line.text("{mask=?}"),
            "restart_syscall" => _ = self.line.text("<... resuming interrupted system call ...>"),
            _ => {}
        }
        let late = self.first_late_position();
        self.parameters(0..late);
        if late > 0 && late < self.prototype.parameters.len() {
            self.line.text(", ");
        }
    }

    pub fn after_entry(&mut self) {
        let late = self.first_late_position()..self.prototype.parameters.len();
        match self.name {
            "clone" => self.clone_return(),
            "clone3" => self.clone3_return(),
            _ if self.call.result.is_none() && !late.is_empty() => {
                self.line.text(" <unfinished ...>");
            }
            _ => self.parameters(late),
        }
        self.line.text(")");
    }

    /// Of the first argument that cannot be shown until the call returns.
    fn first_late_position(&self) -> usize {
        let is_late = |parameter: &Parameter| match *parameter {
            Parameter::DataOut | Parameter::PathOut => true,
            Parameter::Message { is_received, .. } => is_received,
            // What the kernel leaves in these is written after the result.
            Parameter::Pointer {
                direction: Direction::Both,
                to,
                ..
            } => {
                matches!(to, Structure::LongInteger | Structure::Integer)
            }
            Parameter::Pointer { direction, .. } => direction != Direction::In,
            _ => false,
        };
        let parameters = &self.prototype.parameters;
        parameters
            .iter()
            .position(is_late)
            .unwrap_or(parameters.len())
    }

    fn parameters(&mut self, positions: Range<usize>) {
        let mut separator = "";
        for position in positions {
            if self.is_shown(position) {
                self.line.text(separator);
                self.parameter(position);
                separator = ", ";
            }
        }
    }

    /// The kernel ignores some arguments, unless the one before asks for them.
    fn is_shown(&self, position: usize) -> bool {
        let parameters = &self.prototype.parameters;
        let creating = match self.name {
            "mq_open" => libc::O_CREAT as u64,
            _ => CREATING_FLAGS,
        };
        let earlier = |back: usize| self.argument(position - back).unwrap_or(0);
        match parameters[..=position] {
            [.., Parameter::Unused] => false,
            [.., Parameter::Named(Vocabulary::OpenFlags), Parameter::Mode] => {
                earlier(1) & creating != 0
            }
            [
                ..,
                Parameter::Named(Vocabulary::OpenFlags),
                Parameter::Mode,
                _,
            ] => earlier(2) & creating != 0,
            [.., Parameter::Named(Vocabulary::RemapFlags), _] => {
                let to_fixed_place = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64;
                earlier(1) & to_fixed_place == to_fixed_place
            }
            [.., Parameter::Named(Vocabulary::FileMode), _] => is_device(earlier(1) as u32),
            _ => true,
        }
    }

    fn parameter(&mut self, position: usize) {
        match self.prototype.parameters[position] {
            Parameter::Path | Parameter::Text { .. } => self.string(position),
            Parameter::PathOut => match self.output(position) {
                Some(path) => self.write_string(Fields(&path.bytes).string(0), path.is_cut),
                None => self.pointer(position),
            },
            Parameter::DataIn { length_at } => {
                self.buffer(position, self.argument(length_at.into()));
            }
            Parameter::DataOut => self.buffer(position, self.filled_length(position)),
            Parameter::Arguments => self.command_line(position),
            Parameter::Environment => self.environment(position),
            Parameter::Pointer {
                to,
                direction,
                count,
            } => {
                self.pointee(position, to, direction, count);
            }
            Parameter::Message {
                is_received,
                is_array,
            } => {
                self.message(position, is_received, is_array);
            }
            // A structure that is laid out otherwise is not decoded, but its timeout is known.
            Parameter::Address if self.call.syscall.is_32_bit() => {
                if !self.compact_pointee(position) {
                    self.pointer(position);
                }
            }
            parameter => match (parameter, self.argument(position)) {
                (_, None) => _ = self.line.text(UNKNOWN),
                (Parameter::Signal, Some(value)) => signals::write_name(self.line, value as i32),
                (Parameter::Named(names), Some(value)) => self.constant(position, names, value),
                (Parameter::Command, Some(value)) => self.command(value as u32),
                (_, Some(value)) => self.number(position, parameter, value),
            },
        }
    }

    fn number(&mut self, position: usize, parameter: Parameter, value: u64) {
        let is_32_bit = self.call.syscall.is_32_bit();
        let int = value as i32;
        match parameter {
            Parameter::Int => self.line.decimal(int),
            Parameter::UnsignedInt => self.line.decimal(value as u32),
            // This call alone has the high half first.
            Parameter::Long if is_32_bit && self.name == "_llseek" => {
                let high = self.argument(position - 1).unwrap_or((int >> 31) as u64);
                self.line.decimal((high << u32::BITS | value) as i64)
            }
            Parameter::Long if is_32_bit => self.line.decimal(int),
            Parameter::Long => self.line.decimal(value as i64),
            Parameter::SplitLong => {
                let high = self.argument(position + 1).unwrap_or(0);
                self.line.decimal((high << u32::BITS | value) as i64)
            }
            Parameter::UnsignedLong => self.line.decimal(value),
            Parameter::Hex if is_32_bit && self.name == "mmap2" => {
                self.line.hex(value * PAGE_BYTES)
            }
            Parameter::Mode => self.line.permissions(value),
            Parameter::Owner if int == -1 => self.line.decimal(int),
            Parameter::Owner => self.line.decimal(value as u32),
            Parameter::Directory if int == AT_FDCWD => self
                .line
                .text("AT_FDCWD")
                .annotation(self.context.names.before(int)),
            Parameter::Descriptor | Parameter::Directory => {
                self.line.descriptor(int, self.context.names.before(int))
            }
            Parameter::Address => self.line.address(value),
            _ => self.line.hex(value),
        };
    }

    /// For a pointer whose pointee the trace lacks.
    pub fn pointer(&mut self, position: usize) {
        match self.argument(position) {
            Some(address) => self.line.address(address),
            None => self.line.text(UNKNOWN),
        };
    }

    /// What the kernel wrote there, if the call succeeded.
    pub fn output(&self, position: usize) -> Option<&'a Pointee> {
        self.call.returned()?;
        self.call.pointee(position, true)
    }

    fn string(&mut self, position: usize) {
        if let Some(pointee) = self.call.pointee(position, false) {
            self.write_string(&pointee.bytes, pointee.is_cut);
        } else if let Some(path) = self.call.path_at(position) {
            self.line.quoted(path);
        } else {
            self.pointer(position);
        }
    }

    fn write_string(&mut self, bytes: &[u8], is_cut: bool) {
        self.line.quoted(bytes);
        if is_cut {
            self.line.text("...");
        }
    }

    /// The result can be more than the buffer holds, as with `MSG_TRUNC`.
    fn filled_length(&self, position: usize) -> Option<u64> {
        let room = self.argument(position + 1).unwrap_or(u64::MAX);
        // With no room, these only ask for the length.
        if room == 0 && self.name.ends_with("xattr") {
            return None;
        }
        Some(self.call.returned()?.min(room))
    }

    fn buffer(&mut self, position: usize, length: Option<u64>) {
        match length {
            Some(length) if self.argument(position) != Some(0) => _ = self.line.data(length),
            _ => self.pointer(position),
        }
    }

    fn command_line(&mut self, position: usize) {
        let Some(pointee) = self.call.pointee(position, false) else {
            return self.pointer(position);
        };
        let words = pointee.bytes.split_inclusive(|&byte| byte == 0);
        self.line.array(words, pointee.is_cut, |line, word| {
            match word.strip_suffix(b"\0") {
                Some(whole) => line.quoted(whole),
                None => line.quoted(word).text("..."),
            };
        });
    }

    fn environment(&mut self, position: usize) {
        self.pointer(position);
        let Some(pointee) = self.call.pointee(position, false) else {
            return;
        };
        let count = Fields(&pointee.bytes).u32(0);
        self.line.text(" /* ").decimal(count).text(match count {
            _ if pointee.is_cut => "+ vars */",
            1 => " var */",
            _ => " vars */",
        });
    }

    pub fn op(&self) -> Op {
        self.call.syscall.signature().op
    }
}

pub(super) fn is_device(mode: u32) -> bool {
    matches!(mode & libc::S_IFMT, libc::S_IFCHR | libc::S_IFBLK)
}
