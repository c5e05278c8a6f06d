//! What one executor asks for, and what it is granted.

use std::collections::BTreeMap;
use std::fmt;

use crate::{Address, Amount, Mib, ResourceName, Share};

/// What one executor needs, all on one worker.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    /// Cores to reserve.
    pub cores: u32,
    /// Memory to reserve; may be none.
    pub memory: Mib,
    /// An amount of 0 means the same as no entry.
    pub resources: BTreeMap<ResourceName, Amount>,
}

impl Request {
    /// The resources that are really wanted.
    pub(crate) fn amounts(&self) -> impl Iterator<Item = (&ResourceName, Amount)> {
        self.resources.iter().map(|(name, amount)| (name, *amount)).filter(|(_, amount)| *amount != Amount::Whole(0))
    }
}

/// `1 core`, `2 cores`.
pub(crate) fn counted(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, amount) in self.amounts() {
            write!(f, "{amount} {name}, ")?;
        }
        f.write_str(&counted(self.cores, "core"))?;
        if self.memory > Mib(0) {
            write!(f, ", {} of memory", self.memory)?;
        }
        Ok(())
    }
}

/// What an executor holds of one resource.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Holding {
    /// Addresses, with the same share of each.
    Devices {
        /// In text order.
        addresses: Vec<Address>,
        /// [`Share::WHOLE`] unless there is exactly one address.
        share: Share,
    },
    /// That much of a plain quantity.
    Quantity(u64),
}

/// The cores, memory and addresses that one executor holds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Grant {
    /// Cores reserved.
    pub cores: u32,
    /// Memory reserved.
    pub memory: Mib,
    /// Devices and quantities.
    pub resources: BTreeMap<ResourceName, Holding>,
}

impl Grant {
    /// Each device that is held, with the share of it.
    pub fn devices(&self) -> impl Iterator<Item = (&ResourceName, &Address, Share)> {
        self.resources
            .iter()
            .filter_map(|(name, holding)| match holding {
                Holding::Devices { addresses, share } => Some((name, addresses, *share)),
                Holding::Quantity(_) => None,
            })
            .flat_map(|(name, addresses, share)| addresses.iter().map(move |address| (name, address, share)))
    }
}
