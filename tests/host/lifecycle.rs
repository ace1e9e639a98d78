//! Signals, exits and command lines in a recording, against strace's log of the same program.

use std::collections::BTreeMap;
use std::fs::File;

use cordon_model::linux::{SIGCHLD, signal_name};
use cordon_model::{DeliveredSignal, Event, ExitStatus, ThreadInfo};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::*;

fn recorded(sandbox: &Sandbox) -> Vec<Event> {
    let mut events = Vec::new();
    let file = File::open(sandbox.path("t")).unwrap();
    cordon_store::read_recording(file, |event| events.push(event)).unwrap();
    events
}

fn logged(sandbox: &Sandbox) -> Vec<Event> {
    let mut events = Vec::new();
    let log = sandbox.read("log");
    cordon_store::strace::read_strace("log", log.as_bytes(), |event| events.push(event)).unwrap();
    events
}

/// A pid is given as the place of its thread among `threads`, so that two runs agree.
fn describe(signal: &DeliveredSignal, threads: &[ThreadInfo]) -> String {
    let name = signal_name(signal.number).unwrap();
    if signal.is_stop {
        return format!("stopped by {name}");
    }
    let mut text = format!("{name} code {}", signal.code);
    let pid = signal.fields[0] as u32;
    match threads.iter().position(|thread| thread.tid == Some(pid)) {
        Some(place) => text += &format!(" from thread {place}"),
        None => text += &format!(" {:#x}", signal.fields[0]),
    }
    if signal.number == SIGCHLD || signal.fields[1] != 0 {
        text += &format!(" with {}", signal.fields[1] as u32);
    }
    text
}

/// What happened to each thread, in order.
fn histories(events: &[Event]) -> Vec<Vec<String>> {
    let mut threads: Vec<ThreadInfo> = Vec::new();
    let mut lines: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for event in events {
        let (thread, line) = match event {
            Event::Thread(info) if threads.iter().all(|known| known.id != info.id) => {
                threads.push(info.clone());
                continue;
            }
            Event::Call(call) => (call.thread, call.syscall.name().to_string()),
            Event::Signal(signal) => (signal.thread, describe(signal, &threads)),
            Event::ThreadEnding(ending) => (ending.thread, format!("{:?}", ending.status)),
            Event::CommandLine(line) => {
                let main = threads.iter().find(|info| info.process == line.process);
                (main.unwrap().id, format!("{:?}", line.words))
            }
            _ => continue,
        };
        lines.entry(thread).or_default().push(line);
    }
    threads.iter().map(|info| lines[&info.id].clone()).collect()
}

#[test]
fn each_thread_has_the_signals_and_the_end_that_strace_shows() {
    let sandbox = Sandbox::new();
    for (mode, expected) in [
        ("harmless", "SIGPIPE code 0 from thread 0"),
        ("child", "SIGCHLD code 1 from thread 1 with 7"),
        ("fault", "SIGSEGV code 1 0x1234"),
        ("core", "SIGSEGV code 1 0x1234"),
        ("terminate", "SIGTERM code 0 from thread 0"),
        ("terminate-other", "SIGTERM code 0 from thread 0"),
        ("kill", "Killed { signal: 9, dumped_core: false }"),
        ("alarm", "SIGALRM code 128 0x0"),
        ("exit-threads", "Exited { code: 5 }"),
    ] {
        sandbox.attempt(&format!("strace -f -o log known_endings {mode}"));
        sandbox.attempt(&format!("cordon record -o t -- known_endings {mode}"));
        let found = histories(&recorded(&sandbox));
        assert_eq!(found, histories(&logged(&sandbox)), "{mode}");
        assert!(found.concat().contains(&expected.into()), "{found:?}");
    }
}

#[test]
fn every_thread_stops_and_one_takes_the_signal_to_continue() {
    let sandbox = Sandbox::new();
    sandbox.run("cordon record -o t -- known_endings stop");
    let found = histories(&recorded(&sandbox));
    let last = |thread: usize, count: usize| &found[thread][found[thread].len() - count..];
    let main = [
        "tgkill",
        "SIGSTOP code -6 from thread 1",
        "stopped by SIGSTOP",
        "SIGCONT code 0 from thread 0",
        "exit_group",
        "Exited { code: 0 }",
    ];
    assert_eq!(last(1, main.len()), main);
    assert_eq!(last(2, 2), ["stopped by SIGSTOP", "Exited { code: 0 }"]);
}

#[test]
fn a_thread_that_calls_execve_supersedes_the_main_thread() {
    let sandbox = Sandbox::new();
    let report = sandbox.record("", "known_endings exec-from-thread");
    let [process] = report.list("process_tree") else {
        panic!("{:?}", report.list("process_tree"));
    };
    assert_eq!(process["command"], json!(["true", "two words", ""]));
    assert_eq!(process["status"], json!({"exited": {"code": 0}}));

    // The thread has its own id until the main thread has gone, and then the process's.
    let mut ids = Vec::new();
    for event in recorded(&sandbox) {
        match event {
            Event::Thread(info) => ids.push(info.tid),
            Event::ThreadEnding(ending) => ids.push(ending.superseded_by),
            _ => {}
        }
    }
    let [main, other, ..] = ids[..] else {
        panic!("{ids:?}");
    };
    assert_ne!(main, other);
    assert_eq!(ids, [main, other, other, main, None]);
}

#[test]
fn a_storm_is_cut_and_counted_and_hides_no_other_signal() {
    const SENT: usize = 40_000;
    let sandbox = Sandbox::new();
    sandbox.attempt("cordon record -o t -- known_endings storm");
    let mut kept: BTreeMap<_, usize> = BTreeMap::new();
    for event in recorded(&sandbox) {
        if let Event::Signal(signal) = event {
            *kept.entry(signal_name(signal.number).unwrap()).or_default() += 1;
        }
    }
    assert_eq!([kept["SIGWINCH"], kept["SIGSEGV"]], [1, 1]);

    let report = sandbox.report();
    assert_eq!(report.count("rt_sigreturn"), SENT as u64);
    assert_eq!(report.lost(), 0);
    let warning = format!("{} signals were left out", SENT - kept["SIGURG"]);
    assert!(report["warnings"].to_string().contains(&warning));
}

#[test]
fn an_attached_process_has_its_command_and_its_killer() {
    let sandbox = Sandbox::new();
    let mut sleeper = sandbox.spawn("sleep 600");
    let pid = sleeper.pid();
    eventually("it sleeps", || {
        let call = std::fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap();
        call.starts_with(&format!("{} ", nix::libc::SYS_clock_nanosleep))
    });
    let mut cordon = sandbox.attach(&format!("cordon record -o t -p {pid}"));
    sleeper.signal(Signal::SIGTERM);
    sleeper.wait();
    cordon.wait();

    let report = sandbox.report();
    let process = &report["process_tree"][0];
    let killed = ExitStatus::Killed {
        signal: Signal::SIGTERM as i32,
        dumped_core: false,
    };
    assert_eq!(process["command"], json!(["sleep", "600"]));
    assert_eq!(process["status"], json!(killed));
    assert_eq!(process["killer_pid"], std::process::id());
    assert!(process["started_ns"].is_null());
}

#[test]
fn a_long_command_is_cut_and_the_environment_is_never_kept() {
    let sandbox = Sandbox::new();
    sandbox.write("run", "/bin/true short; /bin/true $(seq 2000); exit\n");
    sandbox.run("env -i KEY=hidden $(which cordon) record -o t -- /bin/sh run");
    let mut lines = Vec::new();
    for event in recorded(&sandbox) {
        assert!(!format!("{event:?}").contains("hidden"));
        if let Event::CommandLine(line) = event {
            lines.push(line);
        }
    }
    let cut: Vec<bool> = lines.iter().map(|line| line.is_cut).collect();
    assert_eq!(cut, [false, false, false, true]);
    assert_eq!(lines[1].words, ["/bin/true", "short"]);
    assert_eq!(lines[3].words[..3], ["/bin/true", "1", "2"]);
}
