//! What each call, and the whole run, would have cost untraced.
//!
//! A call's recorded duration is not its CPU time. It includes some of the tracer's own cost, which
//! the calibration gives and which is taken off. It also includes any time that the thread spent
//! off the CPU; such a call is taken to cost what the same system call usually does when it keeps
//! the CPU. A call from a strace log has no useful duration at all, so its cost is modelled from
//! the calibration.

use cordon_model::linux::{EBADF, ENOENT};
use cordon_model::snapshot::Cost;
use cordon_model::syscalls::calibration::Calibration;
use cordon_model::{Arg, Call, FileKind, OffCpu, Op};

use super::by_syscall::BySyscall;

/// However far off the calibration is, the tracer is not taken to be more than this share of a run.
const MOST_OVERHEAD: f64 = 0.9;

/// SYN, SYN-ACK and ACK.
const HANDSHAKE_PACKETS: u64 = 3;

/// strace's own stops can make any call look this long.
const STRACE_NOISE_NS: u64 = 200_000;

/// The time that a call was asleep. Where the tracer did not measure that, it is what the call's
/// work leaves of its duration.
pub fn blocked_ns(call: &Call, work_ns: f64, is_timed: bool) -> u64 {
    let duration_ns = call.duration_ns.unwrap_or(0);
    let slept = if is_timed {
        call.off_cpu == Some(OffCpu::Slept)
    } else {
        duration_ns >= STRACE_NOISE_NS
    };
    match call.blocked_ns {
        Some(blocked_ns) => blocked_ns,
        None if slept => duration_ns.saturating_sub(work_ns as u64),
        None => 0,
    }
}

/// Estimates each call's CPU time, and adds them up.
#[derive(Default)]
pub struct CostModel {
    calibration: Calibration,
    /// The calls that kept the CPU throughout.
    undisturbed: BySyscall<MeanWork>,
    traced_calls: u64,
    cpu_ns: Option<u64>,
    work_ns: Option<f64>,
}

#[derive(Default)]
struct MeanWork {
    calls: f64,
    total_ns: f64,
}

impl CostModel {
    pub fn new(calibration: Calibration) -> Self {
        Self {
            calibration,
            ..Self::default()
        }
    }

    pub fn add_cpu(&mut self, time_ns: u64) {
        self.cpu_ns = Some(self.cpu_ns.unwrap_or(0).saturating_add(time_ns));
    }

    /// Counts a call that the filter left out, since tracing it still slowed the run.
    pub fn add_unselected(&mut self) {
        self.traced_calls += 1;
    }

    /// Returns the call's CPU time. That is its duration where cordon timed it and it kept the CPU,
    /// and else an estimate.
    pub fn add(&mut self, call: &Call, op: Op, kind: Option<FileKind>, is_timed: bool) -> f64 {
        let work_ns = match call.duration_ns {
            Some(duration_ns) if is_timed => self.measured(call, op, kind, duration_ns),
            _ => self.modelled(call, op, kind),
        };
        self.traced_calls += 1;
        *self.work_ns.get_or_insert(0.0) += work_ns;
        work_ns
    }

    fn measured(&mut self, call: &Call, op: Op, kind: Option<FileKind>, duration_ns: u64) -> f64 {
        let costs = &self.calibration;
        let in_kernel_ns = (duration_ns as f64 - costs.tracer.recorded_ns).max(0.0);
        let untraced_ns = in_kernel_ns + costs.crossing_ns;

        let Some(off_cpu) = call.off_cpu else {
            let mean = self
                .undisturbed
                .get_or_insert_with(call.syscall, MeanWork::default);
            mean.calls += 1.0;
            mean.total_ns += untraced_ns;
            return untraced_ns;
        };
        let usual_ns = match self.undisturbed.get(call.syscall) {
            Some(mean) => mean.total_ns / mean.calls,
            None => self.modelled(call, op, kind),
        };
        // The usual cost of a sleep includes the waking already.
        let waking_ns = if off_cpu == OffCpu::Slept && op != Op::Sleep {
            costs.wake_ns
        } else {
            0.0
        };
        untraced_ns.min(usual_ns + waking_ns)
    }

    fn modelled(&self, call: &Call, op: Op, kind: Option<FileKind>) -> f64 {
        let costs = &self.calibration;
        let bytes = call.returned().unwrap_or(0);
        match (op, call.errno()) {
            (_, Some(EBADF)) => costs.crossing_ns,
            (_, Some(ENOENT)) => costs.miss_ns,
            (Op::Open, _) => costs.open_ns,
            (Op::Close, _) => costs.close_ns,
            (Op::Stat | Op::Access | Op::ReadLink | Op::Change, _) => costs.stat_ns,
            (Op::Fstat, _) => costs.fstat_ns,
            (Op::Read | Op::ReadAt | Op::ReadDir, _) => costs.read.time_ns(1, bytes),
            (Op::Write, _) if kind.is_some_and(FileKind::is_socket) => costs.send.time_ns(1, bytes),
            (Op::Write | Op::WriteAt | Op::Copy, _) => costs.write.time_ns(1, bytes),
            (Op::Sleep, _) => costs.wake_ns,
            (Op::Socket | Op::Accept, _) => costs.open_ns,
            // On loopback it carries all of the handshake.
            (Op::Connect, _) => costs.send.time_ns(HANDSHAKE_PACKETS, 0),
            (Op::Other, _) if call.syscall.signature().takes(Arg::EpollEvent) => costs.stat_ns,
            _ => costs.crossing_ns,
        }
    }

    /// `run_ns` is the traced run's length, if cordon timed it. CPU time is known only for the
    /// whole target.
    pub fn summary(&self, run_ns: Option<u64>, is_whole_target: bool) -> Cost {
        let overhead_ns = self.traced_calls as f64 * self.calibration.tracer.added_ns;
        let cpu_ns = self.cpu_ns.filter(|_| run_ns.is_some());
        // Threads that run side by side pay the overhead side by side.
        let untraced = |time_ns: u64| {
            let spread_over_ns = time_ns.max(cpu_ns.unwrap_or(0)).max(1) as f64;
            let overhead_share = (overhead_ns / spread_over_ns).min(MOST_OVERHEAD);
            (time_ns as f64 * (1.0 - overhead_share)) as u64
        };
        let cpu_ns = cpu_ns.filter(|_| is_whole_target).map(untraced);
        let syscall_cpu_ns = self.work_ns.map(|work_ns| work_ns as u64);
        Cost {
            run_ns: run_ns.filter(|_| self.work_ns.is_some()).map(untraced),
            cpu_ns,
            syscall_cpu_ns: syscall_cpu_ns.map(|work_ns| work_ns.min(cpu_ns.unwrap_or(u64::MAX))),
            calibrated_on: self.calibration.host.clone(),
        }
    }
}
