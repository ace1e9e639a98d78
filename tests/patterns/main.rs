//! End-to-end tests of the pattern report.

#[path = "../common/mod.rs"]
mod common;

mod browser;
mod call_sites;
mod call_storm;
mod causes;
mod comparing;
mod examples;
mod exports;
mod harmless_advice;
mod html;
mod html_access;
mod layout;
mod network;
mod newer_recordings;
mod process_tree;
mod python_frames;
mod rule_savings;
mod rules;
mod settings;
mod spins;
mod stages;
mod strace_arguments;
mod strace_births;
mod strace_logs;
mod strace_pasted;
mod tables;
mod verdicts;
mod waits;
mod waits_in_logs;
mod waits_in_streams;
mod written;

use common::{PROJECT, Report, Sandbox};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

/// A sandbox with the files that the examples read.
fn prepared() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("{PROJECT}/examples/patterns/prepare 4"));
    sandbox
}

impl Report {
    fn candidate(&self, rule: &str) -> Option<&Value> {
        self.list("candidates")
            .iter()
            .find(|candidate| candidate["rule"] == rule)
    }

    /// Each candidate's rule, occurrences and calls saved, in the order of the rules' names.
    fn findings(&self) -> Vec<(&str, u64, u64)> {
        let mut findings = Vec::new();
        for found in self.list("candidates") {
            let rule = found["rule"].as_str().unwrap();
            let occurrences = number(&found["occurrences"]);
            findings.push((rule, occurrences, number(&found["calls_saved"])));
        }
        findings.sort();
        findings
    }
}

fn number(value: &Value) -> u64 {
    value
        .as_u64()
        .unwrap_or_else(|| panic!("{value} is no number"))
}

/// For a property test that tries the same cases each time.
fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        ..Config::default()
    }
}
