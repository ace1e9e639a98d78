//! Explains the futex waits of threads that are running Python code.
//!
//! The innermost frame leads to the lock on which the thread sleeps. That may stand for a join, an
//! import or a queue, which the frames further out tell. The wait is named for what the program
//! itself called.

use cordon_model::invariants::{Holder, Releasers, Wait};
use rustc_hash::FxHashMap;

use super::heap::PythonHeap;
use super::holders::{HolderSearch, IMPORT_LOCK_CLASS};
use super::names::ObjectNamer;
use super::primitives::{FIRST_FIELD, Primitive, PrimitiveKind, Sleep};
use super::threads::{PythonThreads, is_in};
use super::wrappers::{self, Awaitable, THREADING};
use crate::core::process::stat;
use crate::core::symbols::python::LiveFrame;
use crate::invariants::waits::handlers;
use crate::invariants::waits::view::{ProcessView, ThreadView};

/// In a thread's handle, from 3.13 on: the byte that is set as the thread ends.
const HANDLE_EXIT_EVENT: u64 = 57;
/// `PF_FORKNOEXEC`, among a task's flags.
const FORKED: u32 = 0x40;

/// What one look has learnt so far.
struct LockReader<'a, 'heap> {
    heap: &'a mut PythonHeap<'heap>,
    holders: HolderSearch<'a>,
    namer: ObjectNamer,
    is_forked: bool,
}

struct PythonWait {
    wait: Wait,
    is_open_to_handlers: bool,
}

impl From<Wait> for PythonWait {
    fn from(wait: Wait) -> Self {
        Self {
            wait,
            is_open_to_handlers: false,
        }
    }
}

pub fn explain(process: &mut ProcessView, heap: &mut PythonHeap, threads: &PythonThreads) {
    let joined = joinable_threads(heap, threads);
    let tasks = process.threads.iter().map(|thread| thread.task).collect();
    let mut reader = LockReader {
        heap,
        holders: HolderSearch::new(threads, tasks),
        namer: ObjectNamer::default(),
        is_forked: stat(process.pid).is_some_and(|stat| stat.flags & FORKED != 0),
    };
    for (index, python) in threads.all.iter().enumerate() {
        let thread = &process.threads[index];
        let (Some(sleep), Some(plain)) = (Sleep::of(reader.heap, thread), &thread.wait) else {
            continue;
        };
        let explained = match joined.get(&sleep.address) {
            Some(&target) => Some(join(&process.threads[target], &python.frames).into()),
            None => reader.wait_of(&python.frames, sleep, &plain.releasers),
        };
        let Some(mut explained) = explained else {
            continue;
        };
        explained.wait.has_timeout = plain.has_timeout;

        // Handlers run in the main thread, and one that raises ends any wait there.
        let may_time_out = thread.tid() == Some(process.pid)
            && handlers::includes(process.handled_signals, libc::SIGALRM);
        let thread = &mut process.threads[index];
        thread.wait = Some(explained.wait);
        thread.is_open_to_handlers = explained.is_open_to_handlers || may_time_out;
        // The semaphore's own frames would say nothing.
        if let Some(stack) = &mut thread.stack
            && let Some(first) = stack.iter().position(|frame| frame.language.is_some())
        {
            *stack = stack[first..].into();
        }
    }
}

/// Their positions, by the address that a join of each waits on.
fn joinable_threads(heap: &mut PythonHeap, threads: &PythonThreads) -> FxHashMap<u64, usize> {
    let (attribute, offset) = match heap.layout.minor {
        ..=12 => ("_tstate_lock", 0),
        13 => ("_handle", HANDLE_EXIT_EVENT),
        _ => ("_os_thread_handle", HANDLE_EXIT_EVENT),
    };
    let mut joinable = FxHashMap::default();
    for (index, thread) in threads.all.iter().enumerate() {
        let object = heap.attribute(thread.object, attribute);
        if heap.class_name(object).starts_with("_thread.") {
            joinable.insert(heap.word(object, FIRST_FIELD).wrapping_add(offset), index);
        }
    }
    joinable
}

fn join(target: &ThreadView, frames: &[LiveFrame]) -> Wait {
    let mut what = format!("the end of {}", target.title());
    let is_shutdown = |it: &LiveFrame| is_in(it, THREADING) && it.named.function == "_shutdown";
    if frames.iter().any(is_shutdown) {
        what += ", before Python can exit";
    }
    let holder = Holder {
        relation: "",
        ..Holder::owner(target.task)
    };
    Wait::described("thread", what, Releasers::Holders(vec![holder]))
}

impl LockReader<'_, '_> {
    /// `anybody` are those who could wake the futex.
    fn wait_of(
        &mut self,
        frames: &[LiveFrame],
        sleep: Sleep,
        anybody: &Releasers,
    ) -> Option<PythonWait> {
        let innermost = frames.first()?;
        let primitive = sleep.primitive(self.heap, innermost);
        if is_in(innermost, "<frozen importlib._bootstrap>")
            && let Some(wait) = self.import(innermost, primitive, anybody)
        {
            return Some(wait.into());
        }
        let primitive = primitive?;
        let wrapped = self.wrapped(frames, primitive, anybody);
        Some(wrapped.unwrap_or_else(|| self.bare(frames, primitive, anybody)))
    }

    /// A wait on an event, a queue or the like.
    fn wrapped(
        &mut self,
        frames: &[LiveFrame],
        primitive: Primitive,
        anybody: &Releasers,
    ) -> Option<PythonWait> {
        // A method of a queue may equally be waiting for the queue's own mutex.
        let awaits_notice = wrappers::awaited_condition(self.heap, frames).is_some()
            && self.heap.local(frames.first()?, "waiter") == primitive.object;
        if !awaits_notice && primitive.kind != PrimitiveKind::SharedSemaphore {
            return None;
        }
        let wrapper = wrappers::outermost(self.heap, frames)?;
        let runner = match wrapper.awaitable.class {
            "future" => self.holders.of_future(self.heap, wrapper.object),
            _ => None,
        };
        let releasers = runner.unwrap_or_else(|| anybody.clone());
        let callers = &frames[wrapper.frames..];
        Some(PythonWait {
            wait: self.describe(wrapper.awaitable, wrapper.object, callers, releasers),
            is_open_to_handlers: wrapper.awaitable.is_open_to_handlers(),
        })
    }

    fn bare(
        &mut self,
        frames: &[LiveFrame],
        Primitive { kind, object }: Primitive,
        anybody: &Releasers,
    ) -> PythonWait {
        let (heap, holders) = (&mut *self.heap, &mut self.holders);
        let (class, noun, holder) = match kind {
            PrimitiveKind::Lock => ("lock", "Lock", holders.of_lock(heap, object)),
            PrimitiveKind::RLock => ("lock", "RLock", holders.of_rlock(heap, object)),
            PrimitiveKind::BufferedFile => (
                "lock",
                "the lock of buffered file",
                holders.of_file(heap, object),
            ),
            PrimitiveKind::SimpleQueue => ("queue", "SimpleQueue", None),
            PrimitiveKind::SharedSemaphore => ("semaphore", "multiprocessing lock", None),
        };
        let awaitable = Awaitable { class, noun };
        // A lock that no `with` holds may be in use as an event.
        let is_unclaimed = kind == PrimitiveKind::Lock && holder.is_none();
        let releasers = holder.unwrap_or_else(|| anybody.clone());
        let mut wait = self.describe(awaitable, object, frames, releasers);
        if is_unclaimed && self.is_forked {
            wait.what += ", which may have been held when the process was forked";
        }
        PythonWait {
            wait,
            is_open_to_handlers: is_unclaimed || awaitable.is_open_to_handlers(),
        }
    }

    /// A thread that imports a module waits for any other that is importing it already. While it
    /// looks for the module it needs one more lock, which is no object.
    fn import(
        &mut self,
        frame: &LiveFrame,
        primitive: Option<Primitive>,
        anybody: &Releasers,
    ) -> Option<Wait> {
        let own_object = self.heap.local(frame, "self");
        let Some(primitive) = primitive else {
            let takes_it = self.heap.is_instance(own_object, IMPORT_LOCK_CLASS)
                || frame.named.function == "_get_module_lock";
            if !takes_it {
                return None;
            }
            let holder = self.holders.of_import_lock(self.heap);
            let releasers = holder.unwrap_or_else(|| anybody.clone());
            return Some(Wait::described(
                "import",
                "the import lock".into(),
                releasers,
            ));
        };

        if self.heap.attribute(own_object, "wakeup") != primitive.object {
            return None;
        }
        let name = self.heap.attribute(own_object, "name");
        let name = self.heap.string(name)?.to_string();
        let importer = self.holders.of_module(self.heap, own_object);
        let releasers = importer.unwrap_or_else(|| anybody.clone());
        Some(Wait {
            what: format!("module `{name}`"),
            ..Wait::on_object("import", own_object, Some(name), releasers)
        })
    }

    /// The address is what `id()` gives.
    fn describe(
        &mut self,
        Awaitable { class, noun }: Awaitable,
        object: u64,
        callers: &[LiveFrame],
        releasers: Releasers,
    ) -> Wait {
        let name = self.namer.name(self.heap, callers, object);
        let what = match &name {
            Some(name) if name.is_global => format!("{noun} `{}`", name.text),
            Some(name) => format!("{noun} `{}` at {object:#x}", name.text),
            None => format!("{noun} {object:#x}"),
        };
        Wait {
            what,
            ..Wait::on_object(class, object, name.map(|name| name.text), releasers)
        }
    }
}
