//! What calls, and their replacements, cost on one host. `cordon calibrate` measures it.

use serde::{Deserialize, Serialize};

const BYTES_PER_KIB: f64 = 1024.0;

/// The measured costs. Times are nanoseconds of CPU, with warm caches. A key that a file lacks has
/// its default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Calibration {
    /// Where it was measured. `None` for the defaults, which are those of a virtual x86-64 server.
    pub host: Option<String>,
    pub kernel: Option<String>,
    /// A call that does nothing.
    pub crossing_ns: f64,
    pub tracer: TracerCosts,
    /// Reading a file, and appending to one.
    pub read: Transfer,
    pub write: Transfer,
    /// Sending on a loopback TCP connection.
    pub send: Transfer,
    pub open_ns: f64,
    pub close_ns: f64,
    pub stat_ns: f64,
    /// A lookup of a name that does not exist.
    pub miss_ns: f64,
    pub fstat_ns: f64,
    /// Going to sleep and being woken.
    pub wake_ns: f64,
    /// The first write to a page of new memory: the fault, and clearing the page.
    pub page_fault_ns: f64,
    /// Passing one piece through a buffer in user space.
    pub buffer_ns: f64,
    /// What `sendmmsg` saves on each datagram.
    pub sendmmsg_gain_ns: f64,
    pub copy_file_range: KernelCopy,
    pub sendfile: KernelCopy,
    pub compounds: Vec<CompoundCost>,
}

/// What cordon's tracing does to a call's time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TracerCosts {
    /// What recording adds to each call.
    pub added_ns: f64,
    /// The recorded duration of a call that does nothing.
    pub recorded_ns: f64,
}

/// The cost of moving data: a part for each call, and a part for each KiB.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    pub call_ns: f64,
    pub kib_ns: f64,
}

impl Transfer {
    #[inline]
    pub fn time_ns(&self, calls: u64, bytes: u64) -> f64 {
        calls as f64 * self.call_ns + bytes as f64 / BYTES_PER_KIB * self.kib_ns
    }
}

/// A copy that stays in the kernel, beside the loop that it replaces.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelCopy {
    /// Its call is one read and one write.
    pub by_loop: Transfer,
    pub kib_ns: f64,
}

/// One back end's compound call for one rule's sequence, beside the plain calls. Both times are for
/// one occurrence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CompoundCost {
    pub rule: String,
    /// What the program should call.
    pub function: String,
    pub backend: String,
    pub plain_ns: f64,
    pub compound_ns: f64,
}

impl CompoundCost {
    /// A smaller difference than this share is within the noise of measuring.
    const LEAST_GAIN: f64 = 0.1;

    pub fn gain_ns(&self) -> Option<f64> {
        let gain_ns = self.plain_ns - self.compound_ns;
        (gain_ns > self.plain_ns * Self::LEAST_GAIN).then_some(gain_ns)
    }
}

impl Calibration {
    /// The compound call that gains the most for a rule, and its gain, if any gains at all.
    pub fn best_compound(&self, rule: &str) -> Option<(&CompoundCost, f64)> {
        self.compounds
            .iter()
            .filter(|compound| compound.rule == rule)
            .filter_map(|compound| Some((compound, compound.gain_ns()?)))
            .max_by(|(_, one_ns), (_, other_ns)| one_ns.total_cmp(other_ns))
    }
}

impl Default for Calibration {
    fn default() -> Self {
        Self {
            host: None,
            kernel: None,
            crossing_ns: 200.0,
            tracer: TracerCosts {
                added_ns: 300.0,
                recorded_ns: 130.0,
            },
            read: Transfer {
                call_ns: 400.0,
                kib_ns: 70.0,
            },
            write: Transfer {
                call_ns: 800.0,
                kib_ns: 280.0,
            },
            send: Transfer {
                call_ns: 4500.0,
                kib_ns: 100.0,
            },
            open_ns: 1600.0,
            close_ns: 550.0,
            stat_ns: 1000.0,
            miss_ns: 750.0,
            fstat_ns: 400.0,
            wake_ns: 8000.0,
            page_fault_ns: 2000.0,
            buffer_ns: 10.0,
            sendmmsg_gain_ns: 150.0,
            copy_file_range: KernelCopy {
                by_loop: Transfer {
                    call_ns: 3000.0,
                    kib_ns: 330.0,
                },
                kib_ns: 340.0,
            },
            sendfile: KernelCopy {
                by_loop: Transfer {
                    call_ns: 1500.0,
                    kib_ns: 500.0,
                },
                kib_ns: 500.0,
            },
            compounds: Vec::new(),
        }
    }
}
