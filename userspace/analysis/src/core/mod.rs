//! What every job shares.

pub mod account;
pub mod bounded;
pub mod coverage;
pub mod meter;
mod recent;
pub mod run;
pub mod wall_clock;
