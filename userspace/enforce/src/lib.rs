//! The control loop that holds RDMA senders to their limits.
//!
//! An [`Enforcer`] starts the governor's thread, which sets each sender's pacer and freezes the
//! cgroups of those that get past theirs. The daemon gives it orders through an
//! [`EnforcerHandle`]. A [`LimitReporter`] closes the loop from the session's thread: it passes
//! what the meters saw to the governor, and works out whether each limit really holds. A further
//! thread sets the rates of virtual functions, for the limits that are enforced in `hardware`.
//!
//! The governor reaches the machine only through the traits of `host` and `pacing`, so its tests
//! step it through simulated time, with no privilege.

mod enforcer;
mod governor;
mod hardware;
mod host;
mod meters;
pub mod pacing;
mod reporter;

pub use enforcer::{AbortOnPanic, Enforcer, EnforcerHandle};
pub use governor::Order;
pub use hardware::test_hardware_limit;
pub use host::{HostCgroups, run_helper};
pub use reporter::LimitReporter;
