//! A worker's capacity with the addresses left out. Workers with equal room are interchangeable, so placement and
//! explanations look at each distinct room once, however many workers have it.

use std::collections::BTreeMap;
use std::fmt;

use crate::request::counted;
use crate::{Amount, Mib, Request, ResourceName, Share};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Supply {
    /// `partial` is what is left of each device that is partly in use, smallest first.
    Devices {
        whole: u64,
        partial: Vec<Share>,
    },
    Quantity(u64),
}

impl Supply {
    /// From what is free of each device.
    pub(crate) fn of(free: impl Iterator<Item = Share>) -> Self {
        let (whole, mut partial): (Vec<_>, Vec<_>) = free.partition(|free| *free == Share::WHOLE);
        partial.sort_unstable();
        Self::Devices { whole: whole.len() as u64, partial }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Room {
    pub(crate) cores: u32,
    pub(crate) memory: Mib,
    pub(crate) resources: BTreeMap<ResourceName, Supply>,
}

/// Why a request does not fit a worker.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs, reason = "every variant has what was `wanted` and what is `free`")]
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
}

impl Misfit {
    /// The resource that is lacking, unless it is cores or memory.
    pub(crate) fn resource(&self) -> Option<&ResourceName> {
        match self {
            Self::Cores { .. } | Self::Memory { .. } => None,
            Self::Short { resource, .. } | Self::Fragmented { resource, .. } | Self::Indivisible { resource, .. } => {
                Some(resource)
            }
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
                write!(f, "needs {wanted} {resource}, has {free}")
            }
            Self::Fragmented { resource, wanted, free } => {
                write!(f, "needs {wanted} of one {resource}, and none has more than {free}")
            }
            Self::Indivisible { resource, wanted } => {
                write!(f, "needs {wanted} {resource}, which is a plain quantity and comes in whole numbers only")
            }
        }
    }
}

impl Room {
    /// Every way in which the request does not fit, resources first.
    pub(crate) fn misfits<'a>(&'a self, request: &'a Request) -> impl Iterator<Item = Misfit> + 'a {
        let cores = (request.cores > self.cores).then_some(Misfit::Cores { wanted: request.cores, free: self.cores });
        let memory =
            (request.memory > self.memory).then_some(Misfit::Memory { wanted: request.memory, free: self.memory });
        request.amounts().filter_map(|(name, wanted)| self.misfit(name, wanted)).chain(cores).chain(memory)
    }

    pub(crate) fn holds(&self, request: &Request) -> bool {
        self.misfits(request).next().is_none()
    }

    fn misfit(&self, name: &ResourceName, wanted: Amount) -> Option<Misfit> {
        let short = |free| Misfit::Short { resource: name.clone(), wanted, free };
        match (self.resources.get(name), wanted) {
            (None, _) => Some(short(0)),
            (Some(Supply::Devices { whole: free, .. } | Supply::Quantity(free)), Amount::Whole(count)) => {
                (count > *free).then(|| short(*free))
            }
            (Some(Supply::Quantity(_)), Amount::Share(wanted)) => {
                Some(Misfit::Indivisible { resource: name.clone(), wanted })
            }
            (Some(Supply::Devices { whole: 0, partial }), Amount::Share(wanted)) => match partial.last() {
                None => Some(short(0)),
                Some(&free) => (wanted > free).then(|| Misfit::Fragmented { resource: name.clone(), wanted, free }),
            },
            (Some(Supply::Devices { .. }), Amount::Share(_)) => None,
        }
    }

    /// The resources that have a whole device free, and how many.
    pub(crate) fn whole_devices(&self) -> impl Iterator<Item = (&ResourceName, u64)> {
        self.resources.iter().filter_map(|(name, supply)| match supply {
            Supply::Devices { whole: whole @ 1.., .. } => Some((name, *whole)),
            _ => None,
        })
    }
}
