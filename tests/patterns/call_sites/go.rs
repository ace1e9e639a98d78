//! Go's frames, against the stack that Go's own runtime gives for the same place.

use super::{assert_no_warning, site};
use crate::common::*;

/// Debian's, which may be older than the one on `PATH`, and so have an older table.
const DEBIANS_GO: &str = "/usr/lib/go/bin/go";

/// `save` is inlined. The program prints the frames of its last call, as its runtime sees them.
const PROGRAM: &str = r#"package main

import ("io"; "os"; "runtime"; "strconv")

func save(out io.Writer, line []byte) {
	out.Write(line)
}

//go:noinline
func fill(out io.Writer, lines int) {
	for n := 0; n < lines; n++ {
		save(out, []byte("a line\n"))
	}
}

type tracer struct{}

func (tracer) Write([]byte) (int, error) {
	callers := make([]uintptr, 32)
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers)])
	text := ""
	for frame, _ := frames.Next(); frame.PC != 0; frame, _ = frames.Next() {
		text += frame.Function + " " + frame.File + " " + strconv.Itoa(frame.Line) + "\n"
	}
	return os.Stdout.WriteString(text)
}

func main() {
	file, _ := os.Create("out")
	for index, out := range []io.Writer{file, tracer{}} {
		fill(out, 300-299*index)
	}
}
"#;

fn assert_frames_are_gos_own(sandbox: &Sandbox) {
    let expected = sandbox.run("cordon record -o t -- ./app");
    let report = sandbox.report();
    let site = site(&report);
    assert_eq!(site["function"], "main.save", "{site}");
    assert_eq!(site["language"], "go");
    assert_eq!(site["line"], 6);

    let mut found = String::new();
    for frame in site["stack"].as_array().unwrap() {
        let text = |key: &str| frame[key].as_str().unwrap();
        found += &format!("{} {} {}\n", text("function"), text("file"), frame["line"]);
    }
    assert!(
        expected.starts_with("main.save ") && found.ends_with(&expected),
        "{found}{expected}"
    );
    // The stub has no frame, and a walk by frame pointers would lose its caller.
    let callers = found.lines().skip(1).take(2);
    let callers: Vec<_> = callers
        .map(|line| line.split(' ').next().unwrap())
        .collect();
    assert_eq!(
        callers,
        ["syscall.RawSyscall6", "syscall.Syscall"],
        "{found}"
    );
    assert_no_warning(&report);
}

#[test]
fn a_stripped_program_has_the_frames_that_its_runtime_gives() {
    let sandbox = Sandbox::new();
    sandbox.write("app.go", PROGRAM);
    sandbox.run("go build -ldflags='-s -w' -o app app.go");
    assert_frames_are_gos_own(&sandbox);
}

#[test]
fn so_has_a_position_independent_one_with_c_in_it() {
    let sandbox = Sandbox::new();
    sandbox.write("app.go", PROGRAM);
    sandbox.write(
        "half.go",
        "package main\n// int half(int n) { return n / 2; }\nimport \"C\"\nvar _ = C.half(2)\n",
    );
    sandbox.run(&format!(
        "env -u GOROOT {DEBIANS_GO} build -buildmode=pie -ldflags='-s -w' -o app app.go half.go"
    ));
    assert_frames_are_gos_own(&sandbox);
}
