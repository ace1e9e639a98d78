//! The locks of glibc and of the C++ runtime.
//!
//! Each of them sleeps on a futex. [`site`] first shows that glibc's own code made the call, since
//! another runtime's futex may hold any words at all. Then each kind of object is tried in turn,
//! against the call's arguments and the words around the futex. The names of glibc's frames decide
//! only where the function is exported and stays on the stack, because most machines have no other
//! symbols for it.

mod descriptor;
mod mutex;
mod owners;
mod signalling;
mod site;

use cordon_model::invariants::Wait;

use super::WaitReader;
use super::view::ProcessView;
use owners::Owners;
use site::{CallSite, CallSites, FutexCaller};

/// Tells the futexes of glibc and the C++ runtime for what they are.
#[derive(Default)]
pub struct GlibcReader {
    sites: CallSites,
    owners: Owners,
}

impl WaitReader for GlibcReader {
    fn explain(&mut self, process: &mut ProcessView) {
        self.owners.begin_look(process);
        for index in 0..process.threads.len() {
            let Some(site) = self.sites.of(process, index) else {
                continue;
            };
            if let Some(wait) = self.wait_at(process, &site) {
                let thread = &mut process.threads[index];
                thread.is_open_to_handlers = matches!(wait.class, "semaphore" | "condition");
                thread.wait = Some(Wait {
                    has_timeout: site.futex.has_timeout,
                    ..wait
                });
            }
        }
    }
}

impl GlibcReader {
    fn wait_at(&mut self, process: &mut ProcessView, site: &CallSite) -> Option<Wait> {
        let owners = &mut self.owners;
        match site.caller {
            FutexCaller::Glibc => descriptor::join(process, site, owners)
                .or_else(|| signalling::barrier(process, site))
                .or_else(|| mutex::wait(process, site, owners))
                .or_else(|| signalling::condition(process, site))
                .or_else(|| signalling::semaphore(process, site)),
            FutexCaller::Unnamed => descriptor::join(process, site, owners)
                .or_else(|| mutex::wait(process, site, owners)),
            FutexCaller::SyscallFunction => None,
        }
    }
}

/// The 32-bit fields of an object.
fn read_fields<const COUNT: usize>(process: &mut ProcessView, at: u64) -> Option<[u32; COUNT]> {
    let bytes = process.memory.read(at, COUNT * size_of::<u32>());
    let fields = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    Vec::from_iter(fields).try_into().ok()
}
