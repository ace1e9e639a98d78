//! `spawn-per-item`.

use super::{PYTHON, check_example, fix_in, recorded_fix};
use crate::common::Sandbox;
use crate::written::log;

const RULE: &str = "spawn-per-item";

#[test]
fn the_example_is_found_and_named() {
    let found = check_example(RULE, 60, "in-process", "name_length");
    assert!(found["advice"].as_str().unwrap().contains("basename"));
    assert!(found["wall_saved_ns"].is_u64());
}

#[test]
fn the_advice_follows_the_programs() {
    let sandbox = Sandbox::new();
    sandbox.run("mkdir items && cd items && touch $(seq 60)");
    for (command, fix) in [
        (
            "sh -c 'for f in items/*; do x=$(dirname $f); done'",
            "path-expansion",
        ),
        (
            "bash -c 'for f in items/*; do x=$(expr 1 + 2); done'",
            "arithmetic",
        ),
        (
            "bash -c 'for f in items/*; do x=$(echo $f); done'",
            "no-subshell",
        ),
        (r"find items -type f -exec wc -c {} \;", "exec-plus"),
        ("sh -c 'ls items | xargs -n1 true'", "xargs-batch"),
        ("find items -type f -exec wc -c {} +", ""),
    ] {
        assert_eq!(recorded_fix(&sandbox, command, RULE), fix, "{command}");
    }
}

#[test]
fn children_that_work_are_no_finding() {
    let sandbox = Sandbox::new();
    sandbox.write("work.py", "print(sum(n * n for n in range(2_000_000)))\n");
    let command = format!("sh -c 'for n in $(seq 11); do {PYTHON} -S work.py; done'");
    assert_eq!(recorded_fix(&sandbox, &command, RULE), "");
}

#[test]
fn a_fork_for_each_connection_is_not_this_rules() {
    let child = r#"1 fork() = 10#; 10# execve("/bin/date", ["date"], 0x1) = 0;
                   10# write(1, "x", 1) = 1; 10# exit_group(0) = ?; 10# +++ exited with 0 +++;
                   1 wait4(-1, NULL, 0, NULL) = 10#"#;
    let start = r#"1 execve("/bin/sh", ["sh"], 0x1) = 0"#;
    assert_eq!(fix_in(&log(start, child, 20), RULE), "printf-time");
    let served = format!("1 accept(3, NULL, NULL) = 4; {child}; 1 close(4) = 0");
    assert_eq!(fix_in(&log(start, &served, 20), RULE), "");
}

#[test]
fn a_few_children_leave_their_calls_to_the_other_rules() {
    let writes = r#"10# write(1, "x", 1) = 1;"#.repeat(4);
    let seeks = r#"10# lseek(3, 8, SEEK_SET) = 8; 10# read(3, "x", 1) = 1;"#.repeat(4);
    let loading = r#"10# mprotect(0x1000, 4096, PROT_READ) = 0;"#.repeat(40);
    let child = format!("1 fork() = 10#; {loading} {writes} {seeks} 10# exit_group(0) = ?");
    let few = log("1 getpid() = 1", &child, 5);
    assert_eq!([fix_in(&few, RULE), fix_in(&few, "seek-io")], ["", "pread"]);
    let many = log("1 getpid() = 1", &child, 20);
    assert_eq!(
        [fix_in(&many, RULE), fix_in(&many, "seek-io")],
        ["worker-pool", ""]
    );
}
