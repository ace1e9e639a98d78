//! Invariants in the kernel, with the bugs of `tests/kmod/planted`.

#[path = "../../invariants/verdicts.rs"]
mod verdicts;

use std::fs;
use std::path::Path;

use crate::common::{CORDON, PROJECT, Sandbox, eventually};
use verdicts::{CHECK, functions, object_names, text};

const KFENCE: &str = "/sys/module/kfence/parameters/sample_interval";

/// Each runs in a process of its own.
fn plant(actions: &str) -> String {
    format!("for action in {actions}; do (echo $action >/proc/planted); done")
}

fn with_module() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("modprobe planted");
    sandbox
}

/// Keeps the planted faults off the console, where they would fail the whole run.
struct QuietConsole {
    levels: String,
}

impl QuietConsole {
    fn new() -> Self {
        let levels = fs::read_to_string("/proc/sys/kernel/printk").unwrap();
        fs::write("/proc/sys/kernel/printk", "1").unwrap();
        Self { levels }
    }
}

impl Drop for QuietConsole {
    fn drop(&mut self) {
        fs::write("/proc/sys/kernel/printk", &self.levels).unwrap();
        let _ = fs::write(KFENCE, "0");
    }
}

#[test]
fn each_planted_bug_is_found() {
    let sandbox = with_module();
    let _quiet = QuietConsole::new();
    // Debian builds KFENCE into 6.12, and not into 6.1.
    let has_kfence = !sandbox.run("uname -r").starts_with("6.1.");
    assert_eq!(Path::new(KFENCE).exists(), has_kfence);
    let overflow = if has_kfence {
        fs::write(KFENCE, "1").unwrap();
        "overflow"
    } else {
        ""
    };
    let bugs = "forward backward leave_held unlock_idle balance_widget leak_widget \
                underflow_widget leak_module underflow_refcount";
    let forgery = "echo 'BUG: KFENCE: invalid free in forged+0x1/0x2' >/dev/kmsg";
    sandbox.write(
        "bugs",
        &format!("{forgery}; {}", plant(&format!("{bugs} {overflow}"))),
    );
    let flags = format!(
        "--module planted --user-locks off --policy {PROJECT}/tests/kmod/planted/widgets.toml"
    );
    let (report, outcome) = sandbox.check(&format!("{flags} -- sh bugs"));

    let mut expected = vec![
        ("leave_held", "exit-holding-lock", "confirmed"),
        ("unlock_idle", "unlock-not-held", "confirmed"),
        ("leak_widget", "refcount-leak", "possible"),
        ("underflow_widget", "refcount-underflow", "confirmed"),
        ("leak_module", "refcount-leak", "possible"),
        ("underflow_refcount", "refcount-underflow", "confirmed"),
    ];
    if has_kfence {
        expected.push(("overflow", "memory-error", "confirmed"));
    } else {
        report.assert_unchecked("no KFENCE");
    }
    for &(function, kind, confidence) in &expected {
        let found = report.violation_in(function);
        assert_eq!(
            (text(&found["kind"]), text(&found["confidence"])),
            (kind, confidence),
            "{function}"
        );
    }

    let mut orders = Vec::new();
    for found in report.confirmed() {
        if found["kind"] == "lock-order" {
            let on_stacks = functions(found);
            assert!(on_stacks.contains(&"forward") && on_stacks.contains(&"backward"));
            orders.push(object_names(found));
        }
    }
    orders.sort();
    assert_eq!(
        orders,
        [
            ["busy_mutex", "table_rwsem"],
            ["first_mutex", "second_mutex"],
            ["first_spinlock", "second_spinlock"]
        ]
    );
    assert_eq!(
        (report.verdicts().len(), outcome.status),
        (expected.len() + 3, Some(1)),
        "{:#}",
        report.0
    );
}

#[test]
fn the_whole_kernel_is_quiet_under_correct_use_and_shows_its_waits() {
    let sandbox = with_module();
    let mut cordon = sandbox.attach(&format!("{CHECK} --all --kernel-locks mutex,rwsem"));
    let hold = plant("hold_a_while");
    sandbox.run(&format!(
        "{}; {hold} & {hold}; wait; cat /proc/self/maps >copy",
        plant("forward backward_by_trylock")
    ));
    cordon.signal(nix::sys::signal::Signal::SIGINT);
    let status = cordon.wait();
    let report = sandbox.checked();
    assert!(
        status == Some(0) && report.confirmed().is_empty(),
        "{:#}",
        report.0
    );
    let row = report
        .list("contention")
        .iter()
        .find(|row| row["lock"]["name"] == "busy_mutex");
    assert_eq!(
        row.map(|row| text(&row["callers"][0]["frames"][0]["function"])),
        Some("hold_a_while"),
        "{:#}",
        report.0
    );
}

#[test]
fn postmark_has_no_violation() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "settings",
        "set number 50\nset transactions 300\nset subdirectories 5\nrun\n",
    );
    let (report, outcome) = sandbox.check("--kernel -- postmark <settings");
    report.assert_verdicts(&[]);
    assert!(
        outcome.status == Some(0) && outcome.stdout.contains("Deleting files...Done"),
        "{outcome:?}"
    );
    let kernel = report
        .list("probes")
        .iter()
        .find(|probe| probe["name"] == "check-kernel")
        .unwrap();
    assert!(
        text(&kernel["detail"]).contains("mutexes, rwsems, spinlocks") && report.lost() == 0,
        "{:#}",
        report.0
    );
}

#[test]
fn a_module_that_never_loads_fails_the_check() {
    let (report, outcome) =
        Sandbox::new().check("--module no-such.ko --kernel-locks rwsem --user-locks off -- true");
    report.assert_unchecked("module no_such");
    assert_eq!(outcome.status, Some(1));
}

#[test]
fn a_wrong_kernel_function_is_refused() {
    let sandbox = with_module();
    sandbox.write(
        "wrong.toml",
        "[[invariant]]\nkernel = true\nget = 'widget_get'\nput = 'widget_putt'\n",
    );
    let outcome = sandbox.attempt("cordon check --policy wrong.toml -- true");
    outcome.assert_refused(2, &["wrong.toml:1", "did you mean `widget_put`?"]);
}

#[test]
fn one_look_at_the_whole_system_finds_the_hung_process() {
    let sandbox = Sandbox::new();
    let program = Path::new(CORDON).with_file_name("../programs/corpus/hung/own-write-end");
    let mut hung = sandbox.spawn(&program.display().to_string());
    hung.await_stdout("ready");
    eventually("it hangs", || {
        sandbox.check("--once --all").1.status == Some(1)
    });

    let report = sandbox.checked();
    report.assert_verdicts(&["hang confirmed"]);
    assert_eq!(
        report.list("violations")[0]["threads"][0]["pid"],
        hung.pid()
    );
}
