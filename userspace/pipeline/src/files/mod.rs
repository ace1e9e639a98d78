//! Reads recordings and strace logs, and passes their events through the analysis that a live
//! session has.

mod analyser;
mod chain;
mod excerpt;
mod exports;
mod fail_above;
mod fail_on;
mod folder;
mod inputs;
mod replay;
mod stages;
mod time_map;
mod window;

use std::path::{Path, PathBuf};

use cordon_model::Snapshot;
use cordon_policies::file::{PolicyError, PolicyFile};
use cordon_store::{Condition, PartJoiner, ReadError, SIZE_LIMIT_WARNING, read_recording};

use crate::{BadInput, Horizon, Pipeline};
pub use analyser::{AnalysedFiles, Analyser, OutputNeeds};
use excerpt::Excerpt;
pub use excerpt::ExcerptUse;
pub use exports::ExportedTrace;
pub use fail_above::Threshold;
pub use fail_on::FailOn;
pub(crate) use inputs::open as open_input;
pub use inputs::refuse_overwriting;
pub use replay::Replay;
pub(crate) use time_map::moment;
pub use window::TimeWindow;

/// The policy files that these files and folders hold.
pub fn read_policies(paths: &[PathBuf]) -> Result<Vec<PolicyFile>, PolicyError> {
    let mut files = Vec::new();
    for path in paths {
        files.extend(PolicyFile::read(path)?);
    }
    Ok(files)
}

/// The sum of some recordings, with no filter and the default rules. `warn` hears of events that
/// were skipped.
pub fn sum_recordings(paths: &[PathBuf], warn: fn(&str)) -> Result<Snapshot, BadInput> {
    let mut pipeline = Pipeline::new(Horizon::Whole);
    let mut joiner = PartJoiner::default();
    for path in &Excerpt::choose(paths, TimeWindow::default(), ExcerptUse::Report)?.paths {
        let condition = observe_recording(path, &mut joiner, &mut pipeline)
            .map_err(|cause| unreadable(path, cause))?;
        if let Some(warning) = condition.unknown_events_warning(&path.to_string_lossy()) {
            warn(&warning);
        }
    }
    Ok(pipeline.snapshot(&[]))
}

/// How a trace falls short of its run, in words that follow the trace's name.
fn incompleteness(run: &Snapshot) -> Option<String> {
    let mut warnings = run.warnings.iter();
    if run.truncated {
        Some("is truncated or damaged".into())
    } else if warnings.any(|warning| warning.starts_with(SIZE_LIMIT_WARNING)) {
        Some("is truncated at its --max-size".into())
    } else if run.lost_events > 0 {
        Some(format!("lost {} events", run.lost_events))
    } else {
        None
    }
}

fn observe_recording(
    path: &Path,
    joiner: &mut PartJoiner,
    pipeline: &mut Pipeline,
) -> Result<Condition, ReadError> {
    let mut observe = |event| pipeline.observe(&event);
    read_recording(open_input(path)?, |event| joiner.pass(event, &mut observe))
}

fn unreadable(path: &Path, cause: ReadError) -> BadInput {
    BadInput(format!("{}: {cause}", path.display()))
}
