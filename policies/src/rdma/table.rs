//! One `[[limit]]` table. Each value is checked as it is read, so that an error names its own line.

use std::fmt::Display;
use std::time::Duration;

use bytesize::ByteSize;
use cordon_model::rdma::function::FunctionName;
use cordon_model::rdma::limit::{EACH_DEVICE, Enforce, Limit};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use toml::Value;

use super::rate::{parse_guarantee, parse_message_rate, parse_rate};
use crate::core::file::{Origin, PolicyError};

const LONGEST_PATTERN: usize = 1024;
const DEEPEST_PATTERN: usize = 32;
const HEAVIEST: u32 = 10_000;
const LARGEST_BURST: ByteSize = ByteSize::gib(64);
const LONGEST_DELAY: Duration = Duration::from_secs(1);
/// Where people copy a cgroup's path from.
const USUAL_MOUNTS: [&str; 2] = ["/sys/fs/cgroup/unified/", "/sys/fs/cgroup/"];

/// `Some(None)` for a key that is there, and sets no limit.
type Given<T> = Option<Option<T>>;

#[derive(Clone, Copy, PartialEq)]
enum SendDelay {
    Fixed(Duration),
    Auto,
}

/// The keys of a `[[limit]]`, as they are written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "struct Table")]
pub struct LimitTable {
    #[serde(deserialize_with = "pattern")]
    cgroup: String,
    #[serde(default, deserialize_with = "rate")]
    rate: Given<f64>,
    #[serde(default, deserialize_with = "rate")]
    per_process: Given<f64>,
    #[serde(default, deserialize_with = "guarantee")]
    min_rate: Option<f64>,
    #[serde(default, deserialize_with = "weight")]
    weight: Option<u32>,
    #[serde(default, deserialize_with = "burst")]
    burst: Option<u64>,
    #[serde(default, deserialize_with = "messages")]
    messages: Given<f64>,
    #[serde(default, deserialize_with = "device")]
    device: Option<String>,
    #[serde(default, deserialize_with = "delay")]
    send_delay: Given<SendDelay>,
    #[serde(default, deserialize_with = "enforce")]
    enforce: Enforce,
    #[serde(default, deserialize_with = "function")]
    function: Option<String>,
    #[serde(default, deserialize_with = "user")]
    user: Option<String>,
}

impl LimitTable {
    pub fn into_limit(self, origin: &Origin) -> Result<Limit, PolicyError> {
        // A file that has lost its last line must not lift the limit.
        let has_rate = self.rate.or(self.per_process).or(self.messages).is_some();
        if !has_rate
            && self.send_delay.is_none()
            && self.weight.is_none()
            && self.min_rate.is_none()
        {
            let message = "this limit has no rate, min_rate, per_process, messages, send_delay or \
                           weight; for none, write rate = \"max\"";
            return Err(PolicyError {
                origin: origin.clone(),
                message: message.into(),
            });
        }
        if let (Some(min_rate), Some(Some(rate))) = (self.min_rate, self.rate)
            && min_rate > rate
        {
            return Err(PolicyError {
                origin: origin.clone(),
                message: "this limit's min_rate is above its rate, so it could never be met".into(),
            });
        }
        if let Some(message) = self.objection_to_hardware() {
            return Err(PolicyError {
                origin: origin.clone(),
                message: message.into(),
            });
        }
        Ok(Limit {
            cgroup: self.cgroup,
            bytes_per_second: self.rate.flatten(),
            per_process_bytes_per_second: self.per_process.flatten(),
            min_bytes_per_second: self.min_rate,
            messages_per_second: self.messages.flatten(),
            weight: self.weight,
            burst_bytes: self.burst,
            device: self.device,
            send_delay_ns: match self.send_delay.flatten() {
                Some(SendDelay::Fixed(delay)) => Some(delay.as_nanos() as u64),
                Some(SendDelay::Auto) | None => None,
            },
            auto_send_delay: self.send_delay.flatten() == Some(SendDelay::Auto),
            enforce: self.enforce,
            function: self.function,
            user: self.user,
            origin: origin.to_string(),
        })
    }

    fn objection_to_hardware(&self) -> Option<&'static str> {
        let is_hardware = self.enforce == Enforce::Hardware;
        if is_hardware && self.rate.is_none() {
            Some("enforce = \"hardware\" needs a rate, which is all that a NIC can limit")
        } else if self.function.is_none() {
            None
        } else if !is_hardware {
            Some("a function needs enforce = \"hardware\"")
        } else if self.cgroup.contains('*') {
            Some("a function belongs to one cgroup, so the cgroup may not have `*`")
        } else if self.device.is_some() {
            Some("give a function or a device, but not both")
        } else {
            None
        }
    }
}

/// A number is read as text too, so that its refusal can say what to write.
fn text_of<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    match Value::deserialize(input)? {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(number.to_string()),
        other => refuse(format!(
            "this key takes a string, not a {}",
            other.type_str()
        )),
    }
}

fn refuse<T, E: Error>(message: impl Display) -> Result<T, E> {
    Err(E::custom(message))
}

fn rate<'de, D: Deserializer<'de>>(input: D) -> Result<Given<f64>, D::Error> {
    parse_rate(&text_of(input)?).map(Some).or_else(refuse)
}

fn guarantee<'de, D: Deserializer<'de>>(input: D) -> Result<Option<f64>, D::Error> {
    parse_guarantee(&text_of(input)?).map(Some).or_else(refuse)
}

fn messages<'de, D: Deserializer<'de>>(input: D) -> Result<Given<f64>, D::Error> {
    parse_message_rate(&text_of(input)?)
        .map(Some)
        .or_else(refuse)
}

fn pattern<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let text = text_of(input)?;
    if text.is_empty() {
        return refuse("give a cgroup's path, or \"/\" for every process");
    }

    let with_slash = format!("{text}/");
    let below_mount = USUAL_MOUNTS
        .iter()
        .find_map(|mount| with_slash.strip_prefix(mount));
    let parts = below_mount.unwrap_or(&text).split('/');
    let names: Vec<&str> = parts.filter(|name| !["", "."].contains(name)).collect();
    if names.contains(&"..") {
        return refuse("a cgroup's path may not have `..`");
    }
    if text.contains("**") {
        return refuse(
            "`*` matches within one name, and a limit covers its whole subtree; leave `**` out",
        );
    }
    if text.len() > LONGEST_PATTERN || names.len() > DEEPEST_PATTERN {
        return refuse(format!(
            "a cgroup's path may have at most {LONGEST_PATTERN} bytes and {DEEPEST_PATTERN} levels"
        ));
    }
    Ok(format!("/{}", names.join("/")))
}

fn weight<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u32>, D::Error> {
    match text_of(input)?.parse() {
        Ok(weight @ 1..=HEAVIEST) => Ok(Some(weight)),
        _ => refuse(format!("give a weight from 1 to {HEAVIEST}")),
    }
}

fn burst<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u64>, D::Error> {
    match text_of(input)?.parse::<ByteSize>() {
        Ok(size) if (ByteSize(1)..=LARGEST_BURST).contains(&size) => Ok(Some(size.as_u64())),
        _ => refuse(format!(
            "give a size such as \"4 MiB\", up to {LARGEST_BURST}"
        )),
    }
}

fn delay<'de, D: Deserializer<'de>>(input: D) -> Result<Given<SendDelay>, D::Error> {
    // The micro sign, and the Greek letter.
    let text = text_of(input)?
        .to_lowercase()
        .replace(['\u{b5}', '\u{3bc}'], "u");
    if text == "auto" {
        return Ok(Some(Some(SendDelay::Auto)));
    }
    match humantime::parse_duration(&text) {
        Ok(Duration::ZERO) => Ok(Some(None)),
        Ok(delay) if delay <= LONGEST_DELAY => Ok(Some(Some(SendDelay::Fixed(delay)))),
        _ => refuse("give a delay such as \"12 us\", up to 1 s, or \"auto\""),
    }
}

fn enforce<'de, D: Deserializer<'de>>(input: D) -> Result<Enforce, D::Error> {
    let text = text_of(input)?;
    match text.to_lowercase().as_str() {
        "observe" => Ok(Enforce::Observe),
        "pace" => Ok(Enforce::Pace),
        "strict" => Ok(Enforce::Strict),
        "hardware" => Ok(Enforce::Hardware),
        _ => refuse(format!(
            "\"{text}\" is not a way to enforce; \
             write \"observe\", \"pace\", \"strict\" or \"hardware\""
        )),
    }
}

fn device<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let text = text_of(input)?;
    if text.eq_ignore_ascii_case(EACH_DEVICE) {
        return Ok(Some(EACH_DEVICE.into()));
    }
    if text.is_empty() || text.contains(['*', ',', ' ', '/']) {
        return refuse(format!(
            "give one device's name or \"{EACH_DEVICE}\", \
             or leave the key out for all devices together"
        ));
    }
    Ok(Some(text))
}

fn function<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let name: FunctionName = text_of(input)?.parse().map_err(D::Error::custom)?;
    Ok(Some(name.to_string()))
}

fn user<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    let text = text_of(input)?;
    if text.is_empty() {
        return refuse("give a user's name or number");
    }
    Ok(Some(text))
}
