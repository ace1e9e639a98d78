//! Faults that are only possible, in programs that run to their end.
//!
//! Each program of `corpus/latent` names its violation after `Expect:`, and after `Stacks:` a function
//! on each of that violation's stacks.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::common::{CORDON, PROJECT, Sandbox};
use crate::verdicts::text;

fn has_function(stack: &Value, name: &str) -> bool {
    let mut frames = stack["frames"].as_array().unwrap().iter();
    frames.any(|frame| text(&frame["function"]).contains(name))
}

#[test]
fn each_latent_fault_is_possible_and_has_its_stacks() {
    let sandbox = Sandbox::new();
    let folder = Path::new(CORDON).with_file_name("../programs/corpus/latent");
    for entry in fs::read_dir(format!("{PROJECT}/tests/invariants/corpus/latent")).unwrap() {
        let source = entry.unwrap().path();
        let code = fs::read_to_string(&source).unwrap();
        let line = |key| {
            code.lines()
                .find_map(|line| line.strip_prefix(key))
                .unwrap()
        };
        let program = folder.join(source.file_stem().unwrap());
        let (report, outcome) = sandbox.check(&format!("-- {}", program.display()));

        report.assert_verdicts(&[&format!("{} possible", line(" * Expect: "))]);
        let found = &report.list("violations")[0];
        assert_eq!(outcome.status, Some(0), "{source:?}");
        assert!(found["deadlocked"] == false && found["doubt"].is_string());
        let stacks = found["stacks"].as_array().unwrap();
        let functions: Vec<_> = line(" * Stacks: ").split(' ').collect();
        assert_eq!(stacks.len(), functions.len(), "{found:#}");
        for (stack, function) in stacks.iter().zip(functions) {
            assert!(has_function(stack, function), "{function}: {found:#}");
        }
    }
}

#[test]
fn an_order_on_a_new_lock_is_confirmed_once_another_thread_could_have_it() {
    let sandbox = Sandbox::new();
    let (report, _) = sandbox.check("-- handovers none");
    report.assert_verdicts(&["lock-order possible"]);
    assert!(text(&report.list("violations")[0]["doubt"]).contains("just made"));

    for how in [
        "thread",
        "unlock",
        "condition",
        "semaphore",
        "barrier",
        "made-elsewhere",
        "global",
        "repeated",
    ] {
        let (report, _) = sandbox.check(&format!("-- handovers {how}"));
        assert_eq!(report.verdicts(), ["lock-order confirmed"], "{how}");
    }
}
