//! Python's frames, on real interpreters.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use cordon_model::{Event, Frame, Language};
use cordon_store::read_recording;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::common::pythons::*;
use crate::common::*;

const CUT_MARK: &str = "[outer frames cut]";

/// A function, its file and its line.
type PythonPlace = (String, String, u32);

fn script(name: &str) -> String {
    format!("{PROJECT}/tests/patterns/python/{name}.py")
}

/// The stacks and the warnings of the recording `t`.
#[derive(Debug, Default)]
struct RecordedStacks {
    stacks: Vec<Vec<Frame>>,
    warnings: Vec<String>,
}

impl RecordedStacks {
    fn of(sandbox: &Sandbox) -> Self {
        let mut stacks = BTreeMap::new();
        let mut warnings = Vec::new();
        let file = fs::File::open(sandbox.path("t")).unwrap();
        read_recording(file, |event| match event {
            Event::Stack { id, frames } => drop(stacks.insert(id.0, frames)),
            Event::Warning(warning) if warning.contains("Python") => warnings.push(warning),
            _ => {}
        })
        .unwrap();
        Self {
            stacks: stacks.into_values().collect(),
            warnings,
        }
    }

    /// The Python frames of each stack whose innermost one is in this function.
    fn ending_in(&self, function: &str) -> BTreeSet<Vec<PythonPlace>> {
        let place = |frame: &Frame| {
            let file = frame.file.clone().unwrap_or_default();
            (frame.function.clone(), file, frame.line.unwrap_or(0))
        };
        let mut found = BTreeSet::new();
        for stack in &self.stacks {
            let places: Vec<_> = stack.iter().filter(|it| is_python(it)).map(place).collect();
            if places.first().is_some_and(|first| first.0 == function) {
                found.insert(places);
            }
        }
        found
    }
}

fn is_python(frame: &Frame) -> bool {
    frame.language == Some(Language::Python)
}

fn assert_stacks_match_tracebacks(sandbox: &Sandbox, record: &str, python: &str) {
    let printed = sandbox.run(&format!(
        "{record} -o t -- {python} {}",
        script("tracebacks")
    ));
    let parse = |line| serde_json::from_str(line).unwrap();
    let tracebacks: BTreeSet<Vec<PythonPlace>> = printed.lines().map(parse).collect();
    assert_eq!(tracebacks.len(), 15);
    let recorded = RecordedStacks::of(sandbox);
    assert_eq!(recorded.ending_in("pause"), tracebacks, "{python}");
    assert!(recorded.warnings.is_empty(), "{:?}", recorded.warnings);
}

fn write_sites(report: &Report) -> &[Value] {
    let finding = report.candidate("small-writes").unwrap();
    finding["call_sites"].as_array().unwrap()
}

#[test]
fn every_stack_is_the_one_that_python_itself_gives() {
    for python in pythons() {
        assert_stacks_match_tracebacks(&Sandbox::new(), "cordon record", &python);
    }
}

#[test]
fn a_shared_libpython_is_read_in_a_program_of_any_name_and_on_an_older_kernel() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "app.c",
        "int Py_BytesMain(int, char **);\n\
         int main(int count, char **words) { return Py_BytesMain(count, words); }\n",
    );
    sandbox.run("cc -o app app.c $(/usr/bin/python3-config --embed --ldflags)");
    let record = "CORDON_WITHOUT_HELPERS=bpf_loop,bpf_find_vma PYTHONHOME=/usr cordon record";
    assert_stacks_match_tracebacks(&sandbox, record, "./app");
}

#[test]
fn the_site_is_the_scripts_own_line_though_it_had_gone_before_cordon_looked() {
    for python in pythons() {
        let sandbox = Sandbox::new();
        sandbox.run(&format!("{python} -m venv --without-pip --copies venv"));
        let mut cordon = sandbox.spawn(&format!(
            "cordon record -o t -- sh -c 'echo waiting; read go; venv/bin/python {}; echo gone'",
            script("logger")
        ));
        cordon.await_stdout("waiting");
        cordon.signal(Signal::SIGSTOP);
        cordon.send_line();
        cordon.await_stdout("gone");
        cordon.signal(Signal::SIGCONT);
        cordon.finish();

        let report = sandbox.report();
        let site = &write_sites(&report)[0];
        assert_eq!(site["function"], "note", "{python}");
        assert_eq!(site["file"], script("logger"));
        assert_eq!(site["line"], 7);
        assert_eq!(site["language"], "python");
        assert_eq!(site["callers"][0]["line"], 12);
    }
}

#[test]
fn functions_at_one_depth_get_their_shares_and_a_rare_one_is_found() {
    for python in pythons() {
        let command = format!("{python} {} 25000", script("writers"));
        let report = Sandbox::new().record("", &command);
        let share = |function: &str| {
            let mut sites = write_sites(&report).iter();
            let site = sites.find(|site| site["function"] == function);
            site.map_or(0.0, |site| site["share"].as_f64().unwrap())
        };
        // A site's calls since its last sample, which are under a fifth, are left out.
        assert!((0.69..0.80).contains(&share("hot")), "{}", share("hot"));
        assert!((0.20..0.31).contains(&share("warm")), "{}", share("warm"));
        assert!((1e-5..0.005).contains(&share("rare")), "{}", share("rare"));
    }
}

#[test]
fn threads_that_sleep_throughout_have_frames_and_a_deep_stack_is_cut() {
    for python in pythons() {
        let sandbox = Sandbox::new();
        let mut program = sandbox.spawn(&format!("{python} {}", script("sleepers")));
        program.await_stdout("started");
        let pid = program.pid();
        let calls = format!("cut -d' ' -f1 /proc/{pid}/task/*/syscall");
        eventually("both threads read", || sandbox.run(&calls) == "0\n0\n");
        sandbox
            .attach(&format!("cordon record -o t -p {pid}"))
            .interrupt();

        let recorded = RecordedStacks::of(&sandbox);
        let place = |function: &str, line| (function.to_owned(), script("sleepers"), line);
        let waiting = vec![place("await_input", 15), place("<module>", 21)];
        assert_eq!(recorded.ending_in("await_input"), [waiting].into());
        let mut deep = vec![place("descend", 11)];
        deep.resize(128, place("descend", 9));
        deep.push((CUT_MARK.into(), String::new(), 0));
        assert_eq!(recorded.ending_in("descend"), [deep].into());
    }
}

#[test]
fn a_recursion_in_a_running_thread_is_cut_too() {
    let sandbox = Sandbox::new();
    let source = "import time\ndef f(n): f(n - 1) if n else time.sleep(0.01)\nf(500)";
    sandbox.run(&format!("cordon record -o t -- {DEBIANS} -c '{source}'"));
    let stacks = RecordedStacks::of(&sandbox).ending_in("f");
    let deepest = stacks.iter().max_by_key(|stack| stack.len()).unwrap();
    assert_eq!((deepest.len(), deepest[128].0.as_str()), (129, CUT_MARK));
}

#[test]
fn a_c_library_shows_between_its_caller_and_its_callback() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "visit.c",
        "#include <unistd.h>\n\
         void rest(void) { usleep(10000); }\n\
         void visit(void (*visitor)(void)) { visitor(); }\n",
    );
    sandbox.run("cc -shared -fPIC -o libvisit.so visit.c");
    for python in pythons() {
        sandbox.run(&format!(
            "cordon record -o t -- {python} {}",
            script("callback")
        ));
        let recorded = RecordedStacks::of(&sandbox);
        let is_resting = |stack: &&Vec<Frame>| stack.iter().any(|it| it.function == "rest");
        let mut functions = Vec::new();
        for frame in recorded.stacks.iter().find(is_resting).unwrap() {
            let module = frame.module_name().unwrap_or_default();
            assert!(!module.starts_with("python"), "{frame}");
            if is_python(frame) || module == "libvisit.so" {
                functions.push(frame.function.as_str());
            }
        }
        assert_eq!(functions, ["rest", "visitor", "visit", "walk", "<module>"]);
    }
}

#[test]
fn an_unknown_build_gets_native_frames_and_one_warning() {
    // The BPF programs take 3.8 for 3.9, so only the check of the binary keeps its frames out.
    let mut builds = vec![("python=3.8", "Python 3.8")];
    if tries_every_python() {
        builds.push(("python-freethreading=3.13", "free-threaded"));
        builds.push(("python=3.14", "Python 3.14"));
    }
    for (package, reason) in builds {
        let sandbox = Sandbox::new();
        let run = format!("{} {}", fetch_python(package), script("logger"));
        let report = sandbox.record("", &format!("sh -c '{run}; {run}'"));
        assert!(write_sites(&report)[0]["module"].is_string());
        let recorded = RecordedStacks::of(&sandbox);
        assert!(!recorded.stacks.iter().flatten().any(is_python));
        assert_eq!(recorded.warnings.len(), 1, "{:?}", recorded.warnings);
        assert!(recorded.warnings[0].contains(reason), "{recorded:?}");
    }
}

#[test]
fn a_listing_has_the_stack_of_every_call() {
    let sandbox = Sandbox::new();
    let source = "import os\nfor _ in range(20): os.getppid()\nos.getppid()";
    sandbox.run(&format!(
        "cordon trace -k -e trace=getppid -o listing -- {DEBIANS} -c '{source}'"
    ));
    let listing = sandbox.read("listing");
    let count = |place| listing.matches(place).count();
    assert_eq!(
        [count("<string>:2"), count("<string>:3")],
        [20, 1],
        "{listing}"
    );
}
