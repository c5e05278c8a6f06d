//! What each user holds, as a part of the whole cluster, and the quota on that.

mod vector;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use self::vector::ResourceVector;
use self::vector::{Dimension, WHOLE};
use crate::ids::{ResourceName, User};
use crate::policy::Sharing;
use crate::resources::{Amount, Grant, Inventory, Mib, Request};

/// The share of a user who has all of something, at weight 1.
pub(crate) const FULL_STANDING: u128 = 1 << 40;

/// What there is on the workers that are not lost, and who holds it.
#[derive(Debug, Default)]
pub(crate) struct Accounts {
    capacity: ResourceVector,
    held: BTreeMap<User, ResourceVector>,
    /// Of each resource, the memory sizes that its devices have been seen to have.
    sizes: BTreeMap<ResourceName, BTreeSet<Mib>>,
}

impl Accounts {
    pub(crate) fn remove_capacity(&mut self, inventory: &Inventory) {
        self.capacity.subtract(&inventory.into());
    }

    pub(crate) fn add_capacity(&mut self, inventory: &Inventory) {
        self.capacity.add(&inventory.into());
    }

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
    pub(crate) fn vector_of(&self, request: &Request) -> ResourceVector {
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

    /// The largest part that the vector is of any one thing.
    pub(crate) fn dominant(&self, vector: &ResourceVector) -> u128 {
        let part = |(dimension, amount): (_, &u128)| {
            Some(amount.saturating_mul(FULL_STANDING) / self.capacity.0.get(dimension)?)
        };
        vector.0.iter().filter_map(part).max().unwrap_or(0)
    }

    /// What a user is ranked by who holds this.
    pub(crate) fn weighted(&self, sharing: &Sharing, user: &str, vector: &ResourceVector) -> u128 {
        self.dominant(vector) / u128::from(sharing.weight(user))
    }

    /// The lower it is, the earlier the user's turn.
    pub(crate) fn standing(&self, sharing: &Sharing, user: &str) -> u128 {
        self.held.get(user).filter(|_| !sharing.is_fifo).map_or(0, |held| self.weighted(sharing, user, held))
    }

    /// Whether the cap on devices lets the user have this as well.
    pub(crate) fn allows(&self, sharing: &Sharing, user: &str, more: &ResourceVector) -> bool {
        is_within_quota(sharing, self.held.get(user).map_or(0, ResourceVector::device_units), more)
    }

    /// Whether the cap lets a user have this who holds nothing else.
    pub(crate) fn could_ever_allow(sharing: &Sharing, wanted: &ResourceVector) -> bool {
        is_within_quota(sharing, 0, wanted)
    }
}

/// Whether someone who holds this many device units may have more.
fn is_within_quota(sharing: &Sharing, held_units: u128, more: &ResourceVector) -> bool {
    let more = more.device_units();
    more == 0 || sharing.max_devices.is_none_or(|cap| held_units.saturating_add(more) <= u128::from(cap) * WHOLE)
}
