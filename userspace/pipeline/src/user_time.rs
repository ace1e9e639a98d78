//! A time as a user types it.

use std::str::FromStr;
use std::time::Duration;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

const FORMS: &str = "give a duration such as 1.5s or 1d, a time of day such as 14:05 or 14:05:30, \
                     a date such as 2026-03-01, both as in '2026-03-01 14:05', or RFC 3339";

/// What `--from`, `--to` and `--since` take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UserTime {
    /// Each flag says what it counts from.
    Duration(Duration),
    /// In the local zone, on a day that was not given.
    TimeOfDay(Time),
    /// In the local zone. A date alone stands for its midnight.
    Local(DateTime),
    Exact(Timestamp),
}

impl UserTime {
    /// The moment that this names to someone who looks back from `now`: a duration is that long
    /// ago, and a time of day is its most recent occurrence. `None` if it is outside the calendar.
    pub fn looking_back(self, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        match self {
            Self::Duration(length) => now.checked_sub(length).ok(),
            Self::TimeOfDay(time) => occurrences(time, now, zone).rfind(|&moment| moment <= now),
            Self::Local(local) => zone.to_timestamp(local).ok(),
            Self::Exact(moment) => Some(moment),
        }
    }
}

/// When clocks show `time` in the days around `moment`, earliest first. They show it twice on the
/// night that they go back, and may skip it on the night that they go forward.
pub(crate) fn occurrences(
    time: Time,
    moment: Timestamp,
    zone: &TimeZone,
) -> impl DoubleEndedIterator<Item = Timestamp> {
    let today = zone.to_datetime(moment).date();
    let days = (-2..=2).filter_map(move |days: i32| today.checked_add(days.days()).ok());
    days.flat_map(move |day| {
        let local = day.to_datetime(time);
        let readings = zone.to_ambiguous_timestamp(local);
        let both = [readings.earlier(), readings.later()];
        let is_shown = move |moment: &Timestamp| zone.to_datetime(*moment) == local;
        both.into_iter().flatten().filter(is_shown)
    })
}

impl FromStr for UserTime {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words: Vec<_> = text.split_whitespace().collect();
        let text = words.join(" ");
        let after_digits = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let has_digits = after_digits.len() < text.len();
        match after_digits.chars().next() {
            Some('-') if has_digits => dated(&text),
            Some(':') if has_digits => time_of_day(&text).map(Self::TimeOfDay),
            // humantime takes `M` for months and `m` for minutes, so the text is first tried as is.
            _ => humantime::parse_duration(&text)
                .or_else(|_| humantime::parse_duration(&text.to_lowercase()))
                .map(Self::Duration)
                .map_err(|_| FORMS.into()),
        }
    }
}

fn dated(text: &str) -> Result<UserTime, String> {
    let (date, time) = text.split_once([' ', 'T', 't']).unwrap_or((text, "00:00"));
    let date = Date::strptime("%Y-%m-%d", date)
        .ok()
        .filter(|_| date.find('-') == Some("YYYY".len()))
        .ok_or(format!("`{date}` is not a date; give one as 2026-03-01"))?;
    let Some(offset_at) = time.find(['Z', 'z', '+', '-']) else {
        return Ok(UserTime::Local(date.to_datetime(time_of_day(time)?)));
    };
    let (time, offset) = time.split_at(offset_at);
    let time = time_of_day(time.trim_end())?;
    match format!("{date}T{time}{offset}").parse() {
        Ok(moment) => Ok(UserTime::Exact(moment)),
        Err(_) => Err(format!(
            "`{offset}` is not an offset from UTC; give one as Z or +02:00"
        )),
    }
}

fn time_of_day(text: &str) -> Result<Time, String> {
    Time::strptime("%H:%M:%S%.f", text)
        .or_else(|_| Time::strptime("%H:%M", text))
        .map_err(|_| format!("`{text}` is not a time of day; give one from 00:00 to 23:59:59"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Central Europe, whose clocks change on 2026-03-29 and 2026-10-25.
    fn seen_from(now: &str, text: &str) -> String {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let time: UserTime = text.parse().unwrap();
        let moment = time.looking_back(now.parse().unwrap(), &zone);
        moment.unwrap().to_string()
    }

    #[test]
    fn every_form_of_a_time_names_its_moment() {
        for (text, moment) in [
            ("1.5s", "2026-01-10T11:59:58.5Z"),
            ("1D", "2026-01-09T12:00:00Z"),
            ("1h 30m", "2026-01-10T10:30:00Z"),
            ("3:10", "2026-01-10T02:10:00Z"),
            ("13:00", "2026-01-10T12:00:00Z"),
            ("14:05:30", "2026-01-09T13:05:30Z"),
            ("12:05:30.25", "2026-01-10T11:05:30.25Z"),
            ("2026-01-02", "2026-01-01T23:00:00Z"),
            (" 2026-07-02  14:05\r\n", "2026-07-02T12:05:00Z"),
            ("2026-01-02T14:05:30", "2026-01-02T13:05:30Z"),
            ("2026-01-02t14:05:30z", "2026-01-02T14:05:30Z"),
            ("2026-01-02 14:05:30.5 -0500", "2026-01-02T19:05:30.5Z"),
            ("2026-01-02T14:05+05:30", "2026-01-02T08:35:00Z"),
        ] {
            assert_eq!(seen_from("2026-01-10T12:00:00Z", text), moment, "{text}");
        }
    }

    #[test]
    fn a_time_of_day_is_one_that_clocks_showed() {
        let twice = |now| seen_from(now, "02:30");
        assert_eq!(twice("2026-10-25T01:00:00Z"), "2026-10-25T00:30:00Z");
        assert_eq!(twice("2026-10-25T09:00:00Z"), "2026-10-25T01:30:00Z");
        assert_eq!(twice("2026-03-29T09:00:00Z"), "2026-03-28T01:30:00Z");
    }

    #[test]
    fn a_bad_time_is_refused_with_the_part_that_is_wrong() {
        for (text, complaint) in [
            ("", "give a duration"),
            ("1405", "give a duration"),
            ("-1s", "give a duration"),
            ("25:00", "`25:00` is not a time of day"),
            ("3:10pm", "`3:10pm` is not a time of day"),
            ("2026-02-30", "`2026-02-30` is not a date"),
            ("10-01-26", "`10-01-26` is not a date"),
            ("2026-01-02 14", "`14` is not a time of day"),
            ("2026-01-02T14:05+x", "`+x` is not an offset"),
        ] {
            let error = text.parse::<UserTime>().unwrap_err();
            assert!(error.starts_with(complaint), "{text}: {error}");
        }
    }
}
