//! Where work has failed, so that its next attempt can go elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::{Address, ResourceName, WorkerId};
use crate::resources::{Grant, Holding, Ledger, Share};

/// Devices by worker. Work that holds no device avoids the worker itself, which is then listed with none.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Avoid(pub BTreeMap<WorkerId, BTreeSet<(ResourceName, Address)>>);

impl Avoid {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, worker: &WorkerId, grant: &Grant) {
        let devices = grant.devices().map(|(name, address, _)| (name.clone(), address.clone()));
        self.0.entry(worker.clone()).or_default().extend(devices);
    }

    /// Like [`Self::add`], but a grant without devices adds nothing.
    pub(crate) fn add_devices(&mut self, worker: &WorkerId, grant: &Grant) {
        if grant.devices().next().is_some() {
            self.add(worker, grant);
        }
    }

    /// What to try to avoid, best first: all of it, and then each of several kinds of device alone, since any of them
    /// may have been at fault.
    pub(crate) fn choices(&self) -> impl Iterator<Item = Self> {
        let kinds: BTreeSet<_> = self.0.values().flatten().map(|(name, _)| name).collect();
        let only = |kind: &ResourceName| {
            let of_kind =
                |devices: &BTreeSet<_>| devices.iter().filter(|(name, _): &&(_, _)| name == kind).cloned().collect();
            Self(self.0.iter().map(|(worker, devices)| (worker.clone(), of_kind(devices))).collect())
        };
        let are_several = kinds.len() > 1;
        [self.clone()].into_iter().chain(kinds.into_iter().filter(move |_| are_several).map(only))
    }

    pub(crate) fn covers_all_of(&self, worker: &WorkerId) -> bool {
        self.0.get(worker).is_some_and(BTreeSet::is_empty)
    }

    pub(crate) fn covers(&self, worker: &WorkerId, name: &ResourceName, address: &Address) -> bool {
        self.0.get(worker).is_some_and(|devices| devices.contains(&(name.clone(), address.clone())))
    }

    /// A copy of the worker's ledger in which the devices to avoid are taken.
    pub(crate) fn masked(&self, worker: &WorkerId, ledger: &Ledger) -> Ledger {
        let mut masked = ledger.clone();
        for (name, address) in self.0.get(worker).into_iter().flatten() {
            let holding = Holding::Devices([(address.clone(), Share::WHOLE)].into());
            masked.hold(&Grant { resources: [(name.clone(), holding)].into(), ..Grant::default() });
        }
        masked
    }
}
