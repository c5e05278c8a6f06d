//! The per-address ledger of one worker.
//!
//! It records what is *used*, apart from what is *offered*. So a worker can come back with a different inventory
//! while its old grants are still held, and releasing them stays exact.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use litemap::LiteMap;

use crate::Criteria;
use crate::ids::{Address, ResourceName};
use crate::resources::{
    Capacity, DevicePool, Grant, Holding, Inventory, Mib, Misfit, Packing, Request, Resource, Share, Supply,
};

/// What one worker offers and how much of it is held.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ledger {
    /// Shared, because placement tries things out on copies.
    total: Arc<Capacity>,
    /// Equal for inventories that differ in particulars only.
    class: Arc<str>,
    /// Devices that are offered, but not to be given out for now.
    barred: BTreeSet<(ResourceName, Address)>,
    used_cores: u64,
    used_memory_mib: u64,
    /// Share units by address, and plain quantities under `None`. Entries that fall to zero are removed.
    used: BTreeMap<(ResourceName, Option<Address>), u128>,
    /// Room that is kept for waiting work. It is not free, and may overlap what the victims of that work still hold.
    claimed: Vec<Grant>,
    ports: BTreeSet<u16>,
}

/// How much there is of something, and how much of it is held.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// All of it.
    pub total: u128,
    /// What is held.
    pub used: u128,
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
        let (inventory, mut resources) = (Arc::new(inventory), LiteMap::new());
        let mut class = format!("{} {}", inventory.cores, inventory.memory);
        for (name, resource) in &inventory.resources {
            let supply = match resource {
                Resource::Quantity(quantity) => {
                    class += &format!(" {name} {}", quantity.count);
                    Supply::Quantity(quantity.count)
                }
                Resource::Devices(devices) => {
                    let pool = DevicePool::new(&inventory, name);
                    class += &format!(" {name} {}", pool.class());
                    Supply::Devices(pool.into(), vec![Share::WHOLE.units(); devices.len()])
                }
            };
            resources.insert(name.clone(), supply);
        }
        let labels = inventory.labels.iter().filter(|(key, _)| *key != Inventory::HOST_LABEL);
        class.extend(labels.map(|label| format!(" {label:?}")));
        let total = Capacity { cores: inventory.cores, memory: inventory.memory, resources, inventory }.into();
        let (class, barred) = (class.into(), BTreeSet::new());
        Self {
            total,
            class,
            barred,
            used_cores: 0,
            used_memory_mib: 0,
            used: BTreeMap::new(),
            claimed: Vec::new(),
            ports: BTreeSet::new(),
        }
    }

    /// Saves memory, by keeping once what it has in common with another of its class.
    pub(crate) fn share_with(&mut self, other: &Self) {
        self.class = other.class.clone();
        for ((_, ours), theirs) in
            Arc::make_mut(&mut self.total).resources.iter_mut().zip(other.total.resources.values())
        {
            if let (Supply::Devices(ours, _), Supply::Devices(theirs, _)) = (ours, theirs) {
                Arc::make_mut(ours).share_layout(theirs);
            }
        }
    }

    /// What the worker offers.
    pub fn inventory(&self) -> &Inventory {
        &self.total.inventory
    }

    /// What is held stays held.
    pub fn set_inventory(&mut self, inventory: Inventory) {
        if inventory != *self.total.inventory {
            Self { total: self.total, class: self.class, .. } = Self::new(inventory);
        }
    }

    /// From now on, nothing is given out of these devices and of no others.
    pub fn bar(&mut self, devices: BTreeSet<(ResourceName, Address)>) {
        self.barred = devices;
    }

    /// Bars the devices that do not meet the constraints as well.
    pub(crate) fn bar_unsuited(&mut self, criteria: &Criteria) {
        for (name, device) in self.total.inventory.devices() {
            if !criteria.about(Some(name)).all(|constraint| constraint.accepts_device(device)) {
                self.barred.insert((name.clone(), device.address.clone()));
            }
        }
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
    pub(crate) fn used_quantity(&self, name: &ResourceName) -> u64 {
        self.used_of(name, None).try_into().unwrap_or(u64::MAX)
    }

    /// Whether a grant has this port.
    pub fn holds_port(&self, port: u16) -> bool {
        self.ports.contains(&port)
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
    /// that whole devices stay free. Then comes what parts the fewest free neighbours, and then the lowest address.
    pub fn allocate(&mut self, request: &Request) -> Result<Grant, Misfit> {
        self.allocate_by(request, Packing::BestFit)
    }

    pub(crate) fn allocate_by(&mut self, request: &Request, packing: Packing) -> Result<Grant, Misfit> {
        let grant = self.free().choose(request, packing)?;
        self.hold(&grant);
        Ok(grant)
    }

    /// How many such requests, up to `most`, could be granted one after another.
    pub(crate) fn times(&self, request: &Request, most: u64) -> u64 {
        if most <= 1 {
            return most.min(self.free().fits(request).into());
        }
        let mut trial = self.clone();
        (0..most).take_while(|_| trial.allocate(request).is_ok()).count() as u64
    }

    /// A copy with nothing held and nothing barred.
    pub(crate) fn emptied(&self) -> Self {
        Self {
            barred: BTreeSet::new(),
            used_cores: 0,
            used_memory_mib: 0,
            used: BTreeMap::new(),
            claimed: Vec::new(),
            ports: BTreeSet::new(),
            ..self.clone()
        }
    }

    /// Records a grant that was made earlier or elsewhere. It is a fact, so it cannot be refused.
    pub fn hold(&mut self, grant: &Grant) {
        self.ports.extend(&grant.ports);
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
        for port in &grant.ports {
            self.ports.remove(port);
        }
        self.used_cores = self.used_cores.checked_sub(grant.cores.into()).expect(DAMAGED);
        self.used_memory_mib = self.used_memory_mib.checked_sub(grant.memory.0.into()).expect(DAMAGED);
        for (key, amount) in entries(grant) {
            let rest = self.used.remove(&key).and_then(|used| used.checked_sub(amount)).expect(DAMAGED);
            if rest > 0 {
                self.used.insert(key, rest);
            }
        }
    }

    /// For a trial with a part of a grant, which may have been given back since it was last reported.
    pub(crate) fn release_if_held(&mut self, grant: &Grant) {
        let is_held = |(key, amount)| self.used.get(&key).is_some_and(|used| *used >= amount);
        if self.used_cores >= grant.cores.into()
            && self.used_memory_mib >= grant.memory.0.into()
            && entries(grant).all(is_held)
        {
            self.release(grant);
        }
    }

    pub(crate) fn claim(&mut self, grant: Grant) {
        self.claimed.push(grant);
    }

    pub(crate) fn drop_claim(&mut self, grant: &Grant) {
        let position = self.claimed.iter().position(|claimed| claimed == grant);
        self.claimed.swap_remove(position.expect("only a claim that was made is dropped"));
    }

    /// Leaves only the whole devices of the claims. Returns the claims as they were, for [`Self::restore_claims`].
    pub(crate) fn keep_only_devices_claimed(&mut self) -> Vec<Grant> {
        let is_whole = |holding: &Holding| matches!(holding, Holding::Devices(shares) if shares.values().all(|share| *share == Share::WHOLE));
        let whole_devices = |grant: &Grant| {
            let mut resources = grant.resources.clone();
            resources.retain(|_, holding| is_whole(holding));
            Grant { resources, ..Grant::default() }
        };
        let narrowed = self.claimed.iter().map(whole_devices).collect();
        std::mem::replace(&mut self.claimed, narrowed)
    }

    pub(crate) fn restore_claims(&mut self, claimed: Vec<Grant>) {
        self.claimed = claimed;
    }

    /// Whether this very grant is free.
    pub(crate) fn has_room_for(&self, grant: &Grant) -> bool {
        let free = self.free();
        let is_free = |((name, address), amount): ((ResourceName, Option<Address>), u128)| {
            free.resources.get(&name).is_some_and(|supply| amount <= supply.free_of(address.as_ref()).into())
        };
        grant.cores <= free.cores && grant.memory <= free.memory && entries(grant).all(is_free)
    }

    /// How much there is of each resource and how much of that is held, with [`Share::WHOLE`] for a device or a unit.
    pub fn usage(&self) -> impl Iterator<Item = (&ResourceName, Usage)> {
        const WHOLE: u128 = Share::WHOLE.units() as u128;
        self.total.resources.iter().map(|(name, supply)| match supply {
            Supply::Quantity(count) => {
                (name, Usage { total: u128::from(*count) * WHOLE, used: u128::from(self.used_quantity(name)) * WHOLE })
            }
            Supply::Devices(pool, all) => {
                let held = self.used.range((name.clone(), None)..).take_while(|((other, _), _)| other == name);
                let held = held.filter(|((_, at), _)| at.as_ref().is_some_and(|at| pool.position(at).is_some()));
                (name, Usage { total: all.len() as u128 * WHOLE, used: held.map(|(_, it)| WHOLE.min(*it)).sum() })
            }
        })
    }

    /// The room that can be given out now.
    pub(crate) fn free(&self) -> Capacity {
        let mut room = Capacity::clone(&self.total);
        room.cores = left(room.cores.into(), self.used_cores.into()) as u32;
        room.memory = Mib(left(room.memory.0.into(), self.used_memory_mib.into()) as u32);
        let used = self.used.iter().map(|((name, address), amount)| (name, address.as_ref(), *amount));
        for (name, address, amount) in used.chain(self.barred.iter().map(|(name, at)| (name, Some(at), u128::MAX))) {
            if let Some(supply) = room.resources.get_mut(name) {
                supply.take(address, amount);
            }
        }
        for grant in &self.claimed {
            room.take(grant);
        }
        room
    }

    /// The room that there would be with nothing held and nothing barred.
    pub(crate) fn total(&self) -> &Arc<Capacity> {
        &self.total
    }

    /// What a grant holds, as room for tasks.
    pub(crate) fn within(&self, grant: &Grant) -> Capacity {
        let supply = |(name, holding): (&ResourceName, _)| {
            (name.clone(), Supply::of_holding(name, holding, self.inventory().devices_of(name)))
        };
        let (resources, inventory) = (grant.resources.iter().map(supply).collect(), self.total.inventory.clone());
        Capacity { cores: grant.cores, memory: grant.memory, resources, inventory }
    }
}
