//! Who a sender is, for the sources that know only its pid.

use std::time::Duration;

use cordon_model::rdma::Sender;
use cordon_model::{NS_PER_SECOND, ProcessId};
use nix::time::ClockId;

use crate::core::abi;
use crate::core::process::{cgroup_of, stat, users_of};
use crate::core::target::TargetFilter;
use crate::core::user_names::{await_user_name, user_name};

/// Every source, and every daemon of one boot, gives a process this id. It holds the start time as
/// `/proc` has it, in clock ticks since boot.
pub(super) fn process_id(pid: u32, start_ticks: u64) -> ProcessId {
    ProcessId(start_ticks << abi::PID_BITS | u64::from(pid))
}

pub(super) fn start_ticks(ProcessId(id): ProcessId) -> u64 {
    id >> abi::PID_BITS
}

fn tick_ns() -> u64 {
    NS_PER_SECOND / procfs::ticks_per_second()
}

pub(super) fn ticks_in(time_ns: u64) -> u64 {
    time_ns / tick_ns()
}

pub(super) fn ticks_since_boot() -> u64 {
    let now = ClockId::CLOCK_BOOTTIME.now();
    ticks_in(Duration::from(now.expect("Linux has this clock")).as_nanos() as u64)
}

pub(super) fn age_of(process: ProcessId) -> Duration {
    Duration::from_nanos(ticks_since_boot().saturating_sub(start_ticks(process)) * tick_ns())
}

/// The process's identity, name, user and cgroup.
pub fn describe(pid: u32) -> Option<Sender> {
    let stat = stat(pid)?;
    let uid = users_of(pid)?.real;
    Some(Sender {
        process: Some(process_id(pid, stat.starttime)),
        pid: Some(pid),
        comm: stat.comm,
        uid: Some(uid),
        user: Some(user_name(uid)),
        cgroup: cgroup_of(pid),
    })
}

/// Whether the sender is in the target now.
pub fn is_in_target(sender: &Sender, target: &TargetFilter) -> bool {
    let Some(pid) = sender.pid else {
        return false;
    };
    target.covers(sender.cgroup.as_deref()) && target.may_hold(pid)
}

/// Gives a sender the name that was not known yet when it was described. It waits a moment for a
/// new user's, since the first event of a brief job is also its last.
pub(super) fn complete_user_name(sender: &mut Sender) {
    let (Some(uid), Some(user)) = (sender.uid, &sender.user) else {
        return;
    };
    let is_a_number = user.bytes().all(|byte| byte.is_ascii_digit());
    if is_a_number {
        sender.user = Some(await_user_name(uid));
    }
}
