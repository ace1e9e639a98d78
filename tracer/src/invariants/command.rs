//! What can be known of a command before it starts.

use std::env;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{Gid, Uid};

use super::elf_symbols::ElfSymbols;
use super::{runtimes, uprobes};
use crate::core::bpf::require_privilege;
use crate::core::invoker::Invoker;

const EXECUTABLE_BY_ANYONE: u32 = 0o111;

/// How the locks of a command's first program can be checked.
pub struct CommandPlan {
    /// False if it is known not to load the preload library.
    pub loads_library: bool,
    /// The program, if uprobes stand in for the library.
    pub for_uprobes: Option<ElfSymbols>,
    /// It does not load the library, but its locks are not pthread's, and cordon may read what its threads wait for.
    pub has_own_locks: bool,
    /// What will go unchecked, and why.
    pub gap: Option<String>,
}

impl CommandPlan {
    pub fn of(command: &OsStr) -> Self {
        let mut plan = Self {
            loads_library: true,
            for_uprobes: None,
            has_own_locks: false,
            gap: None,
        };
        // A script, say. If it does not load the library, that shows later.
        let Some(path) = find(command) else {
            return plan;
        };
        let Ok(elf) = ElfSymbols::open(&path) else {
            return plan;
        };

        let name = path.display();
        let obstacle = preload_obstacle(&path, &elf);
        plan.loads_library = obstacle.is_none();
        let Some(obstacle) = obstacle else {
            return plan;
        };
        let may_be_read = !changes_identity(&path) || Uid::effective().is_root();
        plan.has_own_locks = may_be_read && runtimes::has_own_locks(&path);
        // Uprobes can crash a Go program, and its line under "not checked" says enough.
        if elf.is_go && may_be_read {
            return plan;
        }
        match uprobe_obstacle(&elf) {
            Some(more) => {
                plan.gap = Some(format!(
                    "the pthread locks of {name}, which {obstacle}{more}"
                ))
            }
            None => plan.for_uprobes = Some(elf),
        }
        plan
    }
}

/// The file that running `name` would start.
pub fn find(name: &OsStr) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|found| found.is_file() && found.mode() & EXECUTABLE_BY_ANYONE != 0)
    };
    if name.as_encoded_bytes().contains(&b'/') {
        return Some(name.into()).filter(is_program);
    }
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(is_program)
}

/// Why the loader will not preload a library into this program.
fn preload_obstacle(path: &Path, elf: &ElfSymbols) -> Option<&'static str> {
    // The loader itself has no interpreter, but may be run as a command.
    let is_loader = elf.defines("_dl_debug_state") && !elf.defines("main");
    if !elf.is_dynamic && !is_loader {
        return Some("is statically linked");
    }
    changes_identity(path).then_some("is setuid or setgid")
}

fn changes_identity(path: &Path) -> bool {
    let Ok(file) = path.metadata() else {
        return false;
    };
    let Invoker { uid, gid } = Invoker::behind_sudo().unwrap_or(Invoker {
        uid: Uid::current(),
        gid: Gid::current(),
    });
    let changes_user = file.mode() & libc::S_ISUID != 0 && file.uid() != uid.as_raw();
    let changes_group = file.mode() & libc::S_ISGID != 0 && file.gid() != gid.as_raw();
    changes_user || changes_group
}

/// Why uprobes will not stand in, as the end of a sentence.
fn uprobe_obstacle(elf: &ElfSymbols) -> Option<&'static str> {
    if elf.is_dynamic {
        // They would go on the C library, and slow every process.
        Some("; --user-locks uprobe checks it, as root")
    } else if !uprobes::has_locks(elf) {
        Some(", and has no symbols of glibc's locks")
    } else if require_privilege().is_err() {
        Some("; run as root, to check it by uprobes")
    } else {
        None
    }
}
