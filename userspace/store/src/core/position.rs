//! Where a block comes in its recording, which shows a reader what is missing before it.

use super::columns::{ColumnId, ColumnReader, ColumnWriter, Columns};

/// How much was written before a block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BlockPosition {
    pub blocks: u64,
    pub calls: u64,
}

impl BlockPosition {
    pub fn write(self, columns: &mut ColumnWriter) {
        columns.number(ColumnId::Position, self.blocks);
        columns.number(ColumnId::Position, self.calls);
    }

    /// `None` for a block of an older cordon's.
    pub fn read(columns: &Columns) -> Option<Self> {
        let mut columns = ColumnReader::new(columns);
        Some(Self {
            blocks: columns.number(ColumnId::Position)?,
            calls: columns.number(ColumnId::Position)?,
        })
    }

    /// That of the next block, after one with so many calls.
    pub fn advance(&mut self, calls: u64) {
        self.blocks = self.blocks.saturating_add(1);
        self.calls = self.calls.saturating_add(calls);
    }
}
