//! From the paths and the window that a user gives, to the files to read and the times in them.
//!
//! Of a folder, the names say which files a window needs. Those are then read once for their times
//! alone, to find where the window lies on the analysis's time line.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::slice;

use cordon_analysis::TimeRange;
use cordon_dashboards::core::time_of_day::{moment_text, period_text};
use cordon_model::{NS_PER_SECOND, printable, time_text};
use jiff::tz::TimeZone;

use super::chain::RecordingChain;
use super::folder::{ListedRecording, list_folder, start_of};
use super::inputs::TraceInput;
use super::time_map::{TimeMap, moment};
use super::window::{TimeWindow, in_order};
use crate::BadInput;
use crate::rotation::start_in_name;

const NAME_PRECISION_NS: u64 = 1_000_000;
/// A monitor's first frame has the sparklines of the minute before.
const SPARKLINE_NS: u64 = 60 * NS_PER_SECOND;
const SHORTEST_GAP_NS: u64 = 100_000_000;
const MOST_GAPS_TOLD: usize = 5;

/// What the files are wanted for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExcerptUse {
    Report,
    Monitor,
    /// The monitor's figures at one moment: the window's start if it has one, or else its end.
    OneFrame,
}

/// The files to read, and the part of them that is wanted.
#[derive(Default)]
pub(super) struct Excerpt {
    pub paths: Vec<PathBuf>,
    /// On the time line of those files.
    pub range: TimeRange,
    /// As Unix times, unless the window is given in offsets into files.
    asked: TimeRange,
    /// The files are meant to follow one another, so time that is missing between them is news.
    pub is_series: bool,
    /// The folder has files before the first of these, or after the last.
    has_earlier: bool,
    has_later: bool,
    skipped: Vec<PathBuf>,
}

impl Excerpt {
    pub fn choose(
        paths: &[PathBuf],
        window: TimeWindow,
        purpose: ExcerptUse,
    ) -> Result<Self, BadInput> {
        if let [folder] = paths
            && folder.is_dir()
        {
            return Self::of_folder(&list_folder(folder)?, window, purpose);
        }
        let mut excerpt = Self {
            is_series: paths.iter().any(|path| start_in_name(path).is_some()),
            ..Self::default()
        };
        for path in paths {
            if path.is_dir() {
                excerpt.add_readable(&list_folder(path)?)?;
            } else {
                excerpt.paths.push(path.clone());
            }
        }
        match window.offsets() {
            Some(offsets) => excerpt.range = in_order(offsets)?,
            None => excerpt.place_in_files(window)?,
        }
        Ok(excerpt)
    }

    fn place_in_files(&mut self, window: TimeWindow) -> Result<(), BadInput> {
        let mut dated = Vec::new();
        for path in self.paths.drain(..) {
            dated.push((time_of_start(&path)?, path));
        }
        dated.sort();
        self.paths.extend(dated.into_iter().map(|(_, path)| path));
        self.is_series = true;

        let times = times_of(&self.paths)?;
        let extent = times
            .extent()
            .ok_or_else(|| no_time_of_day(&self.paths[0]))?;
        self.asked = window.moments(&extent, &TimeZone::system())?;
        if window.never_begins(self.asked, extent.start) || !self.place(&times) {
            return Err(self.outside(&extent));
        }
        Ok(())
    }

    fn of_folder(
        listed: &[ListedRecording],
        window: TimeWindow,
        purpose: ExcerptUse,
    ) -> Result<Self, BadInput> {
        let mut excerpt = Self {
            is_series: true,
            ..Self::default()
        };
        if window.is_whole() {
            excerpt.add_readable(listed)?;
            if excerpt.paths.is_empty() {
                return Err(BadInput(
                    excerpt.skipped_remarks().collect::<Vec<_>>().join("; "),
                ));
            }
            return Ok(excerpt);
        }

        let first_ns = listed[0].started_unix_ns;
        let extent = || Ok::<_, BadInput>(first_ns..end_of(listed)?);
        let known = if window.lacks_date() {
            extent()?
        } else {
            first_ns..first_ns
        };
        excerpt.asked = window.moments(&known, &TimeZone::system())?;

        if window.never_begins(excerpt.asked, first_ns) {
            return Err(excerpt.outside(&known));
        }

        let needed = needed_files(listed, excerpt.asked, purpose);
        excerpt.has_earlier = needed.start > 0;
        excerpt.has_later = needed.end < listed.len();
        excerpt.add_readable(&listed[needed])?;
        if !excerpt.place(&times_of(&excerpt.paths)?) {
            return Err(excerpt.outside(&extent()?));
        }
        Ok(excerpt)
    }

    fn add_readable(&mut self, listed: &[ListedRecording]) -> Result<(), BadInput> {
        for ListedRecording { path, .. } in listed {
            match start_of(path)? {
                Some(_) => self.paths.push(path.clone()),
                None => self.skipped.push(path.clone()),
            }
        }
        Ok(())
    }

    /// Says whether anything was recorded in the window.
    fn place(&mut self, times: &TimeMap) -> bool {
        self.range = TimeRange {
            from_ns: self.asked.from_ns.map(|from| times.place(from)),
            to_ns: self.asked.to_ns.map(|to| times.place(to)),
        };
        !self.line(times).is_empty()
    }

    /// The part of the time line that is both wanted and recorded.
    pub fn line(&self, times: &TimeMap) -> Range<u64> {
        let end_ns = self.range.to_ns.unwrap_or(u64::MAX);
        self.range.from_ns.unwrap_or(0)..end_ns.min(times.length_ns())
    }

    fn outside(&self, extent: &Range<u64>) -> BadInput {
        let asked = match (self.asked.from_ns.map(moment), self.asked.to_ns.map(moment)) {
            (Some(from), Some(to)) => period_text(from, to),
            (Some(from), None) => format!("at {}", moment_text(from)),
            (None, to) => format!("before {}", moment_text(to.unwrap_or_default())),
        };
        let is_in_gap = self
            .asked
            .from_ns
            .is_some_and(|from| extent.contains(&from));
        let gap = if is_in_gap { ", with a gap then" } else { "" };
        let covered = unix_period_text(extent);
        BadInput(format!(
            "nothing was recorded {asked}; the recordings go {covered}{gap}"
        ))
    }

    /// What a reader must know of the time that is missing, once the files have been read.
    pub fn remarks(&self, times: &TimeMap) -> Vec<String> {
        let mut remarks: Vec<_> = self.skipped_remarks().collect();
        let line = self.line(times);
        if self.range.from_ns.is_some() && line.is_empty() {
            remarks.push(past_the_end(times));
        }
        let Some((recorded, extent)) = times.period_of(line).zip(times.extent()) else {
            return remarks;
        };
        if !self.is_series {
            return remarks;
        }

        let wanted =
            self.asked.from_ns.unwrap_or(recorded.start)..self.asked.to_ns.unwrap_or(recorded.end);
        let mut gaps = times.gaps(wanted);
        gaps.retain(|gap| gap.end - gap.start >= SHORTEST_GAP_NS);
        for gap in gaps.iter().take(MOST_GAPS_TOLD) {
            remarks.push(if gap.end <= extent.start && !self.has_earlier {
                format!(
                    "the recordings begin only at {}",
                    moment_text(moment(gap.end))
                )
            } else if gap.start >= extent.end && !self.has_later {
                format!("the recordings end at {}", moment_text(moment(gap.start)))
            } else {
                format!(
                    "a gap of {}: nothing was recorded {}, as when the daemon is down",
                    time_text(gap.end - gap.start),
                    unix_period_text(gap)
                )
            });
        }
        if gaps.len() > MOST_GAPS_TOLD {
            remarks.push(format!("and {} more gaps", gaps.len() - MOST_GAPS_TOLD));
        }
        remarks
    }

    fn skipped_remarks(&self) -> impl Iterator<Item = String> {
        let remark =
            |path: &PathBuf| format!("skipped {}, whose start cannot be read", name_of(path));
        self.skipped.iter().map(remark)
    }
}

/// For an offset that lies beyond what was recorded.
pub(super) fn past_the_end(times: &TimeMap) -> String {
    let length = time_text(times.length_ns());
    let period = times
        .extent()
        .map(|extent| format!(", {}", unix_period_text(&extent)));
    format!(
        "--from is past the end: the input lasts {length}{}",
        period.unwrap_or_default()
    )
}

/// From the file that the window begins in, to the one that it ends in.
fn needed_files(listed: &[ListedRecording], asked: TimeRange, purpose: ExcerptUse) -> Range<usize> {
    let begun_by = |ns: u64| listed.partition_point(|file| file.started_unix_ns <= ns);
    let (lead_ns, last_ns) = match purpose {
        ExcerptUse::Report => (NAME_PRECISION_NS, asked.to_ns),
        ExcerptUse::Monitor => (SPARKLINE_NS, asked.to_ns),
        ExcerptUse::OneFrame => (SPARKLINE_NS, asked.from_ns.or(asked.to_ns)),
    };
    let first = begun_by(asked.from_ns.unwrap_or(0).saturating_sub(lead_ns));
    first.saturating_sub(1)..last_ns.map_or(listed.len(), begun_by).max(1)
}

/// The Unix time at which a folder's recordings end.
fn end_of(listed: &[ListedRecording]) -> Result<u64, BadInput> {
    let last = &listed[listed.len() - 1];
    let mut extent = None;
    if start_of(&last.path)?.is_some() {
        extent = times_of(slice::from_ref(&last.path))?.extent();
    }
    Ok(extent.map_or(last.started_unix_ns, |extent| extent.end))
}

fn times_of(paths: &[PathBuf]) -> Result<TimeMap, BadInput> {
    Ok(RecordingChain::open(paths)?.survey(true)?.0)
}

fn time_of_start(path: &Path) -> Result<u64, BadInput> {
    if path != "-" {
        path.metadata()
            .map_err(|cause| super::unreadable(path, cause.into()))?;
    }
    if path == "-" || !path.is_file() {
        return Err(BadInput(format!(
            "a time of day needs {} to be read twice; save it in a file, or give an offset such as 1.5s",
            name_of(path)
        )));
    }
    if !TraceInput::File(path.into()).is_recording_file() {
        return Err(no_time_of_day(path));
    }
    start_of(path)?
        .filter(|&start| start != 0)
        .ok_or_else(|| no_time_of_day(path))
}

fn no_time_of_day(path: &Path) -> BadInput {
    BadInput(format!(
        "{} does not say when it began; give --from and --to as offsets, such as 1.5s",
        name_of(path)
    ))
}

fn name_of(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

fn unix_period_text(period: &Range<u64>) -> String {
    period_text(moment(period.start), moment(period.end))
}
