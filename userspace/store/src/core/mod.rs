//! The container that every job's events are recorded in.

pub mod columns;
pub mod frame;
pub mod json;
pub mod position;
pub mod versions;
