//! A snapshot as a document.

use cordon_model::{Snapshot, printable};

use crate::DASHBOARDS;
use crate::core::report;
pub use crate::core::report::Detail;
use crate::core::time_of_day::period_of;
use crate::core::units::time;
pub use crate::syscalls::dot::dot;
pub use crate::syscalls::folded::{StackWeight, folded};
pub use crate::syscalls::pprof::write_pprof;

pub fn text(snapshot: &Snapshot, detail: Detail) -> String {
    let mut headline = headline(snapshot);
    if let Some(period) = period_of(snapshot) {
        headline += &format!(", {period}");
    }
    report::text(&headline, snapshot, detail, DASHBOARDS)
}

/// One page that needs no other file and no network.
pub fn html(snapshot: &Snapshot) -> String {
    crate::syscalls::html::page(&headline(snapshot), snapshot, DASHBOARDS)
}

pub fn json(snapshot: &Snapshot) -> String {
    serde_json::to_string_pretty(snapshot).expect("a snapshot has only string keys") + "\n"
}

fn headline(snapshot: &Snapshot) -> String {
    let target = printable(&snapshot.target);
    match (snapshot.syscalls.total_calls(), snapshot.duration_ns) {
        (0, 0) => format!("{target}: no calls"),
        (0, duration_ns) => format!("{target}: {}", time(duration_ns)),
        (calls, 0) => format!("{target}: {calls} system calls"),
        (calls, duration_ns) => format!("{target}: {calls} system calls in {}", time(duration_ns)),
    }
}
