//! One loaded BPF object.
//!
//! An object that observes a session's target includes `target.h`, and is loaded by
//! [`BpfObject::load_for_target`]. Any other includes `no_target.h`, and is loaded by
//! [`BpfObject::load`]. Either way the caller then attaches the object's own programs.

use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};

use aya::maps::{Array, CgroupArray, HashMap, Map, MapData, MapError};
use aya::programs::{BtfTracePoint, Iter, KProbe, Program, ProgramError, RawTracePoint};
use aya::{Ebpf, EbpfLoader};
use cordon_model::Event;

use super::{KernelBtf, require_helpers};
use crate::core::abi;
use crate::core::error::{Error, Result};
use crate::core::files::fdinfo_field;
use crate::core::probe::Sink;
use crate::core::target::BpfTarget;

/// The iterator that learns cordon's own ids, and takes on the threads that a target already has.
const ADOPT: &str = "cordon_adopt";
/// The iterator that lists the target's living threads.
const CENSUS: &str = "cordon_census";
/// The map of the running processes that the user named.
const NAMED: &str = "cordon_named";

/// What to fix in an object before it loads.
#[derive(Default)]
pub struct LoadSettings<'a> {
    pub constants: &'a [(&'a str, &'a [u8])],
    pub map_sizes: &'a [(&'a str, u32)],
}

/// An object's programs and maps. Dropping it detaches and frees them.
pub struct BpfObject {
    ebpf: Ebpf,
    losses: Array<MapData, u64>,
    /// Programs whose skipped runs are lost events.
    watched: Vec<&'static str>,
    reported_events: u64,
    reported_threads: u64,
}

impl BpfObject {
    /// Loads an object that includes `no_target.h`.
    pub fn load(bytes: &[u8], btf: &KernelBtf, settings: LoadSettings) -> Result<Self> {
        let mut object = Self::load_maps(bytes, btf, settings)?;
        object.load_iterator(ADOPT, btf)?;
        object.iterate(ADOPT)?;
        Ok(object)
    }

    /// Loads an object that includes `target.h`, and starts following the target's threads.
    pub fn load_for_target(
        bytes: &[u8],
        btf: &KernelBtf,
        target: &BpfTarget,
        settings: LoadSettings,
    ) -> Result<Self> {
        let config = [("target", bytemuck::bytes_of(&target.config))];
        let named_size = [(NAMED, target.processes.named.len().max(1) as u32)];
        let settings = LoadSettings {
            constants: &[&config, settings.constants].concat(),
            map_sizes: &[&named_size, settings.map_sizes].concat(),
        };
        let mut object = Self::load_maps(bytes, btf, settings)?;
        object.follow_target(btf, target)?;
        Ok(object)
    }

    fn load_maps(bytes: &[u8], btf: &KernelBtf, settings: LoadSettings) -> Result<Self> {
        require_helpers(bytes)?;
        let mut loader = EbpfLoader::new();
        loader.btf(Some(&btf.types)).allow_unsupported_maps();
        for &(name, value) in settings.constants {
            loader.override_global(name, value, true);
        }
        for &(name, size) in settings.map_sizes {
            loader.map_max_entries(name, size);
        }
        let mut ebpf = loader
            .load(bytes)
            .map_err(Error::refused("cordon's BPF maps"))?;
        Ok(Self {
            losses: take_map(&mut ebpf, "cordon_losses")?,
            ebpf,
            watched: Vec::new(),
            reported_events: 0,
            reported_threads: 0,
        })
    }

    fn follow_target(&mut self, btf: &KernelBtf, target: &BpfTarget) -> Result<()> {
        if let Some(cgroup) = &target.cgroup {
            let map = self
                .ebpf
                .map_mut("cordon_cgroup")
                .expect("target.h defines it");
            CgroupArray::try_from(map)
                .and_then(|mut array| array.set(0, cgroup.as_raw_fd(), 0))
                .map_err(Error::refused("the target cgroup"))?;
        }
        let map = self.ebpf.map_mut(NAMED).expect("target.h defines it");
        let mut named = HashMap::try_from(map).map_err(Error::refused(NAMED))?;
        for &pid in &target.processes.named {
            named.insert(pid, 0u64, 0).map_err(Error::refused(NAMED))?;
        }

        self.load_iterator(ADOPT, btf)?;
        self.iterate(ADOPT)?;
        if target.is_inherited() {
            self.attach_tracepoint("cordon_fork", "sched_process_fork", btf)?;
            self.load_iterator(CENSUS, btf)?;
        }
        if !target.processes.named.is_empty() {
            // The first pass learned who they are. Every fork from here on is seen, and this pass
            // finds the threads that began earlier.
            self.iterate(ADOPT)?;
        }
        Ok(())
    }

    pub fn take_map<M: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<M> {
        take_map(&mut self.ebpf, name)
    }

    pub fn attach_tracepoint(
        &mut self,
        name: &str,
        tracepoint: &str,
        btf: &KernelBtf,
    ) -> Result<()> {
        self.with_program(name, |program: &mut BtfTracePoint| {
            program.load(tracepoint, &btf.types)?;
            program.attach().map(drop)
        })
    }

    pub fn attach_kprobe(&mut self, name: &str, function: &str) -> Result<()> {
        self.with_program(name, |program: &mut KProbe| {
            program.load()?;
            program.attach(function, 0).map(drop)
        })
    }

    pub fn attach_raw_tracepoint(&mut self, name: &str, tracepoint: &str) -> Result<()> {
        self.with_program(name, |program: &mut RawTracePoint| {
            program.load()?;
            program.attach(tracepoint).map(drop)
        })
    }

    pub fn detach_tracepoint(&mut self, name: &str) -> Result<()> {
        self.with_program(name, BtfTracePoint::unload)
    }

    pub fn load_iterator(&mut self, name: &str, btf: &KernelBtf) -> Result<()> {
        self.with_program(name, |program: &mut Iter| program.load("task", &btf.types))
    }

    /// Loads an iterator over every descriptor of every task.
    pub fn load_file_iterator(&mut self, name: &str, btf: &KernelBtf) -> Result<()> {
        self.with_program(name, |program: &mut Iter| {
            program.load("task_file", &btf.types)
        })
    }

    /// Runs an iterator over every task, and returns what it wrote.
    pub fn iterate(&mut self, name: &str) -> Result<Vec<u8>> {
        let link = self.with_program(name, |program: &mut Iter| {
            let id = program.attach()?;
            program.take_link(id)
        })?;
        let mut output = Vec::new();
        let mut file = link.into_file().map_err(Error::refused(name))?;
        file.read_to_end(&mut output)
            .map_err(Error::io("read a task iterator"))?;
        Ok(output)
    }

    /// How many threads of an inherited target are alive.
    pub fn census(&mut self) -> Result<usize> {
        Ok(self.iterate(CENSUS)?.len() / size_of::<u32>())
    }

    /// The kernel skips a program that is already running on that CPU. Counts such runs as lost
    /// events.
    pub fn watch_for_skips(&mut self, name: &'static str) {
        self.watched.push(name);
    }

    /// One of the counts of `losses.h`.
    pub fn total_loss(&self, kind: abi::loss) -> Result<u64> {
        self.losses
            .get(&kind, 0)
            .map_err(Error::refused("the loss counters"))
    }

    /// Delivers what has been lost since this was last called, if anything.
    pub fn report_losses(&mut self, sink: Sink) -> Result<()> {
        let skipped: u64 = self
            .watched
            .iter()
            .filter_map(|name| skipped_runs(self.ebpf.program(name)?))
            .sum();
        let events =
            (self.total_loss(abi::LOSS_EVENTS)? + skipped).saturating_sub(self.reported_events);
        let threads = self.total_loss(abi::LOSS_THREADS)? - self.reported_threads;
        if events > 0 || threads > 0 {
            self.reported_events += events;
            self.reported_threads += threads;
            sink(Event::Lost { events, threads });
        }
        Ok(())
    }

    /// For whatever else Aya can do with a program of type `P`.
    pub fn with_program<P, T>(
        &mut self,
        name: &str,
        action: impl FnOnce(&mut P) -> Result<T, ProgramError>,
    ) -> Result<T>
    where
        for<'p> &'p mut P: TryFrom<&'p mut Program, Error = ProgramError>,
    {
        let program = self
            .ebpf
            .program_mut(name)
            .expect("the embedded object has this program");
        program
            .try_into()
            .and_then(action)
            .map_err(Error::refused(name))
    }
}

fn take_map<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M> {
    ebpf.take_map(name)
        .expect("the embedded object has this map")
        .try_into()
        .map_err(Error::refused(name))
}

fn skipped_runs(program: &Program) -> Option<u64> {
    fdinfo_field(program.fd().ok()?.as_fd().as_raw_fd(), "recursion_misses")
}
