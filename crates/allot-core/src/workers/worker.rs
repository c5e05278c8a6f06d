//! One worker, as the master knows it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::ids::{Address, ExecutorId, ResourceName};
use crate::resources::{Device, Grant, Inventory, Ledger, attribute};
use crate::time::Timestamp;

/// Enough for a reboot of a large machine.
const TIME_TO_RETURN: Duration = Duration::from_secs(10 * 60);

/// Why a worker says that a device is not to be given out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Condition {
    /// It is broken, or may be.
    Faulty(String),
    /// It has a process that no grant accounts for, or may have.
    Occupied(String),
}

/// The devices of one worker that have a condition.
pub type Conditions = BTreeMap<(ResourceName, Address), Condition>;

/// Whether the master can reach a worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    /// In touch.
    Connected,
    /// Out of touch, but not yet for the whole timeout. Its work is taken to be running.
    Disconnected,
    /// Silent for the whole timeout. Its executors keep their grants until it says that they are gone.
    Lost,
}

/// One worker, as the master knows it.
#[derive(Debug, Clone)]
pub struct Worker {
    pub(crate) host: String,
    pub(crate) presence: Presence,
    /// Whether it said that it was stopping on purpose, and has not connected since.
    pub(crate) is_stopped: bool,
    pub(crate) is_draining: bool,
    /// When it was last lost, or said that it cannot start work. A loss is stored, so this is by the wall clock.
    pub(crate) went_away_at: Option<Timestamp>,
    pub(crate) is_reserved: bool,
    /// The reason for a cordon on all of it.
    pub(crate) cordon: Option<String>,
    /// Those on single devices, by an identity of the device, so that they follow it to another address.
    pub(crate) cordons: BTreeMap<(ResourceName, String), String>,
    pub(crate) conditions: Conditions,
    /// The devices that are cordoned or faulty.
    unfit: BTreeSet<(ResourceName, Address)>,
    pub(crate) trouble: Option<String>,
    pub(crate) ledger: Ledger,
    /// The executors that hold a grant here.
    pub(crate) executors: BTreeSet<ExecutorId>,
    /// Grants of work that the worker reports and that this cluster has no record of, by the worker's name for it.
    pub(crate) unknown_grants: BTreeMap<String, Grant>,
}

impl Worker {
    pub(crate) fn new() -> Self {
        Self {
            host: String::new(),
            presence: Presence::Disconnected,
            is_stopped: false,
            is_draining: false,
            went_away_at: None,
            is_reserved: false,
            cordon: None,
            cordons: BTreeMap::new(),
            conditions: Conditions::new(),
            unfit: BTreeSet::new(),
            trouble: None,
            ledger: Ledger::new(Inventory::default()),
            executors: BTreeSet::new(),
            unknown_grants: BTreeMap::new(),
        }
    }

    pub(crate) fn offer(&mut self, mut inventory: Inventory) {
        inventory.labels.insert(Inventory::HOST_LABEL.into(), self.host.clone());
        self.ledger.set_inventory(inventory);
        self.renew_bars();
    }

    /// Must follow every change to its cordons and conditions.
    pub(crate) fn renew_bars(&mut self) {
        let is_unfit = |(name, device): &(&ResourceName, &Device)| {
            self.cordon_of(name, device).is_some()
                || matches!(self.condition_of(name, &device.address), Some(Condition::Faulty(_)))
        };
        let unfit = self.ledger.inventory().devices().filter(is_unfit);
        self.unfit = unfit.map(|(name, device)| (name.clone(), device.address.clone())).collect();
        self.ledger.bar(self.unfit.iter().chain(self.conditions.keys()).cloned().collect());
    }

    /// For a worker that cannot be given work: whether that is likely to pass.
    pub(crate) fn is_expected_back(&self, now: Timestamp) -> bool {
        self.presence == Presence::Disconnected
            || self.went_away_at.is_some_and(|then| now.since(then) < TIME_TO_RETURN)
    }

    /// Since when it has been lost, if it is.
    pub fn lost_at(&self) -> Option<Timestamp> {
        self.went_away_at.filter(|_| self.presence == Presence::Lost)
    }

    /// Whether an executor with this grant may be given more tasks.
    pub(crate) fn may_go_on(&self, grant: &Grant) -> bool {
        let is_unfit =
            |(name, address, _): (&ResourceName, &Address, _)| self.unfit.contains(&(name.clone(), address.clone()));
        !self.is_draining && self.cordon.is_none() && (self.unfit.is_empty() || !grant.devices().any(is_unfit))
    }

    /// Whether it or any of its devices is cordoned.
    pub fn has_cordon(&self) -> bool {
        self.cordon.is_some() || !self.cordons.is_empty()
    }

    /// Why all of it is cordoned, if it is. The reason may be empty.
    pub fn cordon(&self) -> Option<&str> {
        self.cordon.as_deref()
    }

    /// The cordons on single devices, by resource and identity.
    pub fn cordons(&self) -> &BTreeMap<(ResourceName, String), String> {
        &self.cordons
    }

    /// Why this device, or the card that it is a part of, is cordoned, if it is.
    pub fn cordon_of(&self, name: &ResourceName, device: &Device) -> Option<&str> {
        let identities = (!self.cordons.is_empty()).then(|| device.identities())?;
        identities
            .into_iter()
            .chain(device.text(attribute::PARENT).map(Into::into))
            .find_map(|identity| self.cordons.get(&(name.clone(), identity)))
            .map(String::as_str)
    }

    /// Whether anything is said against any of its devices.
    pub(crate) fn has_remarks(&self) -> bool {
        self.cordon.is_some() || !(self.cordons.is_empty() && self.conditions.is_empty())
    }

    /// Why this device is not given out, if that is so: `faulty`, `cordoned` or `occupied`, and the reason.
    pub fn remark_on(&self, name: &ResourceName, device: &Device) -> Option<(&'static str, &str)> {
        match (self.condition_of(name, &device.address), self.cordon_of(name, device).or(self.cordon())) {
            (Some(Condition::Faulty(reason)), _) => Some(("faulty", reason)),
            (_, Some(reason)) => Some(("cordoned", reason)),
            (Some(Condition::Occupied(reason)), _) => Some(("occupied", reason)),
            (None, None) => None,
        }
    }

    /// What the worker last said against this device.
    pub fn condition_of(&self, name: &ResourceName, address: &Address) -> Option<&Condition> {
        self.conditions.get(&(name.clone(), address.clone()))
    }

    /// The host name that it gave.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Whether it can be reached.
    pub fn presence(&self) -> Presence {
        self.presence
    }

    /// Whether it was stopped on purpose, and has not connected since.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// Whether it has been taken out of service, so that it gets no new work.
    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    /// Why it cannot start executors for now, if that is so.
    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }

    /// What it offers and what is held.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }
}
