//! From addresses and copied stacks to functions, files and lines.
//!
//! [`Binaries`] builds a process's [`AddressSpace`], from `/proc` or from mappings that the caller
//! learnt some other way. The files stay open, so the space still serves once the process has
//! exited, its container has gone or its program has been deleted. [`Unwinder`] is quick; [`Namer`]
//! reads debug information, and may take seconds. [`StackNamer`] adds the names that come from
//! outside a process's files: from perf maps, and from debuginfod.
//!
//! ```no_run
//! # use cordon_tracer::core::symbols::{Binaries, Namer};
//! # let (pid, return_addresses) = (1, [0]);
//! let space = Binaries::default().snapshot(pid)?;
//! let frames = Namer::default().stack(&space, &return_addresses);
//! # Ok::<(), std::io::Error>(())
//! ```

mod binaries;
mod binary;
mod bounds;
mod debuginfod;
mod frame_pointer;
mod go;
mod jit;
mod mapping;
mod names;
mod place;
pub mod python;
mod space;
mod stack_namer;
mod unwind;

pub use binaries::Binaries;
pub use go::GoCode;
pub use jit::JitProcess;
pub use mapping::Mapping;
pub use names::Namer;
pub use place::{PlaceKey, StackPlace};
pub use space::{AddressKey, AddressSpace, BinaryAddress};
pub use stack_namer::StackNamer;
pub use unwind::{Registers, Unwinder};

/// Runs a parser of untrusted files. One that panics on a malformed file must cost only that file's
/// names, so the caller must drop or reset whatever `parse` was changing.
fn contain_panic<T>(parse: impl FnOnce() -> T) -> Option<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(parse)).ok()
}

#[cfg(test)]
mod tests;
