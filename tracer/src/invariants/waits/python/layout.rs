//! Where each version of CPython keeps its threads, variables and dictionaries, on x86-64.
//!
//! The numbers are the `offsetof` of each version's own headers. `tests/invariants/python_waits.rs`
//! tries them on real interpreters. The frames themselves are in `core::symbols::python`.

/// What differs between versions.
#[derive(Clone, Copy)]
pub struct ObjectLayout {
    pub minor: u16,
    /// In `_PyRuntime`.
    pub first_interpreter: u64,
    /// In an interpreter.
    pub next_interpreter: u64,
    pub first_thread_state: u64,
    pub gil: GilPlace,
    /// In a thread's state: what `threading.get_ident()` gives, which is its `pthread_t`.
    pub ident: u64,
    /// In a frame.
    pub globals: u64,
    pub locals: u64,
    pub blocks: BlockPlace,
    /// In a code object: the tuples that name a frame's variables, in the variables' order.
    pub local_names: &'static [u64],
    pub stack_size: u64,
    /// In a class: the keys that its instances' attributes share.
    pub shared_keys: u64,
    /// In the values that go with shared keys.
    pub first_value: u64,
    pub tuple_items: u64,
}

#[derive(Clone, Copy)]
pub enum GilPlace {
    InRuntime(u64),
    /// Each interpreter points to its own, or to one that it shares.
    ThroughInterpreter(u64),
}

/// Where to learn which `try` and `with` blocks a frame is in.
#[derive(Clone, Copy)]
pub enum BlockPlace {
    /// Their count, and the array of them.
    InFrame { count: u64, array: u64 },
    /// The code's table of exception handlers.
    InCode(u64),
}

const LAYOUTS: &[ObjectLayout] = &[
    PYTHON_3_8,
    PYTHON_3_9,
    PYTHON_3_10,
    PYTHON_3_11,
    PYTHON_3_12,
    PYTHON_3_13,
    PYTHON_3_14,
];

const PYTHON_3_8: ObjectLayout = ObjectLayout {
    minor: 8,
    gil: GilPlace::InRuntime(1152),
    shared_keys: 872,
    ..PYTHON_3_9
};

const PYTHON_3_9: ObjectLayout = ObjectLayout {
    minor: 9,
    first_interpreter: 32,
    next_interpreter: 0,
    first_thread_state: 8,
    gil: GilPlace::InRuntime(352),
    ident: 176,
    globals: 48,
    locals: 360,
    blocks: BlockPlace::InFrame {
        count: 112,
        array: 120,
    },
    local_names: &[72, 88, 80],
    stack_size: 32,
    shared_keys: 864,
    first_value: 0,
    tuple_items: 24,
};

const PYTHON_3_10: ObjectLayout = ObjectLayout {
    minor: 10,
    locals: 352,
    blocks: BlockPlace::InFrame {
        count: 104,
        array: 112,
    },
    shared_keys: 872,
    ..PYTHON_3_9
};

const PYTHON_3_11: ObjectLayout = ObjectLayout {
    minor: 11,
    first_interpreter: 40,
    first_thread_state: 16,
    gil: GilPlace::InRuntime(360),
    ident: 152,
    globals: 8,
    locals: 72,
    blocks: BlockPlace::InCode(40),
    local_names: &[96],
    stack_size: 68,
    ..PYTHON_3_10
};

const PYTHON_3_12: ObjectLayout = ObjectLayout {
    minor: 12,
    first_thread_state: 72,
    gil: GilPlace::ThroughInterpreter(384),
    ident: 136,
    globals: 24,
    stack_size: 64,
    shared_keys: 880,
    ..PYTHON_3_11
};

/// From here on, [`ObjectLayout::of`] takes the first three offsets from the interpreter itself.
const PYTHON_3_13: ObjectLayout = ObjectLayout {
    minor: 13,
    gil: GilPlace::ThroughInterpreter(16),
    ident: 152,
    first_value: 8,
    ..PYTHON_3_12
};

const PYTHON_3_14: ObjectLayout = ObjectLayout {
    minor: 14,
    locals: 80,
    tuple_items: 32,
    ..PYTHON_3_13
};

impl ObjectLayout {
    /// `runtime` reads the word at an offset in `_PyRuntime`. From 3.13 on, that begins with offsets
    /// for debuggers, of structures that may grow from one release to the next.
    pub fn of(minor: u16, mut runtime: impl FnMut(u64) -> Option<u64>) -> Option<Self> {
        const FIRST_INTERPRETER: u64 = 40;
        const NEXT_INTERPRETER: u64 = 64;
        const FIRST_THREAD_STATE: u64 = 72;

        let mut layout = *LAYOUTS.iter().find(|layout| layout.minor == minor)?;
        if minor >= 13 {
            layout.first_interpreter = runtime(FIRST_INTERPRETER)?;
            layout.next_interpreter = runtime(NEXT_INTERPRETER)?;
            layout.first_thread_state = runtime(FIRST_THREAD_STATE)?;
        }
        Some(layout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::core::symbols::python;

    #[test]
    fn every_version_whose_frames_are_read_has_a_layout() {
        for frames in &python::LAYOUTS {
            let objects = ObjectLayout::of(frames.minor, Some).unwrap();
            assert_eq!(objects.ident, u64::from(frames.thread_id));
        }
    }
}
