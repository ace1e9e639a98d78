//! What `/proc` says of one thread.

use std::fs;
use std::io;

/// The lines of a thread's `status` that bear on its wait.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ThreadStatus {
    pub name: String,
    /// `S` if it is asleep, `R` if it runs, and so on.
    pub state: char,
    /// Its id in its own pid namespace, which is the one that locks record.
    pub local_tid: u32,
    pub parent: u32,
    /// How many its process has.
    pub threads: usize,
    /// How much code its process has mapped. An exec or a `dlopen` changes it.
    pub code_kib: u64,
    /// Bit 0 is signal 1.
    pub caught_signals: u64,
    /// Grows each time that it leaves a CPU.
    pub switches: u64,
}

/// The system call in which a thread is asleep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SleepingCall {
    /// -1 if it is in none, as in a page fault.
    pub number: i64,
    pub arguments: [u64; 6],
    pub sp: u64,
    pub ip: u64,
}

impl ThreadStatus {
    /// `None` once it has exited. The `procfs` crate takes several times as long over this file,
    /// and every look reads it for every thread.
    pub fn read(pid: u32, tid: u32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/task/{tid}/status")).ok()?;
        let mut status = Self {
            local_tid: tid,
            ..Self::default()
        };
        for line in String::from_utf8_lossy(&bytes).lines() {
            let Some((key, value)) = line.split_once(":\t") else {
                continue;
            };
            match key {
                "Name" => status.name = value.to_owned(),
                "State" => status.state = value.chars().next()?,
                "PPid" => status.parent = value.parse().ok()?,
                "NSpid" => status.local_tid = value.rsplit('\t').next()?.parse().ok()?,
                "Threads" => status.threads = value.parse().ok()?,
                "VmExe" | "VmLib" => {
                    let kib = value.trim_end_matches("kB").trim().parse().unwrap_or(0);
                    status.code_kib = status.code_kib.wrapping_add(kib);
                }
                "SigCgt" => status.caught_signals = u64::from_str_radix(value, 16).ok()?,
                "voluntary_ctxt_switches" | "nonvoluntary_ctxt_switches" => {
                    status.switches += value.parse::<u64>().ok()?;
                }
                _ => {}
            }
        }
        Some(status)
    }

    pub fn is_running(&self) -> bool {
        self.state == 'R'
    }

    pub fn has_exited(&self) -> bool {
        matches!(self.state, 'Z' | 'X')
    }
}

impl SleepingCall {
    /// `None` if the thread runs. Reading the file takes the right to trace the thread.
    pub fn read(pid: u32, tid: u32) -> io::Result<Option<Self>> {
        let text = fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall"))?;
        Ok(Self::parse(&text))
    }

    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let values: Vec<u64> = words.map(hex).collect::<Option<_>>()?;
        let (arguments, &[sp, ip]) = values.split_last_chunk()?;
        let mut call = Self {
            number,
            arguments: arguments.try_into().unwrap_or_default(),
            sp,
            ip,
        };
        if call.is_resumed_endless_poll() {
            call.number = libc::SYS_poll;
        }
        Some(call)
    }

    /// After a stop, as by a debugger, the kernel resumes a sleep, a timed futex wait or a `poll` as
    /// `restart_syscall`, with the arguments still in place. Only `poll` may have no timeout.
    fn is_resumed_endless_poll(&self) -> bool {
        let [_, count, timeout, ..] = self.arguments;
        // A futex wait would have its command in place of the count.
        let is_count = (1..libc::FUTEX_WAIT_BITSET as u64).contains(&count);
        self.number == libc::SYS_restart_syscall && is_count && timeout as i32 == -1
    }

    /// A 32-bit program numbers its calls otherwise.
    pub fn is_64_bit(&self) -> bool {
        self.sp.max(self.ip) > u64::from(u32::MAX)
    }

    /// Whether both are the same call on the same futex or descriptor.
    pub fn is_like(&self, other: &Self) -> bool {
        self.number == other.number && self.arguments[0] == other.arguments[0]
    }
}

/// The kernel function in which the thread sleeps, if the kernel tells.
pub fn kernel_function(tid: u32) -> Option<String> {
    let name = fs::read_to_string(format!("/proc/{tid}/wchan")).ok()?;
    (name != "0").then_some(name)
}

/// The address of the thread's list of robust futexes, if it has registered one.
pub fn robust_list_of(tid: u32) -> Option<u64> {
    let (mut head, mut size) = (0u64, 0usize);
    // SAFETY: it writes one word through each pointer.
    let result =
        unsafe { libc::syscall(libc::SYS_get_robust_list, tid, &raw mut head, &raw mut size) };
    (result == 0 && head != 0).then_some(head)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_the_syscall_file_is_read() {
        assert_eq!(SleepingCall::parse("running\n"), None);

        let in_fault = SleepingCall::parse("-1 0x7ffc10 0x401000\n").unwrap();
        assert_eq!((in_fault.number, in_fault.ip), (-1, 0x401000));

        let in_call = SleepingCall::parse("202 0x10 0x80 0x2 0x0 0x0 0x5 0x7ffc10 0x401000\n");
        assert_eq!(in_call.unwrap().arguments, [0x10, 0x80, 2, 0, 0, 5]);
        assert_eq!(in_call.unwrap().sp, 0x7ffc10);

        let resumed = SleepingCall::parse("219 0x10 0x2 0xffffffff 0x0 0x0 0x5 0x7ffc10 0x401000");
        assert_eq!(resumed.unwrap().number, libc::SYS_poll);
    }
}
