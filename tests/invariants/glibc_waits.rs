//! The waits of C and C++ programs, where the corpus's own rules do not reach: other libraries and
//! builds, pid namespaces, and verdicts that are only possible.

use crate::common::verbs::built;
use crate::common::{Report, Sandbox, eventually};
use crate::hangs::{ProcessGroup, corpus_program, look_once};
use crate::verdicts::text;

/// Starts it, and looks until one hang is reported whose message has all of these.
#[track_caller]
fn await_hang(command: &str, verdict: &str, words: &[&str]) -> Report {
    let sandbox = Sandbox::new();
    let mut hung = ProcessGroup::start(&sandbox, command);
    hung.0.await_stdout("ready");
    let mut found = None;
    eventually(&format!("{command} shows {verdict}: {words:?}"), || {
        let (report, _) = look_once(&sandbox, hung.0.pid());
        let is_it = report.verdicts() == [verdict] && {
            let told = sandbox.run("cordon report findings.cordon");
            words.iter().all(|part| told.contains(part))
        };
        found = Some(report);
        is_it
    });
    found.unwrap()
}

#[track_caller]
fn assert_flavour_hangs(program: &str, words: &[&str]) {
    let command = built(&format!("flavoured/{program}"));
    await_hang(&command, "hang confirmed", words);
}

#[test]
fn an_old_glibc_with_no_debug_symbols_is_followed() {
    assert_flavour_hangs("glibc-2.28/mutex-types", &["6 threads wait for one"]);
    assert_flavour_hangs("glibc-2.28/inheriting-mutexes", &["2 threads wait for one"]);
    assert_flavour_hangs("glibc-2.28/second-read", &["is first in line to write"]);
    let objects = [
        "barrier `round_over`",
        "semaphore `results`",
        "condition `is_done`",
    ];
    assert_flavour_hangs("glibc-2.28/nobody-signals", &objects);
}

#[test]
fn a_static_program_is_followed_with_or_without_its_symbols() {
    assert_flavour_hangs("static/mutex-types", &["6 threads wait for one"]);
    assert_flavour_hangs("static/crossed-onces", &["once-flag `logging`"]);
    assert_flavour_hangs("stripped/join-holding", &["2 threads wait for one"]);
}

#[test]
fn the_initialiser_of_a_static_variable_is_found_however_it_was_built() {
    for flavour in ["static", "stripped", "unoptimised", "pic", "libcxxabi"] {
        let words = ["2 threads wait for one", "is initialising"];
        assert_flavour_hangs(&format!("{flavour}/static-guard"), &words);
    }
}

#[test]
fn the_locks_of_musl_are_plain_futexes() {
    let command = built("flavoured/musl/nobody-signals");
    let report = await_hang(&command, "hang confirmed", &["Every thread of process"]);
    let rows = report.list("blocked").iter();
    let classes: Vec<_> = rows.map(|row| text(&row["object"]["class"])).collect();
    assert_eq!(classes, ["futex"; 4]);
}

#[test]
fn owners_are_found_in_a_pid_namespace() {
    for program in ["hung/join-holding", "hung/shared-mutexes"] {
        let command = format!("unshare --pid --fork {}", corpus_program(program));
        await_hang(&command, "hang confirmed", &["2 threads wait for one"]);
    }
}

#[test]
fn a_shared_mutex_whose_owner_was_killed_is_a_hang() {
    await_hang("killed_owner", "hang confirmed", &["held as it ended"]);
}

#[test]
fn a_semaphore_that_a_handler_will_post_is_never_confirmed() {
    let words = ["semaphore `tick`", "the program handles SIGALRM"];
    await_hang("timer_posts 100", "hang possible", &words);

    let (report, outcome) = Sandbox::new().check("-- timer_posts 2");
    assert_eq!((outcome.status, report.verdicts()), (Some(0), vec![]));
}
