//! The last line of a check's report: what was found, and how the program ended.
//!
//! Only a program that finished by itself, and with success, earns "No violations." One that crashed
//! or still runs may have had its bug ahead of it, or be stuck in it.

use cordon_model::invariants::{
    BlockedThread, Confidence, Summary, TargetEnding, was_checked, was_checked_enough,
};
use cordon_model::{ExitStatus, Snapshot};

pub(super) fn verdict(snapshot: &Snapshot) -> String {
    let summary = &snapshot.invariants;
    let ending = summary.ending.filter(|ending| !ending.is_clean());
    let confirmed = summary.count(Confidence::Confirmed);
    let possible = summary.count(Confidence::Possible);
    let is_partial = !summary.unchecked.is_empty()
        || !summary.rule_errors.is_empty()
        || snapshot.lost_events > 0;

    let mut line = if confirmed + possible > 0 {
        format!("Violations: {confirmed} confirmed, {possible} possible")
    } else if !was_checked(&snapshot.probes) {
        "Nothing was checked".into()
    } else if !was_checked_enough(&snapshot.probes) {
        "No hang was found, but no lock was checked".into()
    } else {
        let none = match ending {
            Some(_) => "No violation was found",
            None => "No violations",
        };
        let scope = if is_partial {
            " in the part that was checked"
        } else {
            ""
        };
        format!("{none}{scope}")
    };
    if summary.suppressed_violations > 0 {
        line += &format!("; {} suppressed", summary.suppressed_violations);
    }
    if let Some(ending) = ending {
        line += &format!(". The program {}", describe(ending, summary));
    }
    line + ".\n"
}

/// Completes "The program".
fn describe(ending: TargetEnding, summary: &Summary) -> String {
    let waiters = match summary.blocked.iter().filter(waits_for_a_lock).count() {
        0 => String::new(),
        1 => ", and 1 thread has been waiting for a lock".into(),
        count => format!(", and {count} threads have been waiting for a lock"),
    };
    let how = match ending.status {
        None if ending.still_runs => return format!("still runs{waiters}"),
        None => "has ended, and cordon did not see how".into(),
        Some(status) if status.is_crash() => format!("crashed, and was {status}"),
        Some(status @ ExitStatus::Killed { .. }) => format!("was {status}"),
        Some(ExitStatus::SUCCESS) if ending.was_interrupted && !ending.still_runs => {
            "exited with status 0, but the run was interrupted".into()
        }
        Some(ExitStatus::Exited { code }) => format!("exited with status {code}"),
    };
    if ending.still_runs {
        format!("{how}, but some of its processes still run{waiters}")
    } else {
        how
    }
}

/// Not every lock records its holder.
fn waits_for_a_lock(row: &&BlockedThread) -> bool {
    let class = &row.object.class;
    let is_lock = ["lock", "mutex"].iter().any(|word| class.ends_with(word));
    !row.has_ended && (is_lock || row.waits_for_a_holder())
}
