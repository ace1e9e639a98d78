//! The process tree, in JSON and in the text report.

use serde_json::json;

use crate::common::{Report, Sandbox};
use crate::number;

/// Each process, indented by its depth.
fn outline(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for node in report.list("process_tree") {
        let indent = " ".repeat(number(&node["depth"]) as usize);
        lines.push(indent + node["comm"].as_str().unwrap());
    }
    lines
}

/// The lines of a log in which `parent` starts a program.
fn start(parent: u32, child: u32, program: &str) -> String {
    format!(
        "{parent} vfork() = {child}\n\
         {child} execve(\"/bin/{program}\", [\"{program}\", \"{child}\"], 0x1 /* 1 var */) = 0\n"
    )
}

const MAKE: &str = "1 execve(\"/bin/make\", [\"make\"], 0x1 /* 1 var */) = 0\n";

#[test]
fn a_crash_in_a_real_build_is_named_first_and_its_siblings_are_folded() {
    let sandbox = Sandbox::new();
    let rules = "all: $(shell seq 12)\n\tknown_endings fault\n%:\n\t/bin/true $@\nMakefile: ;\n";
    sandbox.write("Makefile", rules);
    sandbox.attempt("ulimit -c 0; env -u MAKEFLAGS cordon record -o t -- make -s");

    let report = sandbox.report();
    let tree = report.list("process_tree");
    let crashed = tree.last().unwrap();
    assert_eq!(tree[0]["status"], json!({"exited": {"code": 2}}));
    assert_eq!(crashed["command"], json!(["known_endings", "fault"]));
    assert_eq!(crashed["parent_pid"], tree[0]["pid"]);
    assert!(number(&crashed["started_ns"]) < number(&crashed["ended_ns"]));
    let calls: u64 = tree.iter().map(|node| number(&node["calls"])).sum();
    assert_eq!(calls, report.total());

    let text = sandbox.run("cordon report t");
    let answer = text.lines().nth(1).unwrap();
    let pid = &crashed["pid"];
    assert!(
        answer.starts_with(&format!("known_endings ({pid}) was killed by SIGSEGV"))
            && answer.ends_with("after a fault at 0x1234."),
        "{text}"
    );
    assert!(text.contains("true x12"), "{text}");
    assert!(text.lines().count() <= 48, "{text}");
    let full = sandbox.run("cordon report --full t");
    assert!(full.contains("make (exit 2)"), "{full}");
    assert!(full.contains("known_endings (killed by SIGSEGV)"), "{full}");

    let narrowed = sandbox.json("cordon report --format json --process seq,known_endings t");
    assert_eq!(outline(&narrowed), ["seq", "known_endings"]);
}

#[test]
fn one_process_that_ends_well_has_no_tree_in_a_brief_report() {
    let sandbox = Sandbox::new();
    sandbox.record("", "/bin/true");
    assert!(!sandbox.run("cordon report t").contains("Process tree"));
    sandbox.attempt("cordon record -o t -- /bin/false");
    assert!(sandbox.run("cordon report t").contains("exit 1"));
}

#[test]
fn a_daemon_stays_under_the_parents_that_have_left_it() {
    let sandbox = Sandbox::new();
    let lines = [
        "1 fork() = 2",
        "2 fork() = 3",
        "2 +++ exited with 0 +++",
        "1 +++ exited with 0 +++",
        "3 setsid() = 3",
        "3 --- SIGTERM {si_signo=SIGTERM, si_code=SI_USER, si_pid=77, si_uid=0} ---",
        "3 +++ killed by SIGTERM +++\n",
    ];
    sandbox.write("log", &(MAKE.to_owned() + &lines.join("\n")));
    let report = sandbox.json("cordon report --format json log");
    assert_eq!(outline(&report), ["make", " make", "  make"]);
    assert_eq!(report["process_tree"][1]["command"], json!(["make"]));
    assert_eq!(report["process_tree"][1]["forked"], true);
    let text = sandbox.run("cordon report log");
    let death = "make (3) was killed by SIGTERM, which pid 77 sent.";
    assert!(text.contains(death), "{text}");
}

#[test]
fn among_too_many_processes_the_crash_and_its_parent_stay() {
    const HEALTHY: u32 = 12_000;
    let mut log = MAKE.to_owned() + &start(1, 2, "gcc") + &start(2, 3, "cc1");
    log += "3 +++ killed by SIGSEGV (core dumped) +++\n2 +++ exited with 0 +++\n";
    for pid in 10..10 + HEALTHY {
        log += &start(1, pid, "busier");
        log += &format!("{pid} getpid() = {pid}\n").repeat(3);
        log += &format!("{pid} +++ exited with 0 +++\n");
    }
    let sandbox = Sandbox::new();
    sandbox.write("log", &log);

    let report = sandbox.json("cordon report --format json log");
    assert_eq!(outline(&report)[..3], ["make", " gcc", "  cc1"]);
    let omitted = number(&report["omitted"]["process_tree"]);
    let listed = report.list("process_tree").len() as u64;
    assert!(omitted > 0);
    assert_eq!(listed + omitted, u64::from(HEALTHY) + 3);
    let status = json!({"killed": {"signal": 11, "dumped_core": true}});
    let rows = report.list("processes");
    assert!(rows.iter().any(|row| row["status"] == status));
    assert!(
        sandbox
            .run("cordon report log")
            .contains("for lack of room")
    );
}

#[test]
fn the_time_filter_keeps_the_processes_that_lived_then() {
    let sandbox = Sandbox::new();
    let exec = |program| format!("execve(\"/bin/{program}\", [\"{program}\"], NULL) = 0");
    let lines = [
        format!("1 10:00:00 {}", exec("sh")),
        "1 10:00:01 vfork() = 2".into(),
        format!("2 10:00:01 {}", exec("early")),
        "2 10:00:02 +++ exited with 1 +++".into(),
        "1 10:00:05 vfork() = 3".into(),
        format!("3 10:00:05 {}", exec("late")),
        "3 10:00:07 +++ exited with 0 +++\n".into(),
    ];
    sandbox.write("log", &lines.join("\n"));
    let after = sandbox.json("cordon report --format json --from 3s log");
    assert_eq!(outline(&after), ["sh", " late"]);
    assert_eq!(after["process_tree"][1]["started_ns"], 5_000_000_000u64);
    assert_eq!(after["process_tree"][1]["ended_ns"], 7_000_000_000u64);
    assert!(after["process_tree"][0]["ended_ns"].is_null());
    let before = sandbox.json("cordon report --format json --to 3s log");
    assert_eq!(outline(&before), ["sh", " early"]);
}

#[test]
fn a_hostile_command_stays_text() {
    let sandbox = Sandbox::new();
    let log = r#"1 execve("/a\33[2J", ["a\33[2J", "b\nc"], NULL) = 0
1 +++ killed by SIGABRT +++
"#;
    sandbox.write("log", log);
    for flags in ["", "--full"] {
        let text = sandbox.run(&format!("cordon report {flags} log"));
        assert!(!text.contains('\x1b'), "{text}");
        assert!(text.contains(r"a\u{1b}[2J 'b\nc'"), "{text}");
    }
}
