//! The preload library in hostile places, and where it cannot load.

use crate::common::{AS_NOBODY, CORDON, Sandbox};
use crate::verdicts::{CHECK, object_names, text};

const PLUGIN: &str = "PLUGIN=$(type -P hazards | xargs dirname)/plugin.so";

/// The program must run to its end, and the bug that it plants last must be all that is found.
#[track_caller]
pub fn assert_survives(prefix: &str, command: &str) {
    let (report, outcome) = Sandbox::new().check_with(prefix, &format!("-- {command}"));
    assert_eq!(outcome.stdout, "done\n", "{outcome:?}");
    report.assert_verdicts(&["lock-order confirmed"]);
    assert_eq!(
        object_names(report.violation_in("backward")),
        ["planted_a", "planted_b"]
    );
    assert_eq!((report.lost(), report.list("unchecked")), (0, &[][..]));
}

#[test]
fn it_survives_fork_and_exec_beside_a_busy_thread() {
    assert_survives("", "hazards forks bug");
    assert_survives("", "sh -c 'env hazards bug_in_child'");
}

#[test]
fn it_survives_signal_handlers_that_lock() {
    assert_survives("", "hazards signals bug");
}

#[test]
fn it_survives_libraries_that_come_and_go() {
    assert_survives(PLUGIN, "hazards plugins bug");
}

#[test]
fn it_survives_allocators_that_lock() {
    let own = "$(type -P hazards | xargs dirname)/locking_allocator.so";
    for allocator in [own, "libjemalloc.so.2"] {
        assert_survives(
            &format!("{PLUGIN} LD_PRELOAD={allocator}"),
            "hazards forks plugins bug",
        );
    }
}

#[test]
fn it_survives_glibcs_debugging_allocator() {
    let debugging = "MALLOC_CHECK_=3 LD_PRELOAD=libc_malloc_debug.so.0";
    assert_survives(debugging, "hazards allocations bug allocations");
}

#[test]
fn it_calls_no_allocator_before_its_constructor_and_still_sees_main_return() {
    let (report, outcome) = Sandbox::new().check("-- own_allocator");
    assert_eq!(outcome.stdout, "done\n", "{outcome:?}");
    report.assert_verdicts(&[]);
}

#[test]
fn it_reads_nothing_before_a_condition_that_only_looks_like_the_gil() {
    let script = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).wait_at_start_of_page())";
    let extension = "$(type -P hazards | xargs dirname)/python_extension.so";
    let (_, outcome) = Sandbox::new().check(&format!("-- python3 -c '{script}' {extension}"));
    let timed_out = nix::errno::Errno::ETIMEDOUT as i32;
    assert_eq!(outcome.stdout, format!("{timed_out}\n"), "{outcome:?}");
}

#[test]
fn it_asks_for_nothing_that_glibc_2_17_lacks() {
    let sandbox = Sandbox::new();
    let library = sandbox.run("cordon check -- printenv LD_PRELOAD");
    let needs = sandbox.run(&format!("readelf --version-info '{}'", library.trim()));
    assert!(
        needs.contains("Version definition") && !needs.contains("Version needs"),
        "{needs}"
    );
}

#[test]
fn it_needs_no_privilege() {
    let sandbox = Sandbox::new();
    sandbox.open_to_all();
    sandbox.run("cp $(type -P hazards hazards-static) .");
    let as_nobody = format!("PATH=$PWD:$PATH TMPDIR=$PWD {AS_NOBODY}");
    let (report, _) = sandbox.check_with(&as_nobody, "-- hazards bug");
    report.assert_verdicts(&["lock-order confirmed"]);

    let (report, outcome) = sandbox.check_with(&as_nobody, "-- hazards-static bug");
    report.assert_unchecked("statically linked; run as root");
    assert_eq!(outcome.status, Some(1));
}

#[test]
fn a_static_program_falls_back_to_uprobes_and_their_cost_comes_first() {
    let (report, outcome) = Sandbox::new().check("-- hazards-static bug 2>&1");
    report.assert_verdicts(&["lock-order confirmed"]);
    assert!(
        outcome.stdout.starts_with("cordon: attaching uprobes") && outcome.stdout.contains(" us "),
        "{outcome:?}"
    );
}

#[test]
fn an_unchecked_run_is_never_clean() {
    let sandbox = Sandbox::new();
    sandbox.open_to_all();
    sandbox.run("cp $(type -P hazards) setuid && chown nobody setuid && chmod u+s setuid");
    sandbox.run("strip -o stripped $(type -P hazards-static)");
    for (program, why) in [("setuid", "is setuid"), ("stripped", "no symbols")] {
        let outcome = sandbox.attempt(&format!("cordon check -- ./{program}"));
        assert_eq!(
            (outcome.status, &*outcome.stdout),
            (Some(1), "done\n"),
            "{outcome:?}"
        );
        // Which of the two depends on whether it lived until the first look at its waits.
        let verdicts = ["Nothing was checked.\n", "no lock was checked.\n"];
        assert!(
            outcome.stderr.contains(why)
                && verdicts.iter().any(|end| outcome.stderr.ends_with(end)),
            "{outcome:?}"
        );
    }
}

#[test]
fn an_unchecked_child_is_named() {
    let sandbox = Sandbox::new();
    let (report, _) = sandbox.check("-- sh -c 'hazards-static bug; true'");
    report.assert_unchecked("hazards-static, which did not load");

    let outcome = sandbox.attempt("cordon check -- env -i $(type -P hazards) bug");
    assert!(
        outcome
            .stderr
            .ends_with("No violations in the part that was checked.\n"),
        "{outcome:?}"
    );
}

#[test]
fn after_a_loss_a_verdict_is_only_possible() {
    let (report, outcome) = Sandbox::new().check("-- hazards overflow bug");
    report.assert_verdicts(&["lock-order possible"]);
    assert_eq!((report.lost(), outcome.status), (2100 - 2048, Some(0)));
}

#[test]
fn a_program_outlives_a_killed_cordon() {
    let sandbox = Sandbox::new();
    let mut cordon = sandbox.spawn(&format!("{CHECK} -- hazards await_line forks bug"));
    cordon.await_stdout("waiting");
    cordon.signal(nix::sys::signal::Signal::SIGKILL);
    cordon.send_line();
    cordon.await_stdout("done");
}

#[test]
fn a_wait_is_charged_to_its_lock_and_caller() {
    for program in ["hazards", "hazards-static"] {
        let (report, _) = Sandbox::new().check(&format!("-- {program} contend"));
        let row = report
            .list("contention")
            .iter()
            .find(|row| row["lock"]["name"] == "inner")
            .unwrap();
        assert_eq!(
            (
                &row["waits"],
                text(&row["callers"][0]["frames"][0]["function"])
            ),
            (&1.into(), "wait_for_inner")
        );
        assert!(row["wait_ns"].as_u64() >= Some(300_000_000), "{row}");
    }
}

#[test]
fn no_order_is_missed_among_locks_that_are_used_alike() {
    for seed in 1..=3 {
        let (report, outcome) = Sandbox::new().check(&format!("-- alike_locks {seed}"));
        let cycles = report.confirmed().into_iter();
        let found: u64 = cycles.map(|cycle| cycle["count"].as_u64().unwrap()).sum();
        assert_eq!(found.to_string(), outcome.stdout.trim(), "seed {seed}");
    }
}

#[test]
fn memory_follows_the_live_locks() {
    let sandbox = Sandbox::new();
    let kibibytes = |rounds: u32| {
        // The peak is reset first, since that of cordon's start would hide a leak.
        let cordon = format!(
            "{CORDON} check -- sh -c 'echo 5 >/proc/$PPID/clear_refs; \
             lock_loops short-lived-nested {rounds}; \
             grep VmHWM /proc/$PPID/status'"
        );
        let output = sandbox.run(&cordon);
        let numbers: Vec<f64> = output
            .split_whitespace()
            .filter_map(|word| word.parse().ok())
            .collect();
        let [_nanoseconds, program, cordon] = numbers[..] else {
            panic!("{output}");
        };
        (program, cordon)
    };

    // Ten bytes kept for each dead lock would add 9 MiB.
    const SLACK_KIB: f64 = 4096.0;
    let (short_program, short_cordon) = kibibytes(100_000);
    let (long_program, long_cordon) = kibibytes(1_000_000);
    assert!(
        long_program < short_program + SLACK_KIB,
        "{short_program} {long_program}"
    );
    assert!(
        long_cordon < short_cordon + SLACK_KIB,
        "{short_cordon} {long_cordon}"
    );
}
