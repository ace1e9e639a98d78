//! `report --fail-on`, which makes a report a test.

use cordon_model::syscalls::{Candidate, Verdict};
use cordon_model::{Snapshot, printable, time_text};

use super::{Analyser, incompleteness};
use crate::BadInput;

/// In place of a rule's name, it stands for every candidate that pays.
const PAYS: &str = "pays";

/// What fails a report: the candidates of some rules, and perhaps all that pay.
pub struct FailOn {
    /// In either case.
    rules: Vec<String>,
    includes_paying: bool,
}

impl FailOn {
    /// Refuses a rule that the analyser does not have.
    pub fn new(words: &[String], analyser: &Analyser) -> Result<Self, BadInput> {
        let known = analyser.rule_names();
        let mut fail_on = Self {
            rules: Vec::new(),
            includes_paying: false,
        };
        for word in words.iter().map(|word| word.trim()) {
            let is_rule = known.iter().any(|name| name.eq_ignore_ascii_case(word));
            let is_pays = word.eq_ignore_ascii_case(PAYS);
            if !is_rule && !is_pays {
                return Err(BadInput(format!(
                    "there is no rule `{}`; use {PAYS}, or one of {}",
                    printable(word),
                    known.join(", ")
                )));
            }
            fail_on.includes_paying |= is_pays;
            if is_rule {
                fail_on.rules.push(word.into());
            }
        }
        Ok(fail_on)
    }

    /// The candidates that fail the report. A test that cannot fail must not pass, so it is an
    /// error if there is none and the trace might have hidden one.
    pub fn hits<'a>(&self, snapshot: &'a Snapshot) -> Result<Vec<&'a Candidate>, BadInput> {
        if self.rules.is_empty() && !self.includes_paying {
            return Ok(Vec::new());
        }
        if snapshot.cost.syscall_cpu_ns.is_none() {
            return Err(BadInput(
                "--fail-on needs single calls, and this input has none; leave out --counts or -c"
                    .into(),
            ));
        }
        let candidates = snapshot.syscalls.candidates.iter();
        let hits: Vec<_> = candidates
            .filter(|found| self.names(found) || self.includes_paying && pays(found))
            .collect();
        if hits.is_empty()
            && self.includes_paying
            && let Some(reason) = doubt_about_paying(snapshot)
        {
            return Err(BadInput(format!(
                "--fail-on {PAYS} cannot be checked: {reason}"
            )));
        }
        Ok(hits)
    }

    /// One line on why this candidate fails the report.
    pub fn complaint(&self, hit: &Candidate) -> String {
        let rule = printable(&hit.rule);
        let times = hit.all_occurrences();
        if self.names(hit) {
            return format!("--fail-on {rule}: found {times} times");
        }
        let saving = time_text(hit.at_stake_ns());
        format!("--fail-on {PAYS}: found {rule} {times} times, and its fix would save {saving}")
    }

    fn names(&self, candidate: &Candidate) -> bool {
        let mut names = self.rules.iter();
        names.any(|name| name.eq_ignore_ascii_case(&candidate.rule))
    }
}

fn pays(candidate: &Candidate) -> bool {
    candidate.verdict == Verdict::Pays
}

/// Why a candidate might pay, although none is said to.
fn doubt_about_paying(snapshot: &Snapshot) -> Option<String> {
    if let Some(words) = incompleteness(snapshot) {
        return Some(format!("the trace {words}"));
    }
    if snapshot.cost.cpu_ns.is_some() {
        return None;
    }
    let mut candidates = snapshot.syscalls.candidates.iter();
    let unjudged = candidates
        .find(|found| found.verdict == Verdict::Unknown && found.time_saved_ns > Some(0))?;
    Some(format!(
        "whether {} pays depends on the whole run's CPU time, which is unknown in a strace log, \
         and with --process, --from or --to",
        printable(&unjudged.rule)
    ))
}
