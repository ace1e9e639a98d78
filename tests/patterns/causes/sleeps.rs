//! `sleep-poll`.

use super::{PYTHON, check_example, fix_in, found_in, recorded_fix};
use crate::common::Sandbox;
use crate::written::log;

const RULE: &str = "sleep-poll";
const START: &str = r#"open("/d/db", O_RDWR) = 3; socket(AF_INET, SOCK_STREAM, 0) = 4"#;
const SLEEP: &str = "nanosleep({tv_sec=0, tv_nsec=50000000}, NULL) = 0 <0.050000>";
const PRINT: &str = r#"write(1, "x", 1) = 1"#;
const EXIT: &str = "exit_group(0) = ?\n";

#[test]
fn the_example_is_found() {
    let found = check_example(RULE, 200, "wait-for-data", "await_answer");
    assert!(found["wall_saved_ns"].is_u64());
}

#[test]
fn a_check_that_fails_and_then_passes_loses_part_of_the_last_sleep() {
    for (fails, passes, fix) in [
        (
            r#"access("/d/#", F_OK) = -1 ENOENT (x)"#,
            r#"access("/d/#", F_OK) = 0"#,
            "wait-for-file",
        ),
        (
            "wait4(7, 0x1, WNOHANG, NULL) = 0",
            "wait4(7, 0x1, WNOHANG, NULL) = 7",
            "wait-for-child",
        ),
        (
            "fcntl(3, F_SETLK, {l_type=F_WRLCK}) = -1 EAGAIN (x)",
            r#"fcntl(3, F_SETLK, {l_type=F_WRLCK}) = 0; write(3, "x", 1) = 1"#,
            "wait-for-lock",
        ),
        (
            "connect(4, 0x1, 16) = -1 ECONNREFUSED (x)",
            r#"connect(4, 0x1, 16) = 0; write(4, "x", 1) = 1"#,
            "signal-readiness",
        ),
    ] {
        let body = format!("{fails}; {SLEEP}; {PRINT}; {fails}; {SLEEP}; {passes}");
        // A thread is followed only from its first sleep.
        let start = format!("{START}; {SLEEP}");
        let found = found_in(&log(&start, &body, 10), RULE).expect(fix);
        assert_eq!((found.fix.as_str(), found.occurrences), (fix, 10));
        assert_eq!(found.wall_saved_ns, Some(10 * 25_000_000));
    }
}

#[test]
fn a_sleep_for_each_item_is_promised_only_if_there_is_new_input() {
    let each_file = format!(r#"open("/d/#", O_RDONLY) = 5; close(5) = 0; {SLEEP}"#);
    let found = found_in(&(log(START, &each_file, 20) + EXIT), RULE).unwrap();
    assert!(found.wall_saved_ns.is_some() && found.condition.is_some());

    let each_line = log(START, &format!("{PRINT}; {SLEEP}"), 20);
    let found = found_in(&(each_line.clone() + EXIT), RULE).unwrap();
    assert_eq!((&*found.fix, found.wall_saved_ns), ("drop-sleep", None));
    assert_eq!(fix_in(&each_line, RULE), "", "it never finishes");
}

#[test]
fn timers_monitors_and_rate_limiters_are_no_finding() {
    for body in [
        "select(0, NULL, NULL, NULL, {1, 0}) = 0 (Timeout)".to_owned(),
        format!(r#"access("/d/stop", F_OK) = -1 ENOENT (x); {PRINT}; {SLEEP}"#),
        format!(r#"open("/proc/1#/stat", O_RDONLY) = 5; close(5) = 0; {PRINT}; {SLEEP}"#),
        format!("{PRINT}; nanosleep({{tv_sec=0, tv_nsec=1612345#}}, NULL) = 0"),
        format!("{PRINT}; nanosleep({{tv_sec=1, tv_nsec=0}}, NULL) = 0"),
        r#"read(4, "", 9) = -1 EAGAIN (x); epoll_wait(5, [], 8, 50) = 0; read(4, "x", 9) = 1"#
            .into(),
    ] {
        assert_eq!(fix_in(&(log(START, &body, 20) + EXIT), RULE), "", "{body}");
    }
}

#[test]
fn a_shells_loop_and_pythons_timed_wait_are_found() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "poll.sh",
        "for n in 1 2 3 4 5; do\n\
             (sleep 0.05; : >$n) &\n\
             while [ ! -e $n ]; do sleep 0.3; done\n\
         done\n",
    );
    assert_eq!(recorded_fix(&sandbox, "sh poll.sh", RULE), "wait-for-file");

    sandbox.write(
        "wait.py",
        "import subprocess\n\
         for _ in range(10): subprocess.Popen(['sleep', '0.065']).wait(timeout=60)\n",
    );
    let command = format!("{PYTHON} wait.py");
    assert_eq!(recorded_fix(&sandbox, &command, RULE), "wait-for-child");
}

#[test]
fn a_thread_that_polls_while_another_works_holds_nothing_up() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "background.py",
        "import os, time\n\
         if os.fork() == 0:\n    \
             for _ in range(15):\n        \
                 while not os.path.exists('flag'): time.sleep(0.03)\n        \
                 os.unlink('flag')\n    \
             os._exit(0)\n\
         while os.waitpid(-1, os.WNOHANG)[0] == 0:\n    \
             sum(range(2_000_000))\n    \
             open('flag', 'w').close()\n",
    );
    let command = format!("{PYTHON} background.py");
    assert_eq!(recorded_fix(&sandbox, &command, RULE), "");
}

#[test]
fn children_do_not_sleep_for_a_thread_that_has_exited() {
    let thread = "1 clone(child_stack=0x7f00, flags=CLONE_VM|CLONE_THREAD) = 2";
    let forks = log(thread, "2 fork() = 10#; 2 fork() = 20#; 2 fork() = 30#", 6);
    let lap = format!(
        r#"10# exit_group(1) = ?; 20# execve("/bin/sleep", ["sleep"], 0x1) = 0; 20# {SLEEP};
           20# exit_group(0) = ?; 30# exit_group(0) = ?"#
    );
    let fix_after = |line| fix_in(&(forks.clone() + &log(line, &lap, 6)), RULE);
    assert_eq!(fix_after("2 getpid() = 1"), "wait-for-command");
    assert_eq!(fix_after("2 +++ exited with 0 +++"), "");
}
