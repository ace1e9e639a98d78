//! Arguments that point to a structure, or to an array of them.

use cordon_model::linux::EPOLL_CTL_DEL;
use cordon_model::syscalls::parameters::{Count, Direction, Structure};
use cordon_model::{Op, Pointee};

use super::arguments::CallWriter;
use super::text::{Fields, Notate, write_set};
use super::{clone, file_structures, process_structures, signals, sockets, times};

impl<'a> CallWriter<'a> {
    pub fn pointee(
        &mut self,
        position: usize,
        to: Structure,
        direction: Direction,
        count: Option<Count>,
    ) {
        let is_whole =
            |pointee: &&Pointee| count.is_some() || pointee.bytes.len() >= to.bytes().into();
        let Some(pointee) = self.shown_copy(position, to, direction).filter(is_whole) else {
            if count.is_some_and(|count| self.is_empty(position, to, count)) {
                self.line.text("[]");
            } else if !self.compact_pointee(position) {
                self.pointer(position);
            }
            return;
        };
        let fields = Fields(&pointee.bytes);
        let names = self.context.names;
        match to {
            Structure::Integer | Structure::AddressLength if direction == Direction::Both => {
                self.changed_length(position, fields.i32(0));
            }
            Structure::LongInteger if direction == Direction::Both => {
                self.line.text("[").decimal(fields.u64(0)).text("]");
                let has_moved = self.call.returned().is_some_and(|bytes| bytes > 0);
                if let Some(after) = self.output(position).filter(|_| has_moved) {
                    self.line
                        .text(" => [")
                        .decimal(Fields(&after.bytes).u64(0))
                        .text("]");
                }
            }
            Structure::DescriptorPair => {
                self.line
                    .array([fields.i32(0), fields.i32(4)], false, |line, fd| {
                        line.descriptor(fd, names.after(fd));
                    });
            }
            Structure::FdSet => write_set(self.line, self.selected(fields), |line, fd| {
                line.descriptor(fd as i32, names.before(fd as i32));
            }),
            Structure::CpuSet => write_set(self.line, fields.set_bits(), |line, cpu| {
                line.decimal(cpu);
            }),
            Structure::PollFd => {
                self.line
                    .array(fields.items(to.bytes()), pointee.is_cut, |line, entry| {
                        file_structures::write_poll_request(line, entry, names);
                    });
            }
            Structure::Iovec => {
                let filled = self.call.returned().filter(|_| direction == Direction::Out);
                file_structures::write_iovecs(self.line, fields, pointee.is_cut, filled);
            }
            Structure::Flock => {
                file_structures::write_flock(self.line, fields, direction == Direction::Out);
            }
            Structure::SocketAddress if sockets::has_family(fields) => {
                sockets::write_address(self.line, fields);
            }
            Structure::IntOption | Structure::SocketOption => self.option_value(position, pointee),
            Structure::CloneArgs if clone::has_arguments(fields) => {
                clone::write_arguments(self.line, fields);
            }
            Structure::SocketAddress | Structure::CloneArgs => self.pointer(position),
            _ if count.is_some() => {
                self.line
                    .array(fields.items(to.bytes()), pointee.is_cut, |line, item| {
                        write_structure(line, to, item);
                    });
            }
            _ => write_structure(self.line, to, fields),
        }
    }

    /// The copy that stands in the argument's place, if it means anything.
    fn shown_copy(
        &self,
        position: usize,
        to: Structure,
        direction: Direction,
    ) -> Option<&'a Pointee> {
        let found_no_child = self.op() == Op::Wait && self.call.result == Some(0);
        let removes_from_epoll = self.name == "epoll_ctl" && self.call.args.flags == EPOLL_CTL_DEL;
        match direction {
            _ if removes_from_epoll => None,
            Direction::In | Direction::Both => self.call.pointee(position, false),
            Direction::OutIfInterrupted => self
                .call
                .pointee(position, true)
                .filter(|_| self.has_time_left()),
            Direction::Out => match to {
                Structure::WaitStatus | Structure::Rusage
                    if found_no_child && self.name != "waitid" =>
                {
                    None
                }
                _ => self.output(position),
            },
        }
    }

    /// A sleep until a deadline leaves no remainder, and is restarted by another code.
    fn has_time_left(&self) -> bool {
        self.call.result == Some(-super::result::RESTART_BLOCK)
    }

    /// Whether the pointer is to an array of no items, of which there is nothing to copy.
    fn is_empty(&self, position: usize, to: Structure, count: Count) -> bool {
        let items = match count {
            Count::Argument(at) | Count::Bits(at) => self.argument(at.into()),
            Count::Result => self.call.returned(),
            Count::Behind(_) => None,
        };
        let is_array = to.bytes() > 1 || to == Structure::FdSet;
        is_array && items == Some(0) && self.argument(position) != Some(0)
    }

    /// `[128 => 16]`, or `[16]` if the kernel left it alone.
    fn changed_length(&mut self, position: usize, before: i32) {
        self.line.text("[").decimal(before);
        let after = self
            .output(position)
            .map(|after| Fields(&after.bytes).i32(0));
        if let Some(after) = after.filter(|&after| after != before) {
            self.line.text(" => ").decimal(after);
        }
        self.line.text("]");
    }

    /// The descriptors of an `fd_set` that lie below the call's first argument.
    pub fn selected<'set>(&self, set: Fields<'set>) -> impl Iterator<Item = usize> + use<'set> {
        let end = self
            .argument(0)
            .map_or(usize::MAX, |end| end as u32 as usize);
        set.set_bits().take_while(move |&fd| fd < end)
    }
}

/// For the structures that look the same in every call.
fn write_structure(line: &mut Vec<u8>, structure: Structure, fields: Fields) {
    use Structure::*;
    match structure {
        Integer | AddressLength => _ = line.text("[").decimal(fields.i32(0)).text("]"),
        LongInteger => _ = line.text("[").decimal(fields.i64(0)).text("]"),
        PointerValue => _ = line.text("[").address(fields.u64(0)).text("]"),
        GroupId => _ = line.decimal(fields.u32(0)),
        ThreadName => _ = line.quoted(fields.string(0)),
        OpenHow => file_structures::write_open_how(line, fields),
        Stat => file_structures::write_stat(line, fields),
        Statx => file_structures::write_statx(line, fields),
        Statfs => file_structures::write_statfs(line, fields),
        EpollEvent => file_structures::write_epoll_event(line, fields),
        Termios => file_structures::write_termios(line, fields),
        Winsize => file_structures::write_winsize(line, fields),
        Timespec => times::write_timespec(line, fields),
        Timeval => times::write_timeval(line, fields),
        FileTimespecs => times::write_file_timespecs(line, fields),
        FileTimevals => times::write_file_timevals(line, fields),
        Itimerspec => times::write_timer(line, fields, times::write_timespec),
        Itimerval => times::write_timer(line, fields, times::write_timeval),
        Timezone => times::write_timezone(line, fields),
        SignalValue => {
            signals::write_name(line.text("["), fields.i32(0));
            line.text("]");
        }
        WaitStatus => signals::write_wait_status(line, fields.i32(0)),
        Sigaction => signals::write_action(line, fields),
        Sigset => signals::write_mask(line, fields.u64(0)),
        SigsetAndSize => {
            line.text("{sigmask=").address(fields.u64(0));
            line.text(", sigsetsize=").decimal(fields.u64(8)).text("}");
        }
        Siginfo => signals::write_copied_siginfo(line, fields),
        SignalStack => signals::write_stack(line, fields),
        Rlimit => process_structures::write_rlimit(line, fields),
        Rusage => process_structures::write_rusage(line, fields),
        Tms => process_structures::write_tms(line, fields),
        Sysinfo => process_structures::write_sysinfo(line, fields),
        Utsname => process_structures::write_utsname(line, fields),
        CapabilityHeader => process_structures::write_capability_header(line, fields),
        CapabilitySets => process_structures::write_capability_sets(line, fields),
        Sembuf => process_structures::write_sembuf(line, fields),
        DescriptorPair | Flock | Iovec | PollFd | SocketAddress | IntOption | SocketOption
        | CloneArgs | FdSet | CpuSet => unreachable!("{structure:?} is written with its call"),
    }
}
