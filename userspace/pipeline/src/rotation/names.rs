//! The names of the rotating recordings.

use std::path::Path;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// Below the state folder.
pub const FOLDER_NAME: &str = "recordings";
pub const NAME_ENDING: &str = ".cordon";
/// In UTC, so that names sort by time, and with no colon, which `scp` and `tar` take for a host's.
const TIME_FORM: &str = "%Y-%m-%dT%H-%M-%S%.3fZ";

pub fn time_in_name(moment: Timestamp) -> String {
    moment.strftime(TIME_FORM).to_string()
}

pub fn name_for(start: Timestamp) -> String {
    time_in_name(start) + NAME_ENDING
}

/// `None` unless the name is exactly one that the daemon gives.
pub fn start_in_name(path: &Path) -> Option<Timestamp> {
    let name = path.file_name()?.to_str()?;
    let time = DateTime::strptime(TIME_FORM, name.strip_suffix(NAME_ENDING)?).ok()?;
    let start = Offset::UTC.to_timestamp(time).ok()?;
    (name_for(start) == name).then_some(start)
}
