//! CPython's own frames, with their functions, files and lines.
//!
//! A native stack shows a Python program only as so many calls of the evaluation loop. The
//! program's functions are in a chain of frames that the interpreter keeps for each thread.
//!
//! - `bpf/syscalls/python.h` copies the chain of a running thread, and [`PythonStack::read`] that
//!   of one that is asleep or stopped. Both give [`CopiedFrame`]s, and guess the version from the
//!   shapes that they find.
//! - [`Interpreters`] learns the true version from the binary, and drops the frames of any build
//!   whose layout is not known. Otherwise it puts them in the place of the interpreter's C frames.
//! - [`LiveStack`] serves a caller that knows the version, and wants the frames' variables too.

mod frame;
mod interpreter;
mod layout;
mod lines;
mod live;
mod merge;
mod walk;

pub use frame::{CopiedFrame, PythonStack};
pub use layout::{LAYOUTS, REFERENCE_FLAGS};
pub use lines::CODE_UNIT_BYTES;
pub use live::{LiveFrame, LiveStack, read_string};
pub use merge::{Interpreters, LoadedInterpreter};
