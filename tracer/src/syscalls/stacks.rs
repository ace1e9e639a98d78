//! Turns sampled stacks into ids at once, and the ids into names on a thread of its own.
//!
//! The BPF programs copy the top of a stack, and report each file that is mapped as code. From the
//! mappings, a sample is unwound as it arrives, and each distinct stack gets an id. Finding the
//! names means reading symbols and debug information, which would keep the ring buffer waiting, so
//! they follow later, as [`Event::Stack`].

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use cordon_model::{Event, Sample, StackId};
use rustc_hash::FxHashMap;

use crate::core::abi;
use crate::core::probe::Sink;
use crate::core::symbols::python::{Interpreters, PythonStack};
use crate::core::symbols::{
    AddressSpace, Binaries, JitProcess, Mapping, PlaceKey, Registers, StackNamer, StackPlace,
    Unwinder,
};

/// Stacks beyond this many distinct ones are dropped, with a warning.
const MAX_STACKS: usize = 50_000;
/// How often perf maps and downloads are looked at, which is as often as calls are collected.
const REVISION_PERIOD: Duration = Duration::from_millis(250);
/// Exited processes whose mappings are kept, for a child that has yet to appear.
const MAX_RETIRED: usize = 64;
/// Reached only if exits were lost. All is then forgotten, and read again from `/proc`.
const MAX_PROCESSES: usize = 1 << 16;

/// The mappings of the target's processes, and the stacks that have been sampled in them.
#[derive(Default)]
pub struct Stacks {
    binaries: Binaries,
    unwinder: Unwinder,
    interpreters: Interpreters,
    processes: FxHashMap<u64, SampledProcess>,
    /// By pid, until a record gives their keys.
    targets: FxHashMap<u32, AddressSpace>,
    retired: VecDeque<u64>,
    ids: FxHashMap<Vec<PlaceKey>, StackId>,
    /// How many stacks had been named when their frames reached the namer's bound.
    named_when_full: Arc<OnceLock<usize>>,
    has_warned_of_limit: bool,
    rounds: u64,
    /// Started by the first sample, which is after the command has been.
    naming: Option<Naming>,
}

#[derive(Default)]
struct SampledProcess {
    space: AddressSpace,
    /// The round in which `/proc` was last read.
    refreshed: Option<u64>,
}

struct UnnamedStack {
    id: StackId,
    places: Vec<StackPlace>,
    compiler: Option<Arc<JitProcess>>,
}

/// The channels to and from the thread that names stacks.
struct Naming {
    requests: Sender<UnnamedStack>,
    answers: Receiver<Event>,
}

impl Stacks {
    /// A running target's mappings are read at once, since it may exit before its first sample is.
    pub fn new(target_pids: &[u32]) -> Self {
        let mut binaries = Binaries::default();
        let mut targets = FxHashMap::default();
        for &pid in target_pids {
            if let Ok(mut space) = binaries.snapshot(pid) {
                space.notice_runtime(pid);
                targets.insert(pid, space);
            }
        }
        Self {
            binaries,
            targets,
            ..Self::default()
        }
    }

    fn recognise_target(&mut self, owner: &abi::owner) {
        for (pid, key) in [(owner.pid, owner.process), (owner.parent_pid, owner.parent)] {
            if let Some(space) = self.targets.remove(&pid) {
                self.processes.insert(
                    key,
                    SampledProcess {
                        space,
                        refreshed: None,
                    },
                );
            }
        }
    }

    pub fn map(&mut self, record: &abi::mapping) {
        self.recognise_target(&record.owner);
        let mapping = Mapping::from(record);
        let process = process_of(&mut self.processes, &record.owner);
        if record.is_program != 0 {
            *process = SampledProcess::default();
        }
        self.binaries.add(
            &mut process.space,
            &mapping,
            &[record.owner.pid, record.owner.parent_pid],
        );
        process.space.notice_runtime(record.owner.pid);
    }

    /// Reads the process's mappings from `/proc`. The samples of one that has already exited go
    /// unnamed.
    pub fn remap(&mut self, notice: &abi::mappings_changed) {
        self.recognise_target(&notice.owner);
        let process = process_of(&mut self.processes, &notice.owner);
        if notice.is_program != 0 {
            *process = SampledProcess::default();
        }
        let _ = self.binaries.refresh(&mut process.space, notice.owner.pid);
        process.space.notice_runtime(notice.owner.pid);
    }

    pub fn unwind(
        &mut self,
        header: &abi::sample,
        pages: &[u8],
        python: Option<PythonStack>,
    ) -> Option<Sample> {
        let page_bytes = abi::STACK_PAGE_BYTES as usize;
        let stack =
            pages.get(header.sp as usize % page_bytes..header.pages as usize * page_bytes)?;
        let registers = Registers {
            ip: header.ip,
            sp: header.sp,
            bp: header.bp,
        };
        self.recognise_target(&header.owner);
        let process = process_of(&mut self.processes, &header.owner);
        let mut addresses = self.unwinder.unwind(&process.space, registers, stack);
        let has_unknown_code = addresses
            .iter()
            .any(|&address| process.space.locate(address).is_none());
        if has_unknown_code && process.refreshed != Some(self.rounds) {
            process.refreshed = Some(self.rounds);
            // This fails once the process has exited, and the frames found so far still serve.
            let _ = self.binaries.refresh(&mut process.space, header.owner.pid);
            process.space.look_for_perf_map(header.owner.pid);
            addresses = self.unwinder.unwind(&process.space, registers, stack);
        }
        let space = &process.space;
        let merged = self.interpreters.merge(space, &addresses, python);
        let native = addresses
            .iter()
            .map_while(|&address| space.place_of(address));
        let places = merged.unwrap_or_else(|| native.collect());
        let compiler = process.space.compiler();
        Some(Sample {
            stack: self.identify(places, compiler)?,
            weight: header.weight,
            blocked_us: 0,
        })
    }

    fn identify(
        &mut self,
        places: Vec<StackPlace>,
        compiler: Option<Arc<JitProcess>>,
    ) -> Option<StackId> {
        let key: Vec<_> = places.iter().map(StackPlace::key).collect();
        let known = self.ids.get(&key).copied();
        if known.is_some() || places.is_empty() || self.ids.len() >= self.most_stacks() {
            return known;
        }
        let id = StackId(self.ids.len() as u32);
        self.ids.insert(key, id);
        self.naming
            .get_or_insert_with(|| Naming::start(self.named_when_full.clone()))
            .requests
            .send(UnnamedStack {
                id,
                places,
                compiler,
            })
            .ok()?;
        Some(id)
    }

    fn most_stacks(&self) -> usize {
        self.named_when_full.get().copied().unwrap_or(MAX_STACKS)
    }

    pub fn retire(&mut self, process: u64) {
        self.retired.push_back(process);
        if self.retired.len() > MAX_RETIRED
            && let Some(oldest) = self.retired.pop_front()
        {
            self.processes.remove(&oldest);
        }
    }

    /// Delivers the names that are ready.
    pub fn round(&mut self, sink: Sink) {
        self.rounds += 1;
        self.warn(sink);
        if let Some(naming) = &self.naming {
            for event in naming.answers.try_iter() {
                sink(event);
            }
        }
    }

    fn warn(&mut self, sink: Sink) {
        for warning in self.interpreters.take_warnings() {
            sink(Event::Warning(warning));
        }
        let most = self.most_stacks();
        if self.ids.len() >= most && !std::mem::replace(&mut self.has_warned_of_limit, true) {
            sink(Event::Warning(format!(
                "call sites cover only the first {most} distinct stacks; a shorter run or a \
                 narrower target has fewer"
            )));
        }
    }

    /// Waits for the rest.
    pub fn finish(&mut self, sink: Sink) {
        self.interpreters.finish();
        if let Some(Naming { requests, answers }) = self.naming.take() {
            drop(requests);
            for event in answers {
                sink(event);
            }
        }
        self.warn(sink);
    }
}

/// A new process starts with its parent's mappings.
fn process_of<'a>(
    processes: &'a mut FxHashMap<u64, SampledProcess>,
    owner: &abi::owner,
) -> &'a mut SampledProcess {
    if processes.len() > MAX_PROCESSES {
        processes.clear();
    }
    let is_new = !processes.contains_key(&owner.process);
    let space = match processes.get(&owner.parent) {
        Some(parent) if is_new => parent.space.clone(),
        _ => AddressSpace::default(),
    };
    processes.entry(owner.process).or_insert(SampledProcess {
        space,
        refreshed: None,
    })
}

impl Naming {
    fn start(named_when_full: Arc<OnceLock<usize>>) -> Self {
        let (requests, inbox) = channel();
        let (outbox, answers) = channel();
        // Without the thread, sending a request fails, and calls go without their sites.
        let _ = thread::Builder::new()
            .name("namer".into())
            .spawn(move || name_stacks(inbox, outbox, &named_when_full));
        Self { requests, answers }
    }
}

fn name_stacks(
    inbox: Receiver<UnnamedStack>,
    outbox: Sender<Event>,
    named_when_full: &OnceLock<usize>,
) {
    let mut namer = StackNamer::from_environment();
    let mut last_revision = Instant::now();
    let mut is_finished = false;
    let mut named = 0;
    while !is_finished {
        match inbox.recv_timeout(REVISION_PERIOD) {
            Ok(stack) => {
                namer.name(stack.id, stack.places, stack.compiler);
                named += 1;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                namer.finish();
                is_finished = true;
            }
        }
        if last_revision.elapsed() >= REVISION_PERIOD {
            namer.revise();
            last_revision = Instant::now();
        }
        if namer.is_full() {
            named_when_full.get_or_init(|| named);
        }
        for event in namer.take_events() {
            if outbox.send(event).is_err() {
                return;
            }
        }
    }
}
