//! What is particular to system calls: their compact form in a recording, and strace's logs.

mod blocked_time;
pub mod call_columns;
pub mod extra_columns;
pub mod strace;
