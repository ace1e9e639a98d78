//! The locks of glibc and of the C++ runtime.
//!
//! Each of them sleeps on a futex. [`site`] first shows that glibc's own code made the call, since
//! another runtime's futex may hold any words at all. Then each kind of object is tried in turn,
//! against the call's arguments and the words around the futex. The names of glibc's frames decide
//! only where the function is exported and stays on the stack, because most machines have no other
//! symbols for it.

mod cxx;
mod descriptor;
mod guard;
mod holds;
mod initialiser;
mod inner_locks;
mod machine_code;
mod mutex;
mod once;
mod owners;
mod rwlock;
mod sharers;
mod signalling;
mod site;
mod streams;

use cordon_model::invariants::Wait;

use super::WaitReader;
use super::view::ProcessView;
use initialiser::Initialisers;
use owners::Owners;
use rwlock::Rwlocks;
use site::{CallSite, CallSites, FutexCaller, PAUSE};
use streams::StdioStreams;

/// The classes of wait that a signal handler may end. It may not signal a condition.
const OPEN_TO_HANDLERS: [&str; 2] = ["semaphore", "atomic"];

/// Tells the futexes of glibc and the C++ runtime for what they are.
#[derive(Default)]
pub struct GlibcReader {
    sites: CallSites,
    owners: Owners,
    rwlocks: Rwlocks,
    streams: StdioStreams,
    initialisers: Initialisers,
}

impl WaitReader for GlibcReader {
    fn explain(&mut self, process: &mut ProcessView) {
        self.owners.begin_look(process);
        self.rwlocks = Rwlocks::default();
        self.initialisers = Initialisers::default();
        for index in 0..process.threads.len() {
            let Some(site) = self.sites.of(process, index) else {
                continue;
            };
            if let Some(mut wait) = self.wait_at(process, &site) {
                wait.has_timeout = site.futex.has_timeout;
                cxx::discount_retry(process, &site, &mut wait);
                let thread = &mut process.threads[index];
                thread.is_open_to_handlers = OPEN_TO_HANDLERS.contains(&wait.class);
                thread.wait = Some(wait);
            }
        }
    }
}

impl GlibcReader {
    fn wait_at(&mut self, process: &mut ProcessView, site: &CallSite) -> Option<Wait> {
        let (owners, initialisers) = (&mut self.owners, &mut self.initialisers);
        if site.futex.address == PAUSE.address {
            return mutex::refused(process, site, owners);
        }
        match site.caller {
            FutexCaller::Glibc => self.glibc_wait_at(process, site),
            FutexCaller::Unnamed => descriptor::join(process, site, owners)
                .or_else(|| mutex::wait(process, site, owners))
                .or_else(|| self.streams.wait(process, site, owners)),
            FutexCaller::SyscallFunction => guard::wait(process, site, owners, initialisers)
                .or_else(|| cxx::wait(process, site)),
        }
    }

    /// Those that their frames name come before those that only their words tell.
    fn glibc_wait_at(&mut self, process: &mut ProcessView, site: &CallSite) -> Option<Wait> {
        let (owners, initialisers) = (&mut self.owners, &mut self.initialisers);
        if let Some(wait) = descriptor::join(process, site, owners)
            .or_else(|| signalling::barrier(process, site))
            .or_else(|| self.rwlocks.wait(process, site, owners))
        {
            return Some(wait);
        }
        if inner_locks::is_inner_lock(site) {
            let wait = self
                .streams
                .wait(process, site, owners)
                .or_else(|| mutex::wait(process, site, owners));
            return wait.or_else(|| Some(inner_locks::other(process, site, &self.sites)));
        }
        mutex::wait(process, site, owners)
            .or_else(|| guard::wait(process, site, owners, initialisers))
            .or_else(|| cxx::wait(process, site))
            .or_else(|| signalling::condition(process, site))
            .or_else(|| signalling::semaphore(process, site))
            .or_else(|| mutex::refused(process, site, owners))
            .or_else(|| once::wait(process, site, initialisers))
    }
}

/// The 32-bit fields of an object.
fn read_fields<const COUNT: usize>(process: &mut ProcessView, at: u64) -> Option<[u32; COUNT]> {
    let bytes = process.memory.read(at, COUNT * size_of::<u32>());
    let fields = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes);
    Vec::from_iter(fields).try_into().ok()
}
