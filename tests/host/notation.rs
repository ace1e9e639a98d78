//! Real programs under `cordon trace` and under strace, whose lines must agree.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::common::*;

/// Longer than any buffer of these programs, so that strace's log shows how long each is.
const STRING_LIMIT: usize = 1 << 20;
/// Random addresses and hashes would change when a heap grows.
const SAME_EACH_TIME: &str = "setarch -R env -i LC_ALL=C HOME=$PWD PATH=$PATH PYTHONHASHSEED=0";
/// Even `true` makes more calls than this.
const FEWEST_LINES: usize = 20;

/// Runs `command` three times in the folder `work`, each time after `setup` has filled it anew.
fn assert_agrees_with_strace(setup: &str, command: &str) {
    let sandbox = Sandbox::new();
    for tracer in [
        &format!("strace -f -y -s {STRING_LIMIT} -o ../theirs"),
        "cordon trace -o ../live",
        "cordon record -o ../t",
    ] {
        sandbox.run(&format!("rm -rf work && mkdir work && cd work && {setup}"));
        sandbox.attempt(&format!(
            "cd work && {SAME_EACH_TIME} {tracer} -- {command} &> /dev/null"
        ));
    }
    sandbox.run("cordon trace -o replayed --replay t");
    for listing in ["theirs live", "--recorded theirs replayed"] {
        let agreed = sandbox.run(&format!(
            "{PROJECT}/tests/host/compare_listings.py {listing}"
        ));
        assert!(agreed.trim().parse::<usize>().unwrap() > FEWEST_LINES);
    }

    let recorded = calls_and_errors(&sandbox.report());
    let live = sandbox.json("cordon report --format json live");
    assert_eq!(calls_and_errors(&live), recorded);
    for flags in ["", "-T -tt", "-ttt -k"] {
        sandbox.run(&format!("cordon trace {flags} -o listing --replay t"));
        let imported = sandbox.json("cordon report --format json listing");
        assert_eq!(calls_and_errors(&imported), recorded, "{flags}");
        assert_eq!(imported["skipped_lines"], 0, "{flags}");
    }
}

/// For each system call.
fn calls_and_errors(report: &Report) -> Vec<String> {
    let rows = report.list("syscalls").iter();
    let describe = |row: &Value| format!("{} {} {}", row["name"], row["count"], row["errors"]);
    let mut counts: Vec<_> = rows.map(describe).collect();
    counts.sort();
    counts
}

const TREE: &str = r#"mkdir -p tree/inner && echo one > tree/a && seq 5000 > tree/inner/b &&
    ln -s a tree/link && touch "$(printf 'tree/<odd> "n\303\244me\t\0011\\')" &&
    find tree -exec touch -h -d @1700000000.5 {} +"#;

#[test]
fn tar_packs_a_tree() {
    assert_agrees_with_strace(TREE, "tar --sort=name -cf tree.tar tree");
}

#[test]
fn find_walks_a_tree() {
    assert_agrees_with_strace(TREE, "find tree -size +1 -o -lname a");
}

#[test]
fn git_reads_its_log() {
    let setup = format!(
        "{TREE} && git init -q && git add . && \
         GIT_AUTHOR_DATE='@1700000000 +0000' GIT_COMMITTER_DATE='@1700000000 +0000' \
         git -c user.name=a -c user.email=a@example.org commit -qm first"
    );
    assert_agrees_with_strace(&setup, "git log --stat");
}

#[test]
fn sqlite_commits_a_row() {
    assert_agrees_with_strace(
        "true",
        "sqlite3 db 'create table t(a); insert into t values (1)'",
    );
}

#[test]
fn python_uses_sockets_and_has_a_child_that_crashes() {
    let script = format!("{PROJECT}/tests/host/varied_calls.py");
    assert_agrees_with_strace("true", &format!("/usr/bin/python3 -SB {script}"));
}

#[test]
fn make_runs_its_recipes() {
    let setup = r"printf 'copy: first\n\tcp first copy\nfirst:\n\ttouch first\n' > Makefile";
    assert_agrees_with_strace(setup, "make");
}

#[test]
fn a_listing_gives_the_findings_of_a_recording() {
    let sandbox = Sandbox::new();
    let copy = "dd if=/dev/zero of=copy bs=8 count=3000 status=none";
    sandbox.run(&format!(
        "cordon record -o t -- {copy}
        cordon trace -T -ttt -o live {copy}
        cordon trace -T -ttt -o replayed --replay t"
    ));
    let rules = |file: &str| {
        let report = sandbox.json(&format!("cordon report --format json {file}"));
        let candidates = report.list("candidates").iter();
        candidates
            .map(|found| found["rule"].to_string())
            .collect::<BTreeSet<_>>()
    };
    let recorded = rules("t");
    assert!(!recorded.is_empty());
    assert_eq!(rules("live"), recorded);
    assert_eq!(rules("replayed"), recorded);
}

#[test]
fn what_an_old_recording_lacks_shows_as_unknown() {
    let listing = Sandbox::new().run(&format!(
        "cordon trace --replay {PROJECT}/tests/fixtures/v1.cordon"
    ));
    for call in [
        "brk(?)",
        "munmap(?, ",
        "mmap(?, 8192, PROT_READ|PROT_WRITE, MAP_PRIVATE|MAP_ANONYMOUS, -1, 0) = 0x",
        "\"/etc/ld.so.cache\", O_RDONLY|O_CLOEXEC) = 3</etc/ld.so.cache>",
    ] {
        assert!(listing.contains(call), "{call}\n{listing}");
    }
}
