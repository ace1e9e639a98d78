//! Pairs each thread with its state in the interpreter, its Python frames and its `Thread` object.

use cordon_model::Frame;
use cordon_model::invariants::Stack;
use rustc_hash::FxHashMap;

use super::heap::PythonHeap;
use super::wrappers::THREADING;
use crate::core::symbols::StackPlace;
use crate::core::symbols::python::{LiveFrame, LiveStack, PythonStack};
use crate::invariants::waits::view::ProcessView;

const NEXT_THREAD_STATE: u64 = 8;
const MOST_INTERPRETERS: usize = 256;
const MOST_THREAD_STATES: usize = 1 << 16;
const MOST_NAME_CHARS: usize = 64;

/// The threads of one process, in the order of [`ProcessView::threads`].
pub struct PythonThreads {
    pub all: Vec<PythonThread>,
    pub interpreters: Vec<u64>,
    pub runtime: u64,
    by_ident: FxHashMap<u64, usize>,
}

#[derive(Default)]
pub struct PythonThread {
    /// Its `pthread_t`.
    pub ident: Option<u64>,
    /// One for each interpreter that it has entered. None, if it is not Python's.
    pub states: Vec<u64>,
    /// Innermost first.
    pub frames: Vec<LiveFrame>,
    /// `None` if the frames changed as they were read, and so may not match the native ones.
    mergeable: Option<PythonStack>,
    /// Its `threading.Thread`, or 0.
    pub object: u64,
}

impl PythonThreads {
    pub fn read(process: &mut ProcessView, heap: &mut PythonHeap, runtime: u64) -> Self {
        let mut threads = Self {
            all: Vec::new(),
            interpreters: interpreters(heap, runtime),
            runtime,
            by_ident: FxHashMap::default(),
        };
        for index in 0..process.threads.len() {
            let ident = process.thread_pointer(index);
            threads.by_ident.extend(ident.map(|ident| (ident, index)));
            threads.all.push(PythonThread {
                ident,
                ..PythonThread::default()
            });
        }
        for state in thread_states(heap, runtime) {
            if let Some(index) = threads.position(heap.word(state, heap.layout.ident)) {
                threads.all[index].states.push(state);
            }
        }

        for thread in &mut threads.all {
            if let Some(live) = thread.read_stack(heap) {
                thread.frames = live.frames;
                thread.mergeable = Some(live.stack);
            }
        }
        if let Some(mut later) = heap.afresh() {
            for (thread, view) in threads.all.iter_mut().zip(&process.threads) {
                // A wait is dropped in any case if its thread turns out to have run.
                let is_blocked = view.wait.as_ref().is_some_and(|wait| !wait.has_timeout);
                if !view.is_still && !is_blocked {
                    thread.keep_lasting_frames(&mut later);
                }
            }
        }
        threads.find_objects(process, heap);
        threads
    }

    pub fn position(&self, ident: u64) -> Option<usize> {
        self.by_ident.get(&ident).copied()
    }

    /// Whether no thread has this ident, not even one that was born during the look. `later` must
    /// have been made after the ident was read.
    pub fn is_gone(&self, later: &mut PythonHeap, ident: u64) -> bool {
        if self
            .all
            .iter()
            .any(|it| it.ident.is_none_or(|own| own == ident))
        {
            return false;
        }
        // A thread's structure begins with its own address, unless it has been unmapped. A library of
        // green threads may give an object's address as an ident.
        if ![0, ident].contains(&later.word(ident, 0)) {
            return false;
        }
        let states = thread_states(later, self.runtime);
        let has_it = |&state: &u64| later.word(state, later.layout.ident) == ident;
        !states.is_empty() && !states.iter().any(has_it)
    }

    /// `threading` lists them by ident. Every thread that it has started begins in its code.
    fn find_objects(&mut self, process: &mut ProcessView, heap: &mut PythonHeap) {
        let mut frames = self.all.iter().flat_map(|thread| &thread.frames);
        let Some(frame) = frames.find(|frame| is_in(frame, THREADING)) else {
            return;
        };
        let module = heap.globals(frame);
        let globals = heap.items(module);
        let active = heap.look_up(&globals, "_active");
        for (ident, object) in heap.items(active) {
            let Some(index) = heap.number(ident).and_then(|ident| self.position(ident)) else {
                continue;
            };
            self.all[index].object = object;
            // The main thread's name is the program's, which says more than "MainThread".
            let name = heap.attribute(object, "_name");
            if let Some(name) = heap.string(name)
                && process.threads[index].tid() != Some(process.pid)
            {
                process.threads[index].status.name = name.chars().take(MOST_NAME_CHARS).collect();
            }
        }
    }

    /// Puts the Python frames in the place of the interpreter's own.
    pub fn give_stacks(&mut self, process: &mut ProcessView) {
        for (index, thread) in self.all.iter_mut().enumerate() {
            if thread.frames.is_empty() {
                continue;
            }
            let native = process.stack_of(index);
            let python = thread.mergeable.take();
            let stacks = &mut *process.stacks;
            let stack = match stacks
                .pythons
                .merge(process.code, &native.addresses, python)
            {
                Some(mut places) => {
                    places.retain(|place| !is_plumbing(place));
                    stacks.names.places(places)
                }
                None => Stack::from(named(&thread.frames)),
            };
            process.threads[index].stack = Some(stack);
        }
    }
}

impl PythonThread {
    /// That of the first state that is running any code.
    fn read_stack(&self, heap: &mut PythonHeap) -> Option<LiveStack> {
        let minor = heap.layout.minor;
        let states = self.states.iter().take(MOST_INTERPRETERS);
        let mut stacks = states.filter_map(|&it| LiveStack::read(&mut heap.memory, minor, it));
        stacks.find(|stack| !stack.frames.is_empty())
    }

    /// A running thread's frames may come and go as they are read. The outer ones that a second
    /// reading finds in the same places were really there.
    fn keep_lasting_frames(&mut self, later: &mut PythonHeap) {
        let again = self.read_stack(later).map(|it| it.frames);
        let again = again.unwrap_or_default();
        let pairs = self.frames.iter().rev().zip(again.iter().rev());
        let is_same = |(one, other): &(&LiveFrame, &LiveFrame)| {
            one.address == other.address && one.code == other.code
        };
        let fleeting = self.frames.len() - pairs.take_while(is_same).count();
        if fleeting > 0 {
            self.frames.drain(..fleeting);
            self.mergeable = None;
        }
    }
}

/// `ctypes` puts half a dozen frames on each side of a call, which would crowd out the program's.
fn is_plumbing(place: &StackPlace) -> bool {
    let StackPlace::Native(located) = place else {
        return false;
    };
    let name = located.module().rsplit('/').next().unwrap_or_default();
    name.starts_with("libffi") || name.starts_with("_ctypes.")
}

fn interpreters(heap: &mut PythonHeap, runtime: u64) -> Vec<u64> {
    let first = heap.word(runtime, heap.layout.first_interpreter);
    heap.chain(first, heap.layout.next_interpreter, MOST_INTERPRETERS)
}

fn thread_states(heap: &mut PythonHeap, runtime: u64) -> Vec<u64> {
    let mut states = Vec::new();
    for interpreter in interpreters(heap, runtime) {
        let first = heap.word(interpreter, heap.layout.first_thread_state);
        let room = MOST_THREAD_STATES - states.len();
        states.extend(heap.chain(first, NEXT_THREAD_STATE, room));
    }
    states
}

pub fn named(frames: &[LiveFrame]) -> Vec<Frame> {
    frames.iter().map(|frame| frame.named.clone()).collect()
}

/// Whether the frame's file has a path with this ending.
pub fn is_in(frame: &LiveFrame, file: &str) -> bool {
    let path = frame.named.file.as_deref();
    path.is_some_and(|path| path.ends_with(file))
}

/// Without the class, which only some versions give.
pub fn function_of(frame: &LiveFrame) -> &str {
    let name = &frame.named.function;
    name.rsplit('.').next().unwrap_or(name)
}
