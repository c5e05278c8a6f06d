//! The per-address ledger of one worker.
//!
//! It records what is *used*, apart from what is *offered*. So a worker can come back with a different inventory
//! while its old grants are still held, and releasing them stays exact.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::room::{Room, Supply};
use crate::{Address, Amount, Grant, Holding, Inventory, Mib, Misfit, Request, Resource, ResourceName, Share};

/// What one worker offers and how much of it is held.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ledger {
    /// Shared, because placement tries things out on copies.
    inventory: Arc<Inventory>,
    used_cores: u64,
    used_memory_mib: u64,
    /// Share units by address, and plain quantities under `None`. Entries that fall to zero are removed.
    used: BTreeMap<(ResourceName, Option<Address>), u128>,
}

fn entries(grant: &Grant) -> impl Iterator<Item = ((ResourceName, Option<Address>), u128)> {
    let devices = grant.devices().map(|(name, address, share)| ((name.clone(), Some(address.clone())), share.units()));
    let quantities = grant.resources.iter().filter_map(|(name, holding)| match holding {
        Holding::Quantity(count @ 1..) => Some(((name.clone(), None), *count)),
        _ => None,
    });
    devices.chain(quantities).map(|(key, amount)| (key, amount.into()))
}

fn left(total: u64, used: u128) -> u64 {
    u64::try_from(used).map_or(0, |used| total.saturating_sub(used))
}

impl Ledger {
    /// A ledger with nothing held.
    pub fn new(inventory: Inventory) -> Self {
        Self { inventory: inventory.into(), used_cores: 0, used_memory_mib: 0, used: BTreeMap::new() }
    }

    /// What the worker offers.
    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    pub(crate) fn set_inventory(&mut self, inventory: Inventory) {
        self.inventory = inventory.into();
    }

    /// Cores that are held.
    pub fn used_cores(&self) -> u64 {
        self.used_cores
    }

    /// Memory that is held.
    pub fn used_memory_mib(&self) -> u64 {
        self.used_memory_mib
    }

    /// How much of a plain quantity is held.
    pub fn used_quantity(&self, name: &ResourceName) -> u64 {
        self.used_of(name, None).try_into().unwrap_or(u64::MAX)
    }

    /// What is left of a device, if anything.
    pub fn free_share(&self, name: &ResourceName, address: &Address) -> Option<Share> {
        Share::from_units(left(Share::WHOLE.units(), self.used_of(name, Some(address))))
    }

    fn used_of(&self, name: &ResourceName, address: Option<&Address>) -> u128 {
        self.used.get(&(name.clone(), address.cloned())).copied().unwrap_or(0)
    }

    /// Chooses addresses for the request and holds them: all that it asks for, or nothing.
    ///
    /// Whole devices are the first free ones in text order. A share goes to the device with the least room that is
    /// enough, so that whole devices stay free.
    pub fn allocate(&mut self, request: &Request) -> Result<Grant, Misfit> {
        if let Some(misfit) = self.free().misfits(request).next() {
            return Err(misfit);
        }
        let resources = request.amounts().map(|(name, amount)| (name.clone(), self.choose(name, amount))).collect();
        let grant = Grant { cores: request.cores, memory: request.memory, resources };
        self.hold(&grant);
        Ok(grant)
    }

    fn choose(&self, name: &ResourceName, amount: Amount) -> Holding {
        let resource = &self.inventory.resources[name];
        let (count, share) = amount.parts();
        if matches!(resource, Resource::Quantity(_)) {
            return Holding::Quantity(count);
        }
        let mut candidates: Vec<_> = (resource.devices().iter())
            .filter_map(|device| Some((self.free_share(name, &device.address)?, &device.address)))
            .filter(|(free, _)| *free >= share)
            .collect();
        candidates.sort_unstable();
        Holding::Devices(candidates[..count as usize].iter().map(|(_, address)| ((*address).clone(), share)).collect())
    }

    /// Records a grant that was made earlier or elsewhere. It is a fact, so it cannot be refused.
    pub fn hold(&mut self, grant: &Grant) {
        self.used_cores += u64::from(grant.cores);
        self.used_memory_mib += u64::from(grant.memory.0);
        for (key, amount) in entries(grant) {
            *self.used.entry(key).or_default() += amount;
        }
    }

    /// Gives back exactly what the grant held.
    ///
    /// # Panics
    ///
    /// If more is given back than is held: the ledger would be wrong from then on.
    pub fn release(&mut self, grant: &Grant) {
        const DAMAGED: &str = "a grant was released that the ledger does not hold";
        self.used_cores = self.used_cores.checked_sub(grant.cores.into()).expect(DAMAGED);
        self.used_memory_mib = self.used_memory_mib.checked_sub(grant.memory.0.into()).expect(DAMAGED);
        for (key, amount) in entries(grant) {
            let rest = self.used.remove(&key).and_then(|used| used.checked_sub(amount)).expect(DAMAGED);
            if rest > 0 {
                self.used.insert(key, rest);
            }
        }
    }

    /// The room that is free now.
    pub(crate) fn free(&self) -> Room {
        let supply = |name, resource: &Resource| match resource {
            Resource::Quantity(quantity) => Supply::Quantity(left(quantity.count, self.used_of(name, None))),
            Resource::Devices(devices) => {
                Supply::of(devices.iter().filter_map(|device| self.free_share(name, &device.address)))
            }
        };
        Room {
            cores: left(self.inventory.cores.into(), self.used_cores.into()) as u32,
            memory: Mib(left(self.inventory.memory.0.into(), self.used_memory_mib.into()) as u32),
            resources: (self.inventory.resources.iter()).map(|(name, it)| (name.clone(), supply(name, it))).collect(),
        }
    }

    /// The room that there would be with nothing held.
    pub(crate) fn total(&self) -> Room {
        let supply = |resource: &Resource| match resource {
            Resource::Quantity(quantity) => Supply::Quantity(quantity.count),
            Resource::Devices(devices) => Supply::Devices { whole: devices.len() as u64, partial: Vec::new() },
        };
        Room {
            cores: self.inventory.cores,
            memory: self.inventory.memory,
            resources: self.inventory.resources.iter().map(|(name, it)| (name.clone(), supply(it))).collect(),
        }
    }
}
