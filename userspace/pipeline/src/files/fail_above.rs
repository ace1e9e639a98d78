//! `diff --fail-above`: whether a figure grew by more than it may.
//!
//! A test that cannot fail must not pass. So a figure that either trace lacks, or has only in part,
//! gets an outcome of its own, with the reason.

use std::str::FromStr;

use cordon_model::syscalls::diff::{
    BeforeAfter, Diff, FigureUnit, PerRequest, ThresholdCheck, ThresholdOutcome,
};
use cordon_model::{Snapshot, Syscall, printable};

use super::incompleteness;
use crate::Filter;

const PERCENT: f64 = 100.0;
/// Of a percent. Division leaves errors below this, and growth by just what is allowed must pass.
const ROUNDING: f64 = 1e-9;

/// A figure, and how much it may grow. It is written as `calls=20%`.
#[derive(Clone, Debug, PartialEq)]
pub struct Threshold {
    figure: GatedFigure,
    allowed_percent: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum GatedFigure {
    Calls,
    Errors,
    Cpu,
    /// The run's length, and not the sum over its threads.
    Wall,
    /// How often one system call was made.
    CallsOf(Syscall),
}

const NAMED_FIGURES: [GatedFigure; 4] = [
    GatedFigure::Calls,
    GatedFigure::Errors,
    GatedFigure::Cpu,
    GatedFigure::Wall,
];

impl FromStr for Threshold {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((name, growth)) = text.split_once('=') else {
            return Err("give a figure and how much it may grow, as in calls=20%".into());
        };
        let name = name.trim().to_lowercase();
        let named = NAMED_FIGURES.into_iter().find(|known| known.name() == name);
        let Some(figure) = named.or(Syscall::named(&name).map(GatedFigure::CallsOf)) else {
            return Err(format!(
                "there is no figure `{}`; use calls, errors, cpu, wall or a system call's name",
                printable(&name)
            ));
        };

        // A bare 20 might mean 20 calls, and a bare 0.2 a fifth.
        let growth = growth.trim();
        let number = growth
            .strip_suffix('%')
            .or((growth == "0").then_some(growth));
        match number.and_then(|number| number.trim().parse::<f64>().ok()) {
            Some(allowed_percent) if allowed_percent.is_finite() && allowed_percent >= 0.0 => {
                Ok(Self {
                    figure,
                    allowed_percent,
                })
            }
            _ => Err(format!("give a percentage from 0 up, as in {name}=20%")),
        }
    }
}

impl Threshold {
    /// `diff` compares these runs, which were analysed with this filter.
    pub(super) fn check(
        &self,
        diff: &Diff,
        runs: BeforeAfter<&ComparedRun>,
        filter: &Filter,
    ) -> ThresholdCheck {
        let totals = self.figure.totals(diff);
        let mut values = totals.map(|total| total.map(|total| total as f64));
        if let Some(PerRequest { requests, .. }) = &diff.per_request {
            values.before = values.before.map(|total| total / requests.before as f64);
            values.after = values.after.map(|total| total / requests.after as f64);
        }

        let mut change_percent = None;
        let mut is_exceeded = false;
        if let (Some(before), Some(after)) = (values.before, values.after) {
            if after == before {
                change_percent = Some(0.0);
            } else if before > 0.0 {
                change_percent = Some(PERCENT * (after - before) / before);
            }
            // Any growth from nothing is more than any percentage.
            is_exceeded =
                change_percent.is_none_or(|grown| grown > self.allowed_percent + ROUNDING);
        }

        let mut reason = self.figure.obstacle(totals, filter);
        reason = reason.or(flaw("BEFORE", runs.before, filter));
        // What is missing from AFTER could only add to its totals.
        if !is_exceeded || diff.per_request.is_some() {
            reason = reason.or(flaw("AFTER", runs.after, filter));
        }
        ThresholdCheck {
            figure: self.figure.name(),
            unit: self.figure.unit(),
            per_request: diff.per_request.is_some(),
            values,
            change_percent,
            allowed_percent: self.allowed_percent,
            outcome: match reason {
                Some(_) => ThresholdOutcome::Unknown,
                None if is_exceeded => ThresholdOutcome::Failed,
                None => ThresholdOutcome::Passed,
            },
            reason,
        }
    }
}

impl GatedFigure {
    fn name(self) -> String {
        match self {
            Self::Calls => "calls".into(),
            Self::Errors => "errors".into(),
            Self::Cpu => "cpu".into(),
            Self::Wall => "wall".into(),
            Self::CallsOf(syscall) => syscall.name().into(),
        }
    }

    fn unit(self) -> FigureUnit {
        match self {
            Self::Cpu | Self::Wall => FigureUnit::Nanoseconds,
            Self::Calls | Self::Errors | Self::CallsOf(_) => FigureUnit::Calls,
        }
    }

    fn totals(self, diff: &Diff) -> BeforeAfter<Option<u64>> {
        match self {
            Self::Calls => diff.calls.map(Some),
            Self::Errors => diff.errors,
            Self::Cpu => diff.cpu_ns,
            Self::Wall => diff.run_ns,
            Self::CallsOf(syscall) => {
                let row = diff.syscalls.iter().find(|row| row.name == syscall.name());
                row.map(|row| row.count).unwrap_or_default().map(Some)
            }
        }
    }

    /// Why the two runs cannot be compared by this figure, however whole they are.
    fn obstacle(self, totals: BeforeAfter<Option<u64>>, filter: &Filter) -> Option<String> {
        if let Self::CallsOf(syscall) = self
            && !filter.has_call(syscall)
        {
            return Some("--call leaves it out".into());
        }
        if self == Self::Cpu && filter.needs_single_calls() {
            return Some("CPU time is known only for a whole run of the whole target".into());
        }
        let lacking = match (totals.before, totals.after) {
            (None, None) => "both traces lack",
            (None, Some(_)) => "BEFORE lacks",
            (Some(_), None) => "AFTER lacks",
            (Some(_), Some(_)) => return None,
        };
        let what = match self {
            Self::Cpu => "CPU time, which needs `cordon record` without --counts",
            Self::Wall => "the run's length, which needs `cordon record` without --counts",
            _ => "errors, which --counts does not keep",
        };
        Some(format!("{lacking} {what}"))
    }
}

/// One of the two traces.
pub(super) struct ComparedRun {
    pub snapshot: Snapshot,
    /// Before any filter.
    pub has_calls: bool,
}

/// Why the run's figures may be too low.
fn flaw(side: &str, compared: &ComparedRun, filter: &Filter) -> Option<String> {
    let run = &compared.snapshot;
    // That a call was never made is a result. That a process made none is more likely a typing
    // error.
    let has_calls = !run.syscalls.calls.is_empty()
        || run.cost.syscall_cpu_ns.is_some()
        || compared.has_calls && !filter.needs_single_calls();
    if let Some(words) = incompleteness(run) {
        Some(format!("{side} {words}"))
    } else if has_calls {
        None
    } else if filter.needs_single_calls() {
        Some(format!("no call of {side} passes the filters"))
    } else {
        Some(format!("{side} has no calls"))
    }
}
