//! Where uprobes go in a file, and with which cookies.

use std::fs;
use std::num::NonZeroU32;
use std::path::Path;

use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope};
use cordon_model::invariants::{Balance, Site};

use crate::core::abi::{
    COUNT_PID_SHIFT, HOOK_CLOCKED, HOOK_DESTROY, HOOK_FUNCTION_SHIFT, HOOK_FUNCTIONS,
    HOOK_MAY_FAIL, HOOK_SHARED, HOOK_TIMED, HOOK_TRY, LOCK_MUTEX, LOCK_RWLOCK, LOCK_SPIN,
};
use crate::core::bpf::BpfObject;
use crate::core::error::Result;
use crate::invariants::elf_symbols::ElfSymbols;
use crate::invariants::rules::{BpfHook, bad_rule, bpf_hooks, correction};

const ACQUIRE: &str = "cordon_acquire";
const ACQUIRED: &str = "cordon_acquired";
const RELEASE: &str = "cordon_release";
const AWAIT: &str = "cordon_await";
const RENEW: &str = "cordon_renew";
pub const LOCK_PROGRAMS: [&str; 5] = [ACQUIRE, ACQUIRED, RELEASE, AWAIT, RENEW];

/// The programs read glibc's layout of a lock, so a file must have one of these.
const MARKS_OF_GLIBC: [&str; 3] = [
    "gnu_get_libc_version",
    "__libc_setup_tls",
    "__pthread_get_minstack",
];
/// A static program may have only one of glibc's inner names for a function.
const PREFIXES: [&str; 3] = ["pthread_", "__pthread_", "___pthread_"];
/// glibc has one or two of each function. A made-up file could ask for millions of probes.
const MOST_VERSIONS: usize = 16;

/// All but the ways to take a lock, each with its program and cookie. Releases come first, so that
/// in a running program no lock is counted as taken and never as released.
const OTHER_FUNCTIONS: [(&str, &str, u32); 11] = [
    ("mutex_unlock", RELEASE, LOCK_MUTEX),
    ("rwlock_unlock", RELEASE, LOCK_RWLOCK),
    ("spin_unlock", RELEASE, LOCK_SPIN),
    ("cond_wait", AWAIT, 0),
    ("cond_timedwait", AWAIT, 0),
    ("cond_clockwait", AWAIT, 0),
    ("mutex_init", RENEW, LOCK_MUTEX),
    ("rwlock_init", RENEW, LOCK_RWLOCK),
    ("mutex_destroy", RENEW, LOCK_MUTEX | HOOK_DESTROY),
    ("rwlock_destroy", RENEW, LOCK_RWLOCK | HOOK_DESTROY),
    ("spin_destroy", RENEW, LOCK_SPIN | HOOK_DESTROY),
];
/// A lock is taken by `pthread_KIND_FORMVERB`. These are the kinds and verbs.
const ACQUIRE_VERBS: [(&str, &str, u32); 4] = [
    ("mutex", "lock", LOCK_MUTEX),
    ("rwlock", "rdlock", LOCK_RWLOCK | HOOK_SHARED),
    ("rwlock", "wrlock", LOCK_RWLOCK),
    ("spin", "lock", LOCK_SPIN),
];
const ACQUIRE_FORMS: [(&str, u32); 4] = [
    ("", 0),
    ("try", HOOK_TRY),
    ("timed", HOOK_TIMED),
    ("clock", HOOK_CLOCKED),
];

const _: () = assert!(
    OTHER_FUNCTIONS.len() + ACQUIRE_VERBS.len() * ACQUIRE_FORMS.len() <= HOOK_FUNCTIONS as usize
);

/// A file, and the uprobes that go in it.
pub struct HookedFile {
    pub elf: ElfSymbols,
    /// In the order to attach them.
    sites: Vec<UprobeSite>,
}

struct UprobeSite {
    offset: u64,
    hook: BpfHook,
}

impl HookedFile {
    /// It has no hooks unless the file has glibc's locks.
    pub fn for_locks(elf: ElfSymbols) -> Self {
        let sites = lock_sites(&elf);
        Self { elf, sites }
    }

    /// For the rule with this index, whose functions are in the file at `path`.
    pub fn for_rule(index: usize, rule: &Balance, path: &Path) -> Result<Self> {
        let real_path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let file = real_path.display().to_string();
        let elf = ElfSymbols::open(path).map_err(|error| {
            bad_rule(
                rule,
                format!("cannot read {file}: {error}; correct `binary`"),
            )
        })?;
        if elf.is_go {
            let problem =
                format!("{file} is a Go program, which probes on its functions can crash");
            return Err(bad_rule(rule, problem));
        }

        let mut sites = Vec::new();
        for rule_hook in &rule.hooks {
            let offsets = find_site(&elf, &rule_hook.site, &file);
            let offsets = offsets.map_err(|problem| bad_rule(rule, problem))?;
            for hook in bpf_hooks(index, rule_hook) {
                sites.extend(offsets.iter().map(|&offset| UprobeSite { offset, hook }));
            }
        }
        Ok(Self { elf, sites })
    }

    pub fn has_hooks(&self) -> bool {
        !self.sites.is_empty()
    }

    /// For a file of locks: the number of each uprobe's function, in the order of attaching.
    pub fn function_numbers(&self) -> impl Iterator<Item = usize> {
        let sites = self.sites.iter();
        sites.map(|site| (site.hook.cookie >> HOOK_FUNCTION_SHIFT) as usize)
    }

    /// Attaches the uprobes, for one process or for all, and adds them to `links`.
    pub fn attach(
        &self,
        object: &mut BpfObject,
        pid: Option<u32>,
        links: &mut Vec<UProbeLink>,
    ) -> Result<()> {
        let scope = match pid.and_then(NonZeroU32::new) {
            Some(pid) => UProbeScope::OneProcess(pid),
            None => UProbeScope::AllProcesses,
        };
        let pid_bits = u64::from(pid.unwrap_or(0)) << COUNT_PID_SHIFT;

        for site in &self.sites {
            let point = UProbeAttachPoint {
                location: site.offset.into(),
                cookie: Some(site.hook.cookie | pid_bits),
            };
            let link = object.with_program(site.hook.program, |program: &mut UProbe| {
                let id = program.attach(point, self.elf.path(), scope)?;
                program.take_link(id)
            })?;
            links.push(link);
        }
        Ok(())
    }
}

/// Whether uprobes can check the locks of this program or library.
pub fn has_locks(elf: &ElfSymbols) -> bool {
    !lock_sites(elf).is_empty()
}

pub fn hides_spinlocks(elf: &ElfSymbols) -> bool {
    elf.begins_atomically("pthread_spin_lock")
}

fn lock_sites(elf: &ElfSymbols) -> Vec<UprobeSite> {
    let is_glibc = MARKS_OF_GLIBC.iter().any(|mark| elf.defines(mark));
    if !is_glibc || elf.is_go {
        return Vec::new();
    }

    let skips_spinlocks = hides_spinlocks(elf);
    let mut sites = Vec::new();
    for (name, hook) in lock_functions() {
        if skips_spinlocks && name.starts_with("spin_") {
            continue;
        }
        let find = |prefix| elf.functions.get(&format!("{prefix}{name}"));
        let Some(offsets) = PREFIXES.into_iter().find_map(find) else {
            continue;
        };
        if offsets.len() > MOST_VERSIONS {
            return Vec::new();
        }
        sites.extend(offsets.iter().map(|&offset| UprobeSite { offset, hook }));
    }
    sites
}

/// Each function that may exist, without its prefix, in the order to probe them.
fn lock_functions() -> Vec<(String, BpfHook)> {
    let hook = |program, number: usize, bits: u32| BpfHook {
        program,
        cookie: (number as u64) << HOOK_FUNCTION_SHIFT | u64::from(bits),
    };
    let mut functions = Vec::new();
    for (number, (name, program, bits)) in OTHER_FUNCTIONS.into_iter().enumerate() {
        functions.push((name.to_owned(), hook(program, number, bits)));
    }
    for program in [ACQUIRED, ACQUIRE] {
        let mut number = OTHER_FUNCTIONS.len();
        for (kind, verb, lock_bits) in ACQUIRE_VERBS {
            for (form, form_bits) in ACQUIRE_FORMS {
                let bits = lock_bits | form_bits | HOOK_MAY_FAIL;
                functions.push((format!("{kind}_{form}{verb}"), hook(program, number, bits)));
                number += 1;
            }
        }
    }
    functions
}

/// The offsets of a rule's function or event, or why there are none. `file` is for that message.
fn find_site<'a>(elf: &'a ElfSymbols, site: &Site, file: &str) -> Result<&'a [u64], String> {
    let (table, what, advice) = match site {
        Site::Function(_) => (
            &elf.functions,
            "function",
            "if a library has it, name that as `binary`; C++ names are mangled",
        ),
        Site::Event(_) => (
            &elf.events,
            "event",
            "mark it with CORDON_EVENT, from cordon_event.h",
        ),
    };
    let name = site.name();
    if let Some(offsets) = table.get(name) {
        return Ok(offsets);
    }

    if elf
        .indirect_functions
        .iter()
        .any(|indirect| indirect == name)
    {
        return Err(format!(
            "`{name}` in {file} is chosen at load time; name a function that calls it"
        ));
    }
    let advice = correction(name, table.keys().map(String::as_str), advice);
    Err(format!("{file} has no {what} `{name}`; {advice}"))
}
