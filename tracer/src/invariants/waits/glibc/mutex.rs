//! `pthread_mutex_t`, which records its owner.

use cordon_model::invariants::{Releasers, Wait};

use super::owners::{OwnerField, Owners};
use super::read_fields;
use super::site::{CallSite, FutexCaller};
use crate::invariants::waits::view::ProcessView;

/// A plain lock's word while anyone waits for it.
pub const CONTENDED: u32 = 2;
const OWNER_OFFSET: u64 = 8;
/// The kernel gives no higher id.
const LAST_TID: u32 = 1 << 22;

const TYPE_MASK: u32 = 3;
const RECURSIVE: u32 = 1;
const ROBUST: u32 = 16;
const INHERITS_PRIORITY: u32 = 32;
const HAS_CEILING: u32 = 64;
const PROCESS_SHARED: u32 = 128;
const ELISION_FLAGS: u32 = 256 | 512;
const KIND_MASK: u32 =
    TYPE_MASK | ROBUST | INHERITS_PRIORITY | HAS_CEILING | PROCESS_SHARED | ELISION_FLAGS;
/// The bits of the word that hold a priority ceiling.
const CEILING_MASK: u32 = 0xfff8_0000;

/// The fields that every release of glibc has in the same places.
struct MutexFields {
    address: u64,
    word: u32,
    depth: u32,
    owner: u32,
    users: u32,
    kind: u32,
}

impl MutexFields {
    fn read(process: &mut ProcessView, address: u64) -> Option<Self> {
        let [word, depth, owner, users, kind] = read_fields(process, address)?;
        (kind & !KIND_MASK == 0).then_some(Self {
            address,
            word,
            depth,
            owner,
            users,
            kind,
        })
    }

    /// The kernel must know these mutexes' owners, so the futex itself is the id.
    fn has_owner_in_word(&self) -> bool {
        self.kind & (ROBUST | INHERITS_PRIORITY) != 0
    }

    fn owner_field(&self) -> OwnerField {
        let (offset, value) = if self.has_owner_in_word() {
            (0, self.word)
        } else {
            (OWNER_OFFSET, self.owner)
        };
        OwnerField {
            address: self.address + offset,
            local_tid: value & libc::FUTEX_TID_MASK,
            is_process_shared: self.kind & PROCESS_SHARED != 0,
        }
    }

    /// Whether a thread that waited for this mutex would make this call.
    fn explains(&self, site: &CallSite) -> bool {
        let futex = site.futex;
        let is_plain_wait = futex.command == libc::FUTEX_WAIT
            || (futex.command == libc::FUTEX_WAIT_BITSET && futex.has_timeout);
        if self.kind & INHERITS_PRIORITY != 0 {
            !matches!(futex.command, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET)
        } else if self.kind & ROBUST != 0 {
            is_plain_wait && futex.expected & libc::FUTEX_WAITERS != 0
        } else {
            let ceiling = CEILING_MASK * u32::from(self.kind & HAS_CEILING != 0);
            is_plain_wait && futex.expected & !ceiling == CONTENDED && self.owner <= LAST_TID
        }
    }

    /// Whether the words alone rule out glibc's inner locks, which are only a futex.
    fn is_unmistakable(&self) -> bool {
        let is_counted = self.kind & TYPE_MASK == RECURSIVE || self.has_owner_in_word();
        (1..LAST_TID).contains(&self.users) && self.owner != 0 && is_counted == (self.depth > 0)
    }
}

pub fn wait(process: &mut ProcessView, site: &CallSite, owners: &mut Owners) -> Option<Wait> {
    let mutex = MutexFields::read(process, site.futex.address)?;
    let is_retaken = site.is_in("pthread_cond_");
    let is_named = is_retaken || site.is_in("pthread_mutex_");
    if !mutex.explains(site) || !(is_named || mutex.is_unmistakable()) {
        return None;
    }
    let owner = mutex.owner_field();
    if site.caller == FutexCaller::Unnamed && owners.position_of(owner.local_tid).is_none() {
        return None;
    }

    let name = process.variable(mutex.address);
    let mut wait = Wait::on_object("mutex", mutex.address, name, site.wakers.clone());
    if is_retaken {
        wait.what += " on its way out of a condition wait";
    }
    owners.assign(process, site, owner, &mut wait);
    // When a robust mutex's owner dies, the kernel hands it on.
    if mutex.kind & ROBUST != 0 && matches!(wait.releasers, Releasers::Nobody(_)) {
        wait.doubt = Some("the mutex is robust".into());
    }
    Some(wait)
}
