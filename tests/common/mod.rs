//! What the host and guest suites share.
#![allow(dead_code)]

pub mod pythons;
pub mod terminal;
pub mod verbs;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::ops::Index;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, ChildStdout, Command, Output, Stdio};
use std::sync::Once;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

pub const CORDON: &str = env!("CARGO_BIN_EXE_cordon");
pub const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
/// The flags of `record`'s two modes.
pub const MODES: [&str; 2] = ["", "--counts"];
pub const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

pub fn in_guest() -> bool {
    env::var_os("CORDON_GUEST").is_some()
}

/// A scratch folder, and shell commands that run in it with cordon and the test programs on their
/// PATH.
pub struct Sandbox {
    folder: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        static BUILD: Once = Once::new();
        BUILD.call_once(|| {
            let built = || {
                Command::new("make")
                    .args(["-sC", PROJECT, "programs"])
                    .status()
                    .unwrap()
                    .success()
            };
            assert!(in_guest() || built());
        });
        Self {
            folder: TempDir::new().unwrap(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Lets any user in, and puts a cordon there that they can reach as `./cordon`.
    pub fn open_to_all(&self) {
        self.run(&format!("chmod 777 . && cp {CORDON} ."));
    }

    pub fn command(&self, script: &str) -> Command {
        let release = Path::new(CORDON).parent().unwrap();
        let path = format!(
            "{0}:{0}/../programs:{1}:/usr/sbin",
            release.display(),
            env::var("PATH").unwrap()
        );
        let mut command = Command::new("bash");
        command
            .args(["-c", script])
            .current_dir(self.folder.path())
            .env("PATH", path)
            .env_remove("SUDO_UID");
        command
            .env("CORDON_SOCKET", self.path("cordon.sock"))
            .env_remove("LD_LIBRARY_PATH")
            .env_remove("DEBUGINFOD_URLS")
            .env("LC_ALL", "C");
        command
    }

    pub fn attempt(&self, script: &str) -> Outcome {
        let Output {
            status,
            stdout,
            stderr,
        } = self.command(script).output().unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Outcome {
            status: status.code(),
            stdout: text(stdout),
            stderr: text(stderr),
        }
    }

    /// Requires success, and returns stdout.
    pub fn run(&self, script: &str) -> String {
        let outcome = self.attempt(script);
        assert_eq!(
            outcome.status,
            Some(0),
            "{script}\n{}{}",
            outcome.stdout,
            outcome.stderr
        );
        outcome.stdout
    }

    pub fn spawn(&self, script: &str) -> Background {
        let mut command = self.command(&format!("exec {script}"));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let stdout = child.stdout.take().unwrap();
        let stderr = child.stderr.take().unwrap();
        Background {
            child,
            stdout: BufReader::new(stdout),
            stderr: BufReader::new(stderr),
        }
    }

    /// Starts a cordon command that attaches, and waits until it sees events.
    pub fn attach(&self, script: &str) -> Background {
        let mut cordon = self.spawn(script);
        cordon.await_stderr("ready");
        cordon
    }

    pub fn json(&self, script: &str) -> Report {
        Report(serde_json::from_str(&self.run(script)).unwrap())
    }

    /// The report on the recording `t`.
    pub fn report(&self) -> Report {
        self.json("cordon report --format json t")
    }

    pub fn record(&self, flags: &str, command: &str) -> Report {
        self.run(&format!("cordon record -o t {flags} -- {command}"));
        self.report()
    }
}

/// How a command ended, and what it printed.
#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Requires failure, and that the last thing said is that the kernel lacks this.
    pub fn assert_kernel_lacks(&self, what: &str) {
        let reason = self
            .stderr
            .lines()
            .last()
            .and_then(|line| line.split_once("this kernel lacks "));
        assert!(
            self.status == Some(1) && reason.is_some_and(|(_, lacking)| lacking.contains(what)),
            "{self:?}"
        );
    }

    /// Requires this status, and one line on stderr that has these words.
    pub fn assert_refused(&self, status: i32, words: &[&str]) {
        assert_eq!(
            (self.status, self.stderr.lines().count()),
            (Some(status), 1),
            "{self:?}"
        );
        assert!(
            words.iter().all(|word| self.stderr.contains(word)),
            "{words:?} are not all in {self:?}"
        );
    }
}

/// Killed when dropped, so that a failed test leaves nothing running.
pub struct Background {
    child: Child,
    stdout: BufReader<ChildStdout>,
    stderr: BufReader<ChildStderr>,
}

impl Background {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn send_line(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    pub fn await_stdout(&mut self, words: &str) -> String {
        await_line(&mut self.stdout, words)
    }

    pub fn await_stderr(&mut self, words: &str) -> String {
        await_line(&mut self.stderr, words)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn wait(&mut self) -> Option<i32> {
        drop(self.child.stdin.take());
        eventually("the process ends", || !self.is_running());
        self.child.wait().unwrap().code()
    }

    /// Requires that it dies of this signal, and leaves no core.
    pub fn assert_killed_by(&mut self, signal: Signal) {
        self.wait();
        let status = self.child.wait().unwrap();
        assert_eq!(
            (status.signal(), status.core_dumped()),
            (Some(signal as i32), false),
            "{status}"
        );
    }

    /// Requires success, and returns the rest of stdout.
    pub fn finish(mut self) -> String {
        let status = self.wait();
        let mut stdout = String::new();
        let mut stderr = String::new();
        self.stdout.read_to_string(&mut stdout).unwrap();
        if status != Some(0) {
            self.stderr.read_to_string(&mut stderr).unwrap();
        }
        assert_eq!(status, Some(0), "{stdout}{stderr}");
        stdout
    }

    pub fn interrupt(mut self) {
        self.signal(Signal::SIGINT);
        assert_eq!(self.wait(), Some(0));
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn await_line(stream: &mut impl BufRead, words: &str) -> String {
    let mut skipped = String::new();
    for line in stream.lines().map(Result::unwrap) {
        if line.contains(words) {
            return line;
        }
        skipped += &(line + "\n");
    }
    panic!("the stream ended without {words:?}:\n{skipped}");
}

/// Waits for a condition. The limit is only there to turn a hang into a failure.
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(if in_guest() { 100 } else { 20 }));
    }
}

/// Read as plain JSON, so that the tests pin the keys that users' scripts see.
#[derive(Debug)]
pub struct Report(pub Value);

impl Index<&str> for Report {
    type Output = Value;

    fn index(&self, key: &str) -> &Value {
        &self.0[key]
    }
}

impl Report {
    pub fn list(&self, key: &str) -> &[Value] {
        self[key].as_array().unwrap()
    }

    pub fn counts(&self) -> BTreeMap<String, u64> {
        let entry = |row: &Value| {
            (
                row["name"].as_str().unwrap().to_owned(),
                row["count"].as_u64().unwrap(),
            )
        };
        self.list("syscalls").iter().map(entry).collect()
    }

    pub fn count(&self, name: &str) -> u64 {
        self.counts().get(name).copied().unwrap_or(0)
    }

    pub fn total(&self) -> u64 {
        self.counts().values().sum()
    }

    pub fn errors(&self, name: &str) -> Option<u64> {
        self.list("syscalls")
            .iter()
            .find(|row| row["name"] == name)
            .unwrap()["errors"]
            .as_u64()
    }

    pub fn edge(&self, from: &str, to: &str) -> u64 {
        let edge = self
            .list("edges")
            .iter()
            .find(|edge| edge["from"] == from && edge["to"] == to);
        edge.map_or(0, |edge| edge["count"].as_u64().unwrap())
    }

    pub fn lost(&self) -> u64 {
        self["lost_events"].as_u64().unwrap()
    }

    /// Requires that so many threads each made exactly so many of `known_calls`' rounds.
    pub fn assert_rounds(&self, threads: u64, rounds: u64) {
        let all = threads * rounds;
        assert_eq!(
            ["getppid", "getuid", "getgid"].map(|name| self.count(name)),
            [all; 3]
        );
        let edges = [
            ("getppid", "getuid"),
            ("getuid", "getgid"),
            ("getgid", "getppid"),
        ];
        assert_eq!(
            edges.map(|(from, to)| self.edge(from, to)),
            [all, all, all - threads]
        );
        assert_eq!(self.lost(), 0);
    }
}

/// A cgroup of the test's own, removed with its children when dropped.
pub struct Cgroup {
    pub path: String,
    pub folder: PathBuf,
}

impl Cgroup {
    pub fn new(sandbox: &Sandbox) -> Self {
        let mount = sandbox.run("findmnt -nt cgroup2 -o TARGET | head -n 1");
        let path = format!(
            "/cordon-test{}",
            sandbox.folder.path().file_name().unwrap().display()
        );
        let folder = PathBuf::from(mount.trim().to_owned() + &path);
        fs::create_dir(&folder).unwrap();
        Self { path, folder }
    }

    /// Moves a process to a child of this cgroup, which is made if need be.
    pub fn adopt(&self, child: &str, pid: u32) {
        fs::create_dir_all(self.folder.join(child)).unwrap();
        fs::write(
            self.folder.join(child).join("cgroup.procs"),
            pid.to_string(),
        )
        .unwrap();
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = Command::new("find")
            .arg(&self.folder)
            .args(["-depth", "-type", "d", "-delete"])
            .status();
    }
}
