//! Tables of violations and contention.

use cordon_model::invariants::{Contention, HoldingPlace, Trace};
use cordon_model::{Frame, Snapshot};

use crate::core::table::Align::{Left, Right};
use crate::core::table::TextTable;
use crate::core::units::{count, known, time};

pub fn contention(snapshot: &Snapshot, most_rows: usize) -> TextTable {
    let columns = [
        ("lock", Left),
        ("in", Left),
        ("waits", Right),
        ("waited", Right),
        ("longest", Right),
        ("mostly held by", Left),
        ("mostly waited for by", Left),
    ];
    let rows = &snapshot.invariants.contention;
    TextTable::of("Most waited-for locks", columns, rows, most_rows, cells).without_empty_columns()
}

fn cells(row: &Contention) -> [String; 7] {
    let owner = if row.in_kernel {
        "kernel".into()
    } else {
        known(row.pid, |pid| format!("pid {pid}"))
    };
    [
        row_name(row),
        owner,
        count(row.waits),
        time(row.wait_ns),
        time(row.longest_wait_ns),
        known(row.holders.first(), |holder| site(&holder.stack)),
        known(row.callers.first(), |caller| site(&caller.frames)),
    ]
}

/// As in "mutex table_lock", or "mutex made in open_table at table.c:40 (12 locks)".
pub fn row_name(row: &Contention) -> String {
    let lock = &row.lock;
    let name = lock.name.as_ref().unwrap_or(&lock.address);
    match row.locks {
        0 | 1 => format!("{} {name}", lock.class),
        locks => format!("{} {name} ({} locks)", lock.class, count(locks)),
    }
}

/// Says for how long a place kept the waiters of a lock waiting.
pub fn holder_label(holder: &HoldingPlace) -> String {
    let total = time(holder.held_ns);
    match holder.holds {
        1 => format!("held for {total} while others waited"),
        holds => format!(
            "held for {total} while others waited ({} holds, the longest {})",
            count(holds),
            time(holder.longest_held_ns)
        ),
    }
}

/// The innermost frame of the program's own, with its file's name and not the whole path.
pub fn site(frames: &[Frame]) -> String {
    known(Trace::own_frames(frames).first(), |frame| {
        frame.shortened().to_string()
    })
}
