//! Amounts of every resource at once, which can be added up and compared with the whole cluster.

use std::collections::BTreeMap;

use super::{FULL_STANDING, ResourceKind};
use crate::ids::ResourceName;
use crate::resources::{Grant, Holding, Inventory, Resource, Share};

pub(super) const WHOLE: u128 = Share::WHOLE.units() as u128;
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dimension {
    Cores,
    Memory,
    Devices(ResourceName),
    Quantity(ResourceName),
}

impl Dimension {
    pub(super) fn of(kind: &ResourceKind, capacity: &ResourceVector) -> Self {
        match kind {
            ResourceKind::Cores => Self::Cores,
            ResourceKind::Memory => Self::Memory,
            ResourceKind::Named(name) if capacity.0.contains_key(&Self::Quantity(name.clone())) => {
                Self::Quantity(name.clone())
            }
            ResourceKind::Named(name) => Self::Devices(name.clone()),
        }
    }

    pub(crate) fn kind(&self) -> ResourceKind {
        match self {
            Self::Cores => ResourceKind::Cores,
            Self::Memory => ResourceKind::Memory,
            Self::Devices(name) | Self::Quantity(name) => ResourceKind::Named(name.clone()),
        }
    }

    /// What one device, unit, core or MiB counts as.
    pub(super) fn unit(&self) -> u128 {
        if matches!(self, Self::Devices(_)) { WHOLE } else { 1 }
    }

    /// The amount in devices, units, cores or MiB, for reports.
    pub(crate) fn count(&self, amount: u128) -> f64 {
        (amount as f64 / self.unit() as f64 * 1e9).round() / 1e9
    }

    pub(crate) fn words(&self, amount: u128) -> String {
        self.kind().words(self.count(amount))
    }
}

/// An amount of everything. Devices count in share units.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ResourceVector(pub(crate) BTreeMap<Dimension, u128>);

impl ResourceVector {
    pub(super) fn new(cores: u32, memory: u32, resources: impl Iterator<Item = (Dimension, u128)>) -> Self {
        let plain = [(Dimension::Cores, cores.into()), (Dimension::Memory, memory.into())];
        Self(resources.chain(plain).filter(|(_, amount)| *amount > 0).collect())
    }

    pub(crate) fn get(&self, dimension: &Dimension) -> u128 {
        self.0.get(dimension).copied().unwrap_or(0)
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

    /// The largest part that it is of any one thing in the whole.
    pub(super) fn share_of(&self, whole: &Self) -> u128 {
        let part =
            |(dimension, amount): (_, &u128)| Some(amount.saturating_mul(FULL_STANDING) / whole.0.get(dimension)?);
        self.0.iter().filter_map(part).max().unwrap_or(0)
    }

    pub(crate) fn device_units(&self) -> u128 {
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

impl<'a> FromIterator<&'a Grant> for ResourceVector {
    fn from_iter<I: IntoIterator<Item = &'a Grant>>(grants: I) -> Self {
        let mut sum = Self::default();
        for grant in grants {
            sum.add(&grant.into());
        }
        sum
    }
}
