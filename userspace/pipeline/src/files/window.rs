//! `--from` and `--to` as they were typed, and the moments that they name.

use std::ops::Range;

use cordon_analysis::TimeRange;
use cordon_model::NS_PER_SECOND;
use jiff::civil::Time;
use jiff::tz::TimeZone;

use super::time_map::{moment, unix_ns};
use crate::user_time::occurrences;
use crate::{BadInput, UserTime};

/// A running daemon's recordings end a little before now, which must not make "now" yesterday.
const LAG_NS: u64 = 5 * NS_PER_SECOND;
/// `14:05` may well mean a recording that began at 14:05:20.
const MINUTE_NS: u64 = 60 * NS_PER_SECOND;
const HALF_DAY_NS: u64 = 12 * 3600 * NS_PER_SECOND;
const WRONG_ORDER: &str = "--to must be later than --from";

/// The time that the user asks about. The default is all of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeWindow {
    pub from: Option<UserTime>,
    pub to: Option<UserTime>,
}

impl TimeWindow {
    pub fn is_whole(&self) -> bool {
        *self == Self::default()
    }

    /// Whether an end needs the recordings' extent to say which day it is on.
    pub(super) fn lacks_date(&self) -> bool {
        let mut ends = self.from.iter().chain(&self.to);
        ends.any(|end| matches!(end, UserTime::TimeOfDay(_)))
    }

    /// Whether it is only a time of day to begin at, which did not occur in the recordings.
    pub(super) fn never_begins(&self, moments: TimeRange, first_ns: u64) -> bool {
        let is_early = |from: u64| from.saturating_add(MINUTE_NS) < first_ns;
        self.to.is_none() && self.lacks_date() && moments.from_ns.is_some_and(is_early)
    }

    /// The ends as times since the start. `None` if one is a time of day.
    pub(super) fn offsets(&self) -> Option<TimeRange> {
        let offset = |end| match end {
            None => Some(None),
            Some(UserTime::Duration(time)) => {
                Some(Some(time.as_nanos().try_into().unwrap_or(u64::MAX)))
            }
            Some(_) => None,
        };
        Some(TimeRange {
            from_ns: offset(self.from)?,
            to_ns: offset(self.to)?,
        })
    }

    /// The ends as Unix times, for recordings that cover `extent`.
    pub(super) fn moments(
        &self,
        extent: &Range<u64>,
        zone: &TimeZone,
    ) -> Result<TimeRange, BadInput> {
        let alone = |end| match end {
            UserTime::Duration(time) => {
                let offset_ns = time.as_nanos().try_into().unwrap_or(u64::MAX);
                extent.start.saturating_add(offset_ns)
            }
            UserTime::TimeOfDay(time) => most_recent(time, extent, zone),
            dated => dated
                .looking_back(moment(extent.end), zone)
                .map_or(u64::MAX, unix_ns),
        };
        let (mut from_ns, mut to_ns) = (self.from.map(alone), self.to.map(alone));

        // Beside another end, a time of day is the nearest on its own side of that.
        match (self.from.zip(from_ns), self.to.zip(to_ns)) {
            (Some((_, from)), Some((UserTime::TimeOfDay(time), _))) => {
                to_ns = Some(end_after(from, time, extent, zone)?);
            }
            (Some((UserTime::TimeOfDay(time), _)), Some((_, to))) => {
                from_ns = around(time, to, zone).rfind(|&last| last < to).or(from_ns);
            }
            _ => {}
        }
        in_order(TimeRange { from_ns, to_ns })
    }
}

pub(super) fn in_order(range: TimeRange) -> Result<TimeRange, BadInput> {
    if range
        .to_ns
        .is_some_and(|to| to <= range.from_ns.unwrap_or(0))
    {
        return Err(BadInput(WRONG_ORDER.into()));
    }
    Ok(range)
}

/// The first occurrence after `from_ns`.
fn end_after(
    from_ns: u64,
    time: Time,
    extent: &Range<u64>,
    zone: &TimeZone,
) -> Result<u64, BadInput> {
    let is_same_day = time > zone.to_datetime(moment(from_ns)).time();
    // Most of a day that runs past midnight and past the recordings may be two ends in the wrong order.
    let is_meant = |&to: &u64| is_same_day || to - from_ns <= HALF_DAY_NS || to <= extent.end;
    let next = around(time, from_ns, zone).find(|&next| next > from_ns);
    next.filter(is_meant).ok_or_else(|| {
        BadInput(format!(
            "{WRONG_ORDER}; give it a date to mean the next day"
        ))
    })
}

fn around(time: Time, near_ns: u64, zone: &TimeZone) -> impl DoubleEndedIterator<Item = u64> {
    occurrences(time, moment(near_ns), zone).map(unix_ns)
}

/// The last occurrence within the extent, or else the nearest to it.
fn most_recent(time: Time, extent: &Range<u64>, zone: &TimeZone) -> u64 {
    let end_ns = extent.end.saturating_add(LAG_NS);
    let distance = |ns: &u64| {
        extent
            .start
            .saturating_sub(*ns)
            .max(ns.saturating_sub(end_ns))
    };
    let latest_first = around(time, extent.end, zone).rev();
    latest_first.min_by_key(distance).unwrap_or(end_ns)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The days and times that the ends name, among recordings of January 2026.
    fn ends(first: &str, last: &str, from: &str, to: &str) -> String {
        let unix = |text| unix_ns(format!("2026-01-{text}Z").parse().unwrap());
        let window = TimeWindow {
            from: from.parse().ok(),
            to: to.parse().ok(),
        };
        let text = |end: Option<u64>| end.map(|ns| moment(ns).strftime("%dT%R").to_string());
        match window.moments(&(unix(first)..unix(last)), &TimeZone::UTC) {
            Ok(range) => [range.from_ns, range.to_ns]
                .map(|end| text(end).unwrap_or_default())
                .join(".."),
            Err(error) => error.0,
        }
    }

    #[test]
    fn a_time_of_day_is_its_most_recent_occurrence_within_the_recordings() {
        let of_days = |from, to| ends("05T12:00", "08T09:00", from, to);
        assert_eq!(of_days("03:10", ""), "08T03:10..");
        assert_eq!(of_days("", "10:00"), "..07T10:00");
        assert_eq!(of_days("23:50", "00:10"), "07T23:50..08T00:10");
        assert_eq!(of_days("08:00", "10:00"), "08T08:00..08T10:00");
        assert_eq!(of_days("2026-01-06 03:00", "03:10"), "06T03:00..06T03:10");
        assert_eq!(of_days("23:00", "2026-01-06"), "05T23:00..06T00:00");
        assert_eq!(of_days("1h", "2h"), "05T13:00..05T14:00");
        assert_eq!(of_days("08:00", "22:00"), "08T08:00..08T22:00");
        assert_eq!(of_days("18:00", "08:00"), "07T18:00..08T08:00");
        assert_eq!(
            of_days("08:00", "07:00"),
            "--to must be later than --from; give it a date to mean the next day"
        );
    }

    #[test]
    fn a_time_of_day_outside_short_recordings_is_the_nearest() {
        let of_minutes = |from, to| ends("05T14:00:20", "05T14:10", from, to);
        assert_eq!(of_minutes("14:00", "14:05"), "05T14:00..05T14:05");
        assert_eq!(of_minutes("15:00", ""), "05T15:00..");
        assert_eq!(of_minutes("", "14:30"), "..05T14:30");
    }
}
