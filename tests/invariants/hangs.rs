//! The corpus of hung and healthy programs, each checked from its start and then as it stands.
//!
//! A program prints `ready` just before it settles into its state. A healthy one keeps that state for
//! as many seconds as its argument says, and then exits with 0. A line of its opening comment that
//! has `Shows:` gives words that both text reports must have, and `Started shows:` or `Attached shows:`
//! words for one of them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::common::{Background, CORDON, PROJECT, Report, Sandbox, eventually};
use crate::verdicts::CHECK;

/// They spend their time asleep.
const PROGRAMS_AT_ONCE: usize = 4;
/// Longer than a wait must last to be judged.
const WATCHED_SECONDS: u32 = 3;
/// The test ends it sooner.
const ATTACHED_SECONDS: u32 = 100;

/// A process and its descendants, which are all killed at the end. Hung ones never exit.
pub struct ProcessGroup(pub Background);

impl ProcessGroup {
    pub fn start(sandbox: &Sandbox, command: &str) -> Self {
        Self(sandbox.spawn(&format!("setsid {command}")))
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.0.pid() as i32), Signal::SIGKILL);
    }
}

/// Where a program of the corpus is built, or a folder of them.
pub fn corpus_program(name: &str) -> String {
    let path = Path::new(CORDON).with_file_name(format!("../programs/corpus/{name}"));
    path.display().to_string()
}

pub struct WaitingProgram {
    pub name: String,
    pub command: String,
    code: String,
}

impl WaitingProgram {
    fn of(half: &str, source: PathBuf) -> Option<Self> {
        let stem = source.file_stem()?.to_str()?;
        let (folder, path) = (corpus_program(half), source.display());
        let command = match source.extension()?.to_str()? {
            "c" | "cc" | "rs" | "go" => format!("{folder}/{stem}"),
            "py" => format!("env CORPUS={folder}/.. /usr/bin/python3 {path}"),
            "java" => format!("java -cp {folder} {stem}"),
            _ => return None,
        };
        Some(Self {
            name: source.file_name()?.to_str()?.to_owned(),
            command,
            code: fs::read_to_string(&source).unwrap(),
        })
    }

    #[track_caller]
    pub fn assert_shown(&self, sandbox: &Sandbox, keys: &[&str]) {
        let text = sandbox.run("cordon report findings.cordon");
        for key in keys {
            for (_, words) in self.code.lines().filter_map(|line| line.split_once(key)) {
                assert!(text.contains(words), "{}: {words}:\n{text}", self.name);
            }
        }
    }

    #[track_caller]
    fn assert_passed(&self, report: &Report, status: Option<i32>) {
        let outcome = (status, report.verdicts());
        assert_eq!(outcome, (Some(0), vec![]), "{}: {:#}", self.name, report.0);
    }

    fn start_checked(&self, sandbox: &Sandbox) -> (Report, Option<i32>) {
        let mut check = ProcessGroup::start(
            sandbox,
            &format!(
                "{CHECK} --record findings.cordon --stop-on-deadlock -- {} {WATCHED_SECONDS}",
                self.command
            ),
        );
        let status = check.0.wait();
        (sandbox.checked(), status)
    }
}

/// `CORPUS_FILTER` narrows them by name.
pub fn for_each_program(half: &str, test: impl Fn(&WaitingProgram, &Sandbox) + Sync) {
    let entries = fs::read_dir(format!("{PROJECT}/tests/invariants/corpus/{half}")).unwrap();
    let programs = entries.filter_map(|entry| WaitingProgram::of(half, entry.unwrap().path()));
    let filter = std::env::var("CORPUS_FILTER").unwrap_or_default();
    let queue = Mutex::new(programs.filter(|program| program.name.contains(&filter)));
    let next = || queue.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..PROGRAMS_AT_ONCE {
            scope.spawn(|| {
                while let Some(program) = next() {
                    test(&program, &Sandbox::new());
                }
            });
        }
    });
}

pub fn look_once(sandbox: &Sandbox, pid: u32) -> (Report, Option<i32>) {
    let (report, outcome) = sandbox.check(&format!("--record findings.cordon --once -p {pid}"));
    (report, outcome.status)
}

/// The checker of locks may have foreseen it, and then has the better account.
fn has_one_deadlock(report: &Report) -> bool {
    let confirmed = report.confirmed();
    let deadlocks = confirmed.iter().filter(|found| found["deadlocked"] == true);
    deadlocks.count() == 1
}

#[test]
fn a_hung_program_is_caught_when_cordon_starts_it() {
    for_each_program("hung", |program, sandbox| {
        let (report, status) = program.start_checked(sandbox);
        assert!(
            has_one_deadlock(&report),
            "{}: {:#}",
            program.name,
            report.0
        );
        assert_eq!(status, Some(1), "{}", program.name);
        program.assert_shown(sandbox, &["Shows: ", "Started shows: "]);
    });
}

#[test]
fn a_hung_program_is_caught_after_it_has_hung() {
    for_each_program("hung", |program, sandbox| {
        let mut hung = ProcessGroup::start(sandbox, &program.command);
        hung.0.await_stdout("ready");
        eventually(&format!("{} hangs", program.name), || {
            look_once(sandbox, hung.0.pid()).1 == Some(1)
        });

        // By now the threads that only wait for the hung ones have settled too.
        let (report, _) = look_once(sandbox, hung.0.pid());
        assert_eq!(report.verdicts(), ["hang confirmed"], "{}", program.name);
        program.assert_shown(sandbox, &["Shows: ", "Attached shows: "]);
    });
}

#[test]
fn a_healthy_program_passes_when_cordon_starts_it() {
    for_each_program("healthy", |program, sandbox| {
        let (report, status) = program.start_checked(sandbox);
        program.assert_passed(&report, status);
        program.assert_shown(sandbox, &["Shows: ", "Started shows: "]);
    });
}

#[test]
fn a_healthy_program_passes_as_it_stands() {
    for_each_program("healthy", |program, sandbox| {
        let mut healthy =
            ProcessGroup::start(sandbox, &format!("{} {ATTACHED_SECONDS}", program.command));
        healthy.0.await_stdout("ready");
        for _ in 0..2 {
            let (report, status) = look_once(sandbox, healthy.0.pid());
            program.assert_passed(&report, status);
        }
        program.assert_shown(sandbox, &["Shows: ", "Attached shows: "]);
    });
}
