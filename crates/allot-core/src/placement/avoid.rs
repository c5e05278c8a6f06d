//! Places that some work keeps away from.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::{Address, ResourceName, WorkerId};
use crate::resources::{Grant, Holding, Ledger, Share};

/// Some devices of one worker.
pub type Devices = BTreeSet<(ResourceName, Address)>;

pub(crate) fn devices_in(grant: &Grant) -> Devices {
    grant.devices().map(|(name, address, _)| (name.clone(), address.clone())).collect()
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Avoid {
    /// Devices by worker. A worker that is listed with none is avoided as a whole.
    pub places: BTreeMap<WorkerId, Devices>,
    /// Whether the other devices of those workers are avoided too.
    pub whole_workers: bool,
}

impl Avoid {
    pub(crate) fn workers(workers: impl IntoIterator<Item = WorkerId>) -> Self {
        Self { places: workers.into_iter().map(|worker| (worker, Devices::new())).collect(), whole_workers: false }
    }

    /// Where an attempt has failed. The fault may be the worker's or that of a device.
    pub(crate) fn place(worker: &WorkerId, grant: &Grant) -> Self {
        let devices = devices_in(grant);
        Self { whole_workers: !devices.is_empty(), places: [(worker.clone(), devices)].into() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// Adds the devices of the grant, if it has any.
    pub(crate) fn add_devices(&mut self, worker: &WorkerId, grant: &Grant) {
        if grant.devices().next().is_some() && !self.covers_all_of(worker) {
            self.places.entry(worker.clone()).or_default().extend(devices_in(grant));
        }
    }

    /// Adds the places of another failure.
    pub(crate) fn merge(&mut self, more: &Self) {
        self.whole_workers |= more.whole_workers;
        for (worker, devices) in &more.places {
            self.places.entry(worker.clone()).or_default().extend(devices.iter().cloned());
        }
    }

    /// Exactly the places that either covers.
    pub(crate) fn union(&self, other: &Self) -> Self {
        let mut places = BTreeMap::<_, Devices>::new();
        for (worker, devices) in self.places.iter().chain(&other.places) {
            let listed = places.entry(worker.clone()).or_default();
            if !self.covers_all_of(worker) && !other.covers_all_of(worker) {
                listed.extend(devices.iter().cloned());
            }
        }
        Self { places, whole_workers: false }
    }

    /// What to try to avoid, best first: the workers, then only the devices, and then each of several kinds of device
    /// alone, since any of them may have been at fault.
    pub(crate) fn choices(&self) -> Vec<Self> {
        let mut choices = vec![self.clone()];
        if self.whole_workers {
            choices.push(Self { places: self.places.clone(), whole_workers: false });
        }
        let kinds: BTreeSet<_> = self.places.values().flatten().map(|(name, _)| name).collect();
        for kind in kinds.iter().filter(|_| kinds.len() > 1) {
            let mut only = Self { places: self.places.clone(), whole_workers: false };
            for devices in only.places.values_mut() {
                devices.retain(|(name, _)| name == *kind);
            }
            choices.push(only);
        }
        choices
    }

    pub(crate) fn covers_all_of(&self, worker: &WorkerId) -> bool {
        self.places.get(worker).is_some_and(|devices| self.whole_workers || devices.is_empty())
    }

    pub(crate) fn covers(&self, worker: &WorkerId, name: &ResourceName, address: &Address) -> bool {
        self.places.get(worker).is_some_and(|devices| devices.contains(&(name.clone(), address.clone())))
    }

    /// The worker's ledger with the devices to avoid taken, unless all of the worker is to be avoided.
    pub(crate) fn mask(&self, worker: &WorkerId, mut ledger: Ledger) -> Option<Ledger> {
        if self.covers_all_of(worker) {
            return None;
        }
        for (name, address) in self.places.get(worker).into_iter().flatten() {
            let holding = Holding::Devices([(address.clone(), Share::WHOLE)].into_iter().collect());
            ledger.hold(&Grant { resources: [(name.clone(), holding)].into_iter().collect(), ..Grant::default() });
        }
        Some(ledger)
    }
}
