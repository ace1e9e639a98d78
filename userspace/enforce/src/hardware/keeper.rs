//! Gives functions their rates, and puts back the ones that they had.
//!
//! A rate outlasts the process that set it, and the kernel does not say who set it. So before each
//! write the keeper notes in its journal the *earlier* rate, and the values that cordon may leave
//! there. While the function has one of those, the earlier rate is what goes back. Any other value
//! is somebody else's doing, and becomes the earlier rate in its turn. An earlier rate that is lower
//! than the one wanted is left alone.

use std::collections::BTreeMap;
use std::io;

use cordon_tracer::core::netlink::errno_of;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::MEGABIT;
use super::functions::Function;
use super::settings::{RateSetting, RateSettings, UNLIMITED};

/// A driver logs each refusal, so the same request is not made again for this many rounds.
const ROUNDS_AFTER_REFUSAL: u32 = 30;

/// What cordon has done to one function. Rates are in bytes a second.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RateChange {
    pub setting: RateSetting,
    earlier: u64,
    /// What was last written, which the driver may have rounded.
    asked: u64,
    /// What was read back; or during a write, the values before and after it.
    ours: Vec<u64>,
}

/// Keeps the changes where they survive this process, and sees that they are undone after it.
pub trait RateJournal: Send {
    /// Whether any process has left one, or is using it.
    fn exists(&self) -> bool;
    /// Takes it for this process alone, and gives the changes that an earlier one did not undo.
    fn open(&mut self) -> io::Result<Vec<RateChange>>;
    fn save(&mut self, changes: &[&RateChange]) -> io::Result<()>;
    /// Makes sure that the changes will be undone if this process is killed.
    fn guard(&mut self) -> io::Result<()>;
}

/// A rate that has been read from a function, and is no higher than the one wanted.
pub struct HeldRate {
    pub set_by: &'static str,
    pub bytes_per_second: u64,
    pub earlier_bytes_per_second: Option<u64>,
}

/// For each function, its rate or why it has none.
pub type HeldRates = BTreeMap<Function, Result<HeldRate, String>>;

struct RefusedWrite {
    reason: String,
    rounds_left: u32,
}

/// Holds functions to rates. Dropping it puts every earlier rate back.
pub struct RateKeeper {
    settings: Box<dyn RateSettings>,
    journal: Box<dyn RateJournal>,
    is_open: bool,
    changes: BTreeMap<RateSetting, RateChange>,
    /// Where the rate of each function that is wanted was last found.
    last_located: BTreeMap<Function, RateSetting>,
    refusals: BTreeMap<(RateSetting, u64), RefusedWrite>,
    failures: Vec<String>,
}

impl RateKeeper {
    pub fn new(settings: Box<dyn RateSettings>, journal: Box<dyn RateJournal>) -> Self {
        Self {
            settings,
            journal,
            is_open: false,
            changes: BTreeMap::new(),
            last_located: BTreeMap::new(),
            refusals: BTreeMap::new(),
            failures: Vec::new(),
        }
    }

    /// Whether there is nothing to put back.
    pub fn is_idle(&self) -> bool {
        self.changes.is_empty() && self.failures.is_empty()
    }

    /// What the last round should have put back, and could not.
    pub fn failures(&self) -> &[String] {
        &self.failures
    }

    pub fn forget_refusals(&mut self) {
        self.refusals.clear();
    }

    /// `None` is no limit.
    pub fn rate_of(&mut self, function: &Function) -> Result<Option<u64>, String> {
        let setting = self.settings.locate(function).map_err(unreadable)?;
        let rate = self.settings.read(&setting).map_err(unreadable)?;
        Ok((rate != UNLIMITED).then_some(rate))
    }

    /// Gives these functions at most these rates, and all others their earlier ones.
    pub fn hold_only(&mut self, wanted: &BTreeMap<Function, u64>) -> HeldRates {
        self.failures.clear();
        self.refusals.retain(|_, refusal| {
            refusal.rounds_left -= 1;
            refusal.rounds_left > 0
        });
        if let Err(cause) = self.open_journal(!wanted.is_empty()) {
            let reason = format!("cannot use the journal of rates: {cause}");
            if self.journal.exists() {
                self.failures.push(reason.clone());
            }
            let failed = |function: &Function| (function.clone(), Err(reason.clone()));
            return wanted.keys().map(failed).collect();
        }

        let mut located = BTreeMap::new();
        for function in wanted.keys() {
            located.insert(function, self.locate(function));
        }
        self.last_located
            .retain(|function, _| wanted.contains_key(function));
        // First, since after a change of mode a function's two settings may be the same rate.
        let mut unwanted = self.changes.clone();
        for setting in self.last_located.values() {
            unwanted.remove(setting);
        }
        for setting in unwanted.keys() {
            self.restore(setting);
        }

        let mut held = HeldRates::new();
        for (function, setting) in located {
            let outcome = setting.map_err(unreadable).and_then(|setting| {
                self.hold(&setting, wanted[function])
                    .inspect_err(|_| self.restore_if_too_low(&setting, wanted[function]))
            });
            held.insert(function.clone(), outcome);
        }
        if !self.changes.is_empty()
            && let Err(cause) = self.journal.guard()
        {
            self.failures.push(unguarded(cause));
        }
        held
    }

    pub fn restore_all(&mut self) {
        self.forget_refusals();
        self.hold_only(&BTreeMap::new());
    }

    /// A function that cannot be found just now keeps its rate, unless it has gone.
    fn locate(&mut self, function: &Function) -> io::Result<RateSetting> {
        let located = self.settings.locate(function);
        match &located {
            Ok(setting) => {
                self.last_located.insert(function.clone(), setting.clone());
            }
            Err(error) if errno_of(error) == Some(Errno::ENODEV) => {
                self.last_located.remove(function);
            }
            Err(_) => {}
        }
        located
    }

    /// After a change that failed. A rate that is above the one wanted is better than none.
    fn restore_if_too_low(&mut self, setting: &RateSetting, wanted: u64) {
        let Ok(rate) = self.settings.read(setting) else {
            return;
        };
        let is_unchanged = |change: &RateChange| change.earlier == rate;
        if is_at_most(rate, wanted) || self.changes.get(setting).is_some_and(is_unchanged) {
            self.restore(setting);
        }
    }

    fn open_journal(&mut self, is_needed: bool) -> io::Result<()> {
        if !self.is_open && (is_needed || self.journal.exists()) {
            for change in self.journal.open()? {
                self.changes.insert(change.setting.clone(), change);
            }
            self.is_open = true;
        }
        Ok(())
    }

    fn hold(&mut self, setting: &RateSetting, wanted: u64) -> Result<HeldRate, String> {
        let mut rate = self.settings.read(setting).map_err(unreadable)?;
        let change = self.changes.get(setting);
        let ours = change.filter(|change| change.ours.contains(&rate)).cloned();
        if change.is_some() && ours.is_none() {
            tracing::warn!("the rate of {setting} has been changed to {}", words(rate));
        }
        let earlier = ours.as_ref().map_or(rate, |change| change.earlier);

        if is_at_most(earlier, wanted) {
            if rate != earlier {
                self.write(setting, earlier)?;
                rate = self.settings.read(setting).map_err(unreadable)?;
            }
            self.forget(setting);
        } else if !ours.is_some_and(|change| change.asked == wanted && change.ours == [rate]) {
            rate = self.change(setting, earlier, rate, wanted)?;
        }

        if !is_at_most(rate, wanted) {
            let reason = format!("it was given {}, but has {}", words(wanted), words(rate));
            return Err(self.note_refusal(setting, wanted, reason));
        }
        Ok(HeldRate {
            set_by: setting.protocol(),
            bytes_per_second: rate,
            earlier_bytes_per_second: (earlier != UNLIMITED).then_some(earlier),
        })
    }

    /// Returns the rate that is read back.
    fn change(
        &mut self,
        setting: &RateSetting,
        earlier: u64,
        current: u64,
        asked: u64,
    ) -> Result<u64, String> {
        self.check_refusals(setting, asked)?;
        self.journal.guard().map_err(unguarded)?;
        let change = |ours| RateChange {
            setting: setting.clone(),
            earlier,
            asked,
            ours,
        };
        self.note(change(vec![current, asked]))?;
        self.write(setting, asked)?;
        let rate = self.settings.read(setting).map_err(unreadable)?;
        self.note(change(vec![rate]))?;
        Ok(rate)
    }

    fn restore(&mut self, setting: &RateSetting) {
        let Some(change) = self.changes.get(setting) else {
            return;
        };
        let earlier = change.earlier;
        let outcome = match self.settings.read(setting) {
            Ok(rate) if rate != earlier && change.ours.contains(&rate) => {
                self.write(setting, earlier)
            }
            Err(error) if errno_of(&error) != Some(Errno::ENODEV) => Err(unreadable(error)),
            _ => Ok(()),
        };
        match outcome {
            Ok(()) => self.forget(setting),
            Err(cause) => self.failures.push(format!(
                "cannot put {setting} back to {}: {cause}",
                words(earlier)
            )),
        }
    }

    fn write(&mut self, setting: &RateSetting, rate: u64) -> Result<(), String> {
        self.check_refusals(setting, rate)?;
        let Err(error) = self.settings.write(setting, rate) else {
            return Ok(());
        };
        let reason = match errno_of(&error) {
            Some(Errno::EPERM) => {
                "setting its rate is not permitted; it needs CAP_NET_ADMIN".into()
            }
            _ => format!("its driver refuses {}: {error}", words(rate)),
        };
        Err(self.note_refusal(setting, rate, reason))
    }

    fn check_refusals(&self, setting: &RateSetting, rate: u64) -> Result<(), String> {
        match self.refusals.get(&(setting.clone(), rate)) {
            Some(refusal) => Err(refusal.reason.clone()),
            None => Ok(()),
        }
    }

    fn note_refusal(&mut self, setting: &RateSetting, rate: u64, reason: String) -> String {
        let refusal = RefusedWrite {
            reason: reason.clone(),
            rounds_left: ROUNDS_AFTER_REFUSAL,
        };
        self.refusals.insert((setting.clone(), rate), refusal);
        reason
    }

    fn note(&mut self, change: RateChange) -> Result<(), String> {
        self.changes.insert(change.setting.clone(), change);
        self.save()
            .map_err(|cause| format!("cannot write the journal of rates: {cause}"))
    }

    fn forget(&mut self, setting: &RateSetting) {
        if self.changes.remove(setting).is_some() {
            // An entry that stays does nothing, since the function no longer has its value.
            let _ = self.save();
        }
    }

    fn save(&mut self) -> io::Result<()> {
        self.journal.save(&Vec::from_iter(self.changes.values()))
    }
}

impl Drop for RateKeeper {
    fn drop(&mut self) {
        if self.changes.is_empty() {
            return;
        }
        self.restore_all();
        for failure in &self.failures {
            tracing::warn!("{failure}");
        }
    }
}

fn is_at_most(rate: u64, most: u64) -> bool {
    rate != UNLIMITED && rate <= most
}

pub fn words(rate: u64) -> String {
    match rate {
        UNLIMITED => "no limit".into(),
        _ => format!("{} Mbit/s", rate / MEGABIT),
    }
}

fn unreadable(error: io::Error) -> String {
    match errno_of(&error) {
        Some(Errno::ENODEV) => "its driver lists no such function".into(),
        _ => format!("cannot read its rate: {error}"),
    }
}

fn unguarded(error: io::Error) -> String {
    format!("cannot set up the helper that would put rates back: {error}")
}
