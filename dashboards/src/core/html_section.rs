//! What a job gives the HTML report. The page escapes all of it.

use serde::Serialize;

use crate::core::table::TextTable;

/// The most rows of a table on the page. Nobody reads further, and more would slow a browser.
pub const TABLE_ROWS: usize = 2000;

/// Blocks under a heading, with an entry in the contents.
#[derive(Serialize)]
pub struct HtmlSection {
    pub id: &'static str,
    pub title: &'static str,
    /// A sentence for the top of the page.
    pub answer: Option<String>,
    pub blocks: Vec<HtmlBlock>,
}

/// One part of a section.
#[derive(Serialize)]
pub enum HtmlBlock {
    /// A paragraph. What is between backticks is shown as code.
    Prose(String),
    Table(TextTable),
    Fault(FaultCard),
}

impl HtmlBlock {
    /// The table without its empty columns, or `None` if it has no rows.
    pub fn table(table: TextTable) -> Option<Self> {
        (!table.is_empty()).then(|| Self::Table(table.without_empty_columns()))
    }
}

/// Something that is wrong with the program, and where it happened.
#[derive(Serialize)]
pub struct FaultCard {
    /// `confirmed` or `possible`, which gives it its colour.
    pub class: &'static str,
    pub headline: String,
    pub remark: Option<String>,
    pub stacks: Vec<StackText>,
}

/// A stack as lines of text, innermost first.
#[derive(Serialize)]
pub struct StackText {
    pub label: String,
    pub frames: Vec<String>,
}
