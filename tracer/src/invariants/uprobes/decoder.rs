//! Turns what `user_checks.bpf.c` sends into steps.
//!
//! Each thread has a few slots for stacks: one for each of its first holds, and one for what it
//! does now. Before an event, the program sends a copy of each stack that the event refers to. This
//! unwinds the copy and keeps the addresses in the same slot, where the event then finds them.

use std::mem::offset_of;
use std::sync::Arc;

use cordon_model::ExitStatus;
use cordon_model::invariants::{Action, Actor, CheckStep, Class, Ending, Hold, Object, Space};
use rustc_hash::FxHashMap;

use crate::core::abi;
use crate::core::probe::Sink;
use crate::core::symbols::{AddressSpace, Mapping, Registers, Unwinder};
use crate::invariants::events::{self, array, lock_step, split};
use crate::invariants::name_cache::NameCache;
use crate::invariants::rules::counted_call;
use crate::invariants::runtimes::RuntimeFinder;

const MAY_BE_REUSED: &str = "a lock's initialisation was not seen, so another may have been at \
                             its address when the other order was taken";
const MAX_DEPTH: usize = 16;
const STACK_SLOTS: usize = abi::STACK_SLOTS as usize;

/// What is known of the probed processes, by which their events are named.
#[derive(Default)]
pub struct UprobeDecoder {
    /// Whether the probes are in place before a program's first instruction.
    probes_from_start: bool,
    /// The running processes that the user named, until they end.
    named_pids: Vec<u32>,
    pub names: NameCache,
    runtimes: RuntimeFinder,
    unwinder: Unwinder,
    /// By the key that the programs give each.
    processes: FxHashMap<u64, ProbedProcess>,
    /// By pid, the mappings of processes that have yet to send anything.
    early_mappings: FxHashMap<u32, AddressSpace>,
    /// By thread, the step that reported it as stuck.
    stuck: FxHashMap<u64, CheckStep>,
    /// Pids, in this round.
    ended: Vec<u32>,
}

#[derive(Default)]
struct ProbedProcess {
    code: AddressSpace,
    is_probed_from_start: bool,
    /// `/proc` has been read in this round.
    is_fresh: bool,
    /// By thread and slot: the probed instruction, and then the return addresses.
    stacks: FxHashMap<u64, [Vec<u64>; STACK_SLOTS]>,
}

impl UprobeDecoder {
    pub fn new(probes_from_start: bool, named_pids: Vec<u32>, runtimes: RuntimeFinder) -> Self {
        Self {
            probes_from_start,
            named_pids,
            runtimes,
            ..Self::default()
        }
    }

    /// Reads a process's mappings now, since it may be gone before its first event is read.
    pub fn read_mappings_of(&mut self, pid: u32) {
        if let Ok(code) = self.names.binaries.snapshot(pid) {
            self.early_mappings.insert(pid, code);
        }
    }

    pub fn decode(&mut self, record: &[u8], sink: Sink) {
        let Some((kind, _)) = split::<u64>(record) else {
            return;
        };
        match kind as u32 {
            abi::RECORD_LOCK_EVENT => {
                if let Some((head, payload)) = split(record) {
                    self.handle_event(&head, payload, sink);
                }
            }
            abi::RECORD_STACK_COPY => {
                if let Some(copy) = whole_stack_copy(record) {
                    self.unwind(&copy);
                }
            }
            _ => {
                if let Some((mapping, _)) = split(record) {
                    self.add_mapping(&mapping);
                }
            }
        }
    }

    /// Takes the output of `cordon_stuck`, and reports the changes since the last.
    pub fn decode_stuck(&mut self, mut output: &[u8], sink: Sink) {
        const STACKS_BYTES: usize = size_of::<abi::stack_copy>() * STACK_SLOTS;
        let mut stuck = FxHashMap::default();
        while let Some((head, rest)) = split::<abi::probe_event>(output)
            && let Some((holds, rest)) = rest.split_at_checked(head.event.size.into())
            && let Some((stacks, rest)) = rest.split_at_checked(STACKS_BYTES)
        {
            for mut copy in array::<abi::stack_copy>(stacks) {
                copy.owner = head.owner;
                copy.thread = head.thread;
                self.unwind(&copy);
            }
            if let Some(step) = self.step(&head, holds) {
                stuck.insert(head.thread, step);
            }
            output = rest;
        }

        for (thread, earlier) in &self.stuck {
            if stuck.get(thread) != Some(earlier) {
                sink(events::step(CheckStep {
                    action: Action::Resumed,
                    ..earlier.clone()
                }));
            }
        }
        for (thread, step) in &stuck {
            if self.stuck.get(thread) != Some(step) {
                sink(events::step(step.clone()));
            }
        }
        self.stuck = stuck;
    }

    /// Gives the pids that have ended since the last.
    pub fn end_round(&mut self) -> Vec<u32> {
        for process in self.processes.values_mut() {
            process.is_fresh = false;
        }
        std::mem::take(&mut self.ended)
    }

    pub fn finish(&mut self, sink: Sink) {
        for (key, _) in self.processes.drain() {
            sink(events::end(Space(key), Ending::Cut));
        }
    }

    fn adopt_early_mappings(&mut self, owner: &abi::owner) {
        if let Some(code) = self.early_mappings.remove(&owner.pid) {
            process_of(&mut self.processes, owner).code = code;
        }
    }

    fn add_mapping(&mut self, record: &abi::mapping) {
        self.adopt_early_mappings(&record.owner);
        let code = &mut process_of(&mut self.processes, &record.owner).code;
        let pids = [record.owner.pid, record.owner.parent_pid];
        let mapping = Mapping::from(record);
        self.names.binaries.add(code, &mapping, &pids);
        self.runtimes
            .notice_mapping(&mapping, Some(record.owner.pid));
    }

    fn unwind(&mut self, copy: &abi::stack_copy) {
        self.adopt_early_mappings(&copy.owner);
        let process = process_of(&mut self.processes, &copy.owner);
        let Some(bytes) = copy.bytes.get(..copy.size as usize) else {
            return;
        };
        let registers = Registers {
            ip: copy.ip,
            sp: copy.sp,
            bp: copy.bp,
        };

        let mut addresses = self.unwinder.unwind(&process.code, registers, bytes);
        let is_unknown = |address: &u64| process.code.locate(*address).is_none();
        if !process.is_fresh && addresses.last().is_some_and(is_unknown) {
            process.is_fresh = true;
            // This fails once the process has exited, and the frames found so far still serve.
            let _ = self
                .names
                .binaries
                .refresh(&mut process.code, copy.owner.pid);
            addresses = self.unwinder.unwind(&process.code, registers, bytes);
        }
        // The last may be a return probe's trampoline.
        addresses.pop_if(|last| process.code.locate(*last).is_none());
        addresses.truncate(MAX_DEPTH);

        // A slot that was never filled must not stand for the first.
        if copy.ip != 0 {
            let slots = process.stacks.entry(copy.thread).or_default();
            if let Some(slot) = slots.get_mut(copy.slot as usize) {
                *slot = addresses;
            }
        }
    }

    fn handle_event(&mut self, head: &abi::probe_event, payload: &[u8], sink: Sink) {
        self.adopt_early_mappings(&head.owner);
        let key = head.owner.process;
        match head.event.kind.into() {
            abi::LOCK_EVENT_PROCESS => {
                let process = ProbedProcess {
                    is_probed_from_start: self.probes_from_start,
                    ..ProbedProcess::default()
                };
                let replaced = self.processes.insert(key, process);
                if replaced.is_some() {
                    sink(events::end(Space(key), Ending::Cut));
                }
            }
            abi::LOCK_EVENT_PROCESS_END => {
                self.processes.remove(&key);
                self.ended.push(head.owner.pid);
                let status = ExitStatus::from_raw(head.event.value as i32);
                if self.named_pids.contains(&head.owner.pid) {
                    self.named_pids.retain(|&pid| pid != head.owner.pid);
                    sink(events::named_process_ended(status));
                }
                let ending = if status.is_killed() {
                    Ending::Cut
                } else {
                    Ending::Finished
                };
                sink(events::end(Space(key), ending));
            }
            abi::LOCK_EVENT_THREAD_END => {
                if let Some(process) = self.processes.get_mut(&key) {
                    process.stacks.remove(&head.thread);
                }
            }
            _ => {
                if let Some(step) = self.step(head, payload) {
                    sink(events::step(step));
                }
            }
        }
    }

    fn step(&mut self, head: &abi::probe_event, payload: &[u8]) -> Option<CheckStep> {
        let event = &head.event;
        let process = process_of(&mut self.processes, &head.owner);
        let actor = events::actor(head);
        let mut hold = |lock: &abi::lock_info| process.hold(head, &actor, lock, &mut self.names);

        if u32::from(event.kind) == abi::LOCK_EVENT_COUNTED {
            let mut counted = hold(&event.lock);
            counted.object.class = Class::Other;
            return Some(CheckStep {
                object: counted.object,
                action: Action::Count(counted_call(event.value, !process.is_probed_from_start)),
                thread: counted.thread,
                place: counted.place,
            });
        }

        let mut step = lock_step(event, payload.get(..event.size.into())?, hold)?;
        let is_condition_wait = event.value != 0;
        match &mut step.action {
            // A condition wait gives its mutex up before it asks for it.
            Action::Request { held, .. } if is_condition_wait => {
                held.retain(|hold| hold.object.address != event.lock.address);
            }
            // Waits that overlap are for the same locks, whatever lay there before.
            Action::Stuck { .. } => step.object.doubt = None,
            _ => {}
        }
        Some(step)
    }
}

impl ProbedProcess {
    /// Names one lock of an event that `actor` sent.
    fn hold(
        &self,
        head: &abi::probe_event,
        actor: &Arc<Actor>,
        lock: &abi::lock_info,
        names: &mut NameCache,
    ) -> Hold {
        let thread = if lock.thread == head.event.lock.thread {
            actor.clone()
        } else {
            Arc::new(Actor {
                tid: Some(lock.thread),
                pid: actor.pid,
                ..Actor::default()
            })
        };
        let is_global = self.code.locate(lock.address).is_some();
        let may_be_reused = !is_global && !lock.has(abi::LOCK_INITIALISED);
        Hold {
            object: Object {
                name: names.variable(&self.code, lock.address),
                generation_may_be_split: true,
                doubt: may_be_reused.then_some(MAY_BE_REUSED),
                ..lock.object(Space(head.owner.process))
            },
            mode: lock.mode(),
            thread,
            place: names.stack(&self.code, &self.return_addresses(head, lock)),
            is_guard_only: false,
        }
    }

    /// The stack of the call that took a lock, or that a rule counts.
    fn return_addresses(&self, head: &abi::probe_event, lock: &abi::lock_info) -> Vec<u64> {
        let slots = self.stacks.get(&head.thread);
        let slot = slots.and_then(|slots| slots.get(lock.stack as usize));
        let copied = slot.map_or(&[][..], Vec::as_slice);

        let is_count = u32::from(head.event.kind) == abi::LOCK_EVENT_COUNTED;
        let cookie = head.event.value as u32;
        let is_marked_event = is_count && cookie & abi::COUNT_EVENT != 0;
        let is_return = is_count && cookie & abi::COUNT_ARGUMENT_MASK == 0;
        match copied {
            // The address after an event's nop serves as a return address would.
            [ip, callers @ ..] if is_marked_event => [&[ip + 1], callers].concat(),
            all if is_return && slot.is_some() => all.to_vec(),
            // A slot whose copy was evicted still has an earlier call's stack here.
            [_, callers @ ..] if is_count || callers.first() == Some(&lock.caller) => {
                callers.to_vec()
            }
            _ => lock.caller_alone(),
        }
    }
}

/// A record is cut to the bytes of the stack that could be read.
fn whole_stack_copy(record: &[u8]) -> Option<abi::stack_copy> {
    let mut copy: abi::stack_copy = bytemuck::Zeroable::zeroed();
    let room = bytemuck::bytes_of_mut(&mut copy).get_mut(..record.len())?;
    room.copy_from_slice(record);
    copy.size = record
        .len()
        .checked_sub(offset_of!(abi::stack_copy, bytes))? as u32;
    Some(copy)
}

/// A new process starts with its parent's mappings.
fn process_of<'a>(
    processes: &'a mut FxHashMap<u64, ProbedProcess>,
    owner: &abi::owner,
) -> &'a mut ProbedProcess {
    let mut code = AddressSpace::default();
    if !processes.contains_key(&owner.process)
        && let Some(parent) = processes.get(&owner.parent)
    {
        code = parent.code.clone();
    }
    processes
        .entry(owner.process)
        .or_insert_with(|| ProbedProcess {
            code,
            ..ProbedProcess::default()
        })
}
