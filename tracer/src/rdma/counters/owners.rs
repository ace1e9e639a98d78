//! Which processes hold a device, and whose each of its resources is.
//!
//! The kernel knows only the thread that made a resource. What netlink calls the PID is that
//! thread's id, and is left out once the thread has exited. So owners are remembered, and a
//! resource that has none takes its parent's: a queue pair belongs to a protection domain, and that
//! to a context.

use std::io;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::netlink::{Attributes, RdmaNetlink};
use crate::core::native::*;
use crate::core::process::{is_pid_free, process_of_thread};

/// A gate's last counts are read after its process has gone.
const LINGER: Duration = Duration::from_secs(5);

/// The processes behind one device's contexts and protection domains.
#[derive(Default)]
pub struct ResourceOwners {
    /// Both by the kernel's ids, which it uses again only after 2^32 others.
    contexts: FxHashMap<u32, Option<u32>>,
    /// Has every domain that a program holds.
    domains: FxHashMap<u32, Option<u32>>,
    /// The processes that are known to hold the device, with when each was found to have exited.
    holders: FxHashMap<u32, Option<Instant>>,
}

/// The process of the thread that made a resource, until that thread exits.
pub fn maker_of(entry: &Attributes) -> Option<u32> {
    process_of_thread(entry.id(RDMA_NLDEV_ATTR_RES_PID)?)
}

/// A child may keep the resources of a parent that has gone.
pub fn still_running(pid: Option<u32>) -> Option<u32> {
    pid.filter(|pid| !is_pid_free(*pid))
}

impl ResourceOwners {
    /// Unlike a listing of queue pairs, this asks nothing of the NIC's firmware.
    pub fn refresh(
        &mut self,
        kernel: &mut dyn RdmaNetlink,
        selector: &Attributes,
    ) -> io::Result<()> {
        let contexts = self.list_contexts(kernel, selector);
        self.domains = self.list_domains(kernel, selector, &contexts)?;
        self.contexts = contexts;
        for pid in self
            .contexts
            .values()
            .chain(self.domains.values())
            .flatten()
        {
            self.holders.insert(*pid, None);
        }
        Ok(())
    }

    /// Before Linux 5.14 the request fails, and the domains must do.
    fn list_contexts(
        &self,
        kernel: &mut dyn RdmaNetlink,
        selector: &Attributes,
    ) -> FxHashMap<u32, Option<u32>> {
        let dump = kernel.dump(
            RDMA_NLDEV_CMD_RES_CTX_GET,
            selector.clone(),
            RDMA_NLDEV_ATTR_RES_CTX,
        );
        let mut contexts = FxHashMap::default();
        for entry in &dump.entries {
            let Some(id) = entry.id(RDMA_NLDEV_ATTR_RES_CTXN) else {
                continue;
            };
            let remembered = still_running(self.contexts.get(&id).copied().flatten());
            contexts.insert(id, remembered.or_else(|| maker_of(entry)));
        }
        contexts
    }

    fn list_domains(
        &self,
        kernel: &mut dyn RdmaNetlink,
        selector: &Attributes,
        contexts: &FxHashMap<u32, Option<u32>>,
    ) -> io::Result<FxHashMap<u32, Option<u32>>> {
        let dump = kernel.dump(
            RDMA_NLDEV_CMD_RES_PD_GET,
            selector.clone(),
            RDMA_NLDEV_ATTR_RES_PD,
        );
        if let Some(error) = dump.error {
            return Err(error);
        }
        let mut domains = FxHashMap::default();
        for entry in &dump.entries {
            let is_the_kernels = entry.bytes(RDMA_NLDEV_ATTR_RES_KERN_NAME).is_some();
            if !is_the_kernels && let Some(id) = entry.id(RDMA_NLDEV_ATTR_RES_PDN) {
                let of_context = || *contexts.get(&entry.id(RDMA_NLDEV_ATTR_RES_CTXN)?)?;
                let owner = self
                    .of_domain(id)
                    .or_else(|| maker_of(entry))
                    .or_else(of_context);
                domains.insert(id, owner);
            }
        }
        Ok(domains)
    }

    pub fn of_domain(&self, id: u32) -> Option<u32> {
        still_running(*self.domains.get(&id)?)
    }

    /// The owner of each protection domain, without which nothing can send. `None` for one that is
    /// not known.
    pub fn of_domains(&self) -> impl Iterator<Item = Option<u32>> {
        self.domains.values().copied()
    }

    /// The owner of each context, which is a device that a program has opened.
    pub fn of_contexts(&self) -> impl Iterator<Item = Option<u32>> {
        self.contexts.values().copied()
    }

    /// For a process that has been found to own a queue pair in this domain, or to have the device
    /// open.
    pub fn add(&mut self, pid: u32, domain: Option<u32>) {
        self.holders.insert(pid, None);
        if let Some(owner) = domain.and_then(|id| self.domains.get_mut(&id)) {
            owner.get_or_insert(pid);
        }
    }

    pub fn is_holder(&self, pid: u32) -> bool {
        self.holders.contains_key(&pid)
    }

    pub fn forget_exited(&mut self, now: Instant) {
        self.holders.retain(|pid, exited_at| {
            if exited_at.is_none() && is_pid_free(*pid) {
                *exited_at = Some(now);
            }
            exited_at.is_none_or(|at| now.duration_since(at) < LINGER)
        });
    }
}
