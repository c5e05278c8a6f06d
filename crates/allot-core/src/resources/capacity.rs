//! A worker's capacity, as placement and explanations see it.

use std::fmt;
use std::sync::Arc;

use litemap::LiteMap;

use crate::ids::ResourceName;
use crate::resources::{Amount, Constraint, Grant, Inventory, Mib, Packing, Pick, Request, Share, Supply};
use crate::text::counted;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Capacity {
    pub(crate) cores: u32,
    pub(crate) memory: Mib,
    pub(crate) resources: LiteMap<ResourceName, Supply>,
    /// What it is a part of.
    pub(crate) inventory: Arc<Inventory>,
}

/// Why a request does not fit a worker.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Misfit {
    /// Too few cores.
    Cores { wanted: u32, free: u32 },
    /// Too little memory.
    Memory { wanted: Mib, free: Mib },
    /// Too few whole devices, or too little of a quantity.
    Short { resource: ResourceName, wanted: Amount, free: u64 },
    /// No single device has the share left; `free` is the most that any has.
    Fragmented { resource: ResourceName, wanted: Share, free: Share },
    /// A share was asked of a plain quantity.
    Indivisible { resource: ResourceName, wanted: Share },
    /// Too few devices have the memory, the attributes or the connections.
    Unsuited { resource: ResourceName, why: String },
    /// The worker's label is `found`, which will not do.
    Label { wanted: Box<Constraint>, found: Option<String> },
}

impl Misfit {
    /// The resource that is lacking, unless it is cores or memory.
    pub(crate) fn resource(&self) -> Option<&ResourceName> {
        match self {
            Self::Cores { .. } | Self::Memory { .. } | Self::Label { .. } => None,
            Self::Short { resource, .. }
            | Self::Fragmented { resource, .. }
            | Self::Indivisible { resource, .. }
            | Self::Unsuited { resource, .. } => Some(resource),
        }
    }

    /// A word for what is lacking.
    pub(crate) fn subject(&self) -> &str {
        match (self.resource(), self) {
            (Some(resource), _) => resource.as_str(),
            (None, Self::Cores { .. }) => "cores",
            (None, _) => "memory",
        }
    }
}

/// Reads as "needs X, has Y", for free room and for whole workers alike.
impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cores { wanted, free } => {
                write!(f, "needs {}, has {free}", counted(*wanted, "core"))
            }
            Self::Memory { wanted, free } => write!(f, "needs {wanted} of memory, has {free}"),
            Self::Short { resource, wanted, free } => {
                write!(f, "needs {}, has {free}", wanted.of(resource))
            }
            Self::Fragmented { resource, wanted, free } => {
                write!(f, "needs {wanted} of one {resource}, and none has more than {}", free.roughly())
            }
            Self::Indivisible { resource, wanted } => {
                write!(f, "needs {wanted} {resource}, which is a plain quantity and comes in whole numbers only")
            }
            Self::Unsuited { why, .. } => f.write_str(why),
            Self::Label { wanted, found: Some(found) } => write!(f, "needs {wanted}, has {}={found}", wanted.subject()),
            Self::Label { wanted, found: None } => write!(f, "needs {wanted}, has no such label"),
        }
    }
}

impl Capacity {
    /// Every way in which the request does not fit: labels, resources, cores, memory.
    pub(crate) fn misfits<'a>(&'a self, request: &'a Request) -> impl Iterator<Item = Misfit> + 'a {
        let labels = request.criteria.about(None).filter(|it| !it.accepts_labels(&self.inventory.labels));
        let labels =
            labels.map(|it| Misfit::Label { wanted: it.clone().into(), found: it.values_in(&self.inventory).pop() });
        let resources = request.wants().filter_map(|want| match self.resources.get(want.name) {
            Some(supply) => supply.misfit(want),
            None => Some(Misfit::Short { resource: want.name.clone(), wanted: want.amount, free: 0 }),
        });
        let cores = (request.cores > self.cores).then_some(Misfit::Cores { wanted: request.cores, free: self.cores });
        let memory =
            (request.memory > self.memory).then_some(Misfit::Memory { wanted: request.memory, free: self.memory });
        labels.chain(resources).chain(cores).chain(memory)
    }

    /// Whether there are no misfits, without putting any into words.
    pub(crate) fn fits(&self, request: &Request) -> bool {
        request.memory <= self.memory && self.fits_but_for_memory(request)
    }

    pub(crate) fn fits_but_for_memory(&self, request: &Request) -> bool {
        request.cores <= self.cores
            && request.criteria.about(None).all(|it| it.accepts_labels(&self.inventory.labels))
            && request.wants().all(|want| self.resources.get(want.name).is_some_and(|it| it.fits(want)))
    }

    /// What [`crate::Ledger::allocate`] would grant.
    pub(crate) fn choose(&self, request: &Request, packing: Packing) -> Result<Grant, Misfit> {
        if let Some(misfit) = self.misfits(request).next() {
            return Err(misfit);
        }
        let resources = request.wants().map(|want| {
            (want.name.clone(), self.resources[want.name].choose(want, packing).expect("it has no misfit"))
        });
        Ok(Grant { cores: request.cores, memory: request.memory, resources: resources.collect(), ports: Vec::new() })
    }

    /// Takes the grant away, as far as it is there.
    pub(crate) fn take(&mut self, grant: &Grant) {
        self.cores = self.cores.saturating_sub(grant.cores);
        self.memory.0 = self.memory.0.saturating_sub(grant.memory.0);
        for (name, holding) in &grant.resources {
            if let Some(supply) = self.resources.get_mut(name) {
                supply.adjust(holding, u64::saturating_sub);
            }
        }
    }

    /// The devices that the request would get, resource by resource.
    pub(crate) fn picks<'a>(&'a self, request: &'a Request) -> impl Iterator<Item = Pick> + 'a {
        request.wants().filter_map(|want| self.resources.get(want.name)?.pick(want))
    }

    /// The resources that have a whole device free, and how many.
    pub(crate) fn whole_devices(&self) -> impl Iterator<Item = (&ResourceName, u64)> {
        self.resources.iter().map(|(name, supply)| (name, supply.whole_devices())).filter(|(_, count)| *count > 0)
    }
}
