//! `no-vdso`.

use super::{PYTHON, check_example, fix_in, recorded_fix};
use crate::common::Sandbox;
use crate::written::log;

const RULE: &str = "no-vdso";

#[test]
fn the_example_is_found() {
    let found = check_example(RULE, 1000, "use-vdso", "stamp");
    assert_eq!(found["occurrences"], 1000);
}

#[test]
fn the_clock_tells_the_cause() {
    let read = |clock: &str| format!("clock_gettime({clock}, {{tv_sec=1, tv_nsec=2}}) = 0");
    for (call, fix) in [
        (read("CLOCK_MONOTONIC"), "check-clock-source"),
        (
            "gettimeofday({tv_sec=1, tv_usec=2}, NULL) = 0".into(),
            "check-clock-source",
        ),
        (read("CLOCK_THREAD_CPUTIME_ID"), "monotonic-clock"),
        (read("CLOCK_MONOTONIC_COARSE"), "use-vdso"),
        ("time(NULL) = 1".into(), "use-vdso"),
    ] {
        assert_eq!(fix_in(&log("getpid() = 1", &call, 300), RULE), fix);
        assert_eq!(fix_in(&log("getpid() = 1", &call, 30), RULE), "");
    }
}

#[test]
fn a_cpu_time_clock_is_recorded_as_one() {
    let command = format!("{PYTHON} -c 'import time\nfor _ in range(1000): time.process_time()'");
    let fix = recorded_fix(&Sandbox::new(), &command, RULE);
    assert_eq!(fix, "monotonic-clock");
}
