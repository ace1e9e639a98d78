//! What a Java thread that sleeps on a futex is waiting for.

use cordon_model::Frame;
use cordon_model::invariants::{Holder, Releasers, TaskId, Wait};

use super::monitors::{
    Owners, Sleep, is_anonymous, monitor_object, pending_monitor, waiting_monitor,
};
use super::threads::{JavaThread, THREAD, has_status, name_of};
use super::vm::Vm;

pub const MONITOR: &str = "monitor";
const OWNABLE: &str = "java.util.concurrent.locks.AbstractOwnableSynchronizer";
const REENTRANT_LOCK: &str = "java.util.concurrent.locks.ReentrantLock$Sync";
const READ_WRITE_LOCK: &str = "java.util.concurrent.locks.ReentrantReadWriteLock$Sync";
const WRITE_LOCK: &str = "java.util.concurrent.locks.ReentrantReadWriteLock$WriteLock.";
const CONDITION: &str = "java.util.concurrent.locks.AbstractQueuedSynchronizer$ConditionObject";
/// The JDK's own frames in a wait are no deeper than this.
const WAITING_FRAMES: usize = 12;

/// One such thread.
pub struct Blocked<'a> {
    pub pid: u32,
    pub task: TaskId,
    pub name: &'a str,
    pub thread: &'a JavaThread,
    pub sleep: Sleep,
    pub stack: &'a [Frame],
    pub owners: &'a Owners,
}

impl Blocked<'_> {
    /// `None` if it is in native code, of which the JVM knows nothing.
    pub fn wait(&self, vm: &mut Vm) -> Option<Wait> {
        let is_on_own_futex = self.sleep.is_on_own_futex(vm);
        let state = vm.int(self.thread.address, "JavaThread::_thread_state");
        if state == vm.constant("_thread_in_native") && !is_on_own_futex {
            return None;
        }
        if self.is_in("java.lang.Thread.sleep") {
            return Some(outside("`Thread.sleep` to return"));
        }
        let wait = is_on_own_futex.then(|| self.java_wait(vm)).flatten();
        let wait = wait.or_else(|| self.initialisation(vm, is_on_own_futex));
        let wait = wait.or_else(|| self.end_of_program(vm));
        let mut wait = wait.unwrap_or_else(|| outside("the JVM itself"));
        let monitor = wait.address.filter(|_| wait.class == MONITOR);
        let rests_on_objects = monitor.is_none_or(|monitor| is_anonymous(vm, monitor));
        if vm.has_stale_references && rests_on_objects {
            wait.doubt = Some("ZGC may have moved the objects that were read".into());
        }
        Some(wait)
    }

    fn java_wait(&self, vm: &mut Vm) -> Option<Wait> {
        if let Some(monitor) = pending_monitor(vm, self.thread.address) {
            return Some(self.entry(vm, monitor));
        }
        if self.is_in("java.lang.ref.") {
            return Some(outside("the garbage collector to pass on a reference"));
        }
        match self.stack.first()?.function.as_str() {
            "java.lang.Object.wait" | "java.lang.Object.wait0" => self.notification(vm),
            "jdk.internal.misc.Unsafe.park" | "sun.misc.Unsafe.park" => Some(self.park(vm)),
            _ => None,
        }
    }

    fn entry(&self, vm: &mut Vm, monitor: u64) -> Wait {
        let releasers = match self.owners.of_monitor(vm, monitor) {
            Some(owner) if owner != self.task => held(owner, "holds"),
            // The owner is a virtual thread that is not mounted, or cannot be read.
            None if vm.pointer(monitor, "ObjectMonitor::_owner").is_some() => self.any_thread(),
            _ => Releasers::Outside,
        };
        let object = monitor_object(vm, monitor);
        let mut wait = object_wait(vm, MONITOR, "the monitor of ", object, releasers);
        // Unlike its object, it never moves.
        wait.address = Some(monitor);
        wait
    }

    fn notification(&self, vm: &mut Vm) -> Option<Wait> {
        let monitor = waiting_monitor(vm, self.thread.address)?;
        // One that has been notified sleeps on until it can have the monitor again.
        let is_blocked = |thread| has_status(vm, thread, "BLOCKED_ON_MONITOR_ENTER");
        if self.thread.object.is_some_and(is_blocked) {
            return Some(self.entry(vm, monitor));
        }
        let object = monitor_object(vm, monitor);
        if self.is_in("java.lang.Thread.join")
            && let Some(joined) = object
        {
            return Some(self.join(vm, joined));
        }
        let owner = self.owners.of_monitor(vm, monitor);
        let releasers = self.sleeping_owner(owner);
        let releasers = releasers.unwrap_or_else(|| self.any_thread());
        let opening = "a notification on ";
        Some(object_wait(vm, "condition", opening, object, releasers))
    }

    /// Whoever wakes a condition's waiter, it cannot go on without the lock. An owner that is busy is not
    /// worth naming.
    fn sleeping_owner(&self, owner: Option<TaskId>) -> Option<Releasers> {
        let owner = owner.filter(|it| *it != self.task && self.owners.asleep.contains(it))?;
        Some(held(owner, "has locked"))
    }

    fn join(&self, vm: &mut Vm, joined: u64) -> Wait {
        let Some(&task) = self.owners.by_object.get(&joined) else {
            let what = "the end of a thread".into();
            return Wait::described("thread", what, Releasers::Outside);
        };
        let title = task.title(&name_of(vm, joined).unwrap_or_default());
        Wait::described("thread", format!("the end of {title}"), held(task, ""))
    }

    fn park(&self, vm: &mut Vm) -> Wait {
        let blocker = self.thread.mounted;
        let blocker = blocker.and_then(|thread| vm.object_field(thread, (THREAD, "parkBlocker")));
        let Some(blocker) = blocker else {
            let what = "another thread to unpark it".into();
            return Wait::described("park", what, self.any_thread());
        };
        let mut is_a = |class| vm.ancestor(blocker, class).is_some();
        let (class, releasers) = if is_a(REENTRANT_LOCK) {
            ("mutex", self.lock_holder(vm, blocker))
        } else if is_a(READ_WRITE_LOCK) {
            let writer = self.lock_holder(vm, blocker);
            ("rwlock", writer.or_else(|| self.first_reader(vm, blocker)))
        } else if is_a(CONDITION) {
            let lock = vm.object_field(blocker, (CONDITION, "this$0"));
            let owner = lock.and_then(|lock| owner_of(vm, lock));
            let owner = owner.and_then(|owner| self.owners.by_object.get(&owner).copied());
            ("condition", self.sleeping_owner(owner))
        } else {
            ("park", None)
        };
        let releasers = releasers.unwrap_or_else(|| self.any_thread());
        object_wait(vm, class, "", Some(blocker), releasers)
    }

    fn lock_holder(&self, vm: &mut Vm, lock: u64) -> Option<Releasers> {
        let owner = owner_of(vm, lock)?;
        self.held_by(vm, owner, "holds")
    }

    /// It is the only reader that the lock names, and it keeps out only a writer.
    fn first_reader(&self, vm: &mut Vm, lock: u64) -> Option<Releasers> {
        let reader = vm.object_field(lock, (READ_WRITE_LOCK, "firstReader"));
        let reader = reader.filter(|_| self.is_in(WRITE_LOCK))?;
        self.held_by(vm, reader, "is reading")
    }

    fn held_by(&self, vm: &mut Vm, owner: u64, relation: &'static str) -> Option<Releasers> {
        if let Some(&task) = self.owners.by_object.get(&owner) {
            return Some(held(task, relation));
        }
        let name = name_of(vm, owner)?;
        let why = format!("which thread `{name}` held as it exited");
        has_status(vm, owner, "TERMINATED").then_some(Releasers::Nobody(why))
    }

    fn initialisation(&self, vm: &mut Vm, is_on_own_futex: bool) -> Option<Wait> {
        // A thread that has left the wait, and is held at a safepoint, may still name the monitor.
        let is_on_monitor = waiting_monitor(vm, self.thread.address).is_some();
        if self.stack.is_empty() || is_on_monitor != is_on_own_futex {
            return None;
        }
        let (class, task) = self.owners.of_initialisation(vm, self.sleep)?;
        let name = vm.class_name(class)?.to_string();
        let releasers = held(task, "is initialising");
        (task != self.task).then(|| Wait::on_object("class", class, Some(name), releasers))
    }

    /// When `main` returns, its thread takes this name and waits until it is the last but for daemons.
    fn end_of_program(&self, vm: &mut Vm) -> Option<Wait> {
        let is_last_wait = self.name == "DestroyJavaVM" && self.stack.is_empty();
        if !is_last_wait || vm.int(0, "Threads::_number_of_non_daemon_threads")? <= 1 {
            return None;
        }
        let what = "the end of every thread that is not a daemon".into();
        Some(Wait::described("thread", what, self.any_thread()))
    }

    /// Whether the wait was made through a method whose name begins so.
    fn is_in(&self, method: &str) -> bool {
        let names = self.stack.iter().map(|frame| frame.function.as_str());
        let names = names.take(WAITING_FRAMES);
        let mut own = names.take_while(|name| super::is_of_jdk(name));
        own.any(|name| name.starts_with(method))
    }

    fn any_thread(&self) -> Releasers {
        Releasers::AnyThreadOf(vec![self.pid])
    }
}

/// Of the two sorts of lock that only their owners can release. Other synchronizers need not be so strict.
fn owner_of(vm: &mut Vm, lock: u64) -> Option<u64> {
    let mut strict = [REENTRANT_LOCK, READ_WRITE_LOCK].into_iter();
    strict.find_map(|class| vm.ancestor(lock, class))?;
    vm.object_field(lock, (OWNABLE, "exclusiveOwnerThread"))
}

fn held(task: TaskId, relation: &'static str) -> Releasers {
    Releasers::Holders(vec![Holder {
        relation,
        ..Holder::owner(task)
    }])
}

fn outside(what: &str) -> Wait {
    Wait::described("jvm", what.into(), Releasers::Outside)
}

/// Names the object by its class and its present address, as a thread dump does.
fn object_wait(
    vm: &mut Vm,
    class: &'static str,
    opening: &str,
    object: Option<u64>,
    releasers: Releasers,
) -> Wait {
    let mirrored = object.and_then(|object| vm.mirrored_class(object));
    let (name, title) = if let Some(name) = mirrored.and_then(|class| vm.class_name(class)) {
        (Some(name.to_string()), format!("class `{name}`"))
    } else if let Some(object) = object
        && let Some(name) = vm.class_name_of(object)
    {
        let name = public_name(&name);
        (Some(name.into()), format!("`{name}` {object:#x}"))
    } else {
        (None, "an object".into())
    };
    Wait {
        address: object,
        name,
        ..Wait::described(class, format!("{opening}{title}"), releasers)
    }
}

/// The class that the program knows, for one of the inner classes that `java.util.concurrent` parks on.
fn public_name(class: &str) -> &str {
    match class.split_once('$') {
        _ if class == CONDITION => "java.util.concurrent.locks.Condition",
        Some((outer, _)) if class.starts_with("java.util.concurrent.") => outer,
        _ => class,
    }
}
