//! Sums of time, and their division into a [`Wall`].
//!
//! The scheduler counts CPU time exactly, but divides it between user and kernel only by what it
//! finds at each timer tick. That says nothing of a short run. There, the kernel's part is taken to
//! be the calls' measured time, and the page faults at their calibrated cost. The longer the run,
//! the more the ticks count.

use cordon_model::ThreadTimes;
use cordon_model::syscalls::Wall;

use super::wait::scale;

/// From this much sampled time, some 50 ticks, the ticks alone divide user from kernel.
const TRUSTED_SAMPLE_NS: f64 = 200e6;

/// The sums over some threads.
#[derive(Clone, Copy, Default)]
pub struct TimeSums {
    pub calls: u64,
    /// The tracer's cost is included.
    pub call_cpu_ns: u64,
    /// The waits that have been judged, and the idle part of them.
    pub waited_ns: u64,
    pub idle_ns: u64,

    /// The rest are the scheduler's counts.
    pub traced_ns: u64,
    has_times: bool,
    lacks_runnable: bool,
    on_cpu_ns: u64,
    runnable_ns: u64,
    sampled_user_ns: u64,
    sampled_system_ns: u64,
    page_faults: u64,
}

/// What turns sums into figures.
#[derive(Clone, Copy)]
pub struct WallBasis {
    pub page_fault_ns: f64,
    /// The scheduler's counts are whole, and so are the waits.
    pub has_times: bool,
    pub has_waits: bool,
}

impl TimeSums {
    pub fn between(before: &ThreadTimes, after: &ThreadTimes) -> Self {
        let rise = |count: fn(&ThreadTimes) -> u64| count(after).saturating_sub(count(before));
        Self {
            has_times: true,
            lacks_runnable: after.runnable_ns.is_none(),
            traced_ns: rise(|times| times.until_ns),
            on_cpu_ns: rise(|times| times.on_cpu_ns),
            runnable_ns: rise(|times| times.runnable_ns.unwrap_or(0)),
            sampled_user_ns: rise(|times| times.sampled_user_ns),
            sampled_system_ns: rise(|times| times.sampled_system_ns),
            page_faults: rise(|times| times.minor_faults.saturating_add(times.major_faults)),
            ..Self::default()
        }
    }

    pub fn of_wait(waited_ns: u64, idle_ns: u64) -> Self {
        Self {
            waited_ns,
            idle_ns,
            ..Self::default()
        }
    }

    pub fn add(&mut self, other: &Self) {
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        add(&mut self.calls, other.calls);
        add(&mut self.call_cpu_ns, other.call_cpu_ns);
        add(&mut self.waited_ns, other.waited_ns);
        add(&mut self.idle_ns, other.idle_ns);
        add(&mut self.traced_ns, other.traced_ns);
        add(&mut self.on_cpu_ns, other.on_cpu_ns);
        add(&mut self.runnable_ns, other.runnable_ns);
        add(&mut self.sampled_user_ns, other.sampled_user_ns);
        add(&mut self.sampled_system_ns, other.sampled_system_ns);
        add(&mut self.page_faults, other.page_faults);
        self.has_times |= other.has_times;
        self.lacks_runnable |= other.lacks_runnable;
    }

    /// On a CPU, or waiting for one.
    pub fn active_ns(&self) -> u64 {
        self.on_cpu_ns.saturating_add(self.runnable_ns)
    }

    /// All but the idle time.
    pub fn working_ns(&self) -> u64 {
        let held_ns = self.waited_ns.saturating_sub(self.idle_ns);
        self.active_ns()
            .max(self.call_cpu_ns)
            .saturating_add(held_ns)
    }

    pub fn wall(&self, basis: WallBasis) -> Wall {
        if !(self.has_times && basis.has_times) {
            return Wall {
                blocked_ns: basis.has_waits.then_some(self.waited_ns),
                idle_ns: basis.has_waits.then_some(self.idle_ns),
                ..Wall::default()
            };
        }

        let off_cpu_ns = self.traced_ns.saturating_sub(self.active_ns());
        let blocked_ns = if self.lacks_runnable {
            off_cpu_ns.min(self.waited_ns)
        } else {
            off_cpu_ns
        };
        let faults_ns = (self.page_faults as f64 * basis.page_fault_ns) as u64;
        let kernel_ns = self.kernel_ns(faults_ns);
        let page_fault_ns = faults_ns.min(kernel_ns.saturating_sub(self.call_cpu_ns));
        Wall {
            on_cpu_ns: Some(self.on_cpu_ns),
            runnable_ns: (!self.lacks_runnable).then_some(self.runnable_ns),
            blocked_ns: Some(blocked_ns),
            user_ns: Some(self.on_cpu_ns - kernel_ns),
            system_ns: Some(kernel_ns - page_fault_ns),
            page_fault_ns: Some(page_fault_ns),
            page_faults: Some(self.page_faults),
            idle_ns: Some(self.idle_ns.min(blocked_ns)),
        }
    }

    /// Never more than the time on a CPU.
    fn kernel_ns(&self, faults_ns: u64) -> u64 {
        let modelled_ns = self
            .call_cpu_ns
            .saturating_add(faults_ns)
            .min(self.on_cpu_ns);
        let sampled_ns = self.sampled_user_ns.saturating_add(self.sampled_system_ns);
        let by_ticks_ns = scale(self.on_cpu_ns, self.sampled_system_ns, sampled_ns);
        let trust = (sampled_ns as f64 / TRUSTED_SAMPLE_NS).min(1.0);
        let kernel_ns = trust * by_ticks_ns as f64 + (1.0 - trust) * modelled_ns as f64;
        (kernel_ns as u64).min(self.on_cpu_ns)
    }
}
