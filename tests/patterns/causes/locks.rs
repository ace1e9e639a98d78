//! `lock-contention`.

use super::{PYTHON, check_example, fix_in, recorded_fix};
use crate::common::Sandbox;
use crate::written::log;

const RULE: &str = "lock-contention";
const TWO_THREADS: &str = "1 clone(child_stack=0x1, flags=CLONE_VM|CLONE_THREAD) = 2";

/// Two threads take turns at these calls.
fn fix_for_turns(calls: &[&str]) -> String {
    let turn = |thread: u32| calls.iter().map(move |call| format!("{thread} {call}"));
    let body: Vec<_> = turn(1).chain(turn(2)).collect();
    fix_in(&log(TWO_THREADS, &body.join(";"), 40), RULE)
}

#[test]
fn the_example_is_found_with_no_promise() {
    let found = check_example(RULE, 200, "shard-lock", "add_under_lock");
    assert!(found["wall_saved_ns"].is_null() && found["wall_spent_ns"].is_u64());
}

#[test]
fn mutexes_and_semaphores_are_locks() {
    let wake = "futex(0x1000, FUTEX_WAKE_PRIVATE, 1) = 1";
    for sleep in [
        "futex(0x1000, FUTEX_WAIT_PRIVATE, 2, NULL) = 0",
        "futex(0x1000, FUTEX_WAIT_PRIVATE, 2, NULL) = -1 EAGAIN (Resource temporarily unavailable)",
        "futex(0x1000, FUTEX_WAIT_PRIVATE, 2147483664, NULL) = 0",
        "futex(0x1000, FUTEX_WAIT_BITSET_PRIVATE, 0, NULL, FUTEX_BITSET_MATCH_ANY) = 0",
    ] {
        assert_eq!(fix_for_turns(&[sleep, wake]), "shard-lock", "{sleep}");
    }
}

#[test]
fn barriers_conditions_and_the_mutex_of_a_queue_are_not() {
    let barrier = [
        "futex(0x1000, FUTEX_WAIT_PRIVATE, 1#, NULL) = 0",
        "futex(0x1000, FUTEX_WAKE_PRIVATE, 2147483647) = 1",
    ];
    let queue = [
        "futex(0x2000, FUTEX_WAIT_BITSET_PRIVATE, 0, NULL, FUTEX_BITSET_MATCH_ANY) = 0",
        "futex(0x1000, FUTEX_WAIT_PRIVATE, 2, NULL) = 0",
        "futex(0x2004, FUTEX_WAKE_PRIVATE, 1) = 1",
        "futex(0x2004, FUTEX_WAIT_BITSET_PRIVATE, 0, NULL, FUTEX_BITSET_MATCH_ANY) = 0",
        "futex(0x1000, FUTEX_WAKE_PRIVATE, 1) = 0",
    ];
    let timer = ["futex(0x1000, FUTEX_WAIT_PRIVATE, 2, {tv_sec=1, tv_nsec=0}) = -1 ETIMEDOUT (x)"];
    for calls in [&barrier[..], &queue, &timer] {
        assert_eq!(fix_for_turns(calls), "", "{calls:?}");
    }
}

#[test]
fn a_files_lock_counts_when_it_is_waited_for() {
    let open = r#"open("/d/lock", O_RDWR) = 3"#;
    for lock in ["flock(3, LOCK_EX)", "fcntl(3, F_SETLKW, {l_type=F_WRLCK})"] {
        let fix = |seconds| fix_in(&log(open, &format!("{lock} = 0 <{seconds}>"), 20), RULE);
        assert_eq!(fix("0.010000"), "split-file-lock");
        assert_eq!(fix("0.000010"), "");
    }
}

#[test]
fn pythons_threads_contend_when_they_compute_and_not_when_they_idle() {
    let sandbox = Sandbox::new();
    let start = "from concurrent.futures import ThreadPoolExecutor\n\
                 import time\n\
                 pool = ThreadPoolExecutor(4)\n";
    let busy = "list(pool.map(lambda _: sum(n * n for n in range(3_000_000)), range(4)))\n";
    let idle = "for _ in range(100): pool.submit(time.sleep, 0.003).result()\n";
    for (work, fix) in [(busy, "use-processes"), (idle, "")] {
        sandbox.write("pool.py", &format!("{start}{work}"));
        let command = format!("{PYTHON} pool.py");
        assert_eq!(recorded_fix(&sandbox, &command, RULE), fix);
    }
}
