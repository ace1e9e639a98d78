//! Finds the object on which a thread sleeps.
//!
//! Every blocking call of `threading` ends in one of a few objects that are written in C. Each either
//! points to a semaphore, which is the futex, or from 3.13 on has a byte that its waiters *park* on.
//! The waiter has the object in hand, and it is told from the others there by that address. So a
//! stale pointer does no harm.

use super::heap::{PythonHeap, WORD};
use crate::core::symbols::python::LiveFrame;
use crate::invariants::waits::view::ThreadView;

/// The first field after an object's header.
pub const FIRST_FIELD: u64 = 16;
/// In a buffered file.
const FILE_SEMAPHORE: u64 = 104;
/// A parked thread sleeps on a semaphore on its own stack, no further up than this.
const MOST_PARKING_DEPTH: u64 = 4096;
const STACK_WORDS_SEARCHED: u64 = 256;

/// An object that is written in C, and that a thread can sleep on.
#[derive(Clone, Copy)]
pub struct Primitive {
    pub kind: PrimitiveKind,
    pub object: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PrimitiveKind {
    Lock,
    RLock,
    SimpleQueue,
    /// Beneath each lock, semaphore and queue of `multiprocessing`.
    SharedSemaphore,
    BufferedFile,
}

const CLASSES: [(&str, PrimitiveKind); 7] = [
    ("_thread.lock", PrimitiveKind::Lock),
    ("_thread.RLock", PrimitiveKind::RLock),
    ("_queue.SimpleQueue", PrimitiveKind::SimpleQueue),
    ("_multiprocessing.SemLock", PrimitiveKind::SharedSemaphore),
    ("_io.BufferedWriter", PrimitiveKind::BufferedFile),
    ("_io.BufferedReader", PrimitiveKind::BufferedFile),
    ("_io.BufferedRandom", PrimitiveKind::BufferedFile),
];

/// What a thread sleeps on, and where.
#[derive(Clone, Copy)]
pub struct Sleep {
    /// Of the semaphore, or of the byte.
    pub address: u64,
    stack_pointer: u64,
}

impl Sleep {
    /// `None` unless the C library's reader found a semaphore, or nothing that it knows.
    pub fn of(heap: &mut PythonHeap, thread: &ThreadView) -> Option<Self> {
        if !matches!(thread.wait.as_ref()?.class, "semaphore" | "futex") {
            return None;
        }
        let mut address = thread.futex?.address;
        let stack_pointer = thread.call?.sp;
        if heap.layout.minor >= 13 && address.wrapping_sub(stack_pointer) < MOST_PARKING_DEPTH {
            // The word before the semaphore says what the thread is parked on.
            address = heap.word(address, WORD.wrapping_neg());
        }
        (address != 0).then_some(Self {
            address,
            stack_pointer,
        })
    }

    /// It is nearly always among the operands of the innermost frame. If C code called it, as for
    /// `print` or `iter(queue.get, None)`, that code has saved a pointer on the native stack.
    pub fn primitive(self, heap: &mut PythonHeap, innermost: &LiveFrame) -> Option<Primitive> {
        let operands = heap.operands(innermost);
        self.among(heap, operands).or_else(|| {
            let saved = heap.words(self.stack_pointer, STACK_WORDS_SEARCHED);
            self.among(heap, saved)
        })
    }

    fn among(self, heap: &mut PythonHeap, objects: Vec<u64>) -> Option<Primitive> {
        for object in objects.into_iter().filter(|object| object % WORD == 0) {
            let is_first = object.wrapping_add(FIRST_FIELD) == self.address
                || heap.word(object, FIRST_FIELD) == self.address;
            if !is_first && heap.word(object, FILE_SEMAPHORE) != self.address {
                continue;
            }
            for (name, kind) in CLASSES {
                let is_in_place = is_first != (kind == PrimitiveKind::BufferedFile);
                if is_in_place && heap.is_instance(object, name) {
                    return Some(Primitive { kind, object });
                }
            }
        }
        None
    }
}
