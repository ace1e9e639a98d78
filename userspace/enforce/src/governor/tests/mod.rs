//! The governor's decisions, on a fake host and in simulated time. The pacers and the controller
//! are the real ones.

mod delays;
mod fake_host;
mod pacers;
mod pauses;
mod rig;
mod strict;
