//! `pthread_mutex_t`, which records its owner.

use cordon_model::invariants::{Releasers, Wait};

use super::machine_code::MachineCode;
use super::owners::{OwnerField, Owners};
use super::read_fields;
use super::site::{CallSite, FutexCaller, PAUSE, WORD_BYTES, read_words};
use crate::invariants::waits::calls::FutexWait;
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

/// The variables that hold the loader's locks, in a shared glibc and in a static one.
const LOADER_VARIABLES: [&str; 3] = ["_rtld_global", "_rtld_local", "_dl_load_"];
/// How much of a stack, or of code, is searched for a refused mutex.
const MOST_CALLER_BYTES: usize = 1024;
const REFUSED: &str = "which the kernel has refused it for good, since its owner had exited or the \
                       wait would have deadlocked";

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
            lock: self.address,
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
            is_for_inheritance(futex)
        } else if self.kind & ROBUST != 0 {
            is_plain_wait && futex.expected & libc::FUTEX_WAITERS != 0
        } else {
            let ceiling = CEILING_MASK * u32::from(self.kind & HAS_CEILING != 0);
            is_plain_wait && futex.expected & !ceiling == CONTENDED && self.owner <= LAST_TID
        }
    }

    fn is_held_with_inheritance(&self) -> bool {
        self.kind & INHERITS_PRIORITY != 0
            && self.is_unmistakable()
            && self.owner == self.word & libc::FUTEX_TID_MASK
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

    let mut wait = wait_on(process, site, mutex.address);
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

/// The kernel itself finds a deadlock of mutexes that inherit priority, and fails the call that would
/// close the cycle. glibc then puts that thread to sleep for ever, with the mutex no longer an argument.
pub fn refused(process: &mut ProcessView, site: &CallSite, owners: &mut Owners) -> Option<Wait> {
    let futex = site.futex;
    let is_pause = futex.address == PAUSE.address;
    let mut candidates = Vec::new();
    // The futex call that failed has left its arguments in their registers.
    let [last_futex, last_operation, ..] = site.registers;
    let has_asked = last_operation as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_LOCK_PI;
    if is_pause {
        candidates.extend((has_asked && site.inner_frames.len() > 1).then_some(last_futex));
    } else if futex.expected == 0 && !futex.has_timeout && site.is_on_own_variable(process) {
        candidates = read_words(process, site.sp, MOST_CALLER_BYTES);
        candidates.extend(site.registers);
        candidates.extend(variables_of_caller(process, site).unwrap_or_default());
    } else {
        return None;
    }

    candidates.retain(|address| address.is_multiple_of(WORD_BYTES));
    let mutexes = candidates
        .into_iter()
        .filter_map(|address| MutexFields::read(process, address));
    let held: Vec<_> = mutexes
        .filter(MutexFields::is_held_with_inheritance)
        .collect();
    // The kernel marks another thread's mutex as awaited before it refuses the wait.
    let own_tid = process.threads[site.index].status.local_tid;
    let is_awaited = |mutex: &MutexFields| mutex.word & libc::FUTEX_WAITERS != 0;
    let of_another = held.iter().find(|it| it.owner != own_tid && is_awaited(it));
    let own = held
        .iter()
        .find(|it| it.owner == own_tid && !is_awaited(it));
    let Some(mutex) = of_another.or(own) else {
        let what = "a mutex that inherits priority".into();
        let nobody = Releasers::Nobody(REFUSED.into());
        return (!is_pause).then(|| Wait::described("mutex", what, nobody));
    };

    let mut wait = wait_on(process, site, mutex.address);
    let owner = mutex.owner_field();
    owners.assign(process, site, owner, &mut wait);
    // The cycle is the better account, unless the owner has left it and settled into another wait.
    let is_in_cycle = owners.position_of(owner.local_tid).is_some_and(|index| {
        let thread = &process.threads[index];
        index == site.index || thread.wait.is_none() || thread.futex.is_some_and(is_for_inheritance)
    });
    if !is_in_cycle && !matches!(wait.releasers, Releasers::Nobody(_)) {
        wait.releasers = Releasers::Nobody(REFUSED.into());
    }
    Some(wait)
}

/// Those that the code uses just before it calls glibc, the last first.
fn variables_of_caller(process: &mut ProcessView, site: &CallSite) -> Option<Vec<u64>> {
    let end = *site.stack.addresses.get(site.inner_frames.len())?;
    let code = MachineCode::before(process, end, MOST_CALLER_BYTES as u64)?;
    Some(
        code.variables(process, code.start..end)
            .into_iter()
            .rev()
            .collect(),
    )
}

fn is_for_inheritance(futex: FutexWait) -> bool {
    !matches!(futex.command, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET)
}

fn wait_on(process: &mut ProcessView, site: &CallSite, mutex: u64) -> Wait {
    let name = process.variable(mutex);
    let is_loaders = name.as_ref().is_some_and(|name| {
        let mut variables = LOADER_VARIABLES.iter();
        variables.any(|start| name.starts_with(start))
    });
    if !is_loaders {
        return Wait::on_object("mutex", mutex, name, site.wakers.clone());
    }
    let what = if site.is_in("dl_iterate_phdr") || name.is_some_and(|name| name.contains("write")) {
        "the loader's lock on its list of libraries"
    } else {
        "the loader's lock"
    };
    Wait {
        what: what.into(),
        ..Wait::on_object("loader-lock", mutex, None, site.wakers.clone())
    }
}
