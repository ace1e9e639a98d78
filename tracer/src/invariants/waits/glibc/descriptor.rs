//! A thread's descriptor, which a `pthread_t` points to, and the join that sleeps on it.

use cordon_model::invariants::{Holder, Releasers, Wait};

use super::owners::Owners;
use super::site::CallSite;
use crate::invariants::waits::view::ProcessView;

/// A descriptor begins with the ABI's thread control block, which points to itself here and at 0.
const SELF_OFFSET: u64 = 16;
const TID_OFFSET: u64 = 0x2d0;
const ALIGNMENT: u64 = 64;
/// Less than any release's descriptor takes. Whatever is mapped next may lie just beyond that.
const MOST_BYTES: u64 = 0x800;
/// The states of a thread that can be joined: exiting, and running.
const JOINABLE_STATES: [u32; 2] = [1, 2];

/// The id of the thread that is described at this address. `None` if that is no descriptor.
pub fn local_tid_at(process: &mut ProcessView, descriptor: u64) -> Option<u32> {
    let is_descriptor = process.memory.read_u64(descriptor)? == descriptor
        && process
            .memory
            .read_u64(descriptor.checked_add(SELF_OFFSET)?)?
            == descriptor;
    is_descriptor.then(|| process.memory.read_u32(descriptor + TID_OFFSET))?
}

/// The kernel wakes the joiner through a word of the descriptor, and never as a private futex. The
/// word was the thread's id until glibc 2.43, and is now a state of its own further on.
pub fn join(process: &mut ProcessView, site: &CallSite, owners: &Owners) -> Option<Wait> {
    let futex = site.futex;
    if futex.is_private {
        return None;
    }
    let nearest = futex.address.checked_sub(TID_OFFSET)?;
    let local_tid = match local_tid_at(process, nearest) {
        Some(local_tid) => local_tid,
        None if JOINABLE_STATES.contains(&futex.expected) => {
            let farthest = futex.address.saturating_sub(MOST_BYTES);
            let starts = farthest.next_multiple_of(ALIGNMENT)..nearest;
            let mut aligned = starts.step_by(ALIGNMENT as usize);
            aligned.find_map(|start| local_tid_at(process, start))?
        }
        None => return None,
    };
    let joined = &process.threads[owners.position_of(local_tid)?];

    let holder = Holder {
        relation: "",
        ..Holder::owner(joined.task)
    };
    let what = format!("the end of {}", joined.title());
    Some(Wait::described(
        "thread",
        what,
        Releasers::Holders(vec![holder]),
    ))
}
