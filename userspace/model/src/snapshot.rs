//! The one JSON shape that `report`, `top --once` and the daemon print. Keys may be added, never
//! renamed.

pub use crate::core::run::Cost;

/// The value of a snapshot's `schema` key.
pub const SCHEMA: u32 = 1;

/// Defines `Snapshot`, with a field for each of the given jobs.
macro_rules! define_snapshot {
    ($($job:ident,)+) => {
        /// All that is known of the target at one moment: the keys of the run, and then those of
        /// each job's `Summary`, side by side in one JSON object.
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        pub struct Snapshot {
            pub schema: u32,
            pub target: String,
            #[serde(with = "crate::core::zero_is_unknown")]
            pub duration_ns: u64,
            /// Where the duration begins, as `--from` does: since the start of what was read.
            pub from_ns: u64,
            /// The times of day that the figures lie between. Only a recording has them.
            pub from: Option<jiff::Timestamp>,
            pub to: Option<jiff::Timestamp>,
            pub cost: snapshot::Cost,
            pub lost_events: u64,
            /// A recording ends early or has damaged blocks.
            pub truncated: bool,
            /// Lines of strace logs that were not strace's, or could not be read.
            pub skipped_lines: u64,
            pub warnings: Vec<String>,
            pub probes: Vec<ProbeStatus>,
            /// Only a live session measures itself.
            pub health: Option<health::Health>,
            $(
                #[serde(flatten)]
                pub $job: $job::Summary,
            )+
        }
    };
}

pub(crate) use define_snapshot;

// A snapshot can have many thousands of rows. These two are not generic, so that they are compiled
// here, and not in the daemon's crate, which is not optimised.
impl crate::Snapshot {
    pub fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a snapshot has only string keys")
    }

    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json)
    }
}
