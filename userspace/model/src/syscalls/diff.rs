//! What changed between two runs.

use serde::Serialize;

use super::candidate::Verdict;
use super::wall::Wall;

/// A figure in each of the two runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct BeforeAfter<T> {
    pub before: T,
    pub after: T,
}

impl<T> BeforeAfter<T> {
    pub fn map<U>(self, convert: impl Fn(T) -> U) -> BeforeAfter<U> {
        BeforeAfter {
            before: convert(self.before),
            after: convert(self.after),
        }
    }
}

/// What `cordon diff` prints. Times leave out the tracer's own cost, which falls with the calls and
/// would flatter every fix.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Diff {
    pub schema: u32,
    pub target: BeforeAfter<String>,
    pub warnings: Vec<String>,
    pub calls: BeforeAfter<u64>,
    pub errors: BeforeAfter<Option<u64>>,
    pub run_ns: BeforeAfter<Option<u64>>,
    pub cpu_ns: BeforeAfter<Option<u64>>,
    pub syscall_cpu_ns: BeforeAfter<Option<u64>>,
    /// As traced.
    pub wall: BeforeAfter<Wall>,
    pub per_request: Option<PerRequest>,
    /// The largest change first.
    pub syscalls: Vec<CallChange>,
    pub candidates: Vec<CandidateChange>,
    /// One for each figure that `--fail-above` names.
    pub thresholds: Vec<ThresholdCheck>,
}

/// How one figure's growth compares with what was allowed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ThresholdCheck {
    /// As `--fail-above` names it.
    pub figure: String,
    pub unit: FigureUnit,
    /// The values are divided by each run's requests.
    pub per_request: bool,
    #[serde(flatten)]
    pub values: BeforeAfter<Option<f64>>,
    /// Unknown also where the figure grew from 0.
    pub change_percent: Option<f64>,
    pub allowed_percent: f64,
    pub outcome: ThresholdOutcome,
    /// Why the outcome is unknown.
    pub reason: Option<String>,
}

/// What a figure counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FigureUnit {
    Calls,
    Nanoseconds,
}

/// Whether a figure grew by more than was allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ThresholdOutcome {
    Passed,
    Failed,
    /// The traces lack the figure, or a part of it.
    Unknown,
}

/// The totals divided by the number of requests served.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PerRequest {
    pub requests: BeforeAfter<u64>,
    pub calls: BeforeAfter<f64>,
    pub cpu_ns: BeforeAfter<Option<f64>>,
    pub syscall_cpu_ns: BeforeAfter<Option<f64>>,
}

/// How the count and the time of one system call changed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CallChange {
    pub name: String,
    #[serde(flatten)]
    pub count: BeforeAfter<u64>,
    pub per_request: Option<BeforeAfter<f64>>,
    /// From entry to return and as traced, so it includes time asleep and some of the tracer's.
    pub time_ns: BeforeAfter<Option<u64>>,
    pub time_ns_per_request: Option<BeforeAfter<Option<f64>>>,
}

/// How one rule's candidates changed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CandidateChange {
    pub rule: String,
    /// `gone`, `new` or `remains`.
    pub status: &'static str,
    pub occurrences: BeforeAfter<u64>,
    pub calls_saved: BeforeAfter<u64>,
    pub time_saved_ns: BeforeAfter<Option<u64>>,
    pub wall_saved_ns: BeforeAfter<Option<u64>>,
    pub at_stake_ns: BeforeAfter<u64>,
    /// That of the rule's first candidate, in a run that has one.
    pub verdict: BeforeAfter<Option<Verdict>>,
}
