//! Inventories, grants, amounts and criteria as they are stored.

use std::collections::BTreeMap;

use allot_core::{
    Amount, Attribute, Criteria, Device, Grant, Holding, Inventory, Link, Mib, Quantity, Resource, Share,
};
use allot_proto::store::v1 as stored;
use allot_proto::store::v1::attribute_record::Value;
use allot_proto::store::v1::{
    AttributeRecord, CriteriaRecord, DeviceListRecord, DeviceRecord, GrantRecord, InventoryRecord, QuantityRecord,
    SharesRecord,
};

use super::convert::{Damage, Stored, list};

impl Stored for Attribute {
    type Record = AttributeRecord;

    fn to_record(&self) -> AttributeRecord {
        let value = match self {
            Self::Text(text) => Value::Text(text.to_string()),
            Self::Integer(number) => Value::Integer(*number),
            Self::Flag(flag) => Value::Flag(*flag),
        };
        AttributeRecord { value: Some(value) }
    }

    fn from_record(record: AttributeRecord) -> Result<Self, Damage> {
        Ok(match record.value.ok_or("an attribute has no value")? {
            Value::Text(text) => Self::Text(text.into()),
            Value::Integer(number) => Self::Integer(number),
            Value::Flag(flag) => Self::Flag(flag),
        })
    }
}

impl Stored for Device {
    type Record = DeviceRecord;

    fn to_record(&self) -> DeviceRecord {
        let attributes = self.attributes.iter().map(|(key, value)| (key.to_string(), value.to_record())).collect();
        DeviceRecord { address: self.address.to_string(), attributes }
    }

    fn from_record(record: DeviceRecord) -> Result<Self, Damage> {
        let mut attributes = allot_core::Attributes::with_capacity(record.attributes.len());
        for (key, value) in record.attributes {
            attributes.insert(key.into(), Attribute::from_record(value)?);
        }
        Ok(Self { address: record.address.parse()?, attributes })
    }
}

impl Stored for Inventory {
    type Record = InventoryRecord;

    fn to_record(&self) -> InventoryRecord {
        let (mut resources, mut quantities) = (BTreeMap::new(), BTreeMap::new());
        for (name, resource) in &self.resources {
            match resource {
                Resource::Devices(devices) => {
                    let devices = devices.iter().map(Stored::to_record).collect();
                    resources.insert(name.to_string(), DeviceListRecord { devices });
                }
                Resource::Quantity(Quantity { count, units }) => {
                    quantities.insert(name.to_string(), QuantityRecord { count: *count, units: units.clone() });
                }
            }
        }
        InventoryRecord {
            cores: self.cores,
            memory_mib: self.memory.0,
            resources,
            quantities,
            labels: self.labels.clone(),
        }
    }

    fn from_record(record: InventoryRecord) -> Result<Self, Damage> {
        let mut resources = BTreeMap::new();
        for (name, QuantityRecord { count, units }) in record.quantities {
            resources.insert(name.parse()?, Resource::Quantity(Quantity { count, units }));
        }
        for (name, DeviceListRecord { devices }) in record.resources {
            resources.insert(name.parse()?, Resource::Devices(list::<Device, _>(devices)?));
        }
        let inventory = Self { cores: record.cores, memory: Mib(record.memory_mib), resources, labels: record.labels };
        inventory.validate()?;
        Ok(inventory)
    }
}

impl Stored for Grant {
    type Record = GrantRecord;

    fn to_record(&self) -> GrantRecord {
        let (mut resources, mut quantities) = (BTreeMap::new(), BTreeMap::new());
        for (name, holding) in &self.resources {
            match holding {
                Holding::Devices(shares) => {
                    let units = || shares.values().map(|share| share.units());
                    let are_equal = units().min() == units().max();
                    let record = SharesRecord {
                        addresses: shares.keys().map(ToString::to_string).collect(),
                        share_units: units().max().unwrap_or(Share::WHOLE.units()),
                        address_share_units: if are_equal { Vec::new() } else { units().collect() },
                    };
                    resources.insert(name.to_string(), record);
                }
                Holding::Quantity(count) => {
                    quantities.insert(name.to_string(), *count);
                }
            }
        }
        let ports = self.ports.iter().copied().map(Into::into).collect();
        GrantRecord { cores: self.cores, memory_mib: self.memory.0, resources, quantities, ports }
    }

    fn from_record(record: GrantRecord) -> Result<Self, Damage> {
        let mut resources = Vec::new();
        for (name, count) in record.quantities {
            resources.push((name.parse()?, Holding::Quantity(count)));
        }
        for (name, devices) in record.resources {
            let mut shares = Vec::new();
            for (index, address) in devices.addresses.iter().enumerate() {
                let units = devices.address_share_units.get(index).copied().unwrap_or(devices.share_units);
                shares.push((address.parse()?, Share::from_units(units).ok_or("a share is out of range")?));
            }
            resources.push((name.parse()?, Holding::Devices(shares.into_iter().collect())));
        }
        let ports = record.ports.into_iter().map(u16::try_from).collect::<Result<_, _>>()?;
        Ok(Self {
            cores: record.cores,
            memory: Mib(record.memory_mib),
            resources: resources.into_iter().collect(),
            ports,
        })
    }
}

impl Stored for Amount {
    type Record = String;

    fn to_record(&self) -> String {
        if let Self::Memory(Mib(size)) = self { format!("{size}m") } else { self.to_string() }
    }

    fn from_record(text: String) -> Result<Self, Damage> {
        Ok(match text.strip_suffix('m') {
            Some(size) => Self::Memory(Mib(size.parse()?)),
            None => text.parse()?,
        })
    }
}

impl Stored for Criteria {
    type Record = CriteriaRecord;

    fn to_record(&self) -> CriteriaRecord {
        let link = match self.link {
            Link::Any => stored::Link::Unspecified,
            Link::Direct => stored::Link::Direct,
            Link::Switch => stored::Link::Switch,
            Link::Numa => stored::Link::Numa,
        };
        let constraints = self.constraints.iter().map(ToString::to_string).collect();
        let preferences = self.preferences.iter().map(ToString::to_string).collect();
        CriteriaRecord { constraints, alike: self.alike, link: link.into(), preferences }
    }

    fn from_record(record: CriteriaRecord) -> Result<Self, Damage> {
        let constraints = record.constraints.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
        let link = match record.link.try_into()? {
            stored::Link::Unspecified => Link::Any,
            stored::Link::Direct => Link::Direct,
            stored::Link::Switch => Link::Switch,
            stored::Link::Numa => Link::Numa,
        };
        let preferences = record.preferences.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
        Ok(Self { constraints, alike: record.alike, link, preferences })
    }
}
