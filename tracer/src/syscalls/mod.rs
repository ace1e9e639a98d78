//! The syscall job's two probes: `calls` delivers every call, and `counts` only the graph of which
//! call follows which.

mod addresses;
mod arguments;
mod batch;
mod calls;
mod counts;
mod descriptors;
mod doctor;
mod extras;
mod filter;
mod found_calls;
mod lifecycle;
mod merge;
mod python_frames;
mod sleepers;
mod sockets;
mod stacks;
mod thread_queue;
mod thread_times;
mod timeouts;

use cordon_model::{Event, ProbeState, ProbeStatus, Syscall, SyscallMode, Target};

use self::extras::ExtrasLevel;
use crate::core::bpf::{Context, require_privilege};
use crate::core::error::Result;
use crate::core::feature::{Feature, FeatureOptions, Startup};
use crate::core::probe::Probe;

pub const FEATURE: Feature = Feature {
    name: "syscalls",
    default_options: |_| Box::new(Options::new(SyscallMode::Calls, LIVE_RING_BYTES)),
    examine: doctor::examine,
    libraries: &[],
};

/// Smaller than a recording's ring buffer, because it stays in memory for as long as a monitor or
/// daemon runs.
pub const LIVE_RING_BYTES: u32 = 8 << 20;

/// How to trace system calls.
pub struct Options {
    pub mode: SyscallMode,
    /// A power of two.
    pub ring_bytes: u32,
    /// Samples stacks, and names them on a thread of its own.
    pub call_sites: bool,
    /// If it cannot attach, that is reported and the run goes on.
    pub is_optional: bool,
    /// Keeps enough of each call's arguments for the run to be listed later.
    pub keeps_extras: bool,
    /// Given when the calls are to be printed, and not analysed.
    pub listing: Option<ListingOptions>,
}

/// What a listing needs of the probe. It gets the structures that calls take and return, and the
/// calls that are in progress at each sweep.
#[derive(Clone, Debug, Default)]
pub struct ListingOptions {
    /// The kernel leaves out every other call.
    pub only: Option<Vec<Syscall>>,
    /// The kernel leaves out the calls that succeed.
    pub only_failures: bool,
    /// Takes the stack of every call, and not of a sample. It needs `call_sites`.
    pub every_stack: bool,
}

impl Options {
    pub fn new(mode: SyscallMode, ring_bytes: u32) -> Self {
        Self {
            mode,
            ring_bytes,
            call_sites: false,
            is_optional: false,
            keeps_extras: false,
            listing: None,
        }
    }

    fn extras_level(&self) -> ExtrasLevel {
        match self.listing {
            Some(_) => ExtrasLevel::Everything,
            None if self.keeps_extras => ExtrasLevel::Essential,
            None => ExtrasLevel::Nothing,
        }
    }

    fn probe(&self, context: &Context) -> Result<Box<dyn Probe>> {
        require_privilege()?;
        Ok(match self.mode {
            SyscallMode::Calls => Box::new(calls::CallProbe::attach(context, self)?),
            SyscallMode::Counts => Box::new(counts::CountProbe::attach(context)?),
        })
    }
}

impl FeatureOptions for Options {
    fn name(&self) -> &'static str {
        FEATURE.name
    }

    fn needs_bpf(&self, _: &Target) -> bool {
        !self.is_optional
    }

    fn attaches_last(&self) -> bool {
        true
    }

    fn attach(&self, _: &Target, context: &Context, startup: &mut Startup) -> Result<()> {
        let status = match self.probe(context) {
            Ok(probe) => {
                startup.probes.push(probe);
                startup.run.syscalls = Some(self.mode);
                startup.run.has_waits = self.mode == SyscallMode::Calls;
                ProbeStatus::new(FEATURE.name, ProbeState::Active, "BTF tracepoints")
            }
            Err(error) if self.is_optional => {
                ProbeStatus::new(FEATURE.name, ProbeState::Failed, error)
            }
            Err(error) => return Err(error),
        };
        startup.events.push(Event::Probe(status));
        Ok(())
    }
}
