//! The arguments and descriptors' names that a listing shows, against `/proc` and known programs.

use std::collections::BTreeMap;
use std::fs::{self, File};

use cordon_model::{Call, Event};
use cordon_store::Reader;
use nix::sys::signal::Signal;

use crate::common::*;

fn events_of(path: impl AsRef<std::path::Path>) -> Vec<Event> {
    let mut events = Vec::new();
    let mut reader = Reader::open(File::open(path).unwrap())
        .unwrap()
        .with_extras();
    while reader.next_block(&mut |event| events.push(event)).unwrap() {}
    events
}

fn calls_of(path: impl AsRef<std::path::Path>) -> Vec<Call> {
    let calls = events_of(path).into_iter().filter_map(|event| match event {
        Event::Call(call) => Some(call),
        _ => None,
    });
    calls.collect()
}

fn last<'a>(calls: &'a [Call], name: &str) -> &'a Call {
    let found = calls.iter().rfind(|call| call.syscall.name() == name);
    found.unwrap()
}

fn input(call: &Call, position: usize) -> &[u8] {
    &call.pointee(position, false).unwrap().bytes
}

fn await_call(pid: u32, number: libc::c_long) {
    eventually("the program blocks", || {
        let now = fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap();
        now.starts_with(&format!("{number} "))
    });
}

#[test]
fn a_recording_names_each_new_descriptor_as_proc_does() {
    let sandbox = Sandbox::new();
    let truth = sandbox.run("cordon record -o t -- listed_calls");
    let mut names = BTreeMap::new();
    let mut found = Vec::new();
    for call in calls_of(sandbox.path("t")) {
        for link in call.links() {
            let target = String::from_utf8_lossy(link.target.as_deref().unwrap());
            let suffix = if link.is_deleted { " (deleted)" } else { "" };
            names.insert(link.fd, format!("{target}{suffix}"));
        }
        if call.syscall.name() == "flock" {
            found.push(names[&call.args.fd].clone());
        }
    }
    assert_eq!(found.len(), 12);
    assert_eq!(found, truth.lines().collect::<Vec<_>>());
}

#[test]
fn a_listing_follows_renames_and_other_threads_through_calls_that_it_leaves_out() {
    assert_names_follow_changes(&Sandbox::new(), "-e trace=flock");
}

#[test]
fn a_listing_of_every_call_follows_them_too() {
    assert_names_follow_changes(&Sandbox::new(), "");
}

fn assert_names_follow_changes(sandbox: &Sandbox, flags: &str) {
    let truth = sandbox.run(&format!("cordon trace -o t {flags} listed_calls changes"));
    let listing = sandbox.read("t");
    let lines: Vec<_> = listing
        .lines()
        .filter(|line| line.contains(" flock("))
        .collect();
    assert_eq!(lines.len(), 16, "{listing}");
    for (line, link) in lines.into_iter().zip(truth.lines()) {
        let expected = match link.strip_suffix(" (deleted)") {
            Some(path) => format!("<{path}>(deleted), "),
            None => format!("<{link}>, "),
        };
        assert!(line.contains(&expected), "{line} lacks {expected}");
    }
}

#[test]
fn a_replay_has_the_names_that_another_thread_or_a_parent_made() {
    let sandbox = Sandbox::new();
    sandbox.run("cordon record -o t -- listed_calls changes");
    let listing = sandbox.run("cordon trace -qq --replay t -e trace=flock");
    let replaced = listing.lines().last().unwrap();
    assert!(replaced.contains("<anon_inode:[eventfd]>"), "{listing}");

    sandbox.run("cordon record -o t -- sh -c 'echo word | cat'");
    let listing = sandbox.run("cordon trace -qq --replay t -e trace=dup2");
    let is_of_pipe = |line: &&str| line.split(", ").next().unwrap().contains("<pipe:[");
    assert_eq!(listing.lines().filter(is_of_pipe).count(), 2, "{listing}");
}

#[test]
fn nothing_is_kept_of_data_the_environment_or_what_lies_beside_an_address() {
    let sandbox = Sandbox::new();
    sandbox.run("cordon record -o t -- listed_calls secrets");
    let calls = calls_of(sandbox.path("t"));
    let has = |bytes: &[u8], word: &str| String::from_utf8_lossy(bytes).contains(word);
    for call in &calls[1..] {
        for pointee in call.extras.iter().flat_map(|extras| &extras.pointees) {
            assert!(!has(&pointee.bytes, "secret"), "{call:?}");
        }
    }
    assert!(has(input(last(&calls, "sendmsg"), 1), "named"));
    let received = last(&calls, "recvmsg").pointee(1, true).unwrap();
    assert!(has(&received.bytes, "named"));
    let own_name = last(&calls, "getsockname").pointee(1, true).unwrap();
    assert_eq!((own_name.bytes.len(), own_name.is_cut), (2, true));

    let failed_exec = last(&calls, "execve");
    assert_eq!(input(failed_exec, 1), b"one\0\0three\0");
    assert_eq!(input(failed_exec, 2), 2u32.to_ne_bytes());
}

#[test]
fn execve_has_arguments_that_were_not_resident_and_cuts_a_long_list() {
    let sandbox = Sandbox::new();
    sandbox.write("script", "#!/bin/true option\n");
    sandbox.run("chmod +x script");
    for program in ["/bin/true", "./script"] {
        sandbox.run(&format!(
            "cordon record -o t -- listed_calls exec {program}"
        ));
        let calls = calls_of(sandbox.path("t"));
        let arguments = input(last(&calls, "execve"), 1);
        assert_eq!(arguments, b"first\0untouched\0last\0", "{program}");
    }

    sandbox.run("cordon record -o t -- true $(seq 1000)");
    let calls = calls_of(sandbox.path("t"));
    let arguments = last(&calls, "execve").pointee(1, false).unwrap();
    assert!(arguments.is_cut && arguments.bytes.ends_with(b"\x00254\x00255\0"));
}

#[test]
fn a_listing_of_failures_has_only_those_and_long_paths_whole() {
    let sandbox = Sandbox::new();
    let path = "missing/".repeat(400);
    sandbox.attempt(&format!("cordon trace -qq -Z -o t cat /dev/null {path}"));
    let listing = sandbox.read("t");
    assert!(listing.contains(&format!("\"{path}\", O_RDONLY) = -1 ENOENT")));
    assert!(
        listing.lines().all(|line| line.contains(" = -1 ")),
        "{listing}"
    );
}

#[test]
fn attaching_finds_the_arguments_of_a_call_that_sleeps_or_is_stopped() {
    for is_stopped in [false, true] {
        let sandbox = Sandbox::new();
        sandbox.run("mkfifo queue");
        let program = sandbox.spawn("cat queue");
        await_call(program.pid(), libc::SYS_openat);
        if is_stopped {
            program.signal(Signal::SIGSTOP);
        }
        let cordon = sandbox.attach(&format!("cordon record -o t -p {}", program.pid()));
        if !is_stopped {
            sandbox.run(": > queue");
            program.finish();
        }
        cordon.interrupt();

        let mut begun = Vec::new();
        let mut made = Vec::new();
        for event in events_of(sandbox.path("t")) {
            match event {
                Event::InProgress(call) => begun.push(*call),
                Event::EarlierCall(call) => made.extend(call.as_call().links().to_vec()),
                _ => {}
            }
        }
        let [call] = &begun[..] else {
            panic!("{begun:?}");
        };
        assert_eq!((call.start_ns, call.path_at(1)), (0, Some(&b"queue"[..])));
        let queue = sandbox.path("queue");
        let folder = queue.parent().unwrap().as_os_str().as_encoded_bytes();
        assert_eq!(call.links()[0].target.as_deref(), Some(folder));
        let opened = made.iter().find(|link| link.is_new);
        let expected = (!is_stopped).then_some(queue.as_os_str().as_encoded_bytes());
        assert_eq!(opened.and_then(|link| link.target.as_deref()), expected);
    }
}

#[test]
fn a_listing_shows_a_long_call_before_it_returns() {
    let sandbox = Sandbox::new();
    let cordon = sandbox.spawn("cordon trace -o t -e trace=read cat");
    eventually("the call is listed", || {
        fs::read_to_string(sandbox.path("t")).is_ok_and(|text| text.contains("read(0<pipe:["))
    });
    cordon.finish();
    assert_eq!(sandbox.read("t").matches("read(0<pipe:[").count(), 1);
}

#[test]
fn the_first_recording_with_extras_still_has_them() {
    let calls = calls_of(format!("{PROJECT}/tests/fixtures/v2-extras.cordon"));
    assert_eq!(input(&calls[0], 1), b"listed_calls\0");
    let is_creation = |call: &&Call| call.path_at(1) == Some(b"shortcut/file");
    let creation = calls.iter().find(is_creation).unwrap();
    assert_eq!(creation.argument(3), Some(0o640));
    let target = creation.links()[0].target.as_deref().unwrap();
    assert!(target.ends_with(b"/folder/file"));
}
