//! What a worker offers.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use litemap::LiteMap;
use smol_str::SmolStr;

use crate::ids::{Address, ResourceName};
use crate::resources::{Mib, attribute};
use crate::text::quoted;

/// A fact about a device.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attribute {
    /// Such as a model name.
    Text(SmolStr),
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

/// The facts about one device, by name. Most names and texts are so short that they need no allocation.
pub type Attributes = LiteMap<SmolStr, Attribute>;

/// One address of a resource, and what is known about it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Device {
    /// What work is told.
    pub address: Address,
    /// Every attribute is optional.
    pub attributes: Attributes,
}

impl Device {
    /// Every name that the device goes by on its host: its address, and its UUID if that is known. Two sources may
    /// describe one card differently, so two devices are the same if they share any name.
    pub fn identities(&self) -> BTreeSet<String> {
        [self.identity(), self.address.to_string()].into()
    }

    /// The name that outlasts a reboot, if it has one.
    pub fn lasting_name(&self) -> Option<Cow<'_, str>> {
        self.text(attribute::UUID).or_else(|| self.text(attribute::IDENTITY))
    }

    /// That, or else its address.
    pub fn identity(&self) -> String {
        self.lasting_name().map_or_else(|| self.address.to_string(), Into::into)
    }

    /// The identity of its card if it is a MIG instance, and otherwise its own.
    pub fn card_identity(&self) -> String {
        self.text(attribute::PARENT).filter(|_| self.is_mig_instance()).map_or_else(|| self.identity(), Into::into)
    }

    /// An attribute as text.
    pub fn text(&self, key: &str) -> Option<Cow<'_, str>> {
        Some(match self.attributes.get(key)? {
            Attribute::Text(text) => text.as_str().into(),
            other => other.to_string().into(),
        })
    }

    /// The parts of an attribute that is a list with commas.
    pub fn list(&self, key: &str) -> Vec<String> {
        let text = self.text(key).unwrap_or_default();
        text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(Into::into).collect()
    }

    /// Its memory, if that is known.
    pub fn memory(&self) -> Option<Mib> {
        self.text(attribute::MEMORY_MIB)?.parse().ok().filter(|mib| *mib > 0).map(Mib)
    }

    /// Whether this is its vendor, in any case of letters.
    pub fn is_by(&self, vendor: &str) -> bool {
        self.text(attribute::VENDOR).is_some_and(|it| it.eq_ignore_ascii_case(vendor))
    }

    /// Whether this attribute is true.
    pub fn flag(&self, key: &str) -> bool {
        self.text(key).is_some_and(|it| it == "true")
    }

    /// The address by which programs reach it now.
    pub fn current_address(&self) -> Address {
        self.text(attribute::CURRENT_ADDRESS).and_then(|it| it.parse().ok()).unwrap_or_else(|| self.address.clone())
    }

    /// Whether it is a MIG instance, which a script may tell by the address alone.
    pub fn is_mig_instance(&self) -> bool {
        self.flag(attribute::MIG) || self.address.as_str().starts_with("MIG-")
    }
}

impl From<Address> for Device {
    fn from(address: Address) -> Self {
        Self { address, attributes: Attributes::new() }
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
    /// What constraints on the worker are matched against.
    pub labels: BTreeMap<String, String>,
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
    /// A label that no constraint could name, or one too many.
    #[error(
        "the label {0} cannot be used; give up to 100, with names of letters, digits, _, - and /, and up to 253 bytes \
         on one line"
    )]
    BadLabel(String),
}

impl Inventory {
    /// The most addresses on one worker, all resources together.
    pub const MAX_ADDRESSES: usize = 4096;
    pub(crate) const MAX_RESOURCES: usize = 256;
    const MAX_ATTRIBUTE_BYTES: usize = 4096;
    const MAX_UNITS_BYTES: usize = 64;

    /// The label that holds the worker's host name.
    pub const HOST_LABEL: &str = "host";
    const MAX_LABELS: usize = 100;
    const MAX_LABEL_BYTES: usize = 253;

    /// Whether a constraint can name this label or attribute.
    pub(crate) fn is_key(text: &str) -> bool {
        !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || "_-/".contains(c))
    }

    /// Checks the labels, every resource, and the limits on their sum.
    pub fn validate(&self) -> Result<(), InventoryError> {
        let mut own = self.labels.iter().filter(|(key, _)| *key != Self::HOST_LABEL).enumerate();
        let is_bad = |(index, (key, value)): &(usize, (&String, &String))| {
            *index == Self::MAX_LABELS
                || !Self::is_key(key)
                || key.len().max(value.len()) > Self::MAX_LABEL_BYTES
                || value.contains(char::is_control)
        };
        if let Some((_, (key, _))) = own.find(is_bad) {
            return Err(InventoryError::BadLabel(quoted(key)));
        }
        if self.resources.len() > Self::MAX_RESOURCES {
            return Err(InventoryError::TooManyResources(self.resources.len()));
        }
        match self.devices().count() {
            count if count > Self::MAX_ADDRESSES => Err(InventoryError::TooManyAddresses(count as u64)),
            _ => self.resources.iter().try_for_each(|(name, resource)| resource.validate(name)),
        }
    }

    /// The devices of one resource.
    pub fn devices_of(&self, name: &ResourceName) -> &[Device] {
        self.resources.get(name).map_or(&[], Resource::devices)
    }

    /// The device at this address.
    pub fn device(&self, name: &ResourceName, address: &Address) -> Option<&Device> {
        self.devices_of(name).iter().find(|device| device.address == *address)
    }

    /// Whether this device is among them.
    pub fn offers(&self, name: &ResourceName, address: &Address) -> bool {
        self.device(name, address).is_some()
    }

    /// The addresses that stand for another device in the later inventory, as a reboot can bring about.
    pub fn changed_in(&self, later: &Self) -> BTreeSet<(ResourceName, Address)> {
        let uuids = |inventory: &Self| -> BTreeMap<_, _> {
            let uuid = |(name, device): (&ResourceName, &Device)| {
                Some(((name.clone(), device.address.clone()), device.lasting_name()?.into_owned()))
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
