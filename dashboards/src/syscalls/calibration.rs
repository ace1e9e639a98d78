//! What `cordon calibrate` measured, for a terminal.

use cordon_model::syscalls::calibration::{Calibration, KernelCopy, Transfer};

use crate::core::report::section;
use crate::core::table::ALL_ROWS;
use crate::core::table::Align::{Left, Right};
use crate::core::table::TextTable;

pub fn calibration_text(costs: &Calibration) -> String {
    let tables = [plain_calls(costs), compound_calls(costs)];
    let blocks: Vec<_> = tables.into_iter().filter_map(section).collect();
    blocks.join("\n")
}

fn ns(time_ns: f64) -> String {
    format!("{time_ns:.0}")
}

fn plain_calls(costs: &Calibration) -> TextTable {
    let each = |name: &str, time_ns| [name.into(), ns(time_ns), String::new()];
    let transfer = |name: &str, cost: Transfer| [name.into(), ns(cost.call_ns), ns(cost.kib_ns)];
    let in_kernel = |name: &str, copy: KernelCopy| [name.into(), String::new(), ns(copy.kib_ns)];
    let rows = [
        each("a call that does nothing", costs.crossing_ns),
        each("added to it by recording", costs.tracer.added_ns),
        each("open", costs.open_ns),
        each("close", costs.close_ns),
        each("stat", costs.stat_ns),
        each("stat of a missing name", costs.miss_ns),
        each("fstat", costs.fstat_ns),
        each("sleeping and waking", costs.wake_ns),
        each("a page fault", costs.page_fault_ns),
        each("a piece through a buffer", costs.buffer_ns),
        each("saved on a datagram by sendmmsg", costs.sendmmsg_gain_ns),
        transfer("read", costs.read),
        transfer("write", costs.write),
        transfer("send by TCP", costs.send),
        transfer(
            "file to file, by read and write",
            costs.copy_file_range.by_loop,
        ),
        in_kernel("file to file, by copy_file_range", costs.copy_file_range),
        transfer("file to socket, by read and write", costs.sendfile.by_loop),
        in_kernel("file to socket, by sendfile", costs.sendfile),
    ];
    let columns = [("", Left), ("each", Right), ("per KiB", Right)];
    TextTable::of("Nanoseconds of CPU", columns, &rows, ALL_ROWS, Clone::clone)
}

fn compound_calls(costs: &Calibration) -> TextTable {
    let columns = [
        ("rule", Left),
        ("back end", Left),
        ("plain", Right),
        ("compound", Right),
        ("pays", Left),
    ];
    let rows = &costs.compounds;
    TextTable::of("Compound calls", columns, rows, ALL_ROWS, |call| {
        let pays = call.gain_ns().map_or("no", |_| "yes");
        [
            call.rule.clone(),
            call.backend.clone(),
            ns(call.plain_ns),
            ns(call.compound_ns),
            pays.into(),
        ]
    })
}
