//! Rate limits: the rules, their status, and what passes between the controller and a sender's
//! pacer.

use serde::{Deserialize, Serialize, Serializer};

use super::function::FunctionRow;

/// One `[[limit]]` table. `None` is no limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limit {
    pub cgroup: String,
    #[serde(serialize_with = "whole_if_it_is")]
    pub bytes_per_second: Option<f64>,
    #[serde(serialize_with = "whole_if_it_is")]
    pub per_process_bytes_per_second: Option<f64>,
    #[serde(serialize_with = "whole_if_it_is")]
    pub messages_per_second: Option<f64>,
    pub weight: Option<u32>,
    pub burst_bytes: Option<u64>,
    /// A name, or [`EACH_DEVICE`]. `None` is all devices together.
    pub device: Option<String>,
    pub send_delay_ns: Option<u64>,
    /// The delay follows the ports' congestion.
    pub auto_send_delay: bool,
    pub enforce: Enforce,
    /// Under `enforce = "hardware"`, a [`FunctionName`](super::function::FunctionName).
    pub function: Option<String>,
    pub user: Option<String>,
    /// The file and line.
    pub origin: String,
    /// The guarantee, `min_rate`.
    #[serde(serialize_with = "whole_if_it_is")]
    pub min_bytes_per_second: Option<f64>,
}

pub const EACH_DEVICE: &str = "each";
pub const DEFAULT_WEIGHT: u32 = 100;

fn whole_if_it_is<S: Serializer>(rate: &Option<f64>, serializer: S) -> Result<S::Ok, S::Error> {
    match rate {
        Some(rate) if rate.fract() == 0.0 => serializer.serialize_some(&(*rate as u64)),
        _ => rate.serialize(serializer),
    }
}

impl Limit {
    pub fn covers(&self, device: &str) -> bool {
        self.device
            .as_deref()
            .is_none_or(|named| named == EACH_DEVICE || named == device)
    }

    /// Whether the two say the same, wherever each was written.
    pub fn has_terms_of(&self, other: &Self) -> bool {
        let other = Self {
            origin: self.origin.clone(),
            ..other.clone()
        };
        *self == other
    }

    /// Whether it can hold a sender back, rather than just weigh it.
    pub fn restricts(&self) -> bool {
        let rates = [
            self.bytes_per_second,
            self.per_process_bytes_per_second,
            self.messages_per_second,
        ];
        rates.iter().any(Option::is_some) || self.send_delay_ns.is_some() || self.auto_send_delay
    }
}

/// A limit's `enforce` key: what to do about traffic beyond it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Enforce {
    Observe,
    #[default]
    Pace,
    Strict,
    /// Paces, and also sets the rate of a virtual function that the cgroup has to itself.
    Hardware,
}

/// What holds a sender to a limit. The weakest comes first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Enforcement {
    #[default]
    Unenforced,
    Observe,
    /// There is no sender to hold.
    Idle,
    Gate,
    Module,
    Freezer,
    /// The rates of its virtual functions.
    Hardware,
}

impl Enforcement {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unenforced => "unenforced",
            Self::Observe => "observe",
            Self::Idle => "idle",
            Self::Gate => "gate",
            Self::Module => "module",
            Self::Freezer => "freezer",
            Self::Hardware => "hardware",
        }
    }
}

/// One rule, at one cgroup that it matches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LimitRow {
    /// Its `cgroup` is the match, and under `device = "each"` its `device` is too.
    #[serde(flatten)]
    pub limit: Limit,
    pub pattern: String,
    /// The weakest of `enforced_by`.
    pub enforcement: Enforcement,
    pub enforced_by: Vec<Enforcement>,
    /// Why it is unenforced, or where `send_delay = "auto"` has no counter to follow.
    pub reason: Option<String>,
    /// What was posted, and the reads that were served.
    pub used_bytes_per_second: Option<f64>,
    pub used_messages_per_second: Option<f64>,
    pub unenforced_bytes_per_second: Option<f64>,
    pub throttled_ns: u64,
    /// Senders have waited in the last second, or under `observe` would have.
    pub binding: bool,
    /// Under `observe`, what went beyond the limit.
    pub would_hold_bytes: Option<u64>,
    /// Under `enforce = "hardware"`, each function that it names and each device that it uses.
    pub functions: Vec<FunctionRow>,
    /// Under `min_rate`, false while a limit above holds its senders to less than that. `None`
    /// too while the meters cannot tell.
    pub guarantee_met: Option<bool>,
    /// Under `send_delay = "auto"`, the longest that it gives any of its senders just now, or under
    /// `observe` would give. `None` where no counter shows congestion.
    pub auto_delay_ns: Option<u64>,
}

impl LimitRow {
    pub fn unenforced(self, reason: String) -> Self {
        let enforcement = Enforcement::Unenforced;
        Self {
            enforcement,
            enforced_by: vec![enforcement],
            reason: Some(reason),
            ..self
        }
    }
}

/// A cgroup whose senders `cordon pause` has stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pause {
    pub cgroup: String,
    /// `None` lasts until it is resumed.
    pub remaining_ns: Option<u64>,
    /// How its senders are held.
    pub enforced_by: Vec<Enforcement>,
    /// Why some of its traffic is not held.
    pub reason: Option<String>,
}

impl Pause {
    /// The first reason stays.
    pub fn unenforced(mut self, reason: String) -> Self {
        if self.is_enforced() {
            self.enforced_by.insert(0, Enforcement::Unenforced);
        }
        self.reason.get_or_insert(reason);
        self
    }

    pub fn is_enforced(&self) -> bool {
        !self.enforced_by.contains(&Enforcement::Unenforced)
    }
}

/// What `cordon policy show` prints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub limits: Vec<LimitRow>,
    pub pauses: Vec<Pause>,
    pub released: bool,
    pub warnings: Vec<String>,
    /// Why the policy's files were refused, while the earlier policy stays in force.
    pub policy_error: Option<String>,
}

/// Indexes of a [`PerUnit`].
pub const BYTES: usize = 0;
pub const MESSAGES: usize = 1;
/// One value for bytes, and one for messages.
pub type PerUnit<T> = [T; 2];

/// What a sender has done since the last reading.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    /// Never more than it was granted, whatever it claims.
    pub used: PerUnit<f64>,
    /// What it could spend at once; below 0 while posts are waiting.
    pub spare: PerUnit<f64>,
    pub throttled_ns: u64,
}

/// What a sender may do from now on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Terms {
    /// `None` is no limit.
    pub allowances: PerUnit<Option<Allowance>>,
    pub send_delay_ns: u64,
    /// Takes the place of `send_delay_ns` where it is longer, but not once the daemon falls silent.
    pub auto_delay_ns: u64,
    pub paused: bool,
    /// The daemon ticks slowly while nothing is held back, so a sender that has to wait should wake
    /// it.
    pub wake_daemon: bool,
}

/// The settings of a sender's token bucket for one unit, bytes or messages.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Allowance {
    pub per_second: f64,
    /// Applies if the daemon falls silent.
    pub fallback_per_second: f64,
    /// The size of the bucket: the most that an idle sender saves up.
    pub burst: f64,
    /// Tokens that are added, or taken away, once. Unlike a change of rate, this cannot overshoot
    /// when the next update comes late.
    pub correction: f64,
}
