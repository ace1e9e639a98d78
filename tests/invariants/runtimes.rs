//! The runtimes whose own locks are named under "not checked".

use crate::common::{Report, Sandbox};
use crate::verdicts::text;

const RUST: &str = "Rust's locks";
const GO: &str = "Go's locks";
const PYTHON: &str = "Python's own locks";

/// Sorted.
fn named_runtimes(report: &Report) -> Vec<&str> {
    let lines = report.list("unchecked").iter().map(text);
    lines
        .filter(|line| line.contains("the order in which they are taken"))
        .map(|line| line.split_once(" (in ").unwrap().0)
        .collect()
}

#[track_caller]
fn assert_named(sandbox: &Sandbox, arguments: &str, expected: &[&str]) {
    let (report, outcome) = sandbox.check(arguments);
    assert_eq!(
        (named_runtimes(&report), outcome.status),
        (expected.to_vec(), Some(0)),
        "{arguments}: {outcome:?}"
    );
}

#[test]
fn a_brief_program_is_named_by_itself_and_in_a_script() {
    let sandbox = Sandbox::new();
    for (program, locks) in [
        ("rust_locks", RUST),
        ("rust_locks-static", RUST),
        ("go_locks", GO),
    ] {
        assert_named(&sandbox, &format!("-- {program}"), &[locks]);
        assert_named(
            &sandbox,
            &format!("-- sh -c '{program}; {program}; true'"),
            &[locks],
        );
    }
    let java = "Java's monitors and java.util.concurrent's locks";
    assert_named(&sandbox, "-- java -version", &[java]);
}

#[test]
fn openmp_is_named_however_it_is_linked() {
    let sandbox = Sandbox::new();
    sandbox.write("a.c", "int main(void) {\n#pragma omp critical\n;\n}\n");
    for libgomp in ["-lgomp", "-l:libgomp.a"] {
        sandbox.run(&format!(
            "cc -fopenmp -c a.c && cc -s -pthread a.o {libgomp}"
        ));
        assert_named(
            &sandbox,
            "-- ./a.out",
            &["OpenMP's locks and critical sections"],
        );
    }
}

#[test]
fn a_library_that_is_loaded_just_before_the_end_is_named() {
    let sandbox = Sandbox::new();
    sandbox.run("cp $(dirname $(type -P rust_locks))/rust_locks.so .");
    let load = "import ctypes, _ctypes\nlibrary = ctypes.CDLL('./rust_locks.so')\n";
    for end in ["", "_ctypes.dlclose(library._handle)"] {
        sandbox.write("load.py", &format!("{load}{end}"));
        assert_named(&sandbox, "-- /usr/bin/python3 load.py", &[PYTHON, RUST]);
    }
}

#[test]
fn a_running_program_is_named() {
    let sandbox = Sandbox::new();
    for (command, locks) in [("rust_locks-static", RUST), ("go_locks", GO)] {
        let mut program = sandbox.spawn(command);
        program.await_stdout("waiting");
        for how in ["--once", "--duration 0s"] {
            assert_named(&sandbox, &format!("{how} -p {}", program.pid()), &[locks]);
        }
    }
}

#[test]
fn plain_c_has_no_such_line() {
    let sandbox = Sandbox::new();
    assert_named(&sandbox, "-- sh -c 'hazards; hazards-static; true'", &[]);
    let mut program = sandbox.spawn("hazards await_line");
    program.await_stdout("waiting");
    assert_named(&sandbox, &format!("--once -p {}", program.pid()), &[]);
}
