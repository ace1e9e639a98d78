//! Tells whether a Python program has a handler of its own for SIGINT.
//!
//! The interpreter always catches that signal, to raise `KeyboardInterrupt`. That is a way to kill a
//! hung program, and not one in which it expects to go on. The program's handlers are in a table that
//! has no symbol, so the table is found by its shape.

use super::heap::{PythonHeap, WORD};
use crate::core::symbols::python::LoadedInterpreter;
use crate::invariants::waits::handlers::bit_of;
use crate::invariants::waits::view::ProcessView;

/// Its bit in [`ProcessView::handled_signals`].
pub const INTERRUPT: u64 = bit_of(libc::SIGINT);

/// For each signal from 0 on, the table has a flag and a handler.
const ENTRY_WORDS: usize = 2;
const ENTRIES: usize = 65;
/// From 3.12 on, it is near the start of `_PyRuntime`.
const RUNTIME_BYTES_SEARCHED: u64 = 4 << 10;
const MOST_BYTES_SEARCHED: u64 = 2 << 20;

/// Where one process has the table.
#[derive(Default)]
pub struct SignalTable {
    has_searched: bool,
    address: Option<u64>,
}

impl SignalTable {
    /// Leaves SIGINT among the handled signals only if the program is known to handle it.
    pub fn clear_default(
        &mut self,
        process: &mut ProcessView,
        heap: &mut PythonHeap,
        interpreter: &LoadedInterpreter,
    ) {
        let matters = process.threads.iter().any(|it| it.is_open_to_handlers);
        if !matters || process.handled_signals & INTERRUPT == 0 {
            return;
        }
        if !std::mem::replace(&mut self.has_searched, true) {
            self.address = search(heap, interpreter);
        }
        let offset = (libc::SIGINT as u64 * ENTRY_WORDS as u64 + 1) * WORD;
        let handler = heap.word(self.address.unwrap_or(0), offset);
        if handler == 0 || &*heap.class_name(handler) == "builtin_function_or_method" {
            process.handled_signals &= !INTERRUPT;
        }
    }
}

fn search(heap: &mut PythonHeap, interpreter: &LoadedInterpreter) -> Option<u64> {
    let (start, size) = match heap.layout.minor {
        12.. => (interpreter.runtime.start, RUNTIME_BYTES_SEARCHED),
        _ => {
            let bss = &interpreter.bss;
            (bss.start & !(WORD - 1), bss.end.wrapping_sub(bss.start))
        }
    };
    let end = start.saturating_add(size.min(MOST_BYTES_SEARCHED));
    let mut address = start;
    while address < end {
        // A page that was never touched ends a run of words.
        let words = heap.afresh()?.words(address, (end - address) / WORD);
        let mut tables = words.windows(ENTRIES * ENTRY_WORDS);
        if let Some(index) = tables.position(is_table) {
            return Some(address + index as u64 * WORD);
        }
        let unread = address + words.len() as u64 * WORD;
        address = (unread | (procfs::page_size() - 1)).checked_add(1)?;
    }
    None
}

/// There is no signal 0, every other has a handler, and two can have none but the default.
fn is_table(words: &[u64]) -> bool {
    let handler = |signal: usize| words[signal * ENTRY_WORDS + 1];
    let is_entry = |signal: usize| words[signal * ENTRY_WORDS] <= 1 && handler(signal) != 0;
    words[..ENTRY_WORDS] == [0, 0]
        && (1..ENTRIES).all(is_entry)
        && handler(libc::SIGKILL as usize) == handler(libc::SIGSTOP as usize)
}
