//! Constants that take more than a look at one table.

use cordon_model::syscalls::parameters::Vocabulary;
use cordon_store::strace::names::{NameSet, files, network, processes, system};
use nix::libc;

use super::arguments::CallWriter;
use super::text::Notate;

const PERMISSION_BITS: u64 = 0o777;
/// `MAP_HUGE_MASK` bits from `MAP_HUGE_SHIFT` up hold the logarithm of a page's size.
const HUGE_PAGE_BITS: u32 = (libc::MAP_HUGE_MASK as u32) << libc::MAP_HUGE_SHIFT;
/// i386 adds it to a command on a System V object, to ask for today's structures.
const IPC_64: u32 = 0x100;

impl CallWriter<'_> {
    pub fn constant(&mut self, position: usize, vocabulary: Vocabulary, register: u64) {
        let value = register as u32;
        match vocabulary {
            Vocabulary::FileMode => write_file_mode(self.line, value),
            Vocabulary::Device => write_device(self.line, value.into()),
            Vocabulary::WakeOperation => write_wake_operation(self.line, value),
            Vocabulary::FutexBitset if value == u32::MAX => {
                self.line.text("FUTEX_BITSET_MATCH_ANY");
            }
            Vocabulary::IpcKey if value == 0 => _ = self.line.text("IPC_PRIVATE"),
            Vocabulary::IpcFlags if matches!(self.name, "msgsnd" | "msgrcv") => {
                self.line.named(&system::QUEUE_FLAGS, value);
            }
            Vocabulary::IpcFlags => {
                let flags = u64::from(value) & !PERMISSION_BITS;
                if flags != 0 {
                    self.line.named(&system::IPC_CREATION, flags).text("|");
                }
                self.line.permissions(u64::from(value) & PERMISSION_BITS);
            }
            Vocabulary::IpcCommand => {
                let is_semaphore = self.name == "semctl";
                let set = if is_semaphore {
                    &system::SEMAPHORE_COMMAND
                } else {
                    &system::IPC_COMMAND
                };
                self.line
                    .text(if value & IPC_64 != 0 { "IPC_64|" } else { "" });
                self.line.named(set, value & !IPC_64);
            }
            Vocabulary::MapFlags if value & HUGE_PAGE_BITS != 0 => {
                self.line
                    .named(&system::MAP_FLAGS, value & !HUGE_PAGE_BITS)
                    .text("|");
                self.line
                    .decimal(value >> libc::MAP_HUGE_SHIFT)
                    .text("<<MAP_HUGE_SHIFT");
            }
            // This only asks for the personality.
            Vocabulary::Personality if value == u32::MAX => _ = self.line.hex(value),
            Vocabulary::Protocol => match self.protocols() {
                Some(set) => _ = self.line.named(set, value),
                None => _ = self.line.decimal(value),
            },
            Vocabulary::OptionName => {
                match self.argument(position - 1).and_then(options_of_level) {
                    Some(set) => _ = self.line.named(set, value),
                    None => _ = self.line.decimal(value),
                }
            }
            _ => match NameSet::of(vocabulary) {
                Some(set) => _ = self.line.named(set, value),
                None => _ = self.line.hex(value),
            },
        }
    }

    fn protocols(&self) -> Option<&'static NameSet> {
        match self.argument(0)? as i32 {
            libc::AF_INET | libc::AF_INET6 => Some(&network::IP_PROTOCOL),
            libc::AF_NETLINK => Some(&network::NETLINK_PROTOCOL),
            _ => None,
        }
    }

    pub fn command(&mut self, value: u32) {
        let commands = self.call.syscall.prototype().commands.as_ref();
        let Some(form) = commands.and_then(|commands| commands.form(value.into())) else {
            return self.nameless_command(value);
        };
        self.line.text(form.name);
        // Only a futex has bits beside its command.
        let mut flags = value & !form.value;
        if flags & libc::FUTEX_PRIVATE_FLAG as u32 != 0 {
            self.line.text("_PRIVATE");
            flags &= !libc::FUTEX_PRIVATE_FLAG as u32;
        }
        self.line.more_flags(&processes::FUTEX_FLAGS, flags.into());
    }

    fn nameless_command(&mut self, value: u32) {
        let prefix = match self.name {
            "ioctl" => return write_ioctl_parts(self.line, value),
            "prctl" => "PR_",
            "arch_prctl" => "ARCH_",
            "futex" | "futex_time64" => "FUTEX_",
            _ => "F_",
        };
        self.line
            .hex(value)
            .text(" /* ")
            .text(prefix)
            .text("??? */");
    }
}

fn options_of_level(level: u64) -> Option<&'static NameSet> {
    Some(match level as i32 {
        libc::SOL_SOCKET => &network::SOCKET_OPTION,
        libc::SOL_IP => &network::IP_OPTION,
        libc::SOL_IPV6 => &network::IPV6_OPTION,
        libc::SOL_TCP => &network::TCP_OPTION,
        libc::SOL_UDP => &network::UDP_OPTION,
        libc::SOL_PACKET => &network::PACKET_OPTION,
        libc::SOL_NETLINK => &network::NETLINK_OPTION,
        _ => return None,
    })
}

/// `S_IFDIR|S_ISVTX|0777`.
pub(super) fn write_file_mode(line: &mut Vec<u8>, mode: u32) {
    let mode = u64::from(mode as u16);
    let file_type = mode & files::FILE_TYPE.constant_mask;
    if file_type != 0 {
        let Some(name) = files::FILE_TYPE.constant(file_type) else {
            line.permissions(mode);
            return;
        };
        line.text(name).text("|");
    }
    let special = mode & !file_type & !PERMISSION_BITS;
    for flag in files::FILE_TYPE
        .flags
        .iter()
        .filter(|flag| special & flag.value != 0)
    {
        line.text(flag.text).text("|");
    }
    line.permissions(mode & PERMISSION_BITS);
}

pub(super) fn write_device(line: &mut Vec<u8>, device: u64) {
    line.text("makedev(").hex(libc::major(device));
    line.text(", ").hex(libc::minor(device)).text(")");
}

/// The arguments of the `_IOC` macro that gives this request.
fn write_ioctl_parts(line: &mut Vec<u8>, request: u32) {
    const DIRECTIONS: [&str; 4] = [
        "_IOC_NONE",
        "_IOC_WRITE",
        "_IOC_READ",
        "_IOC_READ|_IOC_WRITE",
    ];
    let [number, kind, ..] = request.to_le_bytes();
    line.text("_IOC(").text(DIRECTIONS[request as usize >> 30]);
    line.text(", ").hex(kind).text(", ").hex(number);
    line.text(", ").hex(request >> 16 & 0x3fff).text(")");
}

/// The four parts that the `FUTEX_OP` macro packs.
fn write_wake_operation(line: &mut Vec<u8>, packed: u32) {
    if packed >> 31 != 0 {
        line.text("FUTEX_OP_OPARG_SHIFT<<28|");
    }
    line.named(&processes::FUTEX_OPERATION, packed >> 28 & 0x7)
        .text("<<28|");
    line.hex(packed >> 12 & 0xfff).text("<<12|");
    line.named(&processes::FUTEX_COMPARISON, packed >> 24 & 0xf)
        .text("<<24|");
    line.hex(packed & 0xfff);
}
