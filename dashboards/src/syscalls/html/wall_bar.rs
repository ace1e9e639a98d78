//! The breakdown of the wall time that opens the page: one bar, and its legend.

use cordon_model::printable;
use cordon_model::syscalls::Summary;
use serde::Serialize;

use crate::core::units::{nonzero, share, time};
use crate::syscalls::diagnosis::{STARVED, is_starved};
use crate::syscalls::time_tables::idle_remark;

/// The threads' summed time, less their idle waits.
#[derive(Serialize)]
pub struct WallBar {
    total: String,
    parts: Vec<WallPart>,
    remarks: Vec<String>,
}

#[derive(Serialize)]
struct WallPart {
    name: &'static str,
    /// Gives it its colour.
    class: &'static str,
    time_ns: u64,
    time: String,
    share: String,
}

/// `None` if the trace does not show the threads' times.
pub fn wall_bar(summary: &Summary) -> Option<WallBar> {
    let wall = &summary.wall;
    wall.on_cpu_ns?;
    let active_ns = wall.active_ns();

    let mut parts = Vec::new();
    let mut add = |name, class, time_ns: Option<u64>| {
        if let Some(time_ns) = time_ns {
            parts.push(WallPart {
                name,
                class,
                time_ns,
                time: time(time_ns),
                share: share(time_ns, active_ns),
            });
        }
    };
    if wall.user_ns.is_some() {
        add("The program's code", "user", wall.user_ns);
        add("System calls, on a CPU", "system", wall.system_ns);
        add("Page faults", "faults", wall.page_fault_ns);
    } else {
        add("On a CPU", "user", wall.on_cpu_ns);
    }
    add("Waiting for a CPU", "runnable", wall.runnable_ns);
    add("Blocked", "blocked", wall.held_up_ns());

    let mut remarks = Vec::new();
    if is_starved(wall) {
        remarks.push(format!("It is {STARVED}."));
    }
    if let Some(idle_ns) = nonzero(wall.idle_ns) {
        let why = printable(&idle_remark(summary));
        remarks.push(format!("Not in the bar: {} idle — {why}", time(idle_ns)));
    }
    Some(WallBar {
        total: time(active_ns),
        parts,
        remarks,
    })
}
