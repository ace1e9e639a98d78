//! The real clock, processes and devices.

use cordon_tracer::core::clock::monotonic_ns;
use cordon_tracer::core::process::{ProcessHandle, cgroup_of, is_pid_free};
use cordon_tracer::core::target::TargetFilter;
use cordon_tracer::rdma::wire::{Metered, WireMeter};
use cordon_tracer::rdma::{Device, devices};

use super::{PacketMeter, System};

/// The running kernel.
pub struct Linux;

impl System for Linux {
    fn now_ns(&self) -> u64 {
        monotonic_ns()
    }

    fn process(&self, pid: u32) -> ProcessHandle {
        ProcessHandle::of(pid)
    }

    fn is_pid_free(&self, pid: u32) -> bool {
        is_pid_free(pid)
    }

    fn is_gone(&self, process: ProcessHandle) -> bool {
        process.is_gone()
    }

    fn cgroup_of(&self, pid: u32) -> Option<String> {
        cgroup_of(pid)
    }

    fn descends_from(&self, pid: u32, ancestor: u32) -> bool {
        TargetFilter::Family(vec![ancestor]).may_hold(pid)
    }

    fn devices(&self) -> Vec<Device> {
        devices()
    }

    fn soft_roce_load(&self) -> Option<u64> {
        WireMeter::driver_load()
    }

    fn attach_wire_meter(&self) -> Result<Box<dyn PacketMeter>, String> {
        let meter = WireMeter::attach().map_err(|error| error.to_string())?;
        Ok(Box::new(meter))
    }
}

impl PacketMeter for WireMeter {
    fn read(&mut self) -> Vec<Metered> {
        WireMeter::read(self)
    }

    fn has_overflowed(&mut self) -> bool {
        WireMeter::has_overflowed(self)
    }
}
