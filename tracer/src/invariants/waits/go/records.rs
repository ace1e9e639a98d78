//! The scheduler's own records: of goroutines, of threads and of timers.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::layout::{MOST_PROCESSORS, RuntimeLayout, RuntimeLists};
use super::memory::{GoMemory, u32_in, word_in};

/// Those that have ended count too, since the runtime keeps their records for reuse.
pub const MOST_GOROUTINES: u64 = 250_000;
const MOST_TIMERS: u64 = MOST_GOROUTINES;
/// The runtime's own limit is 10,000 unless the program raises it.
const MOST_THREADS: usize = 100_000;
/// The runtime's limit on the cases of one `select`.
const MOST_CASES: usize = 1 << 16;
const MOST_CHANNELS: usize = 1 << 21;

const STATUS_IN_SYSCALL: u32 = 3;
const STATUS_WAITING: u32 = 4;
const STATUS_DEAD: u32 = 6;
/// Still waiting, as found by the profile of leaks.
const STATUS_LEAKED: u32 = 10;
/// Kept for a thread of C's that may call Go.
const STATUS_DEAD_EXTRA: u32 = 11;
/// Set while the collector scans the stack.
const STATUS_SCAN_BIT: u32 = 0x1000;
/// Up to 1.22, a stopped timer has this status until it leaves the heap. Now it has a time of 0.
const TIMER_DELETED: u32 = 3;
/// These wake the scavenger, or a goroutine that waits for the network anyway. The alarm of `go test`
/// only panics.
const HARMLESS_CALLBACKS: [&str; 4] = [
    "runtime.bgscavenge.",
    "runtime.(*scavengerState).",
    "runtime.netpoll",
    "testing.(*M).startAlarm.",
];

#[derive(Clone, Copy, PartialEq)]
pub enum GoroutineState {
    Parked,
    /// Or in C.
    InSyscall,
    /// Running, ready to, or in a state that cordon does not know.
    Active,
}

/// A goroutine that has not ended.
pub struct Goroutine {
    pub address: u64,
    pub id: u64,
    pub state: GoroutineState,
    pub has_thread: bool,
    pub sp: u64,
    pub pc: u64,
    pub stack_top: u64,
    pub first_defer: u64,
    /// Those in whose queues it is.
    pub channels: Vec<u64>,
    /// Changes when it runs, and not when the collector moves its stack.
    pub progress: u64,
}

/// The timers that have yet to fire.
#[derive(Default)]
pub struct PendingTimers {
    /// Those that a timer or a ticker will send on.
    pub channels: FxHashSet<u64>,
    /// The first function that one will call, for `time.AfterFunc`.
    pub callback: Option<String>,
    /// One will end a sleep, or cancel a context.
    pub will_end_a_wait: bool,
}

/// All of the records, as one pass found them.
pub struct SchedulerRecords {
    pub goroutines: Vec<Goroutine>,
    pub has_too_many: bool,
    /// For each thread of the runtime, its id in its own namespace and its goroutine's address.
    pub machines: Vec<(u32, u64)>,
    pub timers: PendingTimers,
}

impl SchedulerRecords {
    pub fn read(
        memory: &mut GoMemory,
        layout: &RuntimeLayout,
        lists: RuntimeLists,
    ) -> Option<Self> {
        let (array, count) = memory.slice(lists.goroutines)?;
        let mut goroutines = Vec::new();
        let mut channels = 0;
        for address in memory.words(array, count.min(MOST_GOROUTINES))? {
            let record = memory.bytes(address, layout.g.size as usize)?;
            let status = u32_in(&record, layout.g.status)? & !STATUS_SCAN_BIT;
            if !matches!(status, STATUS_DEAD | STATUS_DEAD_EXTRA) && channels <= MOST_CHANNELS {
                let goroutine = Goroutine::of(memory, layout, address, &record, status)?;
                channels += goroutine.channels.len();
                goroutines.push(goroutine);
            }
        }

        let timers = PendingTimers::read(memory, layout, lists.processors);
        Some(Self {
            goroutines,
            has_too_many: count > MOST_GOROUTINES || channels > MOST_CHANNELS,
            machines: read_machines(memory, layout, lists.machines)?,
            timers: timers.unwrap_or_else(PendingTimers::unknown),
        })
    }
}

impl Goroutine {
    fn of(
        memory: &mut GoMemory,
        layout: &RuntimeLayout,
        address: u64,
        record: &[u8],
        status: u32,
    ) -> Option<Self> {
        let g = &layout.g;
        let word = |offset| word_in(record, offset);
        // One that runs on the system's stack may call itself waiting, and still has its thread.
        let is_parked = matches!(status, STATUS_WAITING | STATUS_LEAKED) && word(g.machine)? == 0;
        let first_sudog = word(g.sudogs)?;
        let channels = is_parked.then(|| read_channels(memory, layout, address, first_sudog));
        let (state, sp, pc) = match channels {
            Some(Some(_)) => (GoroutineState::Parked, g.parked_sp, g.parked_pc),
            _ if status == STATUS_IN_SYSCALL => {
                (GoroutineState::InSyscall, g.syscall_sp, g.syscall_pc)
            }
            _ => (GoroutineState::Active, g.parked_sp, g.parked_pc),
        };

        let (id, sp, pc, stack_top) = (word(g.id)?, word(sp)?, word(pc)?, word(g.stack_top)?);
        let channels = channels.flatten().unwrap_or_default();
        let byte = |offset: u64| record.get(offset as usize);
        let place = (status, pc, stack_top.wrapping_sub(sp), byte(g.wait_reason)?);
        let progress = FxBuildHasher.hash_one((id, byte(g.stops)?, place, first_sudog, &channels));
        Some(Self {
            address,
            id,
            state,
            has_thread: word(g.machine)? != 0,
            sp,
            pc,
            stack_top,
            first_defer: word(g.defers)?,
            channels,
            progress,
        })
    }
}

/// `None` if the list changed as it was read.
fn read_channels(
    memory: &mut GoMemory,
    layout: &RuntimeLayout,
    goroutine: u64,
    mut sudog: u64,
) -> Option<Vec<u64>> {
    let mut channels = Vec::new();
    while sudog != 0 {
        if channels.len() == MOST_CASES || memory.word(sudog, layout.sudog.goroutine)? != goroutine
        {
            return None;
        }
        match memory.word(sudog, layout.sudog.channel)? {
            // From 1.26 on, one that waits on a semaphore has such a list too.
            0 => break,
            channel => channels.push(channel),
        }
        sudog = memory.word(sudog, layout.sudog.next_of_goroutine)?;
    }
    Some(channels)
}

fn read_machines(
    memory: &mut GoMemory,
    layout: &RuntimeLayout,
    list: u64,
) -> Option<Vec<(u32, u64)>> {
    let mut machines = Vec::new();
    let mut machine = memory.word(list, 0)?;
    while machine != 0 && machines.len() < MOST_THREADS {
        let tid = memory.word(machine, layout.m.tid)? as u32;
        machines.push((tid, memory.word(machine, layout.m.goroutine)?));
        machine = memory.word(machine, layout.m.next)?;
    }
    Some(machines)
}

impl PendingTimers {
    /// Stands for timers that could not be read, and so may do anything.
    fn unknown() -> Self {
        Self {
            will_end_a_wait: true,
            ..Self::default()
        }
    }

    fn read(memory: &mut GoMemory, layout: &RuntimeLayout, processors: u64) -> Option<Self> {
        let mut pending = Self::default();
        let mut functions = FxHashMap::default();
        let mut room = MOST_TIMERS;
        let (array, count) = memory.slice(processors)?;
        for processor in memory.words(array, count.min(MOST_PROCESSORS))? {
            let (heap, count) = memory.slice(processor.wrapping_add(layout.timer.heap))?;
            room = room.checked_sub(count)?;
            let stride = layout.timer.entry_words;
            let words = Some(count * stride).filter(|&words| words <= 2 * MOST_TIMERS)?;
            for &timer in memory.words(heap, words)?.iter().step_by(stride as usize) {
                pending.add(memory, layout, timer, &mut functions)?;
            }
        }
        Some(pending)
    }

    fn add(
        &mut self,
        memory: &mut GoMemory,
        layout: &RuntimeLayout,
        timer: u64,
        functions: &mut FxHashMap<u64, Option<String>>,
    ) -> Option<()> {
        let is_stopped = match layout.timer.status {
            Some(status) => memory.word(timer, status)? as u32 == TIMER_DELETED,
            None => memory.word(timer, layout.timer.when)? == 0,
        };
        if is_stopped {
            return Some(());
        }

        let closure = memory.word(timer, layout.timer.function)?;
        let argument = memory.word(timer, layout.timer.argument)?;
        let function = functions.entry(closure);
        let function = function.or_insert_with(|| function_of(memory, closure));
        match function.as_deref()? {
            "time.sendTime" => {
                self.channels.insert(argument);
            }
            "time.goFunc" => {
                let callback = functions.entry(argument);
                let callback = callback.or_insert_with(|| function_of(memory, argument));
                self.add_callback(callback.as_deref()?);
            }
            other => self.add_callback(other),
        }
        Some(())
    }

    fn add_callback(&mut self, function: &str) {
        if function == "runtime.goroutineReady" || function.starts_with("context.") {
            self.will_end_a_wait = true;
        } else if !HARMLESS_CALLBACKS
            .iter()
            .any(|name| function.starts_with(name))
        {
            self.callback.get_or_insert_with(|| function.into());
        }
    }
}

/// A closure begins with the address of its code.
fn function_of(memory: &mut GoMemory, closure: u64) -> Option<String> {
    let code = memory.pointer(closure, 0)?;
    memory.function_at(code)
}
