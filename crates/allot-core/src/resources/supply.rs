//! What is free of one resource on one worker or in one executor, and which part of it a request gets.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::ids::{Address, ResourceName};
use crate::resources::{
    Amount, Device, DevicePool, DeviceRequest, Holding, Inventory, Misfit, Packing, Pick, Resource, Share,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Supply {
    /// With the share units that are free of each.
    Devices(Arc<DevicePool>, Vec<u64>),
    Quantity(u64),
}

impl Supply {
    /// All of what is held. `known` may say more about its addresses.
    pub(crate) fn of_holding(name: &ResourceName, holding: &Holding, known: &[Device]) -> Self {
        match holding {
            Holding::Quantity(count) => Self::Quantity(*count),
            Holding::Devices(shares) => {
                let known: BTreeMap<_, _> = known.iter().map(|device| (&device.address, device)).collect();
                let device = |at: &Address| known.get(at).map_or_else(|| at.clone().into(), |it| (*it).clone());
                let resources = [(name.clone(), Resource::Devices(shares.keys().map(device).collect()))].into();
                let pool = DevicePool::new(&Inventory { resources, ..Inventory::default() }.into(), name);
                Self::Devices(pool.into(), shares.values().map(|share| share.units()).collect())
            }
        }
    }

    pub(crate) fn whole_devices(&self) -> u64 {
        match self {
            Self::Devices(_, free) => free.iter().filter(|free| **free == Share::WHOLE.units()).count() as u64,
            Self::Quantity(_) => 0,
        }
    }

    /// The same for two supplies of one class that can hold the same requests, if none names a particular device.
    pub(crate) fn outline(&self) -> Vec<(usize, u64)> {
        match self {
            Self::Devices(pool, free) => {
                let mut outline: Vec<_> = pool.kinds().iter().copied().zip(free.iter().copied()).collect();
                outline.sort_unstable();
                outline
            }
            Self::Quantity(count) => vec![(0, *count)],
        }
    }

    pub(crate) fn fits(&self, want: DeviceRequest<'_>) -> bool {
        match self {
            Self::Devices(pool, free) => pool.fits(free, want),
            Self::Quantity(free) => matches!(want.amount, Amount::Whole(count) if count <= *free),
        }
    }

    pub(crate) fn misfit(&self, want: DeviceRequest<'_>) -> Option<Misfit> {
        let resource = want.name.clone();
        (!self.fits(want)).then(|| match (self, want.amount) {
            (Self::Devices(pool, free), _) => pool.misfit(free, want),
            (Self::Quantity(free), wanted @ Amount::Whole(_)) => Misfit::Short { resource, wanted, free: *free },
            (Self::Quantity(_), Amount::Share(wanted)) => Misfit::Indivisible { resource, wanted },
            (Self::Quantity(_), Amount::Memory(_)) => {
                Misfit::Unsuited { why: format!("needs memory of {resource}, which is a plain quantity"), resource }
            }
        })
    }

    /// The devices that best fit would take.
    pub(crate) fn pick(&self, want: DeviceRequest<'_>) -> Option<Pick> {
        let Self::Devices(pool, free) = self else { return None };
        pool.pick(free, want, Packing::BestFit)
    }

    pub(crate) fn choose(&self, want: DeviceRequest<'_>, packing: Packing) -> Option<Holding> {
        match self {
            Self::Quantity(_) => self.fits(want).then(|| Holding::Quantity(want.amount.count())),
            Self::Devices(pool, free) => {
                let shares = pool.pick(free, want, packing)?.shares.into_iter();
                Some(Holding::Devices(shares.map(|(at, share)| (pool.address(at).clone(), share)).collect()))
            }
        }
    }

    /// How often best fit could take this, one after another. The count may stop at `most`.
    pub(crate) fn times(&self, want: DeviceRequest<'_>, most: u64) -> u64 {
        match (self, want.amount) {
            (Self::Quantity(_), _) if !self.fits(want) => 0,
            (Self::Quantity(free), _) => free / want.amount.count().max(1),
            (Self::Devices(pool, free), _) => pool.times(free, want, most),
        }
    }

    /// The same, with nothing free of these devices.
    pub(crate) fn without(&self, is_out: impl Fn(&Address) -> bool) -> Self {
        let mut rest = self.clone();
        if let Self::Devices(pool, free) = &mut rest {
            for (_, free) in free.iter_mut().enumerate().filter(|(at, _)| is_out(pool.address(*at))) {
                *free = 0;
            }
        }
        rest
    }

    /// What is free of a device, or of the quantity.
    pub(crate) fn free_of(&self, address: Option<&Address>) -> u64 {
        match (self, address) {
            (Self::Quantity(free), None) => *free,
            (Self::Devices(pool, free), Some(address)) => pool.position(address).map_or(0, |at| free[at]),
            _ => 0,
        }
    }

    /// Takes so much of a device, or of the quantity, as far as it is there.
    pub(crate) fn take(&mut self, address: Option<&Address>, amount: u128) {
        let free = match (self, address) {
            (Self::Quantity(free), None) => Some(free),
            (Self::Devices(pool, free), Some(address)) => pool.position(address).map(|at| &mut free[at]),
            _ => None,
        };
        if let Some(free) = free {
            *free -= amount.min((*free).into()) as u64;
        }
    }

    pub(crate) fn adjust(&mut self, holding: &Holding, change: fn(u64, u64) -> u64) {
        match (self, holding) {
            (Self::Quantity(free), Holding::Quantity(count)) => *free = change(*free, *count),
            (Self::Devices(pool, free), Holding::Devices(shares)) => {
                for (at, share) in shares.iter().filter_map(|(address, share)| Some((pool.position(address)?, share))) {
                    free[at] = change(free[at], share.units());
                }
            }
            _ => {}
        }
    }
}
