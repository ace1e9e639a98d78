//! System calls, and what reports say about them.

pub mod calibration;
pub mod call;
mod candidate;
pub mod class;
pub mod diff;
pub mod events;
pub mod extras;
pub mod lifecycle;
pub mod parameters;
pub mod signature;
mod stack_row;
mod summary;
pub mod syscall;
mod wall;

pub use candidate::{CallSite, Candidate, Form, Part, ProcessShare, Snippet, Verdict};
pub use lifecycle::ProcessNode;
pub use stack_row::StackRow;
pub use summary::{
    EdgeRow, FileRow, Omitted, PathRow, ProcessRow, RequestPath, Requests, Series, SlowCall,
    Summary, SyscallRow, Timeline,
};
pub use wall::{Bottleneck, ThreadTimeRow, WaitRow, Waiter, Wall};
