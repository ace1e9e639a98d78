//! The tables beside the candidates, and the filters.

use serde_json::json;

use crate::written::{analyse_plainly, log};
use crate::{number, prepared};

#[test]
fn times_errnos_slow_calls_and_files_are_those_of_the_log() {
    let mut text = log(
        r#"open("/data", O_RDWR) = 3 <0.000001>"#,
        r#"pwrite64(3, ""..., 1000, #) = 1000 <0.00#>"#,
        1,
    );
    text.extend((1..=100).map(|us| format!("read(3, \"\"..., 999) = 600 <0.{us:06}>\n")));
    text += "read(8, 0, 1) = -1 EBADF (Bad file descriptor) <0.000050>\n";
    text += "pause() = -1 EINTR (Interrupted) <9.0>\n";
    let snapshot = analyse_plainly(&text);
    let read = &snapshot.syscalls.calls[0];
    assert_eq!(
        (read.time_ns, read.max_ns, read.errnos["EBADF"]),
        (Some(5_100_000), Some(100_000), 1)
    );
    assert!(
        read.p50_ns.unwrap().abs_diff(50_000) <= 500
            && read.p99_ns.unwrap().abs_diff(99_000) <= 990,
        "{read:?}"
    );
    let slowest: Vec<_> = snapshot.syscalls.slowest[..2]
        .iter()
        .map(|call| (call.duration_ns, call.file.as_deref()))
        .collect();
    assert_eq!(slowest, [(100_000, Some("/data")), (99_000, Some("/data"))]);
    let file = &snapshot.syscalls.files[0];
    assert_eq!(
        (&*file.name, file.calls, file.bytes_read, file.bytes_written),
        ("/data", 102, 60_000, 1000)
    );
}

#[test]
fn requests_are_kept_apart_when_an_event_loop_mixes_them() {
    let accepts = "accept(4) = 5; accept(4) = 6; accept(4) = 7";
    let iteration = r#"epoll_wait(3, [], 9, -1) = 3;
                       read(5, "a", 99) = 1; read(6, "b", 99) = 1; read(7, "c", 99) = 1;
                       stat("/f#", {}) = 0;
                       write(5, "A", 1) = 1; write(6, "B", 1) = 1; write(7, "C", 1) = 1"#;
    let snapshot = analyse_plainly(&log(accepts, iteration, 100));
    let requests = snapshot.syscalls.requests;
    let paths: Vec<_> = requests.paths[..2]
        .iter()
        .map(|path| (path.sequence.join(" "), path.count, path.share))
        .collect();
    assert_eq!(
        (requests.count, paths),
        (
            300,
            vec![
                ("read write".into(), 198, 0.66),
                ("read stat write".into(), 99, 0.33)
            ]
        )
    );
}

#[test]
fn a_reply_in_pieces_shows_its_repeats_and_is_gathered() {
    let piece = r#"write(5, "h", 8) = 8; write(5, "b", 16384) = 16384"#;
    let iteration = format!(r#"read(5, "?", 99) = 1; {}"#, [piece; 4].join(";"));
    let snapshot = analyse_plainly(&log(
        "accept(4) = 5; read(5, \"?\", 99) = 1",
        &iteration,
        100,
    ));
    let path = &snapshot.syscalls.requests.paths[0];
    assert_eq!(path.sequence, ["read", "write"]);
    assert_eq!(path.repeats, [1, 8]);
    let found = crate::written::summary(&snapshot);
    assert_eq!(found, "small-writes writev 700");
}

#[test]
fn filters_narrow_by_process_call_and_time() {
    let sandbox = prepared();
    let whole = sandbox.record("", "sh -c 'seek-io-slow 50; sleep 0.2; copy-loop-slow 30'");
    let filtered = |flags: &str| sandbox.json(&format!("cordon report --format json {flags} t"));
    let process = whole
        .list("processes")
        .iter()
        .find(|row| row["comm"] == "seek-io-slow")
        .unwrap();
    assert_eq!(process["heaviest_sequence"]["loops"], true);
    assert_eq!(
        whole.candidate("seek-io").unwrap()["processes"],
        json!([{"pid": process["pid"], "comm": "seek-io-slow", "calls": 50}])
    );
    for name in ["seek-io-slow".into(), process["pid"].to_string()] {
        let report = filtered(&format!("--process {name}"));
        assert_eq!(
            (report.findings(), report.total()),
            (vec![("seek-io", 50, 50)], number(&process["calls"]))
        );
    }
    let seeks = filtered("--call lseek");
    assert_eq!(
        (seeks.counts(), seeks.findings()),
        ([("lseek".into(), 50)].into(), vec![("seek-io", 50, 50)])
    );

    let last_ns = number(&filtered("--call lseek").list("slowest")[0]["start_ns"]);
    let early = filtered(&format!("--to {last_ns}ns"));
    let late = filtered(&format!("--from {last_ns}ns"));
    assert_eq!(
        (early.total() + late.total(), early.candidate("copy-loop")),
        (whole.total(), None)
    );
    assert!(late.candidate("copy-loop").is_some());
    let counted: u64 = whole.0["timeline"]["series"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|series| series["counts"].as_array().unwrap())
        .map(number)
        .sum();
    assert_eq!(counted, whole.total());

    sandbox
        .attempt("strace -o log true; cordon report --from 1s log")
        .assert_refused(2, &["-ttt"]);
}

#[test]
fn cpu_time_is_what_the_kernel_charged() {
    let sandbox = prepared();
    sandbox.write(
        "free.json",
        r#"{"host": "x", "tracer": {"added_ns": 0, "recorded_ns": 0}}"#,
    );
    let busy = "import time\nwhile time.process_time() < 0.2: sum(range(99999))\n\
                time.sleep(0.3); print(time.process_time_ns())";
    let charged_ns: u64 = sandbox
        .run(&format!(
            "cordon record -o t -- /usr/bin/python3 -c '{busy}'"
        ))
        .trim()
        .parse()
        .unwrap();
    let report = sandbox.json("cordon report --format json --calibration free.json t");
    let cost = &report.0["cost"];
    assert!(
        number(&cost["cpu_ns"]).abs_diff(charged_ns) < charged_ns / 5,
        "{cost} against {charged_ns}"
    );
    assert!(
        number(&cost["run_ns"]) >= 490_000_000 && number(&cost["syscall_cpu_ns"]) < charged_ns / 2,
        "{cost}"
    );
}
