//! From files to a snapshot, for `report` and `diff`.

use std::path::PathBuf;
use std::slice;

use cordon_analysis::{Notes, StackDetail};
use cordon_dashboards::core::report::cautions;
use cordon_model::syscalls::calibration::Calibration;
use cordon_model::syscalls::diff::{BeforeAfter, Diff};
use cordon_model::{Event, Snapshot};
use cordon_policies::syscalls::Settings;
use cordon_store::strace::Import;
use cordon_store::{Condition, PartJoiner};

use super::excerpt::{Excerpt, ExcerptUse};
use super::fail_above::ComparedRun;
use super::inputs::{InputKind, TraceInput};
use super::stages::analyse_in_stages;
use super::time_map::{TimeMap, moment};
use super::{Threshold, TimeWindow, read_policies};
use crate::{BadInput, Filter, Horizon, Pipeline};

/// How files are to be analysed.
pub struct Analyser {
    pub rules: Settings,
    pub calibration: Calibration,
    /// Its times are left open, since `window` has other ones in each input.
    pub filter: Filter,
    pub window: TimeWindow,
}

/// What some files add up to.
pub struct AnalysedFiles {
    pub snapshot: Snapshot,
    /// What there is to say about the files themselves. The snapshot's warnings have these too.
    pub remarks: Vec<String>,
}

impl AnalysedFiles {
    pub(super) fn add_remark(&mut self, remark: &str) {
        self.snapshot.warnings.push(remark.into());
        self.remarks.push(remark.into());
    }
}

/// What an output needs beyond what a text report does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OutputNeeds {
    Nothing,
    HeaviestStacks,
    EveryStack,
    /// When each call began.
    Times,
}

/// Is shown each batch of events, with the notes on its calls.
type Inspector<'a> = &'a mut dyn FnMut(&[Event], &Notes);

impl Analyser {
    /// The `[[consolidate]]` tables of these files and folders.
    pub fn read_rules(paths: &[PathBuf]) -> Result<Settings, BadInput> {
        let rules = read_policies(paths).and_then(|files| Settings::read(&files));
        rules.map_err(|error| BadInput(error.to_string()))
    }

    pub(super) fn rule_names(&self) -> Vec<&str> {
        self.rules.rule_names()
    }

    /// Analyses the files as runs that follow one another.
    pub fn analyse(
        &self,
        paths: &[PathBuf],
        needs: OutputNeeds,
    ) -> Result<AnalysedFiles, BadInput> {
        self.analyse_and_inspect(&self.excerpt(paths)?, needs, &mut |_, _| {})
    }

    pub(super) fn excerpt(&self, paths: &[PathBuf]) -> Result<Excerpt, BadInput> {
        Excerpt::choose(paths, self.window, ExcerptUse::Report)
    }

    pub(super) fn filter_for(&self, excerpt: &Excerpt) -> Filter {
        Filter {
            from_ns: excerpt.range.from_ns,
            to_ns: excerpt.range.to_ns,
            ..self.filter.clone()
        }
    }

    pub(super) fn analyse_and_inspect(
        &self,
        excerpt: &Excerpt,
        needs: OutputNeeds,
        inspect: Inspector,
    ) -> Result<AnalysedFiles, BadInput> {
        let filter = self.filter_for(excerpt);
        let mut pipeline = Pipeline::with(
            Horizon::Whole,
            &self.rules,
            self.calibration.clone(),
            filter.clone(),
        );
        pipeline.analysis.set_stack_detail(match needs {
            OutputNeeds::Nothing | OutputNeeds::Times => StackDetail::Nothing,
            OutputNeeds::HeaviestStacks => StackDetail::Heaviest,
            OutputNeeds::EveryStack => StackDetail::Every,
        });
        let mut flaws = InputFlaws::default();
        let mut joiner = PartJoiner::default();
        let mut times = TimeMap::default();
        let mut has_calls = false;
        let mut follow = |events: &[Event], notes: &Notes| {
            for event in events {
                times.observe(event);
            }
            has_calls = has_calls || events.iter().any(is_of_calls);
            inspect(events, notes);
        };
        for input in TraceInput::gather(&excerpt.paths) {
            match read(&input, &filter, &mut joiner, &mut pipeline, &mut follow)? {
                InputKind::Log(import) if needs == OutputNeeds::Times && !import.has_clock => {
                    return Err(BadInput(format!(
                        "{} has no times for a Perfetto trace; run strace with -ttt -T, and \
                         without -c",
                        input.name()
                    )));
                }
                InputKind::Log(import) => flaws.add_log(&input.name(), import),
                InputKind::Recording(condition) => flaws.add_recording(&input.name(), condition),
            }
        }
        // Rules hold back calls that later ones might explain, and none will come.
        pipeline.observe(&Event::Break);

        let mut snapshot = pipeline.snapshot(&[]);
        snapshot.truncated = flaws.truncated;
        snapshot.lost_events = snapshot.lost_events.saturating_add(flaws.lost_calls);
        snapshot.skipped_lines = flaws.skipped_lines;

        if let Some(period) = times.period_of(excerpt.line(&times)) {
            snapshot.from = Some(moment(period.start));
            snapshot.to = Some(moment(period.end));
        }

        let mut remarks = flaws.remarks;
        remarks.extend(excerpt.remarks(&times));
        let is_about_calls = has_calls || !self.filter.selects_all();
        if is_about_calls && !filter.selects_all() && snapshot.syscalls.calls.is_empty() {
            remarks.push("no call passes the filters".into());
        }
        snapshot.warnings.extend_from_slice(&remarks);
        Ok(AnalysedFiles { snapshot, remarks })
    }

    fn analyse_one(&self, excerpt: &Excerpt) -> Result<ComparedRun, BadInput> {
        let mut has_calls = false;
        let mut look_for_calls = |events: &[Event], _: &Notes| {
            has_calls = has_calls || events.iter().any(is_of_calls);
        };
        let files = self.analyse_and_inspect(excerpt, OutputNeeds::Nothing, &mut look_for_calls)?;
        Ok(ComparedRun {
            snapshot: files.snapshot,
            has_calls,
        })
    }

    /// Compares two runs. `requests` overrides the numbers of requests that the traces show.
    pub fn diff(
        &self,
        before: &PathBuf,
        after: &PathBuf,
        requests: Option<BeforeAfter<u64>>,
        thresholds: &[Threshold],
    ) -> Result<Diff, BadInput> {
        let before = self.excerpt(slice::from_ref(before))?;
        let after = self.excerpt(slice::from_ref(after))?;
        let filter = self.filter_for(&after);
        let compared = BeforeAfter {
            before: &self.analyse_one(&before)?,
            after: &self.analyse_one(&after)?,
        };
        let runs = compared.map(|run| &run.snapshot);
        let BeforeAfter { before, after } = runs;
        let mut diff = cordon_analysis::diff(runs, requests);
        for threshold in thresholds {
            let check = threshold.check(&diff, compared, &filter);
            diff.thresholds.push(check);
        }

        for (side, run) in [("before", before), ("after", after)] {
            for caution in cautions(run) {
                diff.warnings.push(format!("{side}: {caution}"));
            }
        }
        if before.cost.run_ns.is_some() != after.cost.run_ns.is_some() {
            diff.warnings.push(
                "cordon timed only one of the runs, so compare their calls and not their times"
                    .into(),
            );
        }
        Ok(diff)
    }
}

fn is_of_calls(event: &Event) -> bool {
    matches!(event, Event::Call(_) | Event::Edges(_) | Event::Totals(_))
}

/// Passes an input's events on, and refuses one that lacks what the filter needs.
fn read(
    input: &TraceInput,
    filter: &Filter,
    joiner: &mut PartJoiner,
    pipeline: &mut Pipeline,
    inspect: Inspector,
) -> Result<InputKind, BadInput> {
    let name = input.name();
    let mut has_totals = false;
    let kind = analyse_in_stages(input, joiner, pipeline, |events, notes| {
        inspect(events, notes);
        let is_total = |event: &Event| matches!(event, Event::Edges(_) | Event::Totals(_));
        has_totals |= events.iter().any(is_total);
    });
    let kind = kind.map_err(|error| BadInput(format!("{name}: {error}")))?;

    if has_totals && filter.needs_single_calls() {
        return Err(BadInput(format!(
            "{name} has only totals, so only --call can filter it"
        )));
    }
    let lacks_times = matches!(&kind, InputKind::Log(import) if !import.has_clock);
    if lacks_times && filter.narrows_time() {
        return Err(BadInput(format!(
            "{name} has no times for --from or --to; run strace with -ttt"
        )));
    }
    Ok(kind)
}

/// What the files lack, or have that could not be read.
#[derive(Default)]
struct InputFlaws {
    truncated: bool,
    lost_calls: u64,
    skipped_lines: u64,
    remarks: Vec<String>,
}

impl InputFlaws {
    fn add_recording(&mut self, name: &str, condition: Condition) {
        if condition.cut {
            self.truncated = true;
            self.remarks.push(format!(
                "{name} is truncated, as by a crash or a full disk; read its {} whole blocks",
                condition.whole_blocks
            ));
        }
        if condition.damaged_blocks > 0 {
            self.truncated = true;
            self.lost_calls = self.lost_calls.saturating_add(condition.lost_calls);
            self.remarks.push(format!(
                "{name} is corrupt; skipped {} damaged blocks",
                condition.damaged_blocks
            ));
        }
        if let Some(warning) = condition.unknown_events_warning(name) {
            self.remarks.push(warning);
        }
    }

    fn add_log(&mut self, name: &str, import: Import) {
        if import.is_summary {
            self.remarks.push(format!(
                "{name} is a -c summary, which gives counts but no edges or files, and no \
                 candidates but call storms; for more, run strace -f without -c"
            ));
        }
        if import.skipped_lines > 0 {
            self.skipped_lines += import.skipped_lines;
            let examples: Vec<_> = import
                .first_skipped
                .iter()
                .map(|line| format!("line {} `{}`", line.number, line.text))
                .collect();
            self.remarks.push(format!(
                "{name}: skipped {} lines that are not strace's, such as {}",
                import.skipped_lines,
                examples.join(", ")
            ));
        }
        if import.cut {
            self.truncated = true;
            self.remarks.push(format!(
                "{name} is truncated in the middle of its last call, which counts with no result"
            ));
        }
    }
}
