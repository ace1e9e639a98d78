//! Reads the wait-for graph of a live program, from `/proc` and from its memory. It attaches
//! nothing, and never stops or wakes a thread.
//!
//! A few times a second, [`sampler`] takes a *look* at the target's threads. For each that has stayed
//! in one system call, [`calls`] says what the kernel knows of the wait. Then each [`WaitReader`]
//! adds what one runtime knows: which lock a futex belongs to, and who holds it. The checker decides
//! whether the graph is a hang.
//!
//! A look takes time, and the program runs on. So every thread's count of context switches is read
//! before and after it, and a thread that ran in between counts as running. The others were all
//! asleep together while the memory was read, which makes the graph true of one instant.

mod calls;
mod descriptors;
mod family;
mod glibc;
mod go;
mod handlers;
mod history;
mod java;
mod ownerless;
mod peers;
mod probe;
mod python;
mod sampler;
mod stacks;
mod task;
mod trim;
mod view;

pub use family::{Family, Newcomers};
pub use probe::{WaitsProbe, Watch};
use view::ProcessView;

/// Knows the locks of one runtime. Each process has its own, until it exits or execs.
trait WaitReader {
    /// Improves the waits of the process's threads, if it has this runtime.
    fn explain(&mut self, process: &mut ProcessView);
}

/// In the order in which they are asked. A later one may replace what an earlier one said.
const READERS: &[fn() -> Box<dyn WaitReader>] = &[
    || Box::<glibc::GlibcReader>::default(),
    || Box::new(ownerless::OwnerlessReader),
    || Box::<python::PythonReader>::default(),
    || Box::<java::JavaReader>::default(),
    go::reader,
];
