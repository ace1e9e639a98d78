//! Times of day, in the local zone and in a form that `--from` takes.

use cordon_model::Snapshot;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

const DATE_AND_TIME: &str = "%F %T";

pub fn local(moment: Timestamp) -> ZonedDateTime {
    moment.to_zoned_datetime(TimeZone::system())
}

pub fn moment_text(moment: Timestamp) -> String {
    local(moment).strftime("%F %T %Z").to_string()
}

/// As in "from 2026-03-01 03:10:00 to 03:20:00 CET". It says only once what both ends share.
pub fn period_text(from: Timestamp, to: Timestamp) -> String {
    let (first, last) = (local(from), local(to));
    if first.offset() != last.offset() {
        return format!("from {} to {}", moment_text(from), moment_text(to));
    }
    let end = if first.date() == last.date() {
        last.strftime("%T %Z").to_string()
    } else {
        moment_text(to)
    };
    format!("from {} to {end}", first.strftime(DATE_AND_TIME))
}

/// `None` for a snapshot that has no time of day.
pub fn period_of(snapshot: &Snapshot) -> Option<String> {
    Some(period_text(snapshot.from?, snapshot.to?))
}
