//! Folded stacks, read by flamegraph.pl, and profiles, read by `go tool pprof`.

use std::collections::BTreeMap;

use super::{MadeUpRun, recorded};
use crate::common::Sandbox;
use crate::number;

/// Debian packages it with a profiler for Perl.
const FLAMEGRAPH: &str = "perl /usr/share/perl5/Devel/NYTProf/flamegraph.pl";
/// Debian's Go has it compiled already.
const PPROF: &str = "env -u GOROOT /usr/bin/go tool pprof";

/// The width of each frame of the flame graph. Those of one name are added up.
fn drawn(sandbox: &Sandbox, arguments: &str) -> BTreeMap<String, u64> {
    sandbox.run(&format!("cordon report --format folded -o f {arguments}"));
    let outcome = sandbox.attempt(&format!("{FLAMEGRAPH} --minwidth 0 f"));
    // It complains of the lines that it cannot read.
    assert_eq!((outcome.status, &*outcome.stderr), (Some(0), ""));

    let mut widths = BTreeMap::new();
    for rest in outcome.stdout.split("<title>").skip(1) {
        let (name, figures) = rest
            .split_once(" samples, ")
            .unwrap()
            .0
            .rsplit_once(" (")
            .unwrap();
        let width: u64 = figures.replace(',', "").parse().unwrap();
        *widths.entry(name.to_owned()).or_default() += width;
    }
    widths
}

/// What pprof gives as the total, and for each function or line with its callees.
fn pprof_top(sandbox: &Sandbox, flags: &str) -> BTreeMap<String, u64> {
    let outcome = sandbox.attempt(&format!("{PPROF} -top -nodefraction=0 {flags} p"));
    assert_eq!((outcome.status, &*outcome.stderr), (Some(0), ""));
    let amount = |word: &str| word.trim_end_matches("ns").parse::<u64>().unwrap();

    let (head, table) = outcome.stdout.split_once("cum%\n").unwrap();
    let before_total = head.rsplit_once(" total").unwrap().0;
    let total = amount(before_total.rsplit(' ').next().unwrap());
    let mut amounts = BTreeMap::from([("total".to_owned(), total)]);
    for line in table.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        amounts.insert(words[5..].join(" "), amount(words[3]));
    }
    amounts
}

#[test]
fn flamegraph_agrees_with_the_report() {
    let sandbox = recorded();
    let report = sandbox.report();
    let wall = |key: &str| number(&report["wall"][key]);

    let time = drawn(&sandbox, "t");
    assert_eq!(time["all"], wall("on_cpu_ns") + wall("blocked_ns"));
    assert_eq!(time["on a CPU"], wall("on_cpu_ns"));
    assert_eq!(time["idle"], wall("idle_ns"));
    assert_eq!(time["blocked"] + time["idle"], wall("blocked_ns"));
    assert!(time["sleep_long"] > 100_000_000);
    assert_eq!(drawn(&sandbox, "--weight CPU t")["all"], wall("on_cpu_ns"));
    assert_eq!(
        drawn(&sandbox, "--weight blocked t")["all"],
        wall("blocked_ns")
    );
    assert_eq!(drawn(&sandbox, "--weight calls t")["all"], report.total());
    let writes = drawn(
        &sandbox,
        "--weight calls --call write --process known_stacks t",
    );
    assert_eq!((writes["all"], writes["known_stacks"]), (8000, 8000));
}

#[test]
fn pprof_agrees_with_the_report() {
    let sandbox = recorded();
    let report = sandbox.report();
    sandbox.run("cordon report --format pprof t >p && gzip -t <p");
    let total =
        |name: &str| pprof_top(&sandbox, &format!("-sample_index={name} -unit=ns"))["total"];
    assert_eq!(total("cpu"), report["wall"]["on_cpu_ns"]);
    assert_eq!(total("blocked"), report["wall"]["blocked_ns"]);

    let calls = pprof_top(&sandbox, "-sample_index=calls");
    assert_eq!(calls["total"], report.total());
    for (name, count) in report.counts() {
        assert_eq!(calls[&format!("{name} [syscall]")], count);
    }
    let source = include_str!("../../programs/known_stacks.c");
    let loop_index = source.lines().position(|line| line.contains("3 * FEW"));
    let place = format!("known_stacks.c:{}", loop_index.unwrap() + 2);
    let lines = pprof_top(&sandbox, "-sample_index=calls -lines");
    let mut names = lines.keys();
    assert!(
        names.any(|name| name.starts_with("write_often ") && name.ends_with(&place)),
        "{lines:?}"
    );
}

#[test]
fn hostile_names_stay_names() {
    let sandbox = Sandbox::new();
    let mut run = MadeUpRun::new("# a;b 12");
    let functions = ["f<[u8; 4]>", "two\nlines 99", "ends in 7", "", "\x1b[2J\r"];
    for function in functions {
        run.call_from("getpid", function);
    }
    run.save(&sandbox, "t");

    let widths = drawn(&sandbox, "--weight calls t");
    assert_eq!((widths["all"], widths["# a:b 12"]), (5, 5));
    assert_eq!((widths["ends in 7"], widths["getpid_[k]"]), (1, 5));
    let folded = sandbox.read("f");
    assert!(folded.lines().all(|line| line.split(';').count() == 4));

    sandbox.run("cordon report --format pprof -o p t");
    let calls = pprof_top(&sandbox, "-sample_index=calls");
    assert_eq!((calls["total"], calls[r"two\nlines 99"]), (5, 1));
    assert_eq!(calls[r"\u{1b}[2J\r"], 1);
}

#[test]
fn an_input_with_no_times_gives_only_calls() {
    let sandbox = Sandbox::new();
    sandbox.run("cordon record --counts -o counts -- ls; strace -o log ls; strace -T -o timed ls");
    sandbox.write("old", "old");
    for input in ["counts", "log"] {
        sandbox
            .attempt(&format!("cordon report --format folded -o old {input}"))
            .assert_refused(2, &["no times", "--weight calls"]);
        let report = sandbox.json(&format!("cordon report --format json {input}"));
        let widths = drawn(&sandbox, &format!("--weight calls {input}"));
        assert_eq!(widths["all"], report.total());
        sandbox.run(&format!("cordon report --format pprof -o p {input}"));
        assert_eq!(pprof_top(&sandbox, "")["total"], report.total());
    }
    assert_eq!(sandbox.read("old"), "old");
    sandbox
        .attempt("cordon report --format folded --weight cpu timed")
        .assert_refused(2, &["no CPU time"]);
    sandbox
        .attempt("cordon report --weight calls log")
        .assert_refused(2, &["--format folded"]);
}

#[test]
fn a_binary_format_refuses_a_terminal_and_reports_a_full_disk() {
    let sandbox = Sandbox::new();
    sandbox.run("cordon record -o t -- ls");
    for format in ["pprof", "perfetto"] {
        let command = format!("cordon report --format {format} t");
        let outcome = sandbox.attempt(&format!("script -qec '{command}' /dev/null"));
        assert_eq!(outcome.status, Some(2));
        assert!(outcome.stdout.contains("add -o FILE"), "{outcome:?}");
        let outcome = sandbox.attempt(&format!("{command} >/dev/full"));
        assert_eq!(outcome.status, Some(1));
        assert!(outcome.stderr.contains("No space"), "{outcome:?}");
    }
}
