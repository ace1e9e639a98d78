//! What `cordon trace` prints that strace does not.

/// Ends the line of a call that was in progress when cordon attached, which counts as no call.
pub const EARLIER_CALL: &str = " /* began before tracing */ <unfinished ...>";

/// Stands where some of a thread's calls are missing.
pub const LOST_CALLS: &str = "--- cordon lost calls here ---";

/// Stands for an argument that a recording lacks.
pub const UNKNOWN: &str = "?";

/// Follows the pointer to a deadline, of which a recording keeps only how many seconds off it was.
pub const TIME_TO_DEADLINE: &str = " /* in ";
