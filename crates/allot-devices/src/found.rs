//! All that one source found of one resource, and how much of that is offered.

use std::collections::BTreeMap;

use allot_config::Located;
use allot_core::{Device, Quantity, Resource, ResourceName};

use crate::{DiscoveryError, Failure};

const ADDRESSES_SHOWN: usize = 16;

/// All that one source found of one resource.
#[derive(Debug, Clone)]
pub struct Found {
    pub(crate) name: ResourceName,
    pub(crate) resource: Resource,
    pub(crate) source: String,
    pub(crate) amount: Option<Located<u64>>,
    /// Whether too few are only a warning, as they are once the worker runs, or if a driver lacks some.
    pub(crate) is_lenient: bool,
}

impl Found {
    /// All its devices, offered or not.
    pub fn devices(&self) -> &[Device] {
        self.resource.devices()
    }

    /// What to offer: the configured amount or else everything, out of the devices that can be claimed.
    ///
    /// `claim` is asked device by device until there are enough, and fails with who holds the device.
    pub fn select(
        &self,
        mut claim: impl FnMut(&Device) -> Result<(), String>,
        warnings: &mut Vec<String>,
    ) -> Result<Resource, DiscoveryError> {
        let mut too_few = |amount: &Located<u64>, what: String, advice: &str| {
            let message = format!("{}, but {} found {what}; lower the amount or {advice}", amount.place, self.source);
            if !self.is_lenient {
                return Err(DiscoveryError::new(Failure::TooFewAddresses, message));
            }
            warnings.push(message);
            Ok(())
        };
        let devices = match (&self.resource, &self.amount) {
            (Resource::Devices(devices), _) => devices,
            (Resource::Quantity(all), Some(amount)) if amount.value > all.count => {
                return too_few(amount, format!("a count of {}", all.count), "fix the count")
                    .map(|()| self.resource.clone());
            }
            (Resource::Quantity(all), amount) => {
                let count = amount.as_ref().map_or(all.count, |amount| amount.value);
                return Ok(Resource::Quantity(Quantity { count, units: all.units.clone() }));
            }
        };
        let (mut offered, mut held) = (Vec::new(), BTreeMap::<String, Vec<&Device>>::new());
        for device in devices {
            if self.amount.as_ref().is_some_and(|amount| offered.len() as u64 == amount.value) {
                break;
            }
            match claim(device) {
                Ok(()) => offered.push(device.clone()),
                Err(holder) => held.entry(holder).or_default().push(device),
            }
        }
        let held = held.into_iter().map(|(holder, devices)| format!("{} {}: {holder}", self.name, listed(&devices)));
        match &self.amount {
            Some(amount) if (offered.len() as u64) < amount.value => {
                let (all, held) = (devices.iter().collect::<Vec<_>>(), held.collect::<Vec<_>>().join("; "));
                let what =
                    format!("{} address{} ({})", all.len(), if all.len() == 1 { "" } else { "es" }, listed(&all));
                if held.is_empty() {
                    too_few(amount, what, "fix the source")?;
                } else {
                    too_few(amount, format!("{what}, and not all are free ({held})"), "stop the other worker")?;
                }
            }
            _ => warnings.extend(held.map(|held| format!("not offering {held}"))),
        }
        Ok(Resource::Devices(offered))
    }
}

fn listed(devices: &[&Device]) -> String {
    let addresses: Vec<_> = devices.iter().take(ADDRESSES_SHOWN).map(|device| device.address.as_str()).collect();
    addresses.join(", ") + if devices.len() > ADDRESSES_SHOWN { ", ..." } else { "" }
}
