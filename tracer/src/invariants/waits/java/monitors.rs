//! Who holds a monitor, and who is initialising a class.

use std::collections::BTreeMap;

use cordon_model::invariants::TaskId;
use rustc_hash::{FxHashMap, FxHashSet};

use super::threads::JavaThread;
use super::vm::{Vm, WORD_BYTES};

const MOST_LOCK_STACK_BYTES: u64 = 256;
/// How much of a waiter's stack is searched for the class that it waits for.
const SEARCHED_STACK_BYTES: u64 = 2048;
/// A `java.lang.Class` has the lock for its initialisation within these.
const MIRROR_BYTES: u64 = 160;
const MOST_STRUCTURE_BYTES: u64 = 8192;
/// A `ParkEvent` is aligned to this. It, a `Parker` and a `Monitor` are each smaller.
const EVENT_BYTES: u64 = 256;

/// The threads, by each of the ways in which the JVM refers to one.
#[derive(Default)]
pub struct Owners {
    pub by_address: FxHashMap<u64, TaskId>,
    /// By its `java.lang.Thread`.
    pub by_object: FxHashMap<u64, TaskId>,
    /// Those in a lasting wait on a futex.
    pub asleep: FxHashSet<TaskId>,
    by_id: FxHashMap<u64, TaskId>,
    /// By an object that it locked before anybody else wanted it.
    by_locked_object: FxHashMap<u64, TaskId>,
    /// By the end of its stack, with the stack's start.
    by_stack: BTreeMap<u64, (u64, TaskId)>,
}

impl Owners {
    pub fn add(&mut self, vm: &mut Vm, thread: &JavaThread, task: TaskId) -> Option<()> {
        self.by_address.insert(thread.address, task);
        let objects = [thread.object, thread.mounted].into_iter().flatten();
        self.by_object.extend(objects.map(|object| (object, task)));
        if let Some(id) = vm.word(thread.address, "JavaThread::_monitor_owner_id") {
            self.by_id.insert(id, task);
        }
        let end = vm.word(thread.address, "JavaThread::_stack_base")?;
        let start = end.checked_sub(vm.word(thread.address, "JavaThread::_stack_size")?)?;
        self.by_stack.insert(end, (start, task));

        let locks = vm.place(thread.address, "JavaThread::_lock_stack")?;
        let first = vm.place(locks, "LockStack::_base[0]")?;
        // The top is an offset into the thread.
        let top = thread
            .address
            .checked_add(vm.int(locks, "LockStack::_top")?)?;
        let locked = vm.words(first, top.checked_sub(first)?.min(MOST_LOCK_STACK_BYTES));
        let locked = locked.into_iter().map(|object| (object, task));
        self.by_locked_object.extend(locked);
        Some(())
    }

    /// A monitor names its owner by an id in new releases, and in old ones by the thread's address or by
    /// an address on its stack. If it was made for an object that was locked already, it may name none.
    pub fn of_monitor(&self, vm: &mut Vm, monitor: u64) -> Option<TaskId> {
        let mut owner = vm.pointer(monitor, "ObjectMonitor::_owner")?;
        if is_anonymous(vm, monitor) {
            let Some(on_stack) = vm.pointer(monitor, "ObjectMonitor::_stack_locker") else {
                let object = monitor_object(vm, monitor)?;
                return self.by_locked_object.get(&object).copied();
            };
            owner = on_stack;
        } else if !self.by_id.is_empty() {
            return self.by_id.get(&owner).copied();
        }
        self.by_address.get(&owner).copied().or_else(|| {
            let (_, &(start, task)) = self.by_stack.range(owner..).next()?;
            (start <= owner).then_some(task)
        })
    }

    /// The class whose initialisation a thread waits for, and the thread that is doing it. Nothing records
    /// that class, but it is on the waiter's stack, and it has the lock on which the waiter sleeps.
    pub fn of_initialisation(&self, vm: &mut Vm, sleep: Sleep) -> Option<(u64, TaskId)> {
        let mut words = vm.words(sleep.sp, SEARCHED_STACK_BYTES).into_iter();
        words.find_map(|class| {
            let thread = vm.pointer(class, "InstanceKlass::_init_thread")?;
            let task = *self.by_address.get(&thread)?;
            let state = vm.number(class, "InstanceKlass::_init_state", 1);
            let is_under_way = state == vm.constant("InstanceKlass::being_initialized");
            (is_under_way && sleep.is_on_lock_of(vm, class)?).then_some((class, task))
        })
    }
}

/// It is held, but does not say by whom.
pub fn is_anonymous(vm: &mut Vm, monitor: u64) -> bool {
    let owner = vm.pointer(monitor, "ObjectMonitor::_owner");
    owner.is_some() && owner == vm.constant("ObjectMonitor::ANONYMOUS_OWNER")
}

pub fn monitor_object(vm: &mut Vm, monitor: u64) -> Option<u64> {
    vm.handle(monitor, "ObjectMonitor::_object")
}

/// The monitor that the thread is trying to enter.
pub fn pending_monitor(vm: &mut Vm, thread: u64) -> Option<u64> {
    let field = vm.either(&[
        "JavaThread::_current_pending_monitor",
        "Thread::_current_pending_monitor",
    ]);
    vm.pointer(thread, field)
}

/// The monitor on which it has called `wait`.
pub fn waiting_monitor(vm: &mut Vm, thread: u64) -> Option<u64> {
    let field = vm.either(&[
        "JavaThread::_current_waiting_monitor",
        "Thread::_current_waiting_monitor",
    ]);
    vm.pointer(thread, field)
}

/// Where a thread is asleep.
#[derive(Clone, Copy)]
pub struct Sleep {
    /// HotSpot's structure for it.
    pub thread: u64,
    pub sp: u64,
    pub futex: u64,
}

impl Sleep {
    /// Whether the futex is one of those on which the thread parks and waits for monitors. A thread that
    /// has been woken, and is held at a safepoint, has the same Java frames but sleeps on another.
    pub fn is_on_own_futex(self, vm: &mut Vm) -> bool {
        let size = vm.size_of("JavaThread").unwrap_or(0);
        let size = size.min(MOST_STRUCTURE_BYTES);
        if self.futex.wrapping_sub(self.thread) < size {
            return true;
        }
        // The events follow one another. Old releases wait for the JVM's own locks on a later one.
        let words = vm.words(self.thread, size);
        let is_event = |word: u64| word > u64::from(u16::MAX) && word.is_multiple_of(EVENT_BYTES);
        self.pointer_to_futex(&words).is_some_and(|index| {
            index > 0 && !(is_event(words[index]) && is_event(words[index - 1]))
        })
    }

    /// Which of these words points to the structure that has the futex.
    fn pointer_to_futex(self, words: &[u64]) -> Option<usize> {
        let distance = |index: &usize| self.futex.wrapping_sub(words[*index]);
        let nearest = (0..words.len()).min_by_key(distance);
        nearest.filter(|index| distance(index) < EVENT_BYTES)
    }

    /// That lock is a Java object, or in some releases one of the JVM's own.
    fn is_on_lock_of(self, vm: &mut Vm, class: u64) -> Option<bool> {
        let Some(monitor) = waiting_monitor(vm, self.thread) else {
            let size = vm.size_of("InstanceKlass")?.min(MOST_STRUCTURE_BYTES);
            return Some(self.pointer_to_futex(&vm.words(class, size)).is_some());
        };
        let lock = monitor_object(vm, monitor)?;
        let mirror = vm.mirror(class)?;
        let step = vm.reference_bytes() as usize;
        let mut fields = (WORD_BYTES..MIRROR_BYTES).step_by(step);
        Some(fields.any(|offset| vm.reference_at(mirror.wrapping_add(offset)) == Some(lock)))
    }
}
