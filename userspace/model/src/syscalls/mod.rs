//! System calls, and what reports say about them.

pub mod calibration;
pub mod call;
mod candidate;
pub mod diff;
pub mod events;
pub mod signature;
mod summary;
pub mod syscall;
mod wall;

pub use candidate::{CallSite, Candidate, Form, Part, ProcessShare, Snippet, Verdict};
pub use summary::{
    EdgeRow, FileRow, Omitted, PathRow, ProcessRow, RequestPath, Requests, Series, SlowCall,
    Summary, SyscallRow, Timeline,
};
pub use wall::{Bottleneck, ThreadTimeRow, WaitRow, Waiter, Wall};
