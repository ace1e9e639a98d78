//! The fields of pprof's `profile.proto` that cordon writes, under the same names.
//!
//! Every text is an `i64`: its place in the profile's table of strings. Ids count from 1.

use prost::Message;

/// A whole profile.
#[derive(Message)]
pub struct Profile {
    #[prost(message, repeated, tag = "1")]
    pub sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub sample: Vec<ProfileSample>,
    #[prost(message, repeated, tag = "3")]
    pub mapping: Vec<ProfileMapping>,
    #[prost(message, repeated, tag = "4")]
    pub location: Vec<ProfileLocation>,
    #[prost(message, repeated, tag = "5")]
    pub function: Vec<ProfileFunction>,
    #[prost(string, repeated, tag = "6")]
    pub string_table: Vec<String>,
    #[prost(int64, tag = "10")]
    pub duration_nanos: i64,
    #[prost(int64, repeated, tag = "13")]
    pub comment: Vec<i64>,
    #[prost(int64, tag = "14")]
    pub default_sample_type: i64,
}

/// What one of each sample's values counts.
#[derive(Message)]
pub struct ValueType {
    #[prost(int64, tag = "1")]
    pub r#type: i64,
    #[prost(int64, tag = "2")]
    pub unit: i64,
}

/// One stack, innermost location first, with a value of each type.
#[derive(Message)]
pub struct ProfileSample {
    #[prost(uint64, repeated, tag = "1")]
    pub location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    pub value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    pub label: Vec<ProfileLabel>,
}

/// A tag by which samples can be chosen.
#[derive(Message)]
pub struct ProfileLabel {
    #[prost(int64, tag = "1")]
    pub key: i64,
    #[prost(int64, tag = "2")]
    pub str: i64,
}

/// An executable or a library.
#[derive(Message)]
pub struct ProfileMapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(int64, tag = "5")]
    pub filename: i64,
    /// Keeps pprof from looking for the file, in order to name the frames again.
    #[prost(bool, tag = "7")]
    pub has_functions: bool,
}

/// A frame.
#[derive(Message)]
pub struct ProfileLocation {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64, tag = "2")]
    pub mapping_id: u64,
    #[prost(uint64, tag = "3")]
    pub address: u64,
    #[prost(message, repeated, tag = "4")]
    pub line: Vec<ProfileLine>,
}

/// A line of source.
#[derive(Message)]
pub struct ProfileLine {
    #[prost(uint64, tag = "1")]
    pub function_id: u64,
    #[prost(int64, tag = "2")]
    pub line: i64,
}

/// A function, and the file that has it.
#[derive(Message)]
pub struct ProfileFunction {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(int64, tag = "2")]
    pub name: i64,
    #[prost(int64, tag = "4")]
    pub filename: i64,
}
