//! What the consolidation rules find.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::core::frame::Frame;

/// A pattern of calls that fewer or cheaper calls could replace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Candidate {
    pub rule: String,
    /// A word for the remedy that saves the most.
    pub fix: String,
    /// What must be true of the program for that remedy to apply, where a trace cannot show it.
    pub condition: Option<String>,
    pub sequence: Vec<String>,
    /// Of that sequence.
    pub occurrences: u64,
    /// The same pattern with other calls. The savings and times include these.
    pub other_forms: Vec<Form>,
    pub calls_saved: u64,
    /// CPU time.
    pub time_saved_ns: Option<u64>,
    /// The CPU time that its calls take now.
    pub time_spent_ns: u64,
    /// How much shorter the run would be, where the trace supports a figure.
    pub wall_saved_ns: Option<u64>,
    /// How much of the run its calls and their waits take now, for a rule that measures that.
    pub wall_spent_ns: Option<u64>,
    /// Both shares are from 0 to 1.
    pub share_of_run: Option<f64>,
    pub share_of_cpu: Option<f64>,
    pub verdict: Verdict,
    pub advice: String,
    /// How to call the compound that the advice names, if it names one.
    pub snippets: Vec<Snippet>,
    /// Like the two lists after it, this has only the heaviest few, in order.
    pub call_sites: Vec<CallSite>,
    pub processes: Vec<ProcessShare>,
    pub files: Vec<String>,
    /// The patterns of other rules that lie within this one, and that its fix removes too.
    pub parts: Vec<Part>,
}

impl Candidate {
    /// In all of its forms.
    pub fn all_occurrences(&self) -> u64 {
        let others = self.other_forms.iter().map(|form| form.occurrences);
        others.fold(self.occurrences, u64::saturating_add)
    }

    /// The larger of its savings or, if it promises none, the time that it takes. Candidates are
    /// ranked by this.
    pub fn at_stake_ns(&self) -> u64 {
        let spent_ns = self.time_spent_ns.max(self.wall_spent_ns.unwrap_or(0));
        self.time_saved_ns
            .max(self.wall_saved_ns)
            .unwrap_or(spent_ns)
    }
}

/// One of the sequences of calls that a pattern occurs as.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Form {
    pub sequence: Vec<String>,
    pub occurrences: u64,
}

/// Those of a candidate's calls that also fit another rule.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub rule: String,
    pub calls: u64,
    /// CPU time.
    pub time_spent_ns: u64,
}

/// Source code that compiles as it stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snippet {
    pub language: String,
    pub code: String,
}

/// Whether a candidate's fix is worth making.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// It promises to save a real share of the time.
    Pays,
    /// Too little time is at stake.
    Negligible,
    /// Nothing known here is faster.
    NoGain,
    /// It takes a real share of the time, but the trace supports no promise.
    #[default]
    Unknown,
}

impl Verdict {
    /// Enough time is at stake for a brief report to show the candidate.
    pub fn is_worth_showing(self) -> bool {
        matches!(self, Self::Pays | Self::Unknown)
    }
}

/// A place in the program that makes a candidate's calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallSite {
    /// The innermost frame of the program's own code.
    #[serde(flatten)]
    pub frame: Frame,
    /// Of the candidate's calls, from 0 to 1, as sampled.
    pub share: f64,
    /// Outwards from the site, on its heaviest stack.
    pub callers: Vec<Frame>,
    /// The whole of that stack, from the frame that entered the kernel outwards.
    pub stack: Vec<Arc<Frame>>,
}

/// How many of a candidate's calls one process made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessShare {
    pub pid: Option<u32>,
    pub comm: String,
    pub calls: u64,
}
