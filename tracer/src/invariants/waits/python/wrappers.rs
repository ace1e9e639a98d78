//! The standard library's objects that wait by way of a lock: events, queues, futures and the like.

use super::heap::PythonHeap;
use super::threads::{function_of, is_in};
use crate::core::symbols::python::LiveFrame;

/// Something that a thread can wait for, as its user knows it.
#[derive(Clone, Copy)]
pub struct Awaitable {
    /// As JSON names it.
    pub class: &'static str,
    pub noun: &'static str,
}

/// The outermost of the objects in whose methods a thread waits.
pub struct Wrapper {
    pub awaitable: Awaitable,
    pub object: u64,
    /// How many of the thread's innermost frames are the library's.
    pub frames: usize,
}

pub const THREADING: &str = "/threading.py";
const SYNCHRONIZE: &str = "/multiprocessing/synchronize.py";
const FUTURES: &str = "/concurrent/futures/_base.py";

/// A class's file and name, and the class and noun of its waits. A subclass comes before its base.
#[rustfmt::skip]
const WRAPPERS: &[(&str, &str, &str, &str)] = &[
    (THREADING, "Condition", "condition", "Condition"),
    (THREADING, "Event", "event", "Event"),
    (THREADING, "Semaphore", "semaphore", "Semaphore"),
    (THREADING, "Barrier", "barrier", "Barrier"),
    ("/queue.py", "Queue", "queue", "Queue"),
    (FUTURES, "Future", "future", "Future"),
    (SYNCHRONIZE, "Lock", "lock", "multiprocessing.Lock"),
    (SYNCHRONIZE, "RLock", "lock", "multiprocessing.RLock"),
    (SYNCHRONIZE, "Semaphore", "semaphore", "multiprocessing.Semaphore"),
    (SYNCHRONIZE, "Condition", "condition", "multiprocessing.Condition"),
    (SYNCHRONIZE, "Event", "event", "multiprocessing.Event"),
    ("/multiprocessing/queues.py", "Queue", "queue", "multiprocessing.Queue"),
    ("/multiprocessing/queues.py", "SimpleQueue", "queue", "multiprocessing.SimpleQueue"),
    ("/multiprocessing/pool.py", "ApplyResult", "future", "Pool result"),
    ("/multiprocessing/pool.py", "IMapIterator", "future", "Pool result"),
];

impl Awaitable {
    /// Whether it is the sort of thing that a signal's handler sets, to wake the program.
    pub fn is_open_to_handlers(self) -> bool {
        matches!(self.class, "condition" | "event" | "semaphore" | "queue")
    }
}

/// `None` if the innermost frame is no method of theirs.
pub fn outermost(heap: &mut PythonHeap, frames: &[LiveFrame]) -> Option<Wrapper> {
    let mut found = None;
    for (index, frame) in frames.iter().enumerate() {
        let Some((awaitable, object)) = wrapper_of(heap, frame) else {
            break;
        };
        found = Some(Wrapper {
            awaitable,
            object,
            frames: index + 1,
        });
    }
    found
}

fn wrapper_of(heap: &mut PythonHeap, frame: &LiveFrame) -> Option<(Awaitable, u64)> {
    if is_in(frame, FUTURES) && matches!(function_of(frame), "wait" | "as_completed") {
        let awaitable = Awaitable {
            class: "future",
            noun: "the Futures in",
        };
        return Some((awaitable, heap.local(frame, "fs")));
    }
    let mut own_object = None;
    for &(file, name, class, noun) in WRAPPERS {
        if is_in(frame, file) {
            let object = *own_object.get_or_insert_with(|| heap.local(frame, "self"));
            if heap.is_instance(object, name) {
                return Some((Awaitable { class, noun }, object));
            }
        }
    }
    None
}

/// The `threading.Condition` that the thread waits on, whose lock it has let go for the while.
pub fn awaited_condition(heap: &mut PythonHeap, frames: &[LiveFrame]) -> Option<u64> {
    // The lock is released and taken again in a call from `wait`.
    for frame in frames.iter().take(2) {
        if is_in(frame, THREADING) && function_of(frame) == "wait" {
            let object = heap.local(frame, "self");
            if heap.is_instance(object, "Condition") {
                return Some(object);
            }
        }
    }
    None
}
