//! What one executor asks for, and what it is granted.

use std::collections::BTreeMap;
use std::fmt;

use litemap::LiteMap;

use crate::ids::{Address, ResourceName};
use crate::resources::{Amount, Criteria, DeviceRequest, Mib, Share};
use crate::text::counted;

/// What one executor needs, all on one worker.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    /// Cores to reserve.
    pub cores: u32,
    /// Memory to reserve; may be none.
    pub memory: Mib,
    /// An amount of 0 means the same as no entry.
    pub resources: BTreeMap<ResourceName, Amount>,
    /// Which workers and devices will do.
    pub criteria: Criteria,
}

impl Request {
    /// The resources that are really wanted.
    pub(crate) fn amounts(&self) -> impl Iterator<Item = (&ResourceName, Amount)> {
        self.resources.iter().map(|(name, amount)| (name, *amount)).filter(|(_, amount)| *amount != Amount::Whole(0))
    }

    /// The same with no cores and no memory.
    pub(crate) fn devices_only(&self) -> Self {
        Self { cores: 0, memory: Mib(0), ..self.clone() }
    }

    pub(crate) fn with(&self, criteria: &Criteria) -> Self {
        Self { cores: self.cores, memory: self.memory, resources: self.resources.clone(), criteria: criteria.clone() }
    }

    pub(crate) fn wants(&self) -> impl Iterator<Item = DeviceRequest<'_>> {
        self.amounts().map(|(name, amount)| DeviceRequest { name, amount, criteria: &self.criteria })
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, amount) in self.amounts() {
            write!(f, "{}, ", amount.of(name))?;
        }
        f.write_str(&counted(self.cores, "core"))?;
        if self.memory > Mib(0) {
            write!(f, ", {} of memory", self.memory)?;
        }
        self.criteria.fmt(f)
    }
}

/// What an executor holds of one resource.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Holding {
    /// The share of each address.
    Devices(LiteMap<Address, Share>),
    /// That much of a plain quantity.
    Quantity(u64),
}

/// The cores, memory, addresses and ports that one executor or task holds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Grant {
    /// Cores reserved.
    pub cores: u32,
    /// Memory reserved.
    pub memory: Mib,
    /// Devices and quantities. A master keeps very many grants, and a tree would reserve room for eleven entries.
    pub resources: LiteMap<ResourceName, Holding>,
    /// TCP ports, in the order of their names. 0 stands for one that could not be found.
    pub ports: Vec<u16>,
}

impl Grant {
    /// Each device that is held, with the share of it.
    pub fn devices(&self) -> impl Iterator<Item = (&ResourceName, &Address, Share)> {
        self.resources
            .iter()
            .filter_map(|(name, holding)| match holding {
                Holding::Devices(shares) => Some((name, shares)),
                Holding::Quantity(_) => None,
            })
            .flat_map(|(name, shares)| shares.iter().map(move |(address, share)| (name, address, *share)))
    }

    /// Whether `part` holds nothing that this does not.
    pub fn includes(&self, part: &Self) -> bool {
        let covers = |(name, theirs): (&ResourceName, &Holding)| match (self.resources.get(name), theirs) {
            (Some(Holding::Quantity(ours)), Holding::Quantity(theirs)) => theirs <= ours,
            (Some(Holding::Devices(ours)), Holding::Devices(theirs)) => {
                theirs.iter().all(|(address, share)| Some(share) <= ours.get(address))
            }
            _ => false,
        };
        part.cores <= self.cores && part.memory <= self.memory && part.resources.iter().all(covers)
    }

    /// Adds the resources of a grant from the same ledger or pool.
    pub(crate) fn add(&mut self, more: &Self) {
        for (name, theirs) in &more.resources {
            match (self.resources.get_mut(name), theirs) {
                (Some(Holding::Quantity(ours)), Holding::Quantity(theirs)) => *ours += theirs,
                (Some(Holding::Devices(ours)), Holding::Devices(theirs)) => {
                    for (address, share) in theirs {
                        let units = share.units() + ours.get(address).map_or(0, |held| held.units());
                        ours.insert(address.clone(), Share::from_units(units).expect("no device is oversold"));
                    }
                }
                _ => drop(self.resources.insert(name.clone(), theirs.clone())),
            }
        }
    }
}
