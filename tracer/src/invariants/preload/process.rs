//! What the preload library has reported of one process, from its fork or exec on.

use std::sync::Arc;

use cordon_model::invariants::{Action, Actor, CheckStep, Hold, LockOrigin, Object, Space, Stack};
use rustc_hash::FxHashMap;

use crate::core::abi;
use crate::core::process::ProcessHandle;
use crate::core::symbols::{AddressSpace, Mapping};
use crate::invariants::events::{array, lock_step};
use crate::invariants::name_cache::NameCache;

const GIL_NAME: &str = "Python's interpreter lock (GIL)";

/// The library sends each thread and stack once, and from then on refers to it by a number.
pub struct PreloadedProcess {
    pub space: Space,
    /// `None` for a process whose id in cordon's PID namespace is not known.
    pub handle: Option<ProcessHandle>,
    /// Whether its ids are also cordon's.
    shares_pid_namespace: bool,
    code: AddressSpace,
    threads: FxHashMap<u32, Arc<Actor>>,
    stacks: FxHashMap<u32, Stack>,
}

impl PreloadedProcess {
    pub fn new(space: Space, info: abi::process_info) -> Self {
        Self {
            space,
            handle: abi::visible(info.visible_pid).map(ProcessHandle::of),
            shares_pid_namespace: info.pid == info.visible_pid,
            code: AddressSpace::default(),
            threads: FxHashMap::default(),
            stacks: FxHashMap::default(),
        }
    }

    /// Whether it is known to have.
    pub fn has_exited(&self) -> bool {
        self.handle.is_some_and(|handle| !handle.is_running())
    }

    /// Gives a step if the event is about a lock.
    pub fn handle(
        &mut self,
        event: &abi::lock_event,
        payload: &[u8],
        names: &mut NameCache,
    ) -> Option<CheckStep> {
        let pid = self.handle.map(ProcessHandle::pid);
        match u32::from(event.kind) {
            abi::LOCK_EVENT_THREAD => {
                let thread = Actor {
                    id: event.lock.thread.into(),
                    pid,
                    tid: self.shares_pid_namespace.then_some(event.value as u32),
                    name: abi::text(payload),
                };
                self.threads.insert(event.lock.thread, thread.into());
            }
            abi::LOCK_EVENT_THREAD_END => {
                self.threads.remove(&event.lock.thread);
            }
            abi::LOCK_EVENT_MAPS => {
                for mapping in Mapping::parse_all(payload) {
                    names.binaries.add(&mut self.code, &mapping, pid.as_slice());
                }
            }
            abi::LOCK_EVENT_STACK => {
                let return_addresses: Vec<u64> = array(payload).collect();
                let number = event.value as u32 % abi::CHANNEL_STACKS;
                let stack = names.stack(&self.code, &return_addresses);
                self.stacks.insert(number, stack);
            }
            abi::LOCK_EVENT_WAITED_FOR_GIL => {
                let mut step = lock_step(event, payload, |lock| self.hold(lock, names))?;
                step.object.name = Some(GIL_NAME.into());
                return Some(step);
            }
            abi::LOCK_EVENT_JOINED => {
                let mut step = lock_step(event, payload, |lock| self.hold(lock, names))?;
                // The joined thread has ended, and is no longer among those that are known.
                if let Action::JoinUnder { taken, .. } = &mut step.action {
                    let joined = Arc::make_mut(&mut taken.thread);
                    joined.pid = pid;
                    joined.tid = self.shares_pid_namespace.then_some(event.value as u32);
                }
                return Some(step);
            }
            _ => return lock_step(event, payload, |lock| self.hold(lock, names)),
        }
        None
    }

    fn origin(&self, lock: &abi::lock_info) -> Option<LockOrigin> {
        let bits = lock.flags >> abi::ORIGIN_FLAGS_SHIFT;
        let place = self.stacks.get(&(bits % abi::CHANNEL_STACKS))?;
        (!place.is_empty()).then(|| LockOrigin {
            is_initialisation: bits & abi::ORIGIN_IS_INIT != 0,
            place: place.clone(),
        })
    }

    fn hold(&self, lock: &abi::lock_info, names: &mut NameCache) -> Hold {
        let thread = match self.threads.get(&lock.thread) {
            Some(thread) => thread.clone(),
            None => Arc::new(Actor {
                id: lock.thread.into(),
                ..Actor::default()
            }),
        };
        // Any thread can reach a global, whoever initialised it.
        let is_unshared = lock.has(abi::LOCK_UNSHARED) && self.code.locate(lock.address).is_none();
        let name = names.variable(&self.code, lock.address);
        Hold {
            object: Object {
                origin: self.origin(lock).filter(|_| name.is_none()),
                name,
                is_unshared,
                ..lock.object(self.space)
            },
            mode: lock.mode(),
            thread,
            place: self.stacks.get(&lock.stack).cloned().unwrap_or_default(),
            is_guard_only: false,
        }
    }
}
