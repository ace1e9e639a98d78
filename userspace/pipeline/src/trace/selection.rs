//! Which lines a listing has, as strace's `-e`, `-z`, `-Z` and `-P` choose them.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, absolute};

use cordon_model::{Call, ExitStatus, Op, Syscall, SyscallClass, printable};
use nix::libc::SIGRTMAX;
use nix::sys::signal::Signal;
use regex_automata::meta::Regex;

use crate::BadInput;

/// strace's qualifiers that only change how much it decodes or says.
const IGNORED_QUALIFIERS: [&str; 9] = [
    "abbrev",
    "a",
    "verbose",
    "v",
    "quiet",
    "silent",
    "q",
    "decode-fds",
    "decode-fd",
];

/// How a call ended, in the words of `-e status=`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CallStatus {
    Successful,
    Failed,
    Unfinished,
}

impl CallStatus {
    const ALL: [Self; 3] = [Self::Successful, Self::Failed, Self::Unfinished];

    pub fn of(call: &Call) -> Self {
        match call.result {
            None => Self::Unfinished,
            Some(_) if call.errno().is_some() => Self::Failed,
            // A call that a signal interrupts has a code that never reaches the program.
            Some(..0) if call.syscall.signature().op != Op::SignalReturn => Self::Failed,
            Some(_) => Self::Successful,
        }
    }
}

/// The calls and signals to show. At first, all of them.
#[derive(Clone, Debug, Default)]
pub struct LineSelection {
    /// By the call's id.
    calls: Option<Vec<bool>>,
    statuses: Option<BTreeSet<CallStatus>>,
    signals: Option<BTreeSet<i32>>,
    paths: Vec<Vec<u8>>,
    pub hides_exits: bool,
}

impl LineSelection {
    /// Takes in one `-e`. As in strace, it replaces an earlier one with the same qualifier.
    pub fn apply(&mut self, expression: &str) -> Result<(), BadInput> {
        let (qualifier, set) = expression.split_once('=').unwrap_or(("trace", expression));
        self.apply_qualifier(&qualifier.trim().to_lowercase(), set)
            .map_err(|cause| BadInput(printable(&format!("-e {expression}: {cause}"))))
    }

    fn apply_qualifier(&mut self, qualifier: &str, set: &str) -> Result<(), String> {
        match qualifier {
            "trace" | "t" => {
                let chosen = parse_set(set, every_call(), calls_named)?;
                let flags: Vec<_> = every_call().map(|call| chosen.contains(&call)).collect();
                self.calls = flags.contains(&false).then_some(flags);
            }
            "signal" | "signals" | "s" => {
                self.signals = Some(parse_set(set, 1..=SIGRTMAX(), signals_named)?);
            }
            "status" => {
                let chosen = parse_set(set, CallStatus::ALL.into_iter(), statuses_named)?;
                self.statuses = (chosen.len() < CallStatus::ALL.len()).then_some(chosen);
            }
            "read" | "reads" | "r" | "write" | "writes" | "w" => {
                return Err("cordon never reads the contents of buffers".into());
            }
            "inject" | "fault" => return Err("cordon never changes what a call does".into()),
            _ if IGNORED_QUALIFIERS.contains(&qualifier) => {}
            _ => return Err("give trace=, status= or signal=".into()),
        }
        Ok(())
    }

    /// Takes in one `-P`. A program may know the file by this spelling, and the kernel by another.
    pub fn add_path(&mut self, path: &Path) {
        let spellings = [Ok(path.to_owned()), absolute(path), path.canonicalize()];
        for spelling in spellings.into_iter().flatten() {
            self.paths.push(spelling.into_os_string().into_vec());
        }
    }

    /// The calls that the kernel need deliver, if that is not all.
    pub fn chosen_calls(&self) -> Option<Vec<Syscall>> {
        self.calls.as_ref()?;
        Some(every_call().filter(|&call| self.has_call(call)).collect())
    }

    pub fn is_only_failures(&self) -> bool {
        let statuses = self.statuses.as_ref();
        statuses.is_some_and(|chosen| chosen.iter().eq(&[CallStatus::Failed]))
    }

    pub(super) fn has_call(&self, syscall: Syscall) -> bool {
        let calls = self.calls.as_ref();
        calls.is_none_or(|flags| flags.get(usize::from(syscall.0)) == Some(&true))
    }

    /// Whether a call must have ended before it can be shown.
    pub(super) fn depends_on_status(&self) -> bool {
        self.statuses.is_some()
    }

    pub(super) fn has_status(&self, status: CallStatus) -> bool {
        let statuses = self.statuses.as_ref();
        statuses.is_none_or(|chosen| chosen.contains(&status))
    }

    pub(super) fn has_signal(&self, number: i32) -> bool {
        let signals = self.signals.as_ref();
        signals.is_none_or(|chosen| chosen.contains(&number))
    }

    pub(super) fn has_exit(&self, status: ExitStatus) -> bool {
        match status {
            ExitStatus::Exited { .. } => !self.hides_exits,
            ExitStatus::Killed { signal, .. } => self.has_signal(signal),
        }
    }

    /// Empty if calls on any path are shown, and those on none.
    pub(super) fn paths(&self) -> &[Vec<u8>] {
        &self.paths
    }
}

/// Reads `a,b`, `!a,b`, `all` or `none`. A name after `?` may be unknown.
fn parse_set<T: Ord>(
    text: &str,
    all: impl Iterator<Item = T> + Clone,
    members_named: fn(&str) -> Result<Vec<T>, String>,
) -> Result<BTreeSet<T>, String> {
    let text = text.trim();
    // A shell would take a bare `!` for its history.
    let negated = text.strip_prefix('!').or(text.strip_prefix("\\!"));
    let words = negated.unwrap_or(text).split(',').map(str::trim);
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    if words.is_empty() {
        return Err("the list is empty".into());
    }

    let mut chosen = BTreeSet::new();
    for word in words {
        // In a regular expression, `\D` is the opposite of `\d`.
        let is_regex = word.contains('/');
        let word = if is_regex {
            word.into()
        } else {
            word.to_lowercase()
        };
        match (word.as_str(), word.strip_prefix('?')) {
            ("all", _) => chosen.extend(all.clone()),
            ("none", _) => {}
            (_, Some(name)) => chosen.extend(members_named(name).unwrap_or_default()),
            (name, None) => chosen.extend(members_named(name)?),
        }
    }
    if negated.is_some() {
        return Ok(all.filter(|member| !chosen.contains(member)).collect());
    }
    Ok(chosen)
}

fn every_call() -> impl Iterator<Item = Syscall> + Clone {
    (0..Syscall::IDS as u16).map(Syscall)
}

/// A name stands for that call in every ABI.
fn calls_named(word: &str) -> Result<Vec<Syscall>, String> {
    let named = |matches: &dyn Fn(&str) -> bool| -> Vec<Syscall> {
        every_call()
            .filter(|call| call.known_name().is_some_and(matches))
            .collect()
    };
    if let Some(pattern) = word.strip_prefix('/') {
        let regex =
            Regex::new(pattern).map_err(|_| format!("{pattern} is not a regular expression"))?;
        let calls = named(&|name| regex.is_match(name));
        if calls.is_empty() {
            return Err(format!("no system call matches {pattern}"));
        }
        return Ok(calls);
    }
    if let Ok(number) = word.parse() {
        return Ok(vec![Syscall::numbered(number)]);
    }
    if let Some(class) = SyscallClass::named(word) {
        return Ok(every_call().filter(|call| call.is_in(class)).collect());
    }
    let calls = named(&|name| name == word);
    if calls.is_empty() {
        return Err(format!(
            "{word} is neither a system call nor a class, such as %file, %desc, %network, \
             %process, %signal or %memory"
        ));
    }
    Ok(calls)
}

fn signals_named(word: &str) -> Result<Vec<i32>, String> {
    if let Ok(number) = word.parse()
        && (1..=SIGRTMAX()).contains(&number)
    {
        return Ok(vec![number]);
    }
    let name = format!("SIG{}", word.trim_start_matches("sig").to_uppercase());
    match name.parse::<Signal>() {
        Ok(signal) => Ok(vec![signal as i32]),
        Err(_) => Err(format!("{name} is not a signal")),
    }
}

fn statuses_named(word: &str) -> Result<Vec<CallStatus>, String> {
    match word {
        "successful" => Ok(vec![CallStatus::Successful]),
        "failed" => Ok(vec![CallStatus::Failed]),
        "unfinished" | "detached" | "unavailable" => Ok(vec![CallStatus::Unfinished]),
        _ => Err(format!("{word} is not successful, failed or unfinished")),
    }
}
