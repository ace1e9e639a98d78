//! `spawn-per-item`.

use super::{PYTHON, check_example, fix_in, found_in, recorded_fix};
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

/// A log of 20 brief children of process 1, each of which makes these calls.
fn children(calls: &str) -> String {
    let loading = "10# mprotect(0x1000, 4096, PROT_READ) = 0;".repeat(40);
    let child = format!("1 fork() = 10#; {loading} {calls} 10# exit_group(0) = ?");
    log("1 getpid() = 1", &child, 20)
}

#[test]
fn a_rule_keeps_the_time_of_the_calls_that_it_keeps() {
    let read = |pid: &str, bytes: u32| {
        format!(
            r#"{pid} open("/d/f", O_RDONLY) = 3; {pid} read(3, "x", 99999) = {bytes};
               {pid} close(3) = 0"#
        )
    };
    let own = log("1 getpid() = 1", &read("1", 30_000), 20);
    let alone = found_in(&own, "open-read-close").unwrap();
    let small_reads = (read("10#", 1) + ";").repeat(4);
    let beside = found_in(&(own + &children(&small_reads)), "open-read-close").unwrap();
    assert_eq!(beside.occurrences, alone.occurrences);
    assert!(beside.time_spent_ns.abs_diff(alone.time_spent_ns) <= 1);
}

#[test]
fn the_pages_of_brief_children_are_no_memory_churn() {
    let churn = |pid: &str, bytes: u32| {
        let flags = "PROT_READ|PROT_WRITE, MAP_PRIVATE|MAP_ANONYMOUS";
        format!(
            "{pid} mmap(NULL, {bytes}, {flags}, -1, 0) = 0x7000; {pid} munmap(0x7000, {bytes}) = 0"
        )
    };
    let children = children(&(churn("10#", 1 << 20) + ";").repeat(5));
    for (own_bytes, fix) in [(64 << 10, ""), (32 << 20, "reuse-buffer")] {
        let own = log("1 getpid() = 1", &churn("1", own_bytes), 13);
        assert_eq!(fix_in(&(own + &children), "memory-churn"), fix);
    }
}

#[test]
fn giving_one_process_many_items_has_a_condition() {
    let child = r#"1 fork() = 10#; 10# execve("/bin/uniq", ["uniq"], 0x1) = 0;
                   10# exit_group(0) = ?"#;
    for parent in ["find", "xargs", "sh"] {
        let start = format!(r#"1 execve("/bin/{parent}", ["{parent}"], 0x1) = 0"#);
        let found = found_in(&log(&start, child, 20), RULE).unwrap();
        assert!(found.condition.unwrap().contains("treats each alike"));
    }
}
