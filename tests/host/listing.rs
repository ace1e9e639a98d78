//! `cordon trace`: which lines it prints, in what order, and where.

use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::common::*;
use crate::targets::await_sleep;

/// Opens one file that exists and one that does not, and writes a third.
const CAT: &str = "sh -c 'cat here gone > copy 2> /dev/null; true'";

fn sandbox_with_a_file() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("here", "the secret contents\n");
    sandbox
}

/// The text of each line, after the thread's id.
fn bodies(listing: &str) -> Vec<&str> {
    let lines = listing.lines();
    lines
        .map(|line| {
            line.trim_start_matches(|c: char| c.is_ascii_digit())
                .trim_start()
        })
        .collect()
}

/// The name of each call that begins in the listing, sorted.
fn call_names(listing: &str) -> Vec<&str> {
    let is_name = |name: &&str| name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let mut names: Vec<_> = bodies(listing)
        .into_iter()
        .filter_map(|body| body.split_once('(').map(|(name, _)| name).filter(is_name))
        .collect();
    names.sort_unstable();
    names
}

#[test]
fn each_filter_chooses_the_calls_that_it_does_in_strace_live_and_in_a_replay() {
    let sandbox = sandbox_with_a_file();
    let folder = sandbox.run("pwd -P");
    let command = format!("cat {0}/here {0}/gone", folder.trim());
    sandbox.attempt(&format!("cordon record -o t -- {command} > /dev/null"));
    for flags in [
        "-e trace=openat,close",
        "-e openat",
        "-e 'trace=!mmap,%desc'",
        "-e trace=%file",
        "-e trace=memory",
        "--trace=/^open,?no_such_call",
        "-e 'trace=/^open\\S+$'",
        "-Z",
        "-z -e openat",
        "-e status=failed",
        "-P $(pwd -P)/here",
    ] {
        sandbox.attempt(&format!(
            "strace -f -o theirs {flags} {command} > /dev/null
            cordon trace -o live {flags} {command} > /dev/null
            cordon trace -o replayed {flags} --replay t"
        ));
        let theirs = sandbox.read("theirs");
        assert!(!call_names(&theirs).is_empty(), "{flags}");
        for name in ["live", "replayed"] {
            let ours = sandbox.read(name);
            assert_eq!(call_names(&ours), call_names(&theirs), "{flags}\n{ours}");
        }
    }
}

#[test]
fn a_descriptor_has_its_name_although_its_opening_is_left_out() {
    let sandbox = sandbox_with_a_file();
    sandbox.run("cordon trace -o out -e read -- dd if=here of=/dev/null status=none");
    let listing = sandbox.read("out");
    assert!(listing.contains("/here>, "), "{listing}");
    assert!(!listing.contains("secret"), "{listing}");
}

#[test]
fn a_path_is_found_in_any_spelling() {
    let sandbox = sandbox_with_a_file();
    sandbox.run(&format!(
        "cordon trace -o out -e openat -P $(pwd -P)/gone -P ./here {CAT}"
    ));
    let listing = sandbox.read("out");
    assert_eq!(call_names(&listing), ["openat", "openat"], "{listing}");
    assert!(listing.contains("\"gone\""), "{listing}");
}

#[test]
fn the_listing_keeps_out_of_a_commands_stdout_and_the_status_is_the_commands() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.attempt("cordon trace -f -y -s 99 sh -c 'echo mine; exit 3'");
    assert_eq!(outcome.status, Some(3));
    assert_eq!(outcome.stdout, "mine\n");
    let lines = bodies(&outcome.stderr);
    assert!(lines[0].starts_with("execve("), "{lines:?}");
    assert_eq!(lines.last(), Some(&"+++ exited with 3 +++"));

    sandbox.run("cordon record -o t -- true");
    let replayed = sandbox.attempt("cordon trace --replay t");
    assert_eq!(replayed.stderr, "");
    assert!(replayed.stdout.contains("exit_group(0)"));
}

#[test]
fn attaching_shows_at_once_what_a_process_is_blocked_in() {
    let sandbox = Sandbox::new();
    let mut program = sandbox.spawn("head -n 1");
    eventually("it is head", || {
        fs::read_to_string(format!("/proc/{}/comm", program.pid())).unwrap() == "head\n"
    });
    await_sleep(program.pid());
    let mut cordon = sandbox.attach(&format!("cordon trace -p {}", program.pid()));
    let recorder = sandbox.attach(&format!("cordon record -o t -p {}", program.pid()));
    let line = cordon.await_stdout("read(");
    assert!(line.contains("read(0<pipe:["), "{line}");

    program.send_line();
    let rest = cordon.finish();
    let first = bodies(&rest)[0];
    assert!(first.starts_with("<... read resumed>"), "{rest}");
    assert!(first.ends_with("= 1"), "{rest}");

    recorder.finish();
    sandbox.run("cordon trace --replay t > listing");
    assert!(sandbox.read("listing").contains("read(0<pipe:["));
    let read_back = sandbox.json("cordon report --format json listing");
    assert_eq!(read_back.counts(), sandbox.report().counts());
}

#[test]
fn a_call_that_blocks_is_shown_before_it_returns_and_marked_when_tracing_ends() {
    let sandbox = Sandbox::new();
    let mut program = sandbox.spawn("sh -c 'read first; exec sleep 1000'");
    await_sleep(program.pid());
    let cordon = sandbox.attach(&format!("cordon trace -o out -p {}", program.pid()));
    program.send_line();
    eventually("the sleep is shown", || {
        sandbox.read("out").contains("tv_sec=1000")
    });
    cordon.interrupt();
    let listing = sandbox.read("out");
    assert_eq!(listing.matches("tv_sec=1000").count(), 1, "{listing}");
    assert!(listing.ends_with(" <detached ...>\n"), "{listing}");
}

#[test]
fn a_call_that_its_thread_is_killed_in_has_no_result() {
    let sandbox = Sandbox::new();
    let script =
        "sleep 1000 & until grep -q \"(sleep) S\" /proc/$!/stat; do :; done; kill -9 $!; wait";
    sandbox.run(&format!(
        "cordon trace -o out -e clock_nanosleep sh -c '{script}'"
    ));
    let listing = sandbox.read("out");
    let result = listing.lines().find(|line| line.contains(" = ?")).unwrap();
    assert!(result.ends_with(" = ?"), "{listing}");
    assert!(listing.contains("+++ killed by SIGKILL +++"), "{listing}");
}

#[test]
fn lines_are_in_the_order_of_their_times_and_a_child_comes_after_its_clone() {
    let sandbox = sandbox_with_a_file();
    let before = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    sandbox.run("cordon record -o t -- sh -c 'sleep 0.3 | cat | cat; ls' > /dev/null");
    let listing = sandbox.run("cordon trace -ttt -T --replay t");

    let mut latest = before.as_secs_f64();
    let mut threads = Vec::new();
    let mut spawns = 0;
    for line in listing.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let time: f64 = words[1].parse().unwrap();
        assert!(time >= latest, "{line}");
        latest = time;
        if !threads.contains(&words[0]) {
            threads.push(words[0]);
        }
        assert!(threads.len() <= spawns + 1, "{line}");
        spawns += usize::from(words[2].starts_with("clone(") || words[2].starts_with("vfork("));
    }
    assert!(threads.len() >= 4);
    assert!(listing.contains("<... wait4 resumed>"));

    let is_the_sleep = |line: &&str| line.contains("clock_nanosleep") && line.contains(" = 0 <");
    let line = listing.lines().find(is_the_sleep).unwrap();
    let (_, seconds) = line.trim_end_matches('>').rsplit_once('<').unwrap();
    assert!(seconds.parse::<f64>().unwrap() >= 0.3, "{line}");
}

#[test]
fn the_time_of_day_is_local() {
    let sandbox = Sandbox::new();
    sandbox.run("cordon record -o t -- true");
    let time_with = |flag: &str| {
        let listing = sandbox.run(&format!("TZ=EAST-5:30 cordon trace {flag} --replay t"));
        listing.split_whitespace().nth(1).unwrap().to_owned()
    };
    let unix = time_with("-ttt");
    let by_date = sandbox.run(&format!("TZ=EAST-5:30 date -d @{unix} +%T.%6N"));
    assert_eq!(time_with("-tt"), by_date.trim());
    assert_eq!(time_with("-t"), by_date[..8]);
    assert_eq!(time_with("-r"), "0.000000");
}

#[test]
fn with_k_every_call_has_its_stack() {
    let sandbox = Sandbox::new();
    sandbox.run("cordon trace -o out -k -e getppid -- known_calls timed-loop 20");
    let listing = sandbox.read("out");
    let calls: Vec<_> = listing.split("getppid()").skip(1).collect();
    assert!(calls.len() >= 20);
    for call in &calls {
        assert!(call.contains("known_calls(main)"), "{call}");
    }
    let read_back = sandbox.json("cordon report --format json out");
    assert_eq!(read_back.total(), calls.len() as u64);
}

#[test]
fn with_k_a_hung_program_shows_where_it_stands() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "hung.py",
        "import os\ndef await_input():\n    os.read(0, 1)\nprint('up', flush=True)\nawait_input()\n",
    );
    let mut program = sandbox.spawn("/usr/bin/python3 hung.py");
    program.await_stdout("up");
    await_sleep(program.pid());
    let cordon = sandbox.attach(&format!("cordon trace -o out -k -p {}", program.pid()));
    eventually("the stack is shown", || {
        sandbox.read("out").contains("hung.py:5")
    });
    cordon.interrupt();
    let listing = sandbox.read("out");
    let frame = listing.lines().find(|line| line.contains("(await_input)"));
    assert!(frame.unwrap().ends_with("hung.py:3"), "{listing}");
}

#[test]
fn a_slow_reader_loses_nothing_and_one_that_leaves_does_not_harm_the_command() {
    let sandbox = Sandbox::new();
    let command = "dd if=/dev/zero of=/dev/null bs=1 count=30000 status=none";
    let count = sandbox.run(&format!(
        "cordon trace -e write sh -c '{command}; touch done' 2>&1 |
        (until [ -e done ]; do sleep 0.1; done; grep -c 'write(1</dev/null>')"
    ));
    assert_eq!(count, "30000\n");

    let status = sandbox.run(&format!(
        "cordon trace sh -c '{command}; sleep 0.5; {command}; exit 7' 2>&1 | head -1 > /dev/null
        echo ${{PIPESTATUS[0]}}"
    ));
    assert_eq!(status, "7\n");
}

#[test]
fn lost_calls_are_marked_where_they_are_missing() {
    let sandbox = Sandbox::new();
    let outcome =
        sandbox.attempt("cordon trace -o out --buffer 4KiB known_calls timed-loop 300000");
    assert!(outcome.stderr.contains("were lost"), "{}", outcome.stderr);
    assert!(sandbox.read("out").contains("cordon lost calls here"));
    assert!(sandbox.json("cordon report --format json out").lost() > 0);
}

#[test]
fn the_listing_of_a_recording_that_stopped_early_does_not_look_whole() {
    let sandbox = Sandbox::new();
    sandbox.run(
        "cordon record -o whole -- known_calls timed-loop 10
        head -c -1 whole > cut
        cordon record -o capped --max-size 16KiB -- known_calls timed-loop 300000",
    );
    for (name, is_whole) in [("whole", true), ("cut", false), ("capped", false)] {
        sandbox.run(&format!("cordon trace --replay {name} -o listing"));
        let read_back = sandbox.json("cordon report --format json listing");
        assert_eq!(read_back.lost() == 0, is_whole, "{name}");
    }
}

#[test]
fn a_recording_of_each_released_format_is_listed_whole() {
    let sandbox = Sandbox::new();
    let mut listed = 0;
    for entry in fs::read_dir(format!("{PROJECT}/tests/fixtures")).unwrap() {
        let path = entry.unwrap().path();
        if path
            .extension()
            .is_none_or(|extension| extension != "cordon")
        {
            continue;
        }
        let path = path.display();
        let recorded = sandbox.json(&format!("cordon report --format json {path}"));
        if recorded.list("slowest").is_empty() {
            continue;
        }
        sandbox.run(&format!("cordon trace --replay {path} -o listing"));
        let read_back = sandbox.json("cordon report --format json listing");
        assert_eq!(read_back.counts(), recorded.counts(), "{path}");
        listed += 1;
    }
    assert!(listed >= 2);
}

#[test]
fn bad_input_is_refused_before_the_command_starts() {
    let sandbox = sandbox_with_a_file();
    sandbox.run("cordon record -o counted --counts -- true");
    for (flags, cause) in [
        ("-e trace=opnat touch ran", "opnat is neither"),
        ("-e trace= touch ran", "empty"),
        ("-e 'trace=/(' touch ran", "regular expression"),
        ("-e signal=SIGFOO touch ran", "not a signal"),
        ("-e write=1 touch ran", "contents"),
        ("-e inject=read:error=EIO touch ran", "never changes"),
        ("-c touch ran", "cordon report"),
        ("--replay counted touch ran", "either"),
        ("", "either"),
        ("--replay counted", "--counts"),
        ("--replay here", "not a cordon recording"),
        ("--replay gone", "No such file"),
        ("--replay counted -o counted", "also an input"),
    ] {
        let outcome = sandbox.attempt(&format!("cordon trace {flags}"));
        outcome.assert_refused(2, &[cause]);
        assert!(!sandbox.path("ran").exists());
    }
}
