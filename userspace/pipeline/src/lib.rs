//! The one path that events take, from a session or a file to a snapshot or a recording.
//!
//! ```text
//! Session --event_loop--> Consumer --+--> Pipeline --> Snapshot
//!                                    +--> Recording
//! recordings, strace logs --files-------> Pipeline --> Snapshot
//! ```
//!
//! A [`Pipeline`] is the analysis with the rules that follow it. Live and recorded events pass
//! through the same one, so a report on a recording says what the monitor would have shown.
//!
//! [`event_loop::run`] is the only loop over a session. What a command does with the events is its
//! [`Consumer`](event_loop::Consumer):
//!
//! - [`record`] writes them and analyses nothing, so as to keep up with a busy target;
//! - [`trace`] records them in memory, and prints them from there;
//! - [`check`] analyses them, and announces violations as they are found;
//! - [`top`] analyses them for one snapshot, or for the monitor;
//! - the [`collector`] analyses them on a thread of its own, and gives snapshots to other threads.

mod background_writer;
pub mod check;
pub mod collector;
mod descendants;
mod error;
pub mod event_loop;
pub mod files;
pub mod history;
mod pipeline;
pub mod record;
mod recording;
mod rotation;
mod sinks;
pub mod top;
pub mod trace;
mod user_time;

pub use background_writer::BackgroundWriter;
pub use cordon_analysis::{Filter, Horizon, JobLedger};
pub use error::BadInput;
pub use pipeline::Pipeline;
pub use recording::Recording;
pub use rotation::{Rotation, time_in_name};
pub use sinks::Sinks;
pub use user_time::UserTime;
