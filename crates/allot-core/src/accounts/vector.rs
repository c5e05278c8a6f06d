//! Amounts of every resource at once, which can be added up and compared with the whole cluster.

use std::collections::BTreeMap;

use crate::ids::ResourceName;
use crate::resources::{Grant, Holding, Inventory, Resource, Share};

pub(super) const WHOLE: u128 = Share::WHOLE.units() as u128;
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Dimension {
    Cores,
    Memory,
    Devices(ResourceName),
    Quantity(ResourceName),
}

/// An amount of everything. Devices count in share units.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ResourceVector(pub(super) BTreeMap<Dimension, u128>);

impl ResourceVector {
    pub(super) fn new(cores: u32, memory: u32, resources: impl Iterator<Item = (Dimension, u128)>) -> Self {
        let plain = [(Dimension::Cores, cores.into()), (Dimension::Memory, memory.into())];
        Self(resources.chain(plain).filter(|(_, amount)| *amount > 0).collect())
    }

    pub(crate) fn add(&mut self, more: &Self) {
        for (dimension, amount) in &more.0 {
            *self.0.entry(dimension.clone()).or_default() += amount;
        }
    }

    pub(crate) fn subtract(&mut self, less: &Self) {
        self.0.retain(|dimension, amount| {
            *amount = amount.saturating_sub(less.0.get(dimension).copied().unwrap_or(0));
            *amount > 0
        });
    }

    pub(crate) fn times(mut self, count: u32) -> Self {
        for amount in self.0.values_mut() {
            *amount = amount.saturating_mul(count.into());
        }
        self
    }

    pub(super) fn device_units(&self) -> u128 {
        let devices = self.0.iter().filter(|(dimension, _)| matches!(dimension, Dimension::Devices(_)));
        devices.fold(0, |sum, (_, units)| units.saturating_add(sum))
    }

    pub(crate) fn has_devices(&self) -> bool {
        self.device_units() > 0
    }

    /// Rounded to two places, for messages.
    pub(crate) fn devices(&self) -> f64 {
        (self.device_units() as f64 / WHOLE as f64 * 100.0).round() / 100.0
    }
}

impl From<&Grant> for ResourceVector {
    fn from(grant: &Grant) -> Self {
        let resources = grant.resources.iter().map(|(name, holding)| match holding {
            Holding::Quantity(count) => (Dimension::Quantity(name.clone()), (*count).into()),
            Holding::Devices(shares) => {
                (Dimension::Devices(name.clone()), shares.values().map(|it| u128::from(it.units())).sum())
            }
        });
        Self::new(grant.cores, grant.memory.0, resources)
    }
}

impl From<&Inventory> for ResourceVector {
    fn from(inventory: &Inventory) -> Self {
        let resources = inventory.resources.iter().map(|(name, resource)| match resource {
            Resource::Quantity(quantity) => (Dimension::Quantity(name.clone()), quantity.count.into()),
            Resource::Devices(devices) => (Dimension::Devices(name.clone()), devices.len() as u128 * WHOLE),
        });
        Self::new(inventory.cores, inventory.memory.0, resources)
    }
}
