//! Each rule's slow and fixed program, recorded and under strace.

use std::fs;

use crate::common::*;
use crate::{number, prepared};

const TIMES: u64 = 500;

/// `expected` is the occurrences and calls saved that follow from the source, if timing plays no
/// part.
fn check(rule: &str, function: &str, expected: Option<(u64, u64)>) {
    let sandbox = prepared();
    let record = |version| sandbox.run(&format!("cordon record -o t -- {rule}-{version} {TIMES}"));
    let slow_output = record("slow");
    let slow = sandbox.report();
    let fixed_output = record("fixed");
    let fixed = sandbox.report();
    assert_eq!(slow_output, fixed_output);
    assert_eq!(fixed.candidate(rule), None);
    assert!(fixed.total() < slow.total());

    let first = &slow.list("candidates")[0];
    let site = &first["call_sites"][0];
    assert_eq!([&first["rule"], &site["function"]], [rule, function]);
    assert_eq!(
        first["time_saved_ns"].is_null(),
        rule == "frequent-sequence"
    );
    let file = format!("examples/patterns/{rule}.c");
    assert!(site["file"].as_str().unwrap().ends_with(&file), "{site}");
    let source = fs::read_to_string(format!("{PROJECT}/{file}")).unwrap();
    let before: Vec<_> = source
        .lines()
        .take(number(&site["line"]) as usize)
        .collect();
    let definition = before
        .iter()
        .rfind(|line| line.starts_with("static ") || line.starts_with("long "))
        .unwrap();
    assert!(
        definition.contains(&format!(" {function}(")),
        "{site} is in {definition}"
    );

    if let Some((occurrences, calls_saved)) = expected {
        assert_eq!(
            [&first["occurrences"], &first["calls_saved"]],
            [occurrences, calls_saved]
        );
        sandbox.run(&format!("strace -f -o log {rule}-slow {TIMES}"));
        assert_eq!(
            sandbox.json("cordon report --format json log").findings(),
            slow.findings()
        );
    }
}

macro_rules! examples {
    ($($rule:ident in $function:ident: $expected:expr,)*) => {$(
        #[test]
        fn $rule() {
            check(&stringify!($rule).replace('_', "-"), stringify!($function), $expected);
        }
    )*};
}

examples! {
    open_read_close in load_setting: Some((TIMES, 2 * TIMES)),
    open_write_close in append_record: Some((TIMES, 2 * TIMES)),
    open_fstat in file_size: Some((TIMES, 2 * TIMES)),
    readdir_stat in is_regular: Some((2000, 2000)),
    small_reads in next_record: Some((TIMES, TIMES - 1)),
    small_writes in log_line: Some((TIMES, TIMES - 1)),
    copy_loop in copy_block: Some((TIMES, 2 * TIMES - 1)),
    seek_io in fetch_record: Some((TIMES, TIMES)),
    send_burst in send_metric: Some((TIMES, TIMES - TIMES.div_ceil(64))),
    repeated_stat in settings_version: Some((TIMES - 1, TIMES - 1)),
    path_search in find_plugin: Some((4 * TIMES, 4 * TIMES)),
    close_sweep in close_inherited: Some((TIMES - 3, TIMES - 4)),
    redundant_call in stamp_message: Some((TIMES - 1, TIMES - 1)),
    busy_poll in await_answer: None,
    frequent_sequence in update_counter: Some((TIMES, 2 * TIMES)),
}

#[test]
fn real_programs_give_the_same_findings_recorded_and_under_strace() {
    let sandbox = prepared();
    sandbox.write(
        "poll.py",
        "import select\nfor _ in range(50): select.select([], [], [], 0)\n",
    );
    let python = "setarch -R env PYTHONHASHSEED=0 /usr/bin/python3 -B";
    for (command, rule) in [
        ("ls -l tree", "readdir-stat"),
        ("tar cf /dev/null tree", "readdir-stat"),
        (
            "sh -c 'cd tree; for n in 1 2 3 4 5; do cat $n 2$n 3$n 4$n; done'",
            "open-read-close",
        ),
        (&format!("{python} -c 'import asyncio'"), "open-read-close"),
        (&format!("{python} poll.py"), "busy-poll"),
    ] {
        let recorded = sandbox.record("", command);
        assert!(recorded.candidate(rule).is_some(), "{command}");
        sandbox.run(&format!("strace -f -o log {command}"));
        assert_eq!(
            sandbox.json("cordon report --format json log").findings(),
            recorded.findings(),
            "{command}"
        );
    }
}
