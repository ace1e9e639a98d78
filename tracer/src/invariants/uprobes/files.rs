//! Finds the files that uprobes go in.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use cordon_model::Target;
use cordon_model::invariants::{Balance, Location};

use crate::core::error::{Error, Result};
use crate::core::symbols::Mapping;
use crate::invariants::command;
use crate::invariants::elf_symbols::ElfSymbols;
use crate::invariants::rules::bad_rule;

/// Before glibc 2.34, the locks are in the second.
const C_LIBRARIES: [&str; 2] = ["libc", "libpthread"];

/// The file of a rule's functions. `pids` are the processes that the target has now.
pub fn of_rule(rule: &Balance, target: &Target, pids: &[u32]) -> Result<PathBuf> {
    match (&rule.location, target) {
        (Location::Binary(path), _) if path.components().count() > 1 => Ok(path.clone()),
        (Location::Binary(name), _) => {
            let name = name.to_string_lossy();
            find_by_name(&name, pids).ok_or_else(|| {
                let problem = format!("no library or command is called `{name}`; give its path");
                bad_rule(rule, problem)
            })
        }
        (_, Target::Command(words)) => command::find(&words[0])
            .ok_or_else(|| Error::NoCommand(words[0].to_string_lossy().into())),
        (_, Target::Processes(_)) if run_one_program(pids) => Ok(program_of(pids[0])),
        _ => Err(bad_rule(
            rule,
            "the target is no single program; add `binary`",
        )),
    }
}

fn run_one_program(pids: &[u32]) -> bool {
    let mut programs = pids.iter().map(|&pid| program_of(pid).canonicalize().ok());
    let first = programs.next();
    first.is_some_and(|first| programs.all(|program| program == first))
}

/// Those that may have a process's locks.
pub fn locks_of_process(pid: u32) -> Vec<PathBuf> {
    let mut paths = mapped_files(pid);
    paths.retain(|path| C_LIBRARIES.iter().any(|name| is_called(path, name)));
    paths.push(program_of(pid));
    paths
}

/// Those that may have the locks of a program that has yet to start.
pub fn locks_to_come(target: &Target) -> Vec<PathBuf> {
    let program = match target {
        Target::Command(words) => command::find(&words[0]),
        _ => None,
    };
    let is_static = |path: &Path| ElfSymbols::open(path).is_ok_and(|elf| !elf.is_dynamic);

    let mut paths = Vec::new();
    if !program.as_deref().is_some_and(is_static) {
        paths.extend(C_LIBRARIES.into_iter().filter_map(find_library));
    }
    if let Some(program) = program {
        paths.push(program);
    }
    paths
}

/// A file that one of the processes has mapped, or else a library, or else a command.
fn find_by_name(name: &str, pids: &[u32]) -> Option<PathBuf> {
    let mut in_use = pids.iter().flat_map(|&pid| mapped_files(pid));
    in_use
        .find(|path| is_called(path, name))
        .or_else(|| find_library(name))
        .or_else(|| command::find(OsStr::new(name)))
}

fn program_of(pid: u32) -> PathBuf {
    format!("/proc/{pid}/exe").into()
}

fn mapped_files(pid: u32) -> Vec<PathBuf> {
    let mappings = Mapping::of_process(pid).unwrap_or_default();
    mappings
        .iter()
        .map(|mapping| mapping.link_in(pid))
        .collect()
}

/// As the loader would find it, but for a program's own run path.
fn find_library(name: &str) -> Option<PathBuf> {
    let mut candidates = Vec::new();
    for folder in env::split_paths(&env::var_os("LD_LIBRARY_PATH").unwrap_or_default()) {
        if let Ok(entries) = fs::read_dir(folder) {
            candidates.extend(entries.flatten().map(|entry| entry.path()));
        }
    }
    candidates.extend(cached_libraries());
    candidates
        .into_iter()
        .find(|path| is_called(path, name) && ElfSymbols::open(path).is_ok())
}

/// Those in the loader's cache. Aya reads it too, but does not give out what it finds.
fn cached_libraries() -> Vec<PathBuf> {
    let Ok(output) = Command::new("/sbin/ldconfig").arg("-p").output() else {
        return Vec::new();
    };
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| line.split_once(" => "))
        .map(|(_name, path)| path.into())
        .collect()
}

/// Whether the file has this name, or is a link to one that has.
fn is_called(path: &Path, name: &str) -> bool {
    has_name(path, name) || fs::read_link(path).is_ok_and(|linked| has_name(&linked, name))
}

/// `libz.so.1.3` answers to `libz.so.1`, `libz` and `z`, and `libc-2.17.so` to `libc`.
fn has_name(path: &Path, name: &str) -> bool {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let file = file.trim_end_matches(" (deleted)");
    let is_version = |rest: &str| {
        let number = rest.strip_prefix(['.', '-']);
        number.is_some_and(|number| number.starts_with(char::is_numeric))
    };
    let matches = |stem: &str| {
        let rest = stem.strip_prefix(name);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(".so") || is_version(rest))
    };
    matches(file) || file.strip_prefix("lib").is_some_and(matches)
}
