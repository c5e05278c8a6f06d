//! Requests, grants and inventories on the wire.

use std::collections::{BTreeMap, BTreeSet};

use allot_core::{
    Address, Amount, Attribute, Criteria, Device, Grant, Holding, Inventory, Link, Mib, Quantity, Request, Resource,
    ResourceName, Share,
};

use crate::{Invalid, v1};

impl From<&Criteria> for v1::Criteria {
    fn from(criteria: &Criteria) -> Self {
        let link = match criteria.link {
            Link::Direct => v1::Link::Direct,
            Link::Switch => v1::Link::Switch,
            Link::Numa => v1::Link::Numa,
            Link::Any => v1::Link::Unspecified,
        };
        let constraints = criteria.constraints.iter().map(ToString::to_string).collect();
        let preferences = criteria.preferences.iter().map(ToString::to_string).collect();
        Self { constraints, alike: criteria.alike, link: link.into(), preferences }
    }
}

impl TryFrom<v1::Criteria> for Criteria {
    type Error = Invalid;

    fn try_from(wire: v1::Criteria) -> Result<Self, Invalid> {
        let constraints = wire.constraints.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
        let link = match v1::Link::try_from(wire.link) {
            Ok(v1::Link::Direct) => Link::Direct,
            Ok(v1::Link::Switch) => Link::Switch,
            Ok(v1::Link::Numa) => Link::Numa,
            Ok(v1::Link::Unspecified) => Link::Any,
            Err(_) => return Err(Invalid("`link` has a value that this version does not know".into())),
        };
        let preferences = wire.preferences.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
        Ok(Self { constraints, alike: wire.alike, link, preferences })
    }
}

fn read_amount(text: &str) -> Result<Amount, String> {
    match text.trim_end().ends_with(char::is_alphabetic).then(|| text.parse()) {
        Some(Ok(Mib(0))) => Err("that is too small; give at least 1m".into()),
        Some(Ok(size)) => Ok(Amount::Memory(size)),
        _ => text.parse().map_err(|error: allot_core::AmountError| error.to_string()),
    }
}

impl From<&Request> for v1::Request {
    fn from(request: &Request) -> Self {
        let text = |amount: &Amount| match amount {
            Amount::Memory(Mib(size)) => format!("{size}m"),
            _ => amount.to_string(),
        };
        Self {
            cores: request.cores,
            memory_mib: request.memory.0,
            resources: request.resources.iter().map(|(name, amount)| (name.to_string(), text(amount))).collect(),
            criteria: (request.criteria != Criteria::default()).then(|| (&request.criteria).into()),
        }
    }
}

impl TryFrom<v1::Request> for Request {
    type Error = Invalid;

    fn try_from(request: v1::Request) -> Result<Self, Invalid> {
        let mut resources = BTreeMap::new();
        for (name, text) in request.resources {
            let name: ResourceName = name.parse()?;
            match read_amount(&text) {
                Ok(Amount::Whole(0)) => {}
                Ok(amount) => drop(resources.insert(name, amount)),
                Err(error) => {
                    return Err(Invalid(format!("the amount of {name} is {}; {error}", allot_core::quoted(&text))));
                }
            }
        }
        let criteria = request.criteria.unwrap_or_default().try_into()?;
        Ok(Self { cores: request.cores.max(1), memory: Mib(request.memory_mib), resources, criteria })
    }
}

impl From<&Grant> for v1::Grant {
    fn from(grant: &Grant) -> Self {
        let ports = grant.ports.iter().copied().map(Into::into).collect();
        let mut wire = Self { cores: grant.cores, memory_mib: grant.memory.0, ports, ..Self::default() };
        for (name, holding) in &grant.resources {
            match holding {
                Holding::Devices(shares) => {
                    let units = || shares.values().map(|share| share.units());
                    let devices = v1::DeviceGrant {
                        addresses: shares.keys().map(ToString::to_string).collect(),
                        share_units: units().max().unwrap_or(Share::WHOLE.units()),
                        address_share_units: if units().min() == units().max() {
                            Vec::new()
                        } else {
                            units().collect()
                        },
                    };
                    wire.resources.insert(name.to_string(), devices);
                }
                Holding::Quantity(count) => drop(wire.quantities.insert(name.to_string(), *count)),
            }
        }
        wire
    }
}

impl TryFrom<v1::Grant> for Grant {
    type Error = Invalid;

    fn try_from(grant: v1::Grant) -> Result<Self, Invalid> {
        let mut resources = Vec::new();
        for (name, count) in grant.quantities {
            resources.push((name.parse()?, Holding::Quantity(count)));
        }
        for (name, devices) in grant.resources {
            let mut shares = Vec::new();
            for (index, address) in devices.addresses.iter().enumerate() {
                let units = devices.address_share_units.get(index).copied().unwrap_or(devices.share_units);
                let share = Share::from_units(units)
                    .ok_or_else(|| Invalid(format!("`share_units` is {units}, not from 1 to 10^16")));
                shares.push((address.parse()?, share?));
            }
            resources.push((name.parse()?, Holding::Devices(shares.into_iter().collect())));
        }
        let port = |port: u32| port.try_into().map_err(|_| Invalid(format!("{port} is no port")));
        let ports = grant.ports.into_iter().map(port).collect::<Result<_, _>>()?;
        Ok(Self {
            cores: grant.cores,
            memory: Mib(grant.memory_mib),
            resources: resources.into_iter().collect(),
            ports,
        })
    }
}

/// Bare addresses by resource name.
pub fn addresses_to_wire<'a>(
    devices: impl IntoIterator<Item = &'a (ResourceName, Address)>,
) -> BTreeMap<String, v1::DeviceList> {
    let mut wire = BTreeMap::<_, v1::DeviceList>::new();
    for (name, address) in devices {
        wire.entry(name.to_string()).or_default().devices.push((&Device::from(address.clone())).into());
    }
    wire
}

/// The reverse of [`addresses_to_wire`].
pub fn addresses_from_wire(
    wire: &BTreeMap<String, v1::DeviceList>,
) -> Result<BTreeSet<(ResourceName, Address)>, Invalid> {
    let devices = wire.iter().flat_map(|(name, list)| list.devices.iter().map(move |device| (name, &device.address)));
    devices.map(|(name, address)| Ok((name.parse()?, address.parse()?))).collect()
}

impl From<&Device> for v1::Device {
    fn from(device: &Device) -> Self {
        let attribute = |attribute: &Attribute| v1::Attribute {
            value: Some(match attribute {
                Attribute::Text(text) => v1::attribute::Value::Text(text.to_string()),
                Attribute::Integer(number) => v1::attribute::Value::Integer(*number),
                Attribute::Flag(flag) => v1::attribute::Value::Flag(*flag),
            }),
        };
        let attributes = device.attributes.iter().map(|(key, value)| (key.to_string(), attribute(value))).collect();
        Self { address: device.address.to_string(), attributes }
    }
}

impl TryFrom<v1::Device> for Device {
    type Error = Invalid;

    fn try_from(device: v1::Device) -> Result<Self, Invalid> {
        let attribute = |(key, attribute): (String, v1::Attribute)| {
            let value = match attribute.value? {
                v1::attribute::Value::Text(text) => Attribute::Text(text.into()),
                v1::attribute::Value::Integer(number) => Attribute::Integer(number),
                v1::attribute::Value::Flag(flag) => Attribute::Flag(flag),
            };
            Some((key.into(), value))
        };
        // Without spare room, since a master keeps these for every device.
        let mut attributes = allot_core::Attributes::with_capacity(device.attributes.len());
        attributes.extend(device.attributes.into_iter().filter_map(attribute));
        Ok(Self { address: device.address.parse()?, attributes })
    }
}

impl From<&Inventory> for v1::Inventory {
    fn from(inventory: &Inventory) -> Self {
        let labels = inventory.labels.clone();
        let mut wire = Self { cores: inventory.cores, memory_mib: inventory.memory.0, labels, ..Self::default() };
        for (name, resource) in &inventory.resources {
            match resource {
                Resource::Devices(devices) => {
                    let devices = devices.iter().map(Into::into).collect();
                    wire.resources.insert(name.to_string(), v1::DeviceList { devices });
                }
                Resource::Quantity(Quantity { count, units }) => {
                    wire.quantities.insert(name.to_string(), v1::Quantity { count: *count, units: units.clone() });
                }
            }
        }
        wire
    }
}

impl TryFrom<v1::Inventory> for Inventory {
    type Error = Invalid;

    fn try_from(wire: v1::Inventory) -> Result<Self, Invalid> {
        let mut resources = BTreeMap::new();
        for (name, v1::Quantity { count, units }) in wire.quantities {
            resources.insert(name.parse()?, Resource::Quantity(Quantity { count, units }));
        }
        for (name, list) in wire.resources {
            let devices = list.devices.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?;
            resources.insert(name.parse()?, Resource::Devices(devices));
        }
        let inventory = Self { cores: wire.cores, memory: Mib(wire.memory_mib), resources, labels: wire.labels };
        inventory.validate().map(|()| inventory).map_err(|error| Invalid(error.to_string()))
    }
}
