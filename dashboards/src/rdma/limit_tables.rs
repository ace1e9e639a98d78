//! Tables of limits and pauses.

use cordon_model::rdma::function::FunctionRow;
use cordon_model::rdma::limit::{Enforce, Enforcement, Limit, LimitRow, Pause};
use cordon_model::rdma::{JobId, JobKind};

use super::job_cells;
use crate::core::table::Align::{Left, Right};
use crate::core::table::{ALL_ROWS, TextTable, join};
use crate::core::units::{bit_rate, known, scaled, size, time};

pub const GUARANTEE_MISSED: &str = "a limit above holds it to less than its guarantee";

/// All that a limit says, but for its cgroup.
pub fn terms(limit: &Limit) -> String {
    let mut parts = vec![rate(limit), other_terms(limit, None)];
    if limit.enforce != Enforce::Pace {
        parts.push(format!("{:?}", limit.enforce).to_lowercase());
    }
    join(parts, ", ")
}

fn rate(limit: &Limit) -> String {
    limit.bytes_per_second.map_or("max".into(), bit_rate)
}

/// What a limit in force says beside its rate, with the delay that `auto` has come to.
pub fn present_terms(row: &LimitRow) -> String {
    other_terms(&row.limit, row.auto_delay_ns)
}

/// What it says beside its rate and how it is enforced.
fn other_terms(limit: &Limit, auto_delay_ns: Option<u64>) -> String {
    let mut parts = Vec::new();
    if let Some(rate) = limit.min_bytes_per_second {
        parts.push(format!("{} guaranteed", bit_rate(rate)));
    }
    if let Some(rate) = limit.per_process_bytes_per_second {
        parts.push(format!("{} per process", bit_rate(rate)));
    }
    if let Some(rate) = limit.messages_per_second {
        parts.push(format!("{} messages/s", scaled(rate, "")));
    }
    if let Some(weight) = limit.weight {
        parts.push(format!("weight {weight}"));
    }
    if let Some(burst) = limit.burst_bytes {
        parts.push(format!("burst {}", size(burst)));
    }
    if let Some(delay) = limit.send_delay_ns {
        parts.push(format!("delay {}", time(delay)));
    }
    if limit.auto_send_delay {
        parts.push(match (auto_delay_ns, limit.enforce) {
            (None, _) => "delay auto".into(),
            (Some(0), _) => "delay auto (none now)".into(),
            (Some(delay), Enforce::Observe) => format!("delay auto (would try {})", time(delay)),
            (Some(delay), _) => format!("delay auto (now {})", time(delay)),
        });
    }
    if let Some(device) = &limit.device {
        parts.push(format!("on {device}"));
    }
    if let Some(function) = &limit.function {
        parts.push(format!("function {function}"));
    }
    if let Some(user) = &limit.user {
        parts.push(format!("user {user}"));
    }
    parts.join(", ")
}

/// The rate that each function has, or why it has none.
pub fn function_rates(row: &LimitRow) -> String {
    // A limit that fails for one of these reasons has given it already.
    let is_news = |function: &&FunctionRow| function.is_held() || function.reason != row.reason;
    let functions = row.functions.iter().filter(is_news);
    join(functions.map(function_rate).collect::<Vec<_>>(), "; ")
}

fn function_rate(row: &FunctionRow) -> String {
    let (Some(function), Some(rate)) = (&row.function, row.bytes_per_second) else {
        let reason = row.reason.as_deref().unwrap_or_default();
        return format!("not in hardware: {reason}");
    };
    let device = row.device.as_deref().unwrap_or("unmetered");
    let mut text = format!("{function} ({device}) at {}", bit_rate(rate as f64));
    if row.earlier_bytes_per_second == Some(rate) {
        text += ", as it was found";
    }
    text
}

pub fn level_names(levels: &[Enforcement]) -> String {
    levels
        .iter()
        .map(|level| level.name())
        .collect::<Vec<_>>()
        .join("+")
}

pub fn rules(limits: &[Limit]) -> TextTable {
    let columns = [("cgroup", Left), ("limit", Left), ("from", Left)];
    TextTable::of("Limits", columns, limits, ALL_ROWS, |limit| {
        [limit.cgroup.clone(), terms(limit), limit.origin.clone()]
    })
}

pub fn in_force(rows: &[LimitRow], most_rows: usize) -> TextTable {
    let columns = [
        ("cgroup", Left),
        ("rate", Right),
        ("used", Right),
        ("throttled", Right),
        ("enforcement", Left),
        ("notes", Left),
    ];
    TextTable::of("Limits", columns, rows, most_rows, |row| {
        let mut notes = vec![present_terms(row)];
        if row.guarantee_met == Some(false) {
            notes.push(GUARANTEE_MISSED.into());
        }
        if let Some(bytes) = row.would_hold_bytes {
            notes.push(format!("would have held {}", size(bytes)));
        }
        if let Some(reason) = &row.reason {
            notes.push(reason.clone());
        }
        notes.push(function_rates(row));
        [
            row.limit.cgroup.clone(),
            rate(&row.limit),
            known(row.used_bytes_per_second, bit_rate),
            time(row.throttled_ns),
            level_names(&row.enforced_by),
            join(notes, "; "),
        ]
    })
}

pub fn pauses(rows: &[Pause]) -> TextTable {
    let columns = [
        ("job", Left),
        ("cgroup", Left),
        ("ends", Left),
        ("held by", Left),
    ];
    let table = TextTable::of("Paused", columns, rows, ALL_ROWS, |pause| {
        let ends = match pause.remaining_ns {
            Some(left_ns) => format!("in {}", time(left_ns)),
            None => "when resumed".into(),
        };
        let mut held_by = if pause.enforced_by.is_empty() {
            "no sender yet".into()
        } else {
            level_names(&pause.enforced_by)
        };
        if let Some(reason) = &pause.reason {
            held_by += &format!(": {reason}");
        }
        let job = JobId::of(&pause.cgroup);
        let label = match job.kind {
            JobKind::Cgroup => String::new(),
            _ => job_cells::label(&job),
        };
        [label, pause.cgroup.clone(), ends, held_by]
    });
    table.without_empty_columns()
}
