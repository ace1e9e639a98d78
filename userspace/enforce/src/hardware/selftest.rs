//! Measures whether a NIC applies a function's rate to RDMA.
//!
//! The device writes to itself three times: with no rate, with a quarter of what it first achieved,
//! and with no rate again. If only the second is slow, the rate did that. If it is as fast as the
//! others, nothing is proved, since a NIC may turn such traffic round before it reaches the limiter.

use std::collections::BTreeMap;
use std::path::Path;

use cordon_model::{ProbeState, ProbeStatus};
use cordon_tracer::core::target::TargetFilter;
use cordon_tracer::rdma::loopback_rate;

use super::MEGABIT;
use super::functions::{Function, FunctionHost, LinuxFunctions};
use super::journal::{JournalFolder, OF_SELFTEST};
use super::keeper::{RateKeeper, words};
use super::settings::NetlinkRates;

const NAME: &str = "hardware";
/// The rate that is tried is one part in so many of what the device achieves without one.
const SLOWDOWN: u64 = 4;
/// As a multiple of the rate, allowing for the limiter's burst.
const MOST_WHEN_HELD: f64 = 1.2;
/// As a multiple of the rate. Any less with no rate, and the device is too unsteady to judge.
const LEAST_WHEN_FREE: f64 = 2.0;

/// Gives the bytes a second that a device can write to itself.
type RateMeter<'a> = &'a mut dyn FnMut() -> Result<u64, String>;

/// Its journal is beside `socket`, where a daemon finds it too.
pub fn test_hardware_limit(device: &str, socket: &Path) -> ProbeStatus {
    let journal = JournalFolder::beside(socket, OF_SELFTEST);
    let mut keeper = RateKeeper::new(Box::new(NetlinkRates::default()), Box::new(journal));
    let mut host = LinuxFunctions::new(TargetFilter::All);
    let measure = &mut || loopback_rate(device).map_err(|error| error.to_string());
    test_function(device, &mut host, &mut keeper, measure)
}

/// It fails only if a rate could not be put back. Whatever it cannot show is absent.
pub(super) fn test_function(
    device: &str,
    host: &mut dyn FunctionHost,
    keeper: &mut RateKeeper,
    measure: RateMeter,
) -> ProbeStatus {
    // An earlier test may have been killed.
    keeper.restore_all();
    let outcome = try_rate(device, host, keeper, measure);
    keeper.restore_all();
    match (keeper.failures().first(), outcome) {
        (Some(failure), _) => ProbeStatus::new(NAME, ProbeState::Failed, failure),
        (None, Ok(detail)) => ProbeStatus::new(NAME, ProbeState::Active, detail),
        (None, Err(detail)) => ProbeStatus::new(NAME, ProbeState::Absent, detail),
    }
}

fn try_rate(
    device: &str,
    host: &mut dyn FunctionHost,
    keeper: &mut RateKeeper,
    measure: RateMeter,
) -> Result<String, String> {
    let found = host.devices()?.into_iter().find(|each| each.name == device);
    let function = found.ok_or(format!("{device} has gone"))?.function?;
    let untried = |cause| format!("not tried on {function}: {cause}");
    require_unused(device, &function, host, keeper).map_err(untried)?;
    let before = measure().map_err(untried)?;
    // Somebody may have come during the measurement.
    require_unused(device, &function, host, keeper).map_err(untried)?;

    let wanted = (before / SLOWDOWN / MEGABIT).max(1) * MEGABIT;
    let mut held = keeper.hold_only(&BTreeMap::from([(function.clone(), wanted)]));
    let held = held.remove(&function).expect("it was asked for");
    let rate = held.map_err(untried)?.bytes_per_second;
    let limited = measure();
    keeper.restore_all();
    let limited = limited.map_err(untried)?;
    let after = measure().map_err(untried)?;
    judge(&function, rate, limited, before.min(after))
}

fn require_unused(
    device: &str,
    function: &Function,
    host: &mut dyn FunctionHost,
    keeper: &mut RateKeeper,
) -> Result<(), String> {
    if !host.programs(device)?.is_empty() || !host.kernel_consumers(device)?.is_empty() {
        return Err("it is in use, and the test would slow its users".into());
    }
    // A daemon may have set it, and would take the test's rate for an administrator's.
    match keeper.rate_of(function)? {
        Some(rate) => Err(format!("somebody has given it a rate, {}", words(rate))),
        None => Ok(()),
    }
}

fn judge(function: &Function, rate: u64, limited: u64, free: u64) -> Result<String, String> {
    let [rate_mbit, limited_mbit, free_mbit] = [rate, limited, free].map(|rate| rate / MEGABIT);
    let figures = format!(
        "with a rate of {rate_mbit} Mbit/s, {function} sent {limited_mbit}, and {free_mbit} without"
    );
    if limited as f64 > rate as f64 * MOST_WHEN_HELD {
        Err(format!(
            "inconclusive: {figures}; traffic to itself may never pass the limiter, so try \
             ib_write_bw to another host"
        ))
    } else if (free as f64) < rate as f64 * LEAST_WHEN_FREE {
        Err(format!("inconclusive: {figures}, which is too close"))
    } else {
        Ok(format!("the NIC applies the rate to RDMA: {figures}"))
    }
}
