//! The per-address ledger of one worker.
//!
//! It records what is *used*, apart from what is *offered*. So a worker can come back with a different inventory
//! while its old grants are still held, and releasing them stays exact.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::bank::{Bank, Packing};
use crate::room::Room;
use crate::supply::Supply;
use crate::{Address, Grant, Holding, Inventory, Mib, Misfit, Request, Resource, ResourceName, Share};

/// What one worker offers and how much of it is held.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ledger {
    /// Shared, because placement tries things out on copies.
    inventory: Arc<Inventory>,
    banks: BTreeMap<ResourceName, Arc<Bank>>,
    /// Equal for inventories that differ in particulars only.
    class: Arc<str>,
    /// Devices that are offered, but not to be given out for now.
    barred: BTreeSet<(ResourceName, Address)>,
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
        let (mut banks, mut class) = (BTreeMap::new(), format!("{} {}", inventory.cores, inventory.memory));
        for (name, resource) in &inventory.resources {
            class += &match resource {
                Resource::Quantity(quantity) => format!(" {name} {}", quantity.count),
                Resource::Devices(devices) => {
                    format!(
                        " {name} {}",
                        banks.entry(name.clone()).or_insert(Arc::new(Bank::new(devices.clone()))).class()
                    )
                }
            };
        }
        let labels = inventory.labels.iter().filter(|(key, _)| *key != Inventory::HOST_LABEL);
        class.extend(labels.map(|label| format!(" {label:?}")));
        let (inventory, class, barred) = (inventory.into(), class.into(), BTreeSet::new());
        Self { inventory, banks, class, barred, used_cores: 0, used_memory_mib: 0, used: BTreeMap::new() }
    }

    /// What the worker offers.
    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    /// What is held stays held.
    pub fn set_inventory(&mut self, inventory: Inventory) {
        Self { inventory: self.inventory, banks: self.banks, class: self.class, .. } = Self::new(inventory);
    }

    /// From now on, nothing is given out of these devices and of no others.
    pub fn bar(&mut self, devices: BTreeSet<(ResourceName, Address)>) {
        self.barred = devices;
    }

    /// Whether nothing is given out of this device for now.
    pub fn is_barred(&self, name: &ResourceName, address: &Address) -> bool {
        self.barred.contains(&(name.clone(), address.clone()))
    }

    pub(crate) fn class(&self) -> &Arc<str> {
        &self.class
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
    /// Several devices are the best-connected set. A share goes to the device with the least room that is enough, so
    /// that whole devices stay free. Then comes what parts the fewest free neighbours, and then text order.
    pub fn allocate(&mut self, request: &Request) -> Result<Grant, Misfit> {
        let room = self.free();
        if let Some(misfit) = room.misfits(request).next() {
            return Err(misfit);
        }
        let resources = request.wants().map(|want| {
            (want.name.clone(), room.resources[want.name].choose(want, Packing::BestFit).expect("it has no misfit"))
        });
        let grant = Grant { cores: request.cores, memory: request.memory, resources: resources.collect() };
        self.hold(&grant);
        Ok(grant)
    }

    /// How many such requests, up to `most`, could be granted one after another.
    pub(crate) fn times(&self, request: &Request, most: u64) -> u64 {
        if most <= 1 {
            return most.min(self.free().holds(request).into());
        }
        let mut trial = self.clone();
        (0..most).take_while(|_| trial.allocate(request).is_ok()).count() as u64
    }

    /// A copy with nothing held and nothing barred.
    pub(crate) fn emptied(&self) -> Self {
        Self { barred: BTreeSet::new(), used_cores: 0, used_memory_mib: 0, used: BTreeMap::new(), ..self.clone() }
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

    /// `used` says what is not free of an address, or of a quantity.
    fn room(&self, (cores, memory_mib): (u64, u64), used: impl Fn(&ResourceName, Option<&Address>) -> u128) -> Room {
        let supply = |name, resource: &Resource| match resource {
            Resource::Quantity(quantity) => Supply::Quantity(left(quantity.count, used(name, None))),
            Resource::Devices(_) => {
                let bank = &self.banks[name];
                let free = bank.devices().iter().map(|it| left(Share::WHOLE.units(), used(name, Some(&it.address))));
                Supply::Devices(bank.clone(), free.collect())
            }
        };
        Room {
            cores: left(self.inventory.cores.into(), cores.into()) as u32,
            memory: Mib(left(self.inventory.memory.0.into(), memory_mib.into()) as u32),
            resources: self.inventory.resources.iter().map(|(name, it)| (name.clone(), supply(name, it))).collect(),
            inventory: self.inventory.clone(),
        }
    }

    /// The room that can be given out now.
    pub(crate) fn free(&self) -> Room {
        self.room((self.used_cores, self.used_memory_mib), |name, address| match address {
            Some(address) if self.is_barred(name, address) => u128::MAX,
            _ => self.used_of(name, address),
        })
    }

    /// The room that there would be with nothing held and nothing barred.
    pub(crate) fn total(&self) -> Room {
        self.room((0, 0), |_, _| 0)
    }

    /// What a grant holds, as room for tasks.
    pub(crate) fn within(&self, grant: &Grant) -> Room {
        let supply = |(name, holding): (&ResourceName, _)| {
            (name.clone(), Supply::of_holding(holding, self.inventory.devices_of(name)))
        };
        let (resources, inventory) = (grant.resources.iter().map(supply).collect(), self.inventory.clone());
        Room { cores: grant.cores, memory: grant.memory, resources, inventory }
    }
}
