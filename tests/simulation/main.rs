//! Limits at rates and sender counts that no guest reaches: the real controller and the real pacer,
//! in simulated time.

mod congestion;
mod guarantees;
mod hardware;
mod limiters;
mod node;
mod scenarios;
mod status;
mod world;
