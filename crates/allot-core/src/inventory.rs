//! What a worker offers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::{Address, Mib, ResourceName};

/// A fact about a device.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Attribute {
    /// Such as a model name.
    Text(String),
    /// Such as a memory size.
    Integer(i64),
    /// Yes or no.
    Flag(bool),
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(f),
            Self::Integer(number) => number.fmt(f),
            Self::Flag(flag) => flag.fmt(f),
        }
    }
}

/// One address of a resource, and what is known about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Device {
    /// What work is told.
    pub address: Address,
    /// Every attribute is optional.
    pub attributes: BTreeMap<String, Attribute>,
}

impl Device {
    /// Every name that the device goes by on its host: its address, and its UUID if that is known. Two sources may
    /// describe one card differently, so two devices are the same if they share any name.
    pub fn identities(&self) -> BTreeSet<String> {
        let uuid = self.attributes.get("uuid").map(Attribute::to_string);
        uuid.into_iter().chain([self.address.to_string()]).collect()
    }
}

impl From<Address> for Device {
    fn from(address: Address) -> Self {
        Self { address, attributes: BTreeMap::new() }
    }
}

/// A resource that is counted and has no addresses, such as licences.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Quantity {
    /// How much there is.
    pub count: u64,
    /// What is counted; may be empty. Never converted.
    pub units: String,
}

/// What a worker has of one resource.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Resource {
    /// In the order in which they were found.
    Devices(Vec<Device>),
    /// No addresses, only a count.
    Quantity(Quantity),
}

impl Resource {
    /// Its devices; a quantity has none.
    pub fn devices(&self) -> &[Device] {
        match self {
            Self::Devices(devices) => devices,
            Self::Quantity(_) => &[],
        }
    }

    /// Checks that no device is listed twice, and the limits on size.
    pub fn validate(&self, name: &ResourceName) -> Result<(), InventoryError> {
        if self.devices().len() > Inventory::MAX_ADDRESSES {
            return Err(InventoryError::TooManyAddresses(self.devices().len() as u64));
        }
        if matches!(self, Self::Quantity(quantity) if quantity.units.len() > Inventory::MAX_UNITS_BYTES) {
            return Err(InventoryError::UnitsTooLong(name.clone()));
        }
        let mut seen = BTreeSet::new();
        for device in self.devices() {
            if let Some(identity) = device.identities().into_iter().find(|identity| !seen.insert(identity.clone())) {
                return Err(InventoryError::Duplicate { resource: name.clone(), identity });
            }
            let bytes: usize = device.attributes.iter().map(|(key, value)| key.len() + value.to_string().len()).sum();
            if bytes > Inventory::MAX_ATTRIBUTE_BYTES {
                return Err(InventoryError::AttributesTooLarge(name.clone(), device.address.clone()));
            }
        }
        Ok(())
    }
}

/// Everything that one worker offers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Inventory {
    /// Cores that work may reserve.
    pub cores: u32,
    /// Memory that work may reserve.
    pub memory: Mib,
    /// Devices and quantities.
    pub resources: BTreeMap<ResourceName, Resource>,
}

/// An inventory that cannot be offered.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InventoryError {
    /// It would be given out twice.
    #[error("{resource} {identity:?} is listed twice; list each device once, and ask for a share to divide one")]
    Duplicate {
        /// Where the repeat is.
        resource: ResourceName,
        /// The address or UUID.
        identity: String,
    },
    /// Over [`Inventory::MAX_ADDRESSES`].
    #[error(
        "{0} addresses are more than the {max} that one worker may have; list fewer, or use a count without addresses",
        max = Inventory::MAX_ADDRESSES
    )]
    TooManyAddresses(u64),
    /// Over the limit on kinds of resource.
    #[error("{0} resources are more than the {max} that one worker may have; list fewer", max = Inventory::MAX_RESOURCES)]
    TooManyResources(usize),
    /// Over the limit on one device's attributes.
    #[error(
        "the attributes of {0} {1} take more than the limit of {max} bytes; leave some out",
        max = Inventory::MAX_ATTRIBUTE_BYTES
    )]
    AttributesTooLarge(ResourceName, Address),
    /// Over the limit on a quantity's units.
    #[error("the units of {0} take more than the limit of {max} bytes; shorten them", max = Inventory::MAX_UNITS_BYTES)]
    UnitsTooLong(ResourceName),
}

impl Inventory {
    /// The most addresses on one worker, all resources together.
    pub const MAX_ADDRESSES: usize = 4096;
    pub(crate) const MAX_RESOURCES: usize = 256;
    const MAX_ATTRIBUTE_BYTES: usize = 4096;
    const MAX_UNITS_BYTES: usize = 64;

    /// Checks every resource, and the limits on their sum.
    pub fn validate(&self) -> Result<(), InventoryError> {
        if self.resources.len() > Self::MAX_RESOURCES {
            return Err(InventoryError::TooManyResources(self.resources.len()));
        }
        match self.devices().count() {
            count if count > Self::MAX_ADDRESSES => Err(InventoryError::TooManyAddresses(count as u64)),
            _ => self.resources.iter().try_for_each(|(name, resource)| resource.validate(name)),
        }
    }

    /// Whether this device is among them.
    pub fn offers(&self, name: &ResourceName, address: &Address) -> bool {
        self.resources.get(name).is_some_and(|it| it.devices().iter().any(|device| device.address == *address))
    }

    /// The addresses that stand for another device in the later inventory, as a reboot can bring about.
    pub fn changed_in(&self, later: &Self) -> BTreeSet<(ResourceName, Address)> {
        let uuids = |inventory: &Self| -> BTreeMap<_, _> {
            let uuid = |(name, device): (&ResourceName, &Device)| {
                Some(((name.clone(), device.address.clone()), device.attributes.get("uuid")?.clone()))
            };
            inventory.devices().filter_map(uuid).collect()
        };
        let later = uuids(later);
        uuids(self)
            .into_iter()
            .filter(|(at, was)| later.get(at).is_some_and(|is| is != was))
            .map(|(at, _)| at)
            .collect()
    }

    /// Every device, by resource name and then in the order found.
    pub fn devices(&self) -> impl Iterator<Item = (&ResourceName, &Device)> {
        self.resources.iter().flat_map(|(name, resource)| resource.devices().iter().map(move |device| (name, device)))
    }
}
