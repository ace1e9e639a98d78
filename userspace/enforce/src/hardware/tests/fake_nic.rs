//! A NIC with four virtual functions, and a journal in memory. Rates here are in Mbit/s.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use cordon_model::rdma::function::{FunctionName, FunctionNumber, FunctionRow};
use cordon_model::rdma::limit::{Enforce, Limit};
use cordon_policies::rdma::{Hierarchy, Policy};
use nix::errno::Errno;

use crate::hardware::functions::{BusDevice, DeviceFunction, DeviceUser, Function, FunctionHost};
use crate::hardware::keeper::{RateChange, RateJournal, RateKeeper};
use crate::hardware::rtnetlink::LinkFunction;
use crate::hardware::settings::{RateSetting, RateSettings};
use crate::hardware::{HardwareLimits, HardwareStatus, MEGABIT};

/// The devices of the virtual functions, in order, and then that of the physical function.
pub const DEVICES: [&str; 5] = ["vf0", "vf1", "vf2", "vf3", "pf"];

#[derive(Default)]
pub struct SimulatedNic {
    pub rates: [u64; 4],
    pub users: BTreeMap<&'static str, Vec<DeviceUser>>,
    pub kernel_consumers: BTreeMap<&'static str, String>,
    pub has_no_functions: bool,
    pub holds_namespaces: bool,
    /// What every write fails with.
    pub refusal: Option<Errno>,
    /// What the driver makes of a rate.
    pub rounding: Option<fn(u64) -> u64>,
    pub writes: usize,
    pub journal: Vec<RateChange>,
    pub journal_is_full: bool,
    /// The process is killed once it has written to the NIC or its journal so many more times.
    pub steps_left: Option<usize>,
}

#[derive(Clone, Default)]
pub struct NicHandle(Arc<Mutex<SimulatedNic>>);

/// `/t`, with `/t/a` and `/t/b`.
struct TwoTenants;

pub fn function(vf: u32) -> Function {
    let parent = BusDevice {
        bus: "pci".into(),
        name: "0000:3b:00.0".into(),
    };
    let number = FunctionNumber::Vf(vf);
    Function { parent, number }
}

pub fn limit(cgroup: &str, megabits: f64) -> Limit {
    Limit {
        cgroup: cgroup.into(),
        bytes_per_second: Some(megabits * MEGABIT as f64),
        enforce: Enforce::Hardware,
        ..Limit::default()
    }
}

impl NicHandle {
    pub fn get(&self) -> MutexGuard<'_, SimulatedNic> {
        self.0.lock().unwrap()
    }

    pub fn rates(&self) -> [u64; 4] {
        self.get().rates
    }

    pub fn used_by(&self, device: &'static str, cgroups: &[&str]) {
        let user = |cgroup: &&str| DeviceUser::InCgroup((*cgroup).into());
        let users = cgroups.iter().map(user).collect();
        self.get().users.insert(device, users);
    }

    pub fn keeper(&self) -> RateKeeper {
        RateKeeper::new(Box::new(self.clone()), Box::new(self.clone()))
    }

    pub fn daemon(&self, limits: &[Limit]) -> HardwareLimits {
        let mut daemon = HardwareLimits::new(Box::new(self.clone()), self.keeper());
        daemon.reload(limits);
        daemon
    }
}

impl HardwareLimits {
    pub fn reload(&mut self, limits: &[Limit]) {
        self.follow(Arc::new(Policy::new(limits.into()).unwrap()));
        self.round();
    }

    pub fn round(&mut self) -> HardwareStatus {
        self.run_round(&TwoTenants)
    }

    /// After another round.
    pub fn rows(&mut self, limit: &Limit) -> Vec<FunctionRow> {
        self.round().functions(limit, &self.policy)
    }

    pub fn reason(&mut self, limit: &Limit) -> String {
        let reasons = self.rows(limit).into_iter().filter_map(|row| row.reason);
        reasons.collect()
    }
}

impl SimulatedNic {
    /// A process that has been killed changes nothing more.
    fn step(&mut self) -> io::Result<()> {
        if let Some(left) = &mut self.steps_left {
            *left = left.checked_sub(1).ok_or(Errno::EINTR)?;
        }
        Ok(())
    }

    fn rate(&mut self, setting: &RateSetting) -> io::Result<&mut u64> {
        match setting {
            RateSetting::Rtnetlink(link) if !self.has_no_functions => {
                Ok(&mut self.rates[link.vf as usize])
            }
            _ => Err(Errno::ENODEV.into()),
        }
    }
}

impl Hierarchy for TwoTenants {
    fn children(&self, cgroup: &str) -> Vec<String> {
        match cgroup {
            "/" => vec!["/t".into()],
            "/t" => vec!["/t/a".into(), "/t/b".into()],
            _ => Vec::new(),
        }
    }

    fn runs_user(&self, _: &str, _: &str) -> bool {
        false
    }
}

impl FunctionHost for NicHandle {
    fn devices(&mut self) -> Result<Vec<DeviceFunction>, String> {
        let device = |(vf, name): (u32, &str)| DeviceFunction {
            name: name.into(),
            function: match name {
                "pf" => Err("pf is not a virtual function".into()),
                _ => Ok(function(vf)),
            },
        };
        self.get().holds_namespaces = true;
        Ok((0..).zip(DEVICES).map(device).collect())
    }

    fn let_go(&mut self) {
        self.get().holds_namespaces = false;
    }

    fn named(&self, name: &FunctionName, _: &str) -> Result<Function, String> {
        match name {
            FunctionName::OfInterface(_, FunctionNumber::Vf(vf)) => Ok(function(*vf)),
            _ => Err(format!("this host has no {name}")),
        }
    }

    fn programs(&mut self, device: &str) -> Result<Vec<DeviceUser>, String> {
        Ok(self.get().users.get(device).cloned().unwrap_or_default())
    }

    fn kernel_consumers(&mut self, device: &str) -> Result<Vec<String>, String> {
        let consumer = self.get().kernel_consumers.get(device).cloned();
        Ok(Vec::from_iter(consumer))
    }
}

impl RateSettings for NicHandle {
    fn locate(&mut self, function: &Function) -> io::Result<RateSetting> {
        let (FunctionNumber::Vf(vf) | FunctionNumber::Sf(vf)) = function.number;
        Ok(RateSetting::Rtnetlink(LinkFunction { interface: 2, vf }))
    }

    fn read(&mut self, setting: &RateSetting) -> io::Result<u64> {
        Ok(*self.get().rate(setting)? * MEGABIT)
    }

    fn write(&mut self, setting: &RateSetting, rate: u64) -> io::Result<()> {
        assert!(rate.is_multiple_of(MEGABIT), "drivers refuse {rate}");
        let mut nic = self.get();
        nic.step()?;
        nic.writes += 1;
        if let Some(refusal) = nic.refusal {
            return Err(refusal.into());
        }
        let round = nic.rounding.unwrap_or(|rate| rate);
        *nic.rate(setting)? = round(rate / MEGABIT);
        Ok(())
    }
}

impl RateJournal for NicHandle {
    fn exists(&self) -> bool {
        !self.get().journal.is_empty()
    }

    fn open(&mut self) -> io::Result<Vec<RateChange>> {
        Ok(self.get().journal.clone())
    }

    fn save(&mut self, changes: &[&RateChange]) -> io::Result<()> {
        let mut nic = self.get();
        nic.step()?;
        if nic.journal_is_full && !changes.is_empty() {
            return Err(Errno::ENOSPC.into());
        }
        nic.journal = changes.iter().copied().cloned().collect();
        Ok(())
    }

    fn guard(&mut self) -> io::Result<()> {
        Ok(())
    }
}
