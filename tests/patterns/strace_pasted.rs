//! Logs that have been through a terminal, a journal, a CI system or a mail, and other tools'
//! output.

use cordon_model::Event;
use cordon_store::strace::{Import, ImportError, read_strace};
use serde_json::json;

use crate::common::*;

/// What is put before each line. `{n}` is the line's number, and `{s}` a second that goes on.
const WRAPPERS: &[&str] = &[
    // journalctl's forms, and syslog's.
    "May 12 10:11:{s} host1 strace[400]: ",
    "May  2 10:11:{s}.123456 host1 sh[400]: ",
    "2024-05-01T10:11:{s}+0200 host1 strace[400]: ",
    "2024-05-01T10:11:{s}.123456+05:30 host-1.example strace[400]: ",
    "Wed 2024-05-01 10:11:{s} UTC host1 app.service[400]: ",
    "[ 12{s}.345678] host1 strace[400]: ",
    "17145582{s}.123456 host1 strace[400]: ",
    "    MESSAGE=",
    "May 12 10:11:{s} host1 strace: ",
    // CI systems.
    "2024-05-01T10:11:{s}.1234567Z ",
    "build\tRun the tests\t2024-05-01T10:11:{s}.1234567Z ",
    "2024-05-01T10:11:{s}.123456Z 01E \x1b[0K",
    "[2024-05-01T10:11:{s}.123Z] ",
    "[10:11:{s}] ",
    "10:11:{s}  ",
    "#8 {s}.345 ",
    // Containers.
    "web-1  | ",
    "\x1b[36mweb_1  |\x1b[0m 2024-05-01T10:11:{s}.123456789Z ",
    "[pod/web-5d4f/app] ",
    "2024-05-01T10:11:{s}.123456789+05:30 stderr F ",
    // ts, and loggers like it.
    "May 12 10:11:{s} ",
    "2024-05-01 10:11:{s},123 ",
    "2024-05-01T10:11:{s}+05:30 ",
    // Quotations and listings.
    "> ",
    ">>",
    "  > > ",
    "\t",
    "# ",
    "{n} ",
    "   {n}\t",
    "{n}:",
    "app.log:{n}:",
    " {n} │ ",
    "> {n}  May 12 10:11:{s} host1 strace[400]: ",
];

fn wrap(log: &str, wrapper: &str) -> String {
    let mut wrapped = String::new();
    for (index, line) in log.lines().enumerate() {
        let number = (index + 1).to_string();
        let second = format!("{:02}", (index / 7).min(59));
        wrapped += &wrapper.replace("{n}", &number).replace("{s}", &second);
        wrapped += line;
        wrapped += "\n";
    }
    wrapped
}

fn read(log: &str) -> Result<(Vec<Event>, Import), ImportError> {
    let mut events = Vec::new();
    let import = read_strace("log", log.as_bytes(), |event| events.push(event))?;
    Ok((events, import))
}

#[track_caller]
fn assert_reads_as(pasted: &str, clean: &str, more_skipped: u64, form: &str) {
    let (expected, clean_import) = read(clean).unwrap();
    let (events, import) = read(pasted).unwrap_or_else(|error| panic!("{form}: {error}"));
    let difference = events
        .iter()
        .zip(&expected)
        .find(|(one, other)| one != other);
    assert_eq!(difference, None, "{form}");
    assert_eq!(events.len(), expected.len(), "{form}");
    let skipped = clean_import.skipped_lines + more_skipped;
    assert_eq!(import.skipped_lines, skipped, "{form}");
}

/// A real log of a shell that writes to the same terminal, and starts two programs.
fn traced(flags: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.run(&format!(
        "strace {flags} sh -c 'echo hello; true | cat' >>log 2>&1"
    ));
    sandbox.read("log")
}

#[test]
fn a_log_behind_any_wrapper_gives_the_same_events() {
    for flags in [
        "",
        "-f",
        "-f -A -o log",
        "-f -tt -T -y",
        "-f -r -A -o log",
        "-ttt -n",
        "-c",
    ] {
        let clean = traced(flags);
        for wrapper in WRAPPERS {
            let pasted = wrap(&clean, wrapper);
            assert_reads_as(&pasted, &clean, 0, &format!("{wrapper:?} {flags}"));
        }
    }
}

#[test]
fn colours_and_typography_change_nothing() {
    let clean = traced("-f -tt -T");
    for escape in ["\x1b", "^[", "ESC", "#033", ""] {
        let colour = |word: &str| format!("{escape}[01;33m{word}{escape}[0m");
        let mut pasted = clean.clone();
        for word in ["openat", "mmap", "brk", "O_RDONLY", " = ", "[pid"] {
            pasted = pasted.replace(word, &colour(word));
        }
        assert_reads_as(&pasted, &clean, 0, escape);

        let fenced = format!("```console\n{}```\n", wrap(&pasted, WRAPPERS[0]));
        let mailed = format!("\u{feff}{}", wrap(&fenced, "> ").replace('\n', "\r\n"));
        assert_reads_as(&mailed, &clean, 0, escape);
    }
    let typeset = clean.replace("  ", "\u{a0} ").replace("...", "…");
    let typeset = typeset.replace(", \"", ", “").replace("\", ", "”, ");
    assert_reads_as(&typeset, &clean, 0, "typeset");
}

#[test]
fn a_log_in_json_gives_the_same_events() {
    let clean = traced("-f");
    let forms: [fn(&str) -> String; 3] = [
        |line| json!({"MESSAGE": line, "SYSLOG_IDENTIFIER": "strace", "_PID": "400"}).to_string(),
        |line| format!("\t\"MESSAGE\" : {},", json!(line)),
        |line| json!({"log": format!("{line}\n"), "stream": "stderr"}).to_string(),
    ];
    for form in forms {
        let lines: Vec<_> = clean.lines().map(form).collect();
        assert_reads_as(&lines.join("\n"), &clean, 0, &lines[0]);
    }
}

#[test]
fn other_services_lines_are_skipped_however_like_calls_they_look() {
    let clean = traced("-f");
    let others = "May 12 10:11:12 host1 nginx[7]: open(\"/x\", O_RDONLY) = -1 ENOENT (No)\n\
                  May 12 10:11:12 host1 systemd-logind[8]: New session (3) = 4\n";
    let mut journal = String::new();
    let mut added = 0;
    for (index, line) in wrap(&clean, WRAPPERS[0]).lines().enumerate() {
        if index % 5 == 0 {
            journal += others;
            added += 2;
        }
        journal += &format!("{line}\n");
    }
    assert_reads_as(&journal, &clean, added, "journal");
}

#[test]
fn a_service_that_starts_again_is_followed_and_one_beside_it_is_not() {
    let clean = traced("");
    let [first, second] = ["web-1 | ", "web-2 | "].map(|wrapper| wrap(&clean, wrapper));
    assert_reads_as(&format!("{first}{second}"), &clean.repeat(2), 0, "again");

    let pairs = first.lines().zip(second.lines());
    let beside: String = pairs
        .map(|(one, other)| format!("{one}\n{other}\n"))
        .collect();
    assert_reads_as(&beside, &clean, second.lines().count() as u64, "beside");
}

#[test]
fn a_second_run_is_followed_however_the_first_ended() {
    let calls = "close(3) = 0\n".repeat(4);
    for (ending, beginning, expected_calls) in [
        ("strace: Process 7 detached\n", "", 8),
        (
            "read(0, strace: Process 7 detached\n <detached ...>\n",
            "",
            9,
        ),
        ("", "execve(\"/bin/true\", [], 0x7f) = 0\n", 9),
        ("", "strace: Process 8 attached\n", 8),
        ("", "strace: Process 8 attached with 2 threads\n", 8),
    ] {
        let first = wrap(&format!("{calls}{ending}"), WRAPPERS[0]);
        let second = wrap(&format!("{beginning}{calls}"), WRAPPERS[0]);
        let journal = first + &second.replace("[400]", "[500]");
        let (events, import) = read(&journal).unwrap();
        let count = |is_kind: fn(&&Event) -> bool| events.iter().filter(is_kind).count();
        let calls = count(|event| matches!(event, Event::Call(_)));
        let exits = count(|event| matches!(event, Event::ThreadExit(_)));
        let found = (calls, exits, import.skipped_lines);
        assert_eq!(found, (expected_calls, 2, 0), "{journal}");
    }
}

#[test]
fn a_programs_own_timings_are_not_perf_traces() {
    let clean = "close(3) = 0\n".repeat(5);
    let mixed = "query (3 ms): SELECT count(*)\nclose(3) = 0\n".repeat(5);
    assert_reads_as(&mixed, &clean, 5, "timings");
}

#[test]
fn pids_that_rise_with_each_line_are_not_line_numbers() {
    let log: String = (700..710)
        .map(|pid| format!("{pid:<5} execve(\"/bin/true\", [], 0x7f) = 0\n"))
        .collect();
    let (events, _) = read(&log).unwrap();
    let exits = events
        .iter()
        .filter(|event| matches!(event, Event::ThreadExit(_)));
    assert_eq!(exits.count(), 10);
}

#[test]
fn other_tools_are_refused_by_name_with_the_command_to_use() {
    let sandbox = Sandbox::new();
    for (tool, output) in [
        (
            "perf trace",
            "     0.512 ( 0.004 ms): cat/71 close(fd: 3)     = 0\n".repeat(5),
        ),
        (
            "perf trace",
            " Summary of events:\n syscall  calls  errors  total  min  avg  max  stddev\n \
             read  5  0  0.1  0.0  0.0  0.0  1.0%\n"
                .into(),
        ),
        (
            "perf script",
            "cat 71 [001] 9.5: raw_syscalls:sys_enter: NR 3 (3, 0, 0, 0, 0, 0)\n".into(),
        ),
        ("perf.data", "PERFILE2h\0\0\0\0\0\0\0".into()),
        (
            "ltrace",
            "read(0, \"a\", 9) = 1\nstrlen(\"a\")     = 1\n+++ exited (status 0) +++\n".into(),
        ),
        (
            "ltrace",
            "% time  seconds  usecs/call  calls  function\n 50.00  0.1  10  4 read\n".into(),
        ),
        (
            "truss",
            "open(\"/a\",O_RDONLY,00)\t = 3 (0x3)\nclose(3)\t\t\t = 0 (0x0)\n".into(),
        ),
        (
            "dtruss",
            "open(\"/a\\0\", 0x0, 0x0)\t\t = 3 0\nclose(0x3)\t\t = 0 0\n".into(),
        ),
        (
            "sysdig",
            "12 10:11:12.123456789 0 cat (71) > read fd=3(<f>/a) size=9\n".into(),
        ),
        (
            "syscount",
            "[10:11:12]\nSYSCALL      COUNT\nread    5\n".into(),
        ),
        (
            "bpftrace",
            "Attaching 3 probes...\n@[tracepoint:syscalls:sys_enter_read]: 5\n".into(),
        ),
    ] {
        sandbox.write("output", &output);
        let refusal = sandbox.attempt("cordon report output");
        refusal.assert_refused(2, &[tool, "cordon record -o FILE", "strace -f"]);
    }
}

#[test]
fn a_program_may_write_what_other_tools_do() {
    let log = "write(1, \"0.5 ( 0.004 ms): malloc(9) = 3 (0x3)\", 36) = 36\n".repeat(4);
    let (_, import) = read(&log).unwrap();
    assert_eq!(import.skipped_lines, 0);
}
