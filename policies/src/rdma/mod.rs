//! RDMA rate limits. A [`Policy`] holds the `[[limit]]` tables, the [`Controller`] divides them
//! among senders, and the [`Auditor`] checks against the meters whether they hold.

mod allocate;
mod audit;
mod control;
mod delay;
mod guarantee_warnings;
mod own_status;
mod patterns;
mod policy;
mod quota;
mod rate;
mod suggest;
mod table;

pub use allocate::{NodeGuarantees, WeightTree, allocate, allocate_with_guarantees};
pub use audit::{Auditor, Capabilities, PAUSE_GRACE_NS, SenderKey, SenderWait};
pub use control::{Controller, Flow};
pub use delay::{AutoDelay, CongestionRound, DelayTuner, LONGEST_AUTO_DELAY_NS, RoundSender};
pub use own_status::{Tenant, own_status};
pub use policy::{Hierarchy, LimitMatch, Policy};
pub use quota::default_burst;
pub use rate::parse_rate;
pub use suggest::suggest;

use crate::core::file::TableKind;

pub const TABLES: TableKind = TableKind {
    name: "limit",
    validate: |files| Policy::of(files).map(drop),
};
