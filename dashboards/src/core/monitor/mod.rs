//! The monitor's engine, which knows no job.
//!
//! `terminal` runs the loop. In each turn `feed` may bring a new snapshot into the `state`, `keys`
//! applies the user's input to that state, and `screen` draws it. Neither of the last two does any
//! I/O, so tests drive them with no terminal.
//!
//! Jobs supply the content. A `view` is a tab with one or more lists, and each list is a function
//! from the snapshot to a `data_table`, which is called again for every frame. Each row of the
//! table stands for an `entity`, which says what identifies the row from one snapshot to the next,
//! what its details are, and where Enter leads from it.

pub mod alert;
mod bars;
pub mod data_table;
pub mod entity;
pub mod feed;
mod grid;
pub mod history;
mod keys;
pub mod panel;
mod replay_cache;
mod replay_feed;
pub mod screen;
pub mod state;
pub mod style;
pub mod terminal;
pub mod view;
mod widths;
