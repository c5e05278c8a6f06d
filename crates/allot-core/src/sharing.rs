//! What each user holds, as a part of the whole cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::ids::ResourceName;
use crate::resources::{Amount, Grant, Holding, Inventory, Mib, Request, Resource, Share};

/// The name of the user that an application belongs to. It is empty where nobody is told apart.
pub type User = Arc<str>;

const WHOLE: u128 = Share::WHOLE.units() as u128;
/// The share of a user who has all of something, at weight 1.
pub(crate) const FULL_STANDING: u128 = 1 << 40;

/// The settings that decide whose turn it is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sharing {
    /// Whether age alone gives the order, and neither priorities nor shares.
    pub is_fifo: bool,
    /// A user who is left out has 1.
    pub weights: BTreeMap<String, u32>,
    /// The most devices that one user may hold.
    pub max_devices: Option<u32>,
    /// The most applications that one user may have waiting.
    pub max_waiting: usize,
    /// The wait after which workers are held for an application.
    pub reserve_after: Duration,
}

impl Default for Sharing {
    fn default() -> Self {
        let reserve_after = Duration::from_secs(60);
        Self { is_fifo: false, weights: BTreeMap::new(), max_devices: None, max_waiting: usize::MAX, reserve_after }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Dimension {
    Cores,
    Memory,
    Devices(ResourceName),
    Quantity(ResourceName),
}

/// An amount of everything. Devices count in share units.
#[derive(Debug, Clone, Default)]
pub(crate) struct ResourceVector(BTreeMap<Dimension, u128>);

impl ResourceVector {
    fn new(cores: u32, memory: u32, resources: impl Iterator<Item = (Dimension, u128)>) -> Self {
        let plain = [(Dimension::Cores, cores.into()), (Dimension::Memory, memory.into())];
        Self(resources.chain(plain).filter(|(_, amount)| *amount > 0).collect())
    }

    pub(crate) fn add(&mut self, more: &Self) {
        more.0.iter().for_each(|(dimension, amount)| *self.0.entry(dimension.clone()).or_default() += amount);
    }

    pub(crate) fn subtract(&mut self, less: &Self) {
        self.0.retain(|dimension, amount| {
            *amount = amount.saturating_sub(less.0.get(dimension).copied().unwrap_or(0));
            *amount > 0
        });
    }

    pub(crate) fn times(mut self, count: u32) -> Self {
        self.0.values_mut().for_each(|amount| *amount = amount.saturating_mul(count.into()));
        self
    }

    fn device_units(&self) -> u128 {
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

/// What there is on the workers that are not lost, and who holds it.
#[derive(Debug, Default)]
pub(crate) struct Shares {
    pub(crate) capacity: ResourceVector,
    held: BTreeMap<User, ResourceVector>,
    /// Of each resource, the memory sizes that its devices have been seen to have.
    sizes: BTreeMap<ResourceName, BTreeSet<Mib>>,
}

impl Shares {
    pub(crate) fn note_cards(&mut self, inventory: &Inventory) {
        for (name, memory) in inventory.devices().filter_map(|(name, device)| Some((name, device.memory()?))) {
            self.sizes.entry(name.clone()).or_default().insert(memory);
        }
    }

    pub(crate) fn charge(&mut self, user: &User, grant: &Grant) {
        self.held.entry(user.clone()).or_default().add(&grant.into());
    }

    pub(crate) fn refund(&mut self, user: &User, grant: &Grant) {
        let mut rest = self.held.remove(user).unwrap_or_default();
        rest.subtract(&grant.into());
        self.held.extend((!rest.0.is_empty()).then(|| (user.clone(), rest)));
    }

    pub(crate) fn held(&self, user: &str) -> ResourceVector {
        self.held.get(user).cloned().unwrap_or_default()
    }

    /// What the request comes to. Some memory counts as its part of the smallest card that has enough, so that whether
    /// it is under the cap does not depend on what is free.
    pub(crate) fn load_for(&self, request: &Request) -> ResourceVector {
        let resources = request.amounts().map(|(name, amount)| match (amount, Dimension::Quantity(name.clone())) {
            (Amount::Whole(count), quantity) if self.capacity.0.contains_key(&quantity) => (quantity, count.into()),
            (Amount::Whole(count), _) => (Dimension::Devices(name.clone()), u128::from(count) * WHOLE),
            (Amount::Share(share), _) => (Dimension::Devices(name.clone()), share.units().into()),
            (Amount::Memory(_), _) => {
                let share = self.sizes.get(name).into_iter().flatten().find_map(|size| amount.share_of(Some(*size)));
                (Dimension::Devices(name.clone()), share.map_or(1, |share| share.units().into()))
            }
        });
        ResourceVector::new(request.cores, request.memory.0, resources)
    }

    /// The largest part that the load is of any one thing.
    pub(crate) fn dominant(&self, load: &ResourceVector) -> u128 {
        let part = |(dimension, amount): (_, &u128)| {
            Some(amount.saturating_mul(FULL_STANDING) / self.capacity.0.get(dimension)?)
        };
        load.0.iter().filter_map(part).max().unwrap_or(0)
    }

    /// What a user is ranked by who holds this.
    pub(crate) fn weighted(&self, sharing: &Sharing, user: &str, load: &ResourceVector) -> u128 {
        self.dominant(load) / u128::from(sharing.weight(user))
    }

    /// The lower it is, the earlier the user's turn.
    pub(crate) fn standing(&self, sharing: &Sharing, user: &str) -> u128 {
        self.held.get(user).filter(|_| !sharing.is_fifo).map_or(0, |held| self.weighted(sharing, user, held))
    }

    /// Whether the cap on devices lets the user have this as well.
    pub(crate) fn allows(&self, sharing: &Sharing, user: &str, more: &ResourceVector) -> bool {
        sharing.allows(self.held.get(user).map_or(0, ResourceVector::device_units), more)
    }
}

impl Sharing {
    pub(crate) fn weight(&self, user: &str) -> u32 {
        self.weights.get(user).map_or(1, |weight| (*weight).max(1))
    }

    pub(crate) fn allows(&self, held_units: u128, more: &ResourceVector) -> bool {
        let more = more.device_units();
        more == 0 || self.max_devices.is_none_or(|cap| held_units.saturating_add(more) <= u128::from(cap) * WHOLE)
    }
}
