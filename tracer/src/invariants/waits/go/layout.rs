//! Where one build of Go's runtime keeps what cordon reads.
//!
//! Nothing here rests on symbols, on DWARF or on a table of versions. Go's table of functions gives
//! the code of a few functions of the runtime. One that allocates a structure names that structure's
//! descriptor, which has the offsets of its fields. One that walks a global list names that list.
//! Every address that such a function names is tried, and is kept only if what it points to has the
//! right shape.

use super::memory::{GoMemory, WORD_BYTES, u32_in};
use super::types::GoStruct;
use crate::core::symbols::GoCode;

const OPCODE_LOAD: u8 = 0x8b;
const OPCODE_ADDRESS: u8 = 0x8d;
/// More than any machine has.
pub const MOST_PROCESSORS: u64 = 1 << 14;

/// The offsets of fields, by the runtime's names for their structures.
pub struct RuntimeLayout {
    pub g: GoroutineLayout,
    pub m: MachineLayout,
    pub sudog: SudogLayout,
    pub timer: TimerLayout,
    pub defer: DeferLayout,
    /// In a channel, the descriptor of its elements.
    pub element_type: u64,
    processor_id: u64,
    /// The addresses that may be those of [`RuntimeLists`].
    maybe_goroutines: Vec<u64>,
    maybe_machines: Vec<u64>,
    maybe_processors: Vec<u64>,
}

/// The addresses of `allgs`, `allm` and `allp`.
#[derive(Clone, Copy)]
pub struct RuntimeLists {
    pub goroutines: u64,
    pub machines: u64,
    pub processors: u64,
}

pub struct GoroutineLayout {
    pub size: u64,
    pub id: u64,
    pub status: u64,
    pub machine: u64,
    pub stack_top: u64,
    pub parked_sp: u64,
    pub parked_pc: u64,
    /// Points to the goroutine's own record.
    pub itself: u64,
    pub syscall_sp: u64,
    pub syscall_pc: u64,
    pub wait_reason: u64,
    /// A byte that grows each time that it stops running.
    pub stops: u64,
    pub sudogs: u64,
    pub defers: u64,
}

/// A *machine* is the runtime's record of a thread.
pub struct MachineLayout {
    pub tid: u64,
    pub goroutine: u64,
    pub next: u64,
    scheduler_goroutine: u64,
}

/// A *sudog* stands for a goroutine in the queue of one channel or semaphore.
pub struct SudogLayout {
    pub goroutine: u64,
    pub semaphore: u64,
    pub channel: u64,
    pub next_of_goroutine: u64,
}

pub struct TimerLayout {
    /// In a processor, the slice of its timers. Each entry begins with a pointer to one.
    pub heap: u64,
    pub entry_words: u64,
    pub when: u64,
    pub function: u64,
    /// The data word of an interface.
    pub argument: u64,
    /// Up to 1.22.
    pub status: Option<u64>,
}

pub struct DeferLayout {
    pub closure: u64,
    pub next: u64,
    /// Up to 1.21, a function's data give the place of each of its deferred calls. Now they give that
    /// of an array.
    pub lists_each_slot: bool,
}

impl RuntimeLayout {
    pub fn find(memory: &mut GoMemory, code: &GoCode) -> Option<Self> {
        let g = allocated_by(memory, code, "runtime.malg", "goid")?;
        let p = allocated_by(memory, code, "runtime.procresize", "runq")?;
        let channel = allocated_by(memory, code, "runtime.makechan", "recvq")?;
        let m = g.inner(memory, "m")?;
        let sudog = g.inner(memory, "waiting")?;
        let defer = g.inner(memory, "_defer")?;
        Some(Self {
            g: GoroutineLayout::of(memory, &g)?,
            m: MachineLayout {
                tid: m.offset("procid")?,
                goroutine: m.offset("curg")?,
                next: m.offset("alllink")?,
                scheduler_goroutine: m.offset("g0")?,
            },
            sudog: SudogLayout {
                goroutine: sudog.offset("g")?,
                semaphore: sudog.offset("elem")?,
                channel: sudog.offset("c")?,
                next_of_goroutine: sudog.offset("waitlink")?,
            },
            timer: TimerLayout::of(memory, &g, &p)?,
            defer: DeferLayout {
                closure: defer.offset("fn")?,
                next: defer.offset("link")?,
                lists_each_slot: defer.offset("openDefer").is_some(),
            },
            element_type: channel.offset("elemtype")?,
            processor_id: p.offset("id")?,
            maybe_goroutines: named_by(memory, code, "runtime.forEachG", OPCODE_LOAD),
            maybe_machines: named_by(memory, code, "runtime.mcommoninit", OPCODE_LOAD),
            maybe_processors: named_by(memory, code, "runtime.timeSleepUntil", OPCODE_LOAD),
        })
    }

    /// `None` until the runtime has started.
    pub fn find_lists(&self, memory: &mut GoMemory) -> Option<RuntimeLists> {
        let mut first =
            |candidates: &[u64], test: fn(&Self, &mut GoMemory, u64) -> Option<bool>| {
                let mut candidates = candidates.iter().copied();
                candidates.find(|&address| test(self, memory, address) == Some(true))
            };
        Some(RuntimeLists {
            goroutines: first(&self.maybe_goroutines, Self::lists_goroutines)?,
            machines: first(&self.maybe_machines, Self::lists_machines)?,
            processors: first(&self.maybe_processors, Self::lists_processors)?,
        })
    }

    fn lists_goroutines(&self, memory: &mut GoMemory, address: u64) -> Option<bool> {
        let (array, count) = memory.slice(address)?;
        let first = memory.pointer(array, 0)?;
        Some(count > 0 && memory.word(first, self.g.itself)? == first)
    }

    fn lists_machines(&self, memory: &mut GoMemory, address: u64) -> Option<bool> {
        let first = memory.pointer(address, 0)?;
        let scheduler = memory.pointer(first, self.m.scheduler_goroutine)?;
        Some(memory.word(scheduler, self.g.machine)? == first)
    }

    fn lists_processors(&self, memory: &mut GoMemory, address: u64) -> Option<bool> {
        let (array, count) = memory.slice(address)?;
        if !(1..=MOST_PROCESSORS).contains(&count) {
            return Some(false);
        }
        let last = memory.pointer(array, (count - 1) * WORD_BYTES)?;
        let id = memory.bytes(last.wrapping_add(self.processor_id), size_of::<u32>())?;
        Some(u64::from(u32_in(&id, 0)?) == count - 1)
    }
}

impl GoroutineLayout {
    fn of(memory: &mut GoMemory, g: &GoStruct) -> Option<Self> {
        let stack = g.inner(memory, "stack")?;
        let registers = g.inner(memory, "sched")?;
        let register = |name| Some(g.offset("sched")? + registers.offset(name)?);
        Some(Self {
            size: g.size,
            id: g.offset("goid")?,
            status: g.offset("atomicstatus")?,
            machine: g.offset("m")?,
            stack_top: g.offset("stack")? + stack.offset("hi")?,
            parked_sp: register("sp")?,
            parked_pc: register("pc")?,
            itself: register("g")?,
            syscall_sp: g.offset("syscallsp")?,
            syscall_pc: g.offset("syscallpc")?,
            wait_reason: g.offset("waitreason")?,
            stops: g.offset("trackingSeq")?,
            sudogs: g.offset("waiting")?,
            defers: g.offset("_defer")?,
        })
    }
}

impl TimerLayout {
    fn of(memory: &mut GoMemory, g: &GoStruct, p: &GoStruct) -> Option<Self> {
        let timer = g.inner(memory, "timer")?;
        let mut layout = Self {
            heap: p.offset("timers")?,
            entry_words: 1,
            when: timer.offset("when")?,
            function: timer.offset("f")?,
            argument: timer.offset("arg")? + WORD_BYTES,
            status: timer.offset("status"),
        };
        // From 1.23 on, the slice is within a structure, and has each timer's time beside it.
        if layout.status.is_none() {
            let timers = p.inner(memory, "timers")?;
            let entry = timers.inner(memory, "heap")?;
            entry.offset("timer").filter(|&offset| offset == 0)?;
            layout.heap += timers.offset("heap")?;
            layout.entry_words = Some(entry.size / WORD_BYTES).filter(|&words| words > 0)?;
        }
        Some(layout)
    }
}

/// The structure that has this field, among those whose descriptors the function names.
fn allocated_by(
    memory: &mut GoMemory,
    code: &GoCode,
    function: &str,
    field: &str,
) -> Option<GoStruct> {
    let descriptors = named_by(memory, code, function, OPCODE_ADDRESS).into_iter();
    descriptors
        .filter_map(|descriptor| GoStruct::read(memory, descriptor))
        .find(|found| found.offset(field).is_some())
}

/// The operands of a function's 64-bit instructions that have this opcode, and are relative to `rip`.
fn named_by(memory: &mut GoMemory, code: &GoCode, function: &str, opcode: u8) -> Vec<u64> {
    let opens = |[prefix, actual, operands]: [u8; 3]| {
        prefix & 0xf8 == 0x48 && actual == opcode && operands & 0xc7 == 0x05
    };
    memory.references(code.function_named(function).unwrap_or_default(), opens)
}
