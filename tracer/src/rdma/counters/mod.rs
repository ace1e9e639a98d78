//! The counters source: what the kernel and the NIC count by themselves, set against what the other
//! sources report.
//!
//! A port's counters miss nothing, but do not say who sent. The other sources say who, but a
//! program can bypass them. So their events pass through here, and *explain* the bytes that the
//! ports count. What is left over is traffic that escaped them:
//!
//! 1. A gate's counts are checked first, since any user can forge them (`claims`).
//! 2. Each round reads the ports' counters (`ports`) and, where the NIC has been set to keep them
//!    (`binding`), those of each process (`per_process`).
//! 3. The `reconciler` matches measured bytes with explained ones, allowing for headers and delay.
//! 4. An unexplained byte goes to the process whose counter has it, or else to the only cgroup that
//!    uses the device, or else is reported as unattributed (`account`).
//!
//! About once a second the source also lists each device's queue pairs (`listing`) and finds their
//! processes (`owners`). It asks through `netlink`, in every network namespace (`namespaces`).

mod account;
mod binding;
mod claims;
#[cfg(test)]
mod fake_nic;
mod listing;
mod namespaces;
mod netlink;
mod owners;
mod per_process;
mod ports;
mod reconciler;
mod users;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cordon_model::rdma::{self, PostedTotals, Source, Traffic};
use cordon_model::{Event, ProbeState, ProbeStatus, ProcessId};
use rustc_hash::FxHashMap;

use self::account::{DeviceAccount, RoundContext};
use self::binding::Binding;
use self::claims::DeviceAccess;
pub use self::listing::transport_name;
use self::namespaces::Namespaces;
pub use self::ports::abilities;
pub use self::users::DeviceCensus;
use super::Device;
use crate::core::error::Result;
use crate::core::probe::Sink;
use crate::core::process::{ProcessHandle, is_pid_free};
use crate::core::target::TargetFilter;
use crate::rdma::senders::complete_user_name;

const LISTING_INTERVAL: Duration = Duration::from_secs(1);
/// With very many queue pairs, listing them may take one part in so many of the time.
const LISTING_SPACING: u32 = 50;
/// The time that a round may spend on checks that tenants can call for at will.
const CHECKING_BUDGET: Duration = Duration::from_millis(50);
/// Two rounds take half a second, unless cordon was held up.
const STALL: Duration = Duration::from_secs(1);

type RdmaSink<'a> = &'a mut dyn FnMut(rdma::Event);

/// The counters source, for all devices.
pub struct CounterSource {
    target_filter: TargetFilter,
    namespaces: Namespaces,
    binding: Option<Binding>,
    accounts: BTreeMap<String, DeviceAccount>,
    last_listing: Option<ListingTime>,
    /// A source has reported a queue pair that is not listed yet.
    listing_is_stale: bool,
    /// Why netlink did not name the devices.
    trouble: Option<String>,
    last_round_at: Instant,
    round_before_last_at: Instant,
    /// How much of [`CHECKING_BUDGET`] has gone since the last round.
    checking_time: Duration,
    refused: Option<RefusedClaims>,
    is_ending: bool,
    /// The pids of the processes that have a row, and whose exit is still to be reported.
    senders: FxHashMap<ProcessId, ProcessHandle>,
}

#[derive(Clone, Copy)]
struct ListingTime {
    began: Instant,
    took: Duration,
}

#[derive(Default)]
struct RefusedClaims {
    count: u64,
    last_pid: u32,
}

impl CounterSource {
    /// `bind` turns on the NIC's per-process counters.
    pub fn new(target_filter: TargetFilter, bind: bool) -> Result<Self> {
        let binding = if bind { Some(Binding::start()?) } else { None };
        let namespaces = Namespaces::default();
        Ok(Self::with(
            target_filter,
            namespaces,
            binding,
            &super::devices(),
        ))
    }

    fn with(
        target_filter: TargetFilter,
        namespaces: Namespaces,
        binding: Option<Binding>,
        devices: &[Device],
    ) -> Self {
        let accounts = devices
            .iter()
            .map(|device| (device.name.clone(), DeviceAccount::new(device.clone())))
            .collect();
        let now = Instant::now();
        let mut source = Self {
            target_filter,
            namespaces,
            binding,
            accounts,
            last_listing: None,
            listing_is_stale: false,
            trouble: None,
            last_round_at: now,
            round_before_last_at: now,
            checking_time: Duration::ZERO,
            refused: None,
            is_ending: false,
            senders: FxHashMap::default(),
        };
        source.locate_devices();
        source
    }

    /// Call this before the gates are read; `is_round` if all of them will be. The processes in
    /// `arrived` have just registered. They do that as they open a device, which is the one time at
    /// which even the briefest is sure to hold it.
    pub fn expect_claims(&mut self, is_round: bool, arrived: &[u32]) {
        for &pid in arrived {
            let began = Instant::now();
            let time_left = self.time_for_checks();
            // The kernel's lists will not do, since the process may not have its context yet.
            for account in self.accounts.values_mut() {
                if account.check_files(pid, time_left) == DeviceAccess::Holder {
                    break;
                }
            }
            self.checking_time += began.elapsed();
        }

        let may_find_owners = is_round || !self.time_for_checks().is_zero();
        for account in self.accounts.values_mut() {
            account.expect_claims(may_find_owners);
        }
    }

    fn time_for_checks(&self) -> Duration {
        CHECKING_BUDGET.saturating_sub(self.checking_time)
    }

    /// Passes the other sources' events on, noting what they explain.
    pub fn explain<'a>(&'a mut self, sink: Sink<'a>) -> impl FnMut(Event) + 'a {
        |mut event| {
            if let Event::Rdma(event) = &mut event {
                complete_sender(event);
                match event {
                    rdma::Event::Traffic(traffic) if !self.take_traffic(traffic) => return,
                    rdma::Event::Remote(remote) => self.take_remote(remote),
                    rdma::Event::Peer(peer) => self.take_peer(peer),
                    _ => {}
                }
            }
            sink(event);
        }
    }

    /// Returns whether it is to be counted.
    fn take_traffic(&mut self, traffic: &Traffic) -> bool {
        let time_left = self.time_for_checks();
        // A device that cordon cannot see has no totals to spoil, and nothing to hide.
        let Some(account) = self.accounts.get_mut(&traffic.device) else {
            return true;
        };
        if let (Source::Gate, Some(pid)) = (traffic.source, traffic.sender.pid) {
            let now = Instant::now();
            let mut access = account.access_of(pid, &mut self.namespaces, time_left);
            if access != DeviceAccess::Holder {
                self.checking_time += now.elapsed();
            }

            // A job that came and went while cordon was held up must not lose its counts for that.
            let unread = now.duration_since(self.round_before_last_at);
            if access == DeviceAccess::Unchecked && unread > STALL && is_pid_free(pid) {
                access = DeviceAccess::Holder;
            }

            if !account.admit(traffic, access, unread, now) {
                let refused = self.refused.get_or_insert_default();
                refused.count += 1;
                refused.last_pid = pid;
                return false;
            }
            if access == DeviceAccess::Unchecked {
                return true;
            }
        }
        self.listing_is_stale |= account.explain(traffic);
        true
    }

    fn take_peer(&mut self, peer: &rdma::Peer) {
        if let (Some(account), Some(id)) = (self.accounts.get_mut(&peer.device), peer.queue_pair())
        {
            self.listing_is_stale |= account.note_connected(id);
        }
    }

    /// Judges all that a gate says its process has posted on a device.
    pub fn believes(
        &self,
        device: &str,
        posted: PostedTotals,
        is_holder: bool,
        age: Duration,
    ) -> bool {
        let link_rate = self.accounts.get(device).map(DeviceAccount::link_rate);
        claims::fits_in_life(posted, is_holder, age, link_rate)
    }

    fn take_remote(&mut self, remote: &rdma::Remote) {
        if let Some(account) = self.accounts.get_mut(&remote.device) {
            let served = remote.served_bytes.unwrap_or(0);
            let received = remote.received_bytes.unwrap_or(0);
            account.explain_bytes(remote.sender.pid, served, received);
        }
    }

    pub fn status(&self) -> ProbeStatus {
        let troubles = self.troubles();
        let (state, mut detail) = if troubles.is_empty() {
            (ProbeState::Active, self.description())
        } else {
            (ProbeState::Failed, troubles.join("; "))
        };
        if let Some(RefusedClaims { count, last_pid }) = self.refused {
            detail += &format!(
                "; {count} counts from gates were not believed, the last from process {last_pid}"
            );
        }
        ProbeStatus::new("rdma/counters", state, detail)
    }

    fn description(&self) -> String {
        let mut description = "ports and queue pairs".to_owned();
        if let Some(binding) = &self.binding {
            description += &format!("; per-process counters on {}", binding.bound_ports());
        }
        description
    }

    fn troubles(&self) -> Vec<String> {
        let mut troubles = Vec::new();
        if let Some(error) = &self.trouble {
            troubles.push(format!("queue pairs cannot be listed: {error}"));
        }
        if let Some(error) = &self.namespaces.trouble {
            troubles.push(format!(
                "devices in other network namespaces cannot be read: {error}"
            ));
        }
        troubles.extend(self.accounts.values().filter_map(DeviceAccount::trouble));
        if let Some(lost) = self.binding.as_ref().map(Binding::lost_ports)
            && !lost.is_empty()
        {
            troubles.push(format!(
                "{lost} no longer binds per-process counters; start cordon again"
            ));
        }
        troubles
    }

    /// The next round is the last.
    pub fn end(&mut self) {
        self.is_ending = true;
    }

    pub fn round(&mut self, own_devices: &[Device], sink: Sink) {
        let devices = [own_devices, &self.namespaces.hidden_devices()].concat();
        self.round_at(Instant::now(), devices, &mut |event| {
            sink(Event::Rdma(event))
        });
    }

    fn round_at(&mut self, now: Instant, devices: Vec<Device>, sink: RdmaSink) {
        self.round_before_last_at = self.last_round_at;
        self.last_round_at = now;
        self.checking_time = Duration::ZERO;
        self.follow_devices(devices, sink);

        let lists = self.listing_is_due(now);
        let began = Instant::now();
        if lists {
            self.locate_devices();
            if let Some(binding) = &mut self.binding {
                binding.check();
            }
        }

        let mut noting_senders = |mut event| {
            if let Some(sender) = complete_sender(&mut event)
                && let (Some(process), Some(pid)) = (sender.process, sender.pid)
            {
                self.senders
                    .entry(process)
                    .or_insert_with(|| ProcessHandle::of(pid));
            }
            sink(event);
        };
        let round = &mut RoundContext {
            namespaces: &mut self.namespaces,
            target_filter: &self.target_filter,
            binding: self.binding.as_ref(),
            now,
            lists,
            is_last: self.is_ending,
            sink: &mut noting_senders,
        };
        if lists {
            for account in self.accounts.values_mut() {
                account.list(round);
            }
            self.last_listing = Some(ListingTime {
                began: now,
                took: began.elapsed(),
            });
            self.listing_is_stale = false;
        }
        for account in self.accounts.values_mut() {
            account.measure(round);
        }

        // Noticing that a pid has been reused costs a read of /proc, so it waits for a listing.
        let has_exited = |handle: &ProcessHandle| {
            if lists {
                handle.is_gone()
            } else {
                is_pid_free(handle.pid())
            }
        };
        for (process, _) in self.senders.extract_if(|_, handle| has_exited(handle)) {
            sink(rdma::Event::SenderExit(process));
        }
    }

    fn listing_is_due(&self, now: Instant) -> bool {
        let Some(last) = self.last_listing else {
            return true;
        };
        let since = now.duration_since(last.began);
        let is_affordable = since >= last.took * LISTING_SPACING;
        is_affordable && (self.listing_is_stale || since >= LISTING_INTERVAL)
    }

    fn follow_devices(&mut self, devices: Vec<Device>, sink: RdmaSink) {
        let is_gone = |name: &String| devices.iter().all(|device| device.name != *name);
        for (_, account) in self.accounts.extract_if(.., |name, _| is_gone(name)) {
            account.close(sink);
        }
        for device in devices {
            if let Some(account) = self.accounts.get_mut(&device.name) {
                // It may have moved to another namespace.
                account.device = device;
            } else {
                self.accounts
                    .insert(device.name.clone(), DeviceAccount::new(device));
                self.last_listing = None;
            }
        }
    }

    fn locate_devices(&mut self) {
        self.trouble = None;
        // Opening the socket on a host without RDMA would make the kernel load it.
        if self.accounts.is_empty() {
            return;
        }
        match self.namespaces.addresses() {
            Ok(mut addresses) => {
                for (name, account) in &mut self.accounts {
                    account.locate(addresses.remove(name));
                }
            }
            Err(error) => self.trouble = Some(error.to_string()),
        }
    }
}

/// Gives the event's sender, with its user's name if that has been found since it was described.
fn complete_sender(event: &mut rdma::Event) -> Option<&rdma::Sender> {
    let sender = match event {
        rdma::Event::Traffic(traffic) => &mut traffic.sender,
        rdma::Event::Remote(remote) => &mut remote.sender,
        rdma::Event::Completions(completions) => &mut completions.sender,
        rdma::Event::Peer(peer) => &mut peer.sender,
        _ => return None,
    };
    complete_user_name(sender);
    Some(sender)
}

#[cfg(test)]
mod tests;
