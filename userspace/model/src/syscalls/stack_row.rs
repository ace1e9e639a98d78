//! Time by stack, which flame graphs and profiles are made of.

use serde::{Deserialize, Serialize};

use crate::core::frame::Frame;

/// The calls that one program made from one stack. All the rows together add up to the run's time
/// on and off the CPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StackRow {
    pub comm: String,
    /// `None` for the time between calls, which has no stack.
    pub call: Option<String>,
    /// Innermost first. Empty for the calls of which no stack was sampled.
    pub frames: Vec<Frame>,
    pub calls: u64,
    pub on_cpu_ns: u64,
    pub blocked_ns: u64,
    /// The part of `blocked_ns` that held nothing up.
    pub idle_ns: u64,
}

impl StackRow {
    /// The `comm` of calls that were only counted, and of programs that there was no room for.
    pub const UNKNOWN_PROGRAM: &str = "(unknown program)";
}
