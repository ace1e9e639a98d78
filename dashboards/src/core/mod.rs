//! What all jobs share.

pub mod dashboard;
pub mod html_section;
pub mod metrics;
pub mod monitor;
pub mod perfetto;
pub mod report;
pub mod table;
pub mod time_of_day;
pub mod units;
