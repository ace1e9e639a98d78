//! Under another checker, in a sandbox or at a limit, a program runs as it does alone. If the preload
//! library has to stand aside for that, the report says so.

use std::collections::BTreeSet;
use std::fs;

use crate::common::{AS_NOBODY, Outcome, PROJECT, Report, Sandbox};

const SHARED_IN_CLANG: &str = "-shared-libsan -Wl,-rpath,$(clang-19 -print-resource-dir)/lib/linux";
const SANDBOXED: &str = "entered a seccomp sandbox";
/// What the library cannot give back: its code, and the first pages of the heap.
const RESIDUE_KIB: u32 = 512;

fn build(sandbox: &Sandbox, compiler: &str) {
    let source = format!("{PROJECT}/tests/invariants/programs/sanitized.c");
    sandbox.run(&format!(
        "{compiler} -g -w -D_GNU_SOURCE -pthread -o sanitized {source}"
    ));
}

/// Each compiler, with the runtime as a shared library and linked in.
fn compilers(sanitizer: &str, runtime: &str) -> [String; 4] {
    [
        format!("gcc -fsanitize={sanitizer}"),
        format!("gcc -fsanitize={sanitizer} -static-lib{runtime}"),
        format!("clang-19 -fsanitize={sanitizer}"),
        format!("clang-19 -fsanitize={sanitizer} {SHARED_IN_CLANG}"),
    ]
}

/// Without its addresses, ids and mutex numbers.
fn without_numbers(text: &str) -> Vec<String> {
    let lines = text.lines().filter(|line| !line.starts_with("cordon: "));
    let words = lines.flat_map(str::split_whitespace);
    let is_number =
        |word: &&str| word.contains("0x") || word.contains("id=") || word.contains("==");
    let words = words.filter(|word| !is_number(word));
    words
        .map(|word| word.replace(char::is_numeric, ""))
        .collect()
}

/// The other checker must say `finding` either way, and in the same words and frames.
#[track_caller]
fn compare(sandbox: &Sandbox, command: &str, finding: &str) -> Report {
    let alone = sandbox.attempt(command);
    let (report, checked) = sandbox.check(&format!("-- {command}"));
    assert!(alone.stderr.contains(finding), "{command}: {alone:?}");
    let result = |run: &Outcome| (run.status, run.stdout.clone(), without_numbers(&run.stderr));
    assert_eq!(result(&checked), result(&alone), "{command}: {checked:?}");
    report
}

#[test]
fn thread_sanitizer_reports_as_it_does_alone() {
    for compiler in compilers("thread", "tsan") {
        let sandbox = Sandbox::new();
        build(&sandbox, &compiler);
        for (command, finding) in [
            ("./sanitized none", ""),
            ("./sanitized race", "data race"),
            ("sh -c './sanitized order; exit $?'", "lock-order-inversion"),
        ] {
            let report = compare(&sandbox, command, finding);
            report.assert_unchecked("sanitized, which runs under ThreadSanitizer");
            report.assert_verdicts(&[]);
        }
    }
}

#[test]
fn memory_sanitizer_and_valgrind_report_as_they_do_alone() {
    let sandbox = Sandbox::new();
    build(&sandbox, "clang-19 -fsanitize=memory");
    for (mode, finding) in [
        ("none", ""),
        ("uninitialised", "use-of-uninitialized-value"),
    ] {
        let command = format!("./sanitized {mode}");
        compare(&sandbox, &command, finding).assert_unchecked("MemorySanitizer");
    }

    build(&sandbox, "gcc");
    for (tool, mode, finding) in [
        ("memcheck", "free-twice", "Invalid free"),
        ("helgrind", "none", ""),
    ] {
        let command = format!("valgrind -q --error-exitcode=9 --tool={tool} ./sanitized {mode}");
        compare(&sandbox, &command, finding).assert_unchecked("under Valgrind");
    }
}

#[test]
fn the_other_sanitizers_and_the_library_both_find_their_bugs() {
    let address =
        compilers("address", "asan").map(|compiler| (compiler, "free-twice", "double-free"));
    let undefined =
        compilers("undefined", "ubsan").map(|compiler| (compiler, "overflow", "overflow"));
    // Clang has no shared LSan, and GCC 12's static one cannot start even alone.
    let leak = ["gcc", "clang-19"].map(|name| {
        (
            format!("{name} -fsanitize=leak"),
            "leak",
            "40 byte(s) leaked",
        )
    });
    for (compiler, mode, finding) in address.into_iter().chain(undefined).chain(leak) {
        let sandbox = Sandbox::new();
        build(&sandbox, &compiler);
        compare(&sandbox, &format!("./sanitized {mode}"), finding);

        let (report, outcome) =
            sandbox.check("-- sh -c 'ASAN_OPTIONS=verbosity=0 ./sanitized order'");
        assert_eq!(outcome.stdout, "done\n", "{compiler}: {outcome:?}");
        report.assert_verdicts(&["lock-order confirmed"]);
    }
}

#[test]
fn address_sanitizer_starts_whatever_its_options() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "options.c",
        r#"const char *__asan_default_options(void) { return ""; }"#,
    );
    build(&sandbox, "gcc -fsanitize=address options.c");
    let command = "env -u ASAN_OPTIONS ./sanitized leak";
    compare(&sandbox, command, "leaked").assert_unchecked("AddressSanitizer");
}

#[track_caller]
fn run_confined(steps: &str) -> Report {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run(&format!("confined {steps}")), "done\n");
    let (report, outcome) = sandbox.check(&format!("-- confined {steps}"));
    assert_eq!(outcome.stdout, "done\n", "{steps}: {outcome:?}");
    report
}

#[test]
fn a_sandbox_that_would_kill_the_library_kills_nothing() {
    for steps in [
        "strict forward exit_thread",
        "forward strict_by_syscall backward exit_thread",
        "filter bug fork_child",
        "filter_an_argument bug",
        "filter_one_thread bug",
        "start_workers filter_all_threads stop_workers bug",
        "filter exec confined bug",
        "filter_an_argument exec sh -c 'confined bug; true'",
    ] {
        let report = run_confined(steps);
        report.assert_unchecked(SANDBOXED);
        report.assert_verdicts(&[]);
    }
}

#[test]
fn what_was_found_before_a_sandbox_is_kept() {
    run_confined("bug filter").assert_verdicts(&["lock-order confirmed"]);
}

#[test]
fn a_filter_that_allows_the_library_leaves_it_watching() {
    for steps in [
        "filter_reboot bug",
        "filter_sockets filter_reboot fork_child bug",
    ] {
        let report = run_confined(steps);
        report.assert_verdicts(&["lock-order confirmed"]);
        assert!(report.list("unchecked").is_empty(), "{:#}", report.0);
    }

    // As in a container.
    let (report, _) = Sandbox::new().check_with("confined filter_reboot exec", "-- confined bug");
    report.assert_verdicts(&["lock-order confirmed"]);
}

#[test]
fn an_inherited_filter_keeps_the_library_out() {
    run_confined("filter_sockets exec confined bug").assert_unchecked("inherited a seccomp filter");

    // This launcher has no library to see the filter, and passes the library on.
    let launcher =
        "sh -c 'LD_PRELOAD= confined filter exec env LD_PRELOAD=\"$LD_PRELOAD\" confined bug'";
    let (report, outcome) = Sandbox::new().check(&format!("-- {launcher}"));
    assert_eq!(outcome.stdout, "done\n", "{outcome:?}");
    report.assert_unchecked("inherited a seccomp filter");
}

#[test]
fn a_child_of_vfork_confines_only_itself() {
    for (step, why) in [
        ("limit_vfork_child", "true, while its address space"),
        ("filter_vfork_child", "children that entered a seccomp"),
    ] {
        for rest in ["bug", "exec confined bug"] {
            let report = run_confined(&format!("{step} {rest}"));
            report.assert_verdicts(&["lock-order confirmed"]);
            report.assert_unchecked(why);
        }
    }
}

#[test]
fn a_signal_handler_may_set_a_limit_during_a_wait() {
    run_confined("limit_during_wait forward").assert_unchecked("address space is limited");
}

#[test]
fn filters_are_tried_on_every_system_call_of_the_library() {
    /// Made only before `main`, or for the program itself.
    const EXEMPT: [&str; 3] = ["execve", "get_robust_list", "seccomp"];
    let calls_in = |code: &str| -> BTreeSet<String> {
        let words = code.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        words
            .filter_map(|word| word.strip_prefix("SYS_"))
            .map(String::from)
            .collect()
    };
    let folder = format!("{PROJECT}/tracer/preload/locks");
    let tried = calls_in(&fs::read_to_string(format!("{folder}/seccomp_filter.c")).unwrap());
    assert!(tried.contains("futex"));
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        for call in calls_in(&fs::read_to_string(&path).unwrap()).difference(&tried) {
            assert!(
                EXEMPT.contains(&call.as_str()),
                "{}: {call}",
                path.display()
            );
        }
    }
}

/// The steps must include `fill`, which must find about as much room as it does alone.
#[track_caller]
fn run_limited(limit: &str, steps: &str, slack_kib: u32) -> Report {
    let sandbox = Sandbox::new();
    sandbox.open_to_all();
    sandbox.run("cp $(type -P confined) .");
    let as_nobody = format!("PATH=$PWD:$PATH TMPDIR=$PWD {AS_NOBODY}");
    let command = format!("sh -c 'ulimit {limit}; exec ./confined {steps}'");
    let alone = sandbox.run(&format!("{as_nobody} {command}"));
    let (report, checked) = sandbox.check_with(&as_nobody, &format!("-- {command}"));

    let room_kib = |output: &str| output.strip_suffix("\ndone\n")?.parse::<u32>().ok();
    let room = room_kib(&checked.stdout).map(|room| room + slack_kib);
    assert!(
        room >= Some(room_kib(&alone).unwrap()),
        "{command}: {alone} {checked:?}"
    );
    report
}

#[test]
fn mlockall_has_all_of_its_allowance() {
    // The library's memory is unlocked, and it goes on.
    let report = run_limited(
        "-l 8192",
        "lock_all start_workers stop_workers fill",
        RESIDUE_KIB,
    );
    assert_eq!((report.lost(), report.list("unchecked")), (0, &[][..]));

    run_limited("-l 3584", "forward lock_all backward fill", RESIDUE_KIB)
        .assert_unchecked("mlockall");

    let steps = "start_workers lock_all stop_workers fill";
    run_limited("-l 4096", steps, RESIDUE_KIB).assert_unchecked("mlockall");
}

#[test]
fn a_thread_that_exits_is_given_no_arena() {
    let steps = "start_workers stop_workers lock_all fill";
    run_limited("-l 8192", steps, RESIDUE_KIB);
}

#[test]
fn a_small_address_space_is_left_to_the_program() {
    for (limit, steps) in [
        ("-v 16384", "forward fill"),
        ("-c 0", "forward limit_address_space backward fill"),
    ] {
        run_limited(limit, steps, RESIDUE_KIB).assert_unchecked("address space is limited");
    }
}
