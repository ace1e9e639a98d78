//! What a candidate promises to save, and on what conditions.

use cordon_dashboards::report::{self, Detail};
use cordon_model::syscalls::calibration::{Calibration, CompoundCost};
use cordon_model::syscalls::{Candidate, Verdict};
use proptest::prelude::*;

use crate::seeded;
use crate::written::{LISTED, analyse, analyse_plainly, log};

#[test]
fn a_compound_call_is_advised_only_where_it_was_measured_to_win() {
    let visit = r#"open("/f#", O_RDONLY) = 3; read(3, "x", 99) = 1; close(3) = 0"#;
    let log = log("", visit, 20);
    let candidate = |compound_ns| {
        let measured = CompoundCost {
            rule: "open-read-close".into(),
            function: "read_whole".into(),
            backend: "module".into(),
            plain_ns: 2000.0,
            compound_ns,
        };
        let costs = Calibration {
            compounds: vec![measured],
            ..Calibration::default()
        };
        analyse(&log, "", costs).syscalls.candidates.remove(0)
    };

    let wins = candidate(1500.0);
    assert_eq!(wins.time_saved_ns, Some(20 * 500));
    assert!(wins.advice.contains("read_whole"));

    let loses = candidate(2100.0);
    assert_eq!(loses.verdict, Verdict::NoGain);
    assert!(loses.advice.contains("would not pay"));
}

#[test]
fn a_saving_that_rests_on_what_no_trace_shows_says_so() {
    let text = |body| report::text(&analyse_plainly(&log(LISTED, body, 20)), Detail::Brief);
    let conditional = text(r#"stat("/d/f#", {}) = 0"#);
    assert!(conditional.contains("If only the type or inode number is used, it saves 20 calls"));
    assert!(text("getpid() = 7").contains("Saves 19 calls"));
}

fn any_call() -> impl Strategy<Value = String> {
    const CALLS: &[&str] = &[
        r#"open("/d/@", O_RDWR) = @"#,
        r#"open("/d", O_RDONLY) = @"#,
        "close(@) = 0",
        r#"read(@, "", 9) = 9"#,
        r#"write(@, "", 9) = 9"#,
        r#"read(@, "", 999) = 999"#,
        r#"write(@, "", 999) = 999"#,
        "fstat(@, {}) = 0",
        "lseek(@, 0, SEEK_SET) = 0",
        "lseek(@, 0, SEEK_CUR) = 0",
        "getdents64(@, [], 99) = 99",
        "fcntl(@, F_GETFD) = 0",
        r#"stat("/d/@", {}) = 0"#,
        r#"stat("/@/x", {}) = -1 ENOENT"#,
        "getpid() = 1",
        "sched_yield() = 0",
        "socket(AF_INET, SOCK_DGRAM, 0) = @",
    ];
    (prop::sample::select(CALLS), 3..5u8).prop_map(|(call, fd)| call.replace('@', &fd.to_string()))
}

proptest! {
    #![proptest_config(seeded(300))]

    /// With every threshold at its lowest, rules compete for most calls.
    #[test]
    fn no_call_counts_in_two_savings(body in prop::collection::vec(any_call(), 1..8)) {
        let eager = "[[consolidate]]\nrule = '*'\nmin_occurrences = 1\nmin_run = 2";
        let snapshot = analyse(&log("", &body.join(";"), 50), eager, Calibration::default());
        let candidates = &snapshot.syscalls.candidates;
        let sum = |field: fn(&Candidate) -> u64| candidates.iter().map(field).sum::<u64>();
        prop_assert!(sum(|found| found.calls_saved) <= snapshot.syscalls.total_calls());

        let rounding_ns = candidates.len() as u64 + 1;
        let all_ns = snapshot.cost.syscall_cpu_ns.unwrap();
        prop_assert!(sum(|found| found.time_spent_ns) <= all_ns + rounding_ns);
        for found in candidates {
            prop_assert!(found.time_saved_ns <= Some(found.time_spent_ns));
        }
    }
}
