//! What `cordon check --once` reads from a JVM, beside what the JVM's own `jstack` says.

use std::path::Path;

use serde_json::Value;

use crate::common::{CORDON, Report, Sandbox, eventually};
use crate::hangs::ProcessGroup;
use crate::verdicts::text;

fn start(sandbox: &Sandbox, options: &str, state: &str) -> ProcessGroup {
    let programs = Path::new(CORDON).with_file_name("../programs");
    let command = format!(
        "java {options} -cp {} JavaWaits {state}",
        programs.display()
    );
    let mut jvm = ProcessGroup::start(sandbox, &command);
    jvm.0.await_stdout("ready");
    jvm
}

/// The first look that passes the test.
fn look_until(sandbox: &Sandbox, jvm: &ProcessGroup, test: impl Fn(&Report) -> bool) -> Report {
    let arguments = format!("--once -p {}", jvm.0.pid());
    eventually("the JVM settles", || test(&sandbox.check(&arguments).0));
    sandbox.checked()
}

fn row_of<'a>(report: &'a Report, name: &str) -> Option<&'a Value> {
    let mut rows = report.list("blocked").iter();
    rows.find(|row| row["thread"]["name"] == name)
}

/// Each as `method:line`, with no line for a native method.
fn dumped_frames(entry: &str) -> Vec<String> {
    let lines = entry.lines().filter_map(|line| line.strip_prefix("\tat "));
    let frames = lines.filter(|line| !line.contains("$$Lambda")).map(|line| {
        let (method, place) = line.trim_end_matches(')').split_once('(').unwrap();
        format!("{method}:{}", place.split_once(':').unwrap_or_default().1)
    });
    frames.collect()
}

fn shown_frames(row: &Value) -> Vec<String> {
    let frames = row["frames"].as_array().unwrap().iter().map(|frame| {
        assert_eq!(frame["language"], "java");
        let line = frame["line"].as_u64().map(|line| line.to_string());
        format!("{}:{}", text(&frame["function"]), line.unwrap_or_default())
    });
    frames.collect()
}

#[test]
fn waits_and_stacks_are_those_of_a_thread_dump() {
    let threads = [
        ("main", "jvm", false),
        ("own notified", "monitor", true),
        ("own compiled", "monitor", true),
        ("own locker λ", "mutex", true),
        ("own latch", "park", false),
        ("own parker", "park", false),
    ];
    for layout in ["", "-XX:-UseCompressedOops -XX:TieredStopAtLevel=1"] {
        let sandbox = Sandbox::new();
        let jvm = start(&sandbox, &format!("-Xbatch {layout}"), "each-wait");
        // No housekeeper is among them.
        let report = look_until(&sandbox, &jvm, |report| {
            report.list("blocked").len() == threads.len()
                && threads.iter().all(|it| row_of(report, it.0).is_some())
        });
        report.assert_verdicts(&[]);

        let dump = sandbox.run(&format!("LC_ALL=C.UTF-8 jstack {}", jvm.0.pid()));
        for (name, class, is_held) in threads {
            let row = row_of(&report, name).unwrap();
            let mut entries = dump.split("\n\n");
            let entry = entries.find(|entry| entry.starts_with(&format!("\"{name}\"")));
            let entry = entry.unwrap_or_else(|| panic!("{name}: {dump}"));

            assert_eq!(shown_frames(row), dumped_frames(entry), "{name}");
            assert_eq!(row["object"]["class"], class, "{name}");
            let holder = &row["holders"][0]["thread"]["name"];
            assert_eq!(holder == "main", is_held, "{row:#}");
            if let Some((_, object)) = entry.split_once("<0x").filter(|_| name != "main") {
                let address = object.split('>').next().unwrap().trim_start_matches('0');
                assert!(text(&row["waits_for"]).contains(address), "{row:#}{entry}");
            }
        }
    }
}

/// In each state, the main thread goes on to wait for a latch.
#[track_caller]
fn assert_hang(state: &str, confidence: &str, words: &str) {
    let sandbox = Sandbox::new();
    let jvm = start(&sandbox, "", state);
    let report = look_until(&sandbox, &jvm, |report| !report.verdicts().is_empty());
    report.assert_verdicts(&[&format!("hang {confidence}")]);
    let hang = report.list("violations")[0].to_string();
    assert!(hang.contains(words), "{state}: {hang}");
}

#[test]
fn a_wait_that_nothing_can_end_is_confirmed() {
    assert_hang("upgrade", "confirmed", "which it is reading itself");
    assert_hang("abandoned", "confirmed", "`careless` held as it exited");
    assert_hang("nested-monitors", "confirmed", "(notifier) has locked");
    assert_hang("nested-locks", "confirmed", "(signaller) has locked");
    assert_hang("logging", "confirmed", "CountDownLatch");
}

#[test]
fn a_cycle_is_followed_through_a_native_method() {
    let sandbox = Sandbox::new();
    let jvm = start(&sandbox, "", "native");
    let report = look_until(&sandbox, &jvm, |report| !report.verdicts().is_empty());
    report.assert_verdicts(&["hang confirmed"]);

    let row = row_of(&report, "in C").unwrap();
    assert_eq!(row["object"]["name"], "native_lock");
    assert_eq!(row["holders"][0]["thread"]["name"], "in Java");
    let frames = row["frames"].as_array().unwrap().iter();
    let names: Vec<_> = frames.map(|frame| text(&frame["function"])).collect();
    let crossing = ["Java_JavaWaits_lockNative", "JavaWaits.lockNative"];
    assert!(names.windows(2).any(|pair| pair == crossing), "{names:?}");
}

#[test]
fn a_wait_that_a_callback_could_end_is_only_possible() {
    assert_hang("signal", "possible", "handles SIGTERM");
    assert_hang("hook", "possible", "shutdown hook");
    assert_hang("finalizer", "possible", "JavaWaits$Finalized");
    assert_hang("cleaner", "possible", "`Cleaner`");
}

#[test]
fn a_wait_for_the_collector_is_no_hang() {
    let sandbox = Sandbox::new();
    let jvm = start(&sandbox, "", "queue");
    let report = look_until(&sandbox, &jvm, |report| report.list("blocked").len() == 2);
    report.assert_verdicts(&[]);
    let reaper = row_of(&report, "reaper").unwrap();
    assert!(text(&reaper["waits_for"]).contains("garbage collector"));
}

/// Any library of that name will do. Without it, the program's hang is confirmed.
#[test]
fn a_jvm_that_cannot_be_read_is_named_and_nothing_is_confirmed() {
    let sandbox = Sandbox::new();
    let programs = Path::new(CORDON).with_file_name("../programs");
    std::fs::copy(programs.join("plugin.so"), sandbox.path("libjvm.so")).unwrap();
    let hung = programs.join("corpus/hung/shared-semaphores");
    let command = format!("env LD_PRELOAD=./libjvm.so {}", hung.display());
    let mut program = ProcessGroup::start(&sandbox, &command);
    program.0.await_stdout("ready");

    let report = look_until(&sandbox, &program, |it| it.list("blocked").len() == 2);
    report.assert_verdicts(&[]);
    report.assert_unchecked("the JVM's structures could not be read");
}
