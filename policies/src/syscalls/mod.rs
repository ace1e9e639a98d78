//! The consolidation rules, which find calls that fewer or cheaper calls could replace.
//!
//! A rule watches the calls it names. It keeps a [`HeldCall`](context::HeldCall) for each one that
//! may turn out to be part of its pattern, and reports an [`Occurrence`](context::Occurrence) once
//! it is sure. A call can be claimed by only one occurrence, so the savings of different rules add
//! up. The occurrences are summed in `totals`, and `candidate` turns those sums into advice.
//!
//! To add a rule, write a file in `rules/`, and name it in the list in `rules/mod.rs`.

mod candidate;
mod channels;
mod claims;
mod compound;
mod context;
mod custom;
mod dispatch;
mod exchanges;
mod fix;
mod forms;
mod programs;
mod ranking;
mod rule;
mod rule_set;
pub mod rules;
mod runs;
mod savings;
mod settings;
mod socket_calls;
mod timing;
mod totals;
mod verdict;
mod visits;

pub use rule::RuleDefinition;
pub use rule_set::RuleSet;
pub use settings::Settings;

use crate::core::file::TableKind;

pub const TABLES: TableKind = TableKind {
    name: "consolidate",
    validate: |files| Settings::read(files).map(drop),
};
