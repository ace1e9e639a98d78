//! The lock of one of stdio's streams, which records its owner's `pthread_t`.

use cordon_model::invariants::{Holder, Releasers, Wait};
use rustc_hash::FxHashMap;

use super::descriptor::local_tid_at;
use super::inner_locks::is_inner_lock;
use super::owners::{Owners, read_again};
use super::site::CallSite;
use crate::invariants::waits::view::ProcessView;

const STREAM_OWNER_OFFSET: u64 = 8;
/// In a `FILE`, as `bits/types/struct_FILE.h` has it.
const FILENO_OFFSET: u64 = 0x70;
const LOCK_POINTER_OFFSET: u64 = 0x88;
/// `fopen` puts the lock just behind the `FILE` and its table of functions.
const OPENED_LOCK_OFFSET: u64 = 0xe0;
const STANDARD_STREAMS: [&str; 3] = ["stdin", "stdout", "stderr"];
/// How their exported names begin.
const STANDARD_PREFIX: &str = "_IO_2_1_";

/// The streams of one program.
#[derive(Default)]
pub struct StdioStreams {
    /// The addresses of the standard ones, by their exported names.
    standard: Option<FxHashMap<String, u64>>,
}

impl StdioStreams {
    pub fn wait(
        &mut self,
        process: &mut ProcessView,
        site: &CallSite,
        owners: &mut Owners,
    ) -> Option<Wait> {
        let lock = is_inner_lock(site).then_some(site.futex.address)?;
        let descriptor = process
            .memory
            .read_u64(lock.checked_add(STREAM_OWNER_OFFSET)?)?;
        let owner = local_tid_at(process, descriptor)?;
        let name = self.standard_name(process, site);
        let what = match (name, descriptor_of_stream(process, lock)) {
            (Some(name), _) => format!("the lock of `{name}`"),
            (None, Some(fd)) => format!("the lock of the stream on descriptor {fd}"),
            (None, None) => format!("stdio's lock {lock:#x}"),
        };

        let releasers = if let Some(index) = owners.position_of(owner) {
            Releasers::Holders(vec![Holder::owner(process.threads[index].task)])
        } else if owners.is_gone(process, owner)
            && read_again(process, lock + STREAM_OWNER_OFFSET) == Some(descriptor as u32)
        {
            Releasers::Nobody("which a thread held as it exited".into())
        } else {
            site.wakers.clone()
        };
        Some(Wait {
            what,
            ..Wait::on_object("stream-lock", lock, name.map(String::from), releasers)
        })
    }

    fn standard_name(
        &mut self,
        process: &mut ProcessView,
        site: &CallSite,
    ) -> Option<&'static str> {
        let library = site.inner_frames.first()?.last()?.module_name()?;
        if self.standard.is_none() && library.starts_with("libc") {
            self.standard = process.code.exports(library, STANDARD_PREFIX);
        }
        let addresses = self.standard.as_ref()?;
        STANDARD_STREAMS.into_iter().find(|name| {
            let stream = addresses.get(&format!("{STANDARD_PREFIX}{name}_"));
            stream.is_some_and(|&stream| has_lock(process, stream, site.futex.address))
        })
    }
}

fn descriptor_of_stream(process: &mut ProcessView, lock: u64) -> Option<i32> {
    let stream = lock.checked_sub(OPENED_LOCK_OFFSET)?;
    let fd = process.memory.read_u32(stream + FILENO_OFFSET)? as i32;
    (has_lock(process, stream, lock) && fd >= 0).then_some(fd)
}

fn has_lock(process: &mut ProcessView, stream: u64, lock: u64) -> bool {
    process
        .memory
        .read_u64(stream.wrapping_add(LOCK_POINTER_OFFSET))
        == Some(lock)
}
