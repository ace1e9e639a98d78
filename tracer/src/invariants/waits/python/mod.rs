//! The waits of CPython: its own lock, and the locks, joins and queues of the program that it runs.
//!
//! To the kernel and the C library these are all semaphores and conditions. What they mean is in the
//! interpreter's objects, which [`heap`] reads with no symbol but `_PyRuntime`. [`threads`] pairs
//! each thread with its Python frames, [`gil`] finds the threads that wait for the interpreter's
//! lock, and [`locks`] explains the rest.

mod gil;
mod heap;
mod holders;
mod layout;
mod locks;
mod names;
mod primitives;
mod signals;
mod threads;
mod variables;
mod wrappers;

use super::WaitReader;
use super::view::ProcessView;
use crate::core::symbols::python::LoadedInterpreter;
use gil::GilWaiters;
use heap::PythonHeap;
use layout::ObjectLayout;
use signals::SignalTable;
use threads::PythonThreads;

/// Reads one process's interpreter.
#[derive(Default)]
pub struct PythonReader {
    gil_waiters: GilWaiters,
    signals: SignalTable,
}

impl WaitReader for PythonReader {
    fn explain(&mut self, process: &mut ProcessView) {
        let Some(interpreter) = process.stacks.pythons.loaded_in(process.code) else {
            return;
        };
        match interpreter.minor {
            Ok(minor) => self.explain_version(process, &interpreter, minor),
            Err(ref what) => stand_aside(process, what),
        }
    }
}

impl PythonReader {
    fn explain_version(
        &mut self,
        process: &mut ProcessView,
        interpreter: &LoadedInterpreter,
        minor: u16,
    ) {
        let runtime = interpreter.runtime.start;
        let layout = ObjectLayout::of(minor, |at| {
            process.memory.read_u64(runtime.wrapping_add(at))
        });
        let Some(mut heap) = layout.and_then(|layout| PythonHeap::of(process, layout)) else {
            return;
        };
        let mut threads = PythonThreads::read(process, &mut heap, runtime);

        if threads.all.iter().all(|thread| thread.ident.is_none()) {
            return stand_aside(process, "on a C library other than glibc");
        }
        threads.give_stacks(process);
        self.gil_waiters.explain(process, &mut heap, &threads);
        locks::explain(process, &mut heap, &threads);
        self.signals.clear_default(process, &mut heap, interpreter);
    }
}

/// `why` completes "the program runs".
fn stand_aside(process: &mut ProcessView, why: &str) {
    process.handled_signals &= !signals::INTERRUPT;
    let what = "Python's own locks, and waits for the GIL";
    process
        .unchecked
        .push(format!("{what}, since the program runs {why}"));
}
