//! The JSON that describes one resource, which a script's output and an entry of a resources file have in common.

use std::collections::BTreeMap;

use allot_core::attribute::{INDIVISIBLE, MEMORY_MIB};
use allot_core::{
    Address, Attribute, Attributes, Device, Inventory, InventoryError, Quantity, Resource, ResourceName, quoted,
};
use serde::Deserialize;
use serde_json::{Value, json};

/// Resources whose count, given alone, numbers the addresses from 0.
const NUMBERED: [&str; 2] = ["gpu", "fpga"];

/// Fields are loosely typed here so that each mistake can get its own advice. A repeated field is an error.
#[derive(Debug, Deserialize)]
#[serde(expecting = "an object that describes a resource")]
pub(crate) struct Listing {
    pub(crate) name: Option<Value>,
    pub(crate) id: Option<Value>,
    addresses: Option<Value>,
    count: Option<Value>,
    units: Option<Value>,
    attributes: Option<Value>,
}

fn address(element: &Value) -> Result<Address, String> {
    let text = match element {
        Value::String(text) => text.clone(),
        Value::Number(number) if !number.is_f64() => number.to_string(),
        other => {
            let found = quoted(&other.to_string());
            return Err(format!("the address {found} is neither text nor a whole number; write it like \"0\""));
        }
    };
    text.parse().map_err(|error| format!("{error}; list each device as one plain string, like [\"0\", \"1\"]"))
}

fn attribute(value: Value) -> Option<Attribute> {
    match value {
        Value::Null => None,
        Value::Bool(flag) => Some(Attribute::Flag(flag)),
        Value::String(text) => Some(Attribute::Text(text.into())),
        other => Some(other.as_i64().map_or_else(|| Attribute::Text(other.to_string().into()), Attribute::Integer)),
    }
}

/// A device's attributes from a JSON object. One that is null is left out.
pub fn attributes_from_json(object: BTreeMap<String, Value>) -> Attributes {
    object.into_iter().filter_map(|(key, value)| Some((key.into(), attribute(value)?))).collect()
}

impl Listing {
    /// Fails with the cause and the way out.
    pub(crate) fn into_resource(self, name: &ResourceName, warnings: &mut Vec<String>) -> Result<Resource, String> {
        let addresses: Vec<Address> = match (self.addresses, self.count) {
            (Some(Value::Array(elements)), _) => elements.iter().map(address).collect::<Result<_, _>>()?,
            (Some(_), _) => {
                return Err("\"addresses\" is not a list; write it like [\"0\", \"1\"]".into());
            }
            (None, None) => {
                return Err("the \"addresses\" field is missing; add it ([] for no devices), or a \"count\"".into());
            }
            (None, Some(count)) => {
                let count = (count.as_u64().or_else(|| count.as_str()?.parse().ok()))
                    .ok_or("\"count\" is not a whole number; write it like 2")?;
                if !NUMBERED.contains(&name.as_str()) {
                    return quantity(name, count, self.units);
                } else if count > Inventory::MAX_ADDRESSES as u64 {
                    return Err(InventoryError::TooManyAddresses(count).to_string());
                }
                (0..count as u32).map(Address::from).collect()
            }
        };
        let mut described: BTreeMap<String, BTreeMap<String, Value>> = match self.attributes {
            None => BTreeMap::new(),
            Some(value) => serde_json::from_value(value)
                .map_err(|_| "\"attributes\" has the wrong shape; write it like {\"0\": {\"model\": \"A100\"}}")?,
        };
        let device = |address: Address| Device {
            attributes: attributes_from_json(described.remove(address.as_str()).unwrap_or_default()),
            address,
        };
        let resource = Resource::Devices(addresses.into_iter().map(device).collect());
        let has_odd_memory = |it: &&Device| it.text(MEMORY_MIB).is_some() && it.memory().is_none();
        if let Some(Device { address, .. }) = resource.devices().iter().find(has_odd_memory) {
            warnings
                .push(format!("the {MEMORY_MIB} of {name} {address} is not used; write a whole number, like 40960"));
        }
        let is_unclear = |it: &&Device| it.text(INDIVISIBLE).is_some_and(|flag| flag != "true" && flag != "false");
        if let Some(Device { address, .. }) = resource.devices().iter().find(is_unclear) {
            return Err(format!("the attribute {INDIVISIBLE} of {name} {address} is no flag; write true or false"));
        }
        if let Some(address) = described.keys().next() {
            warnings.push(format!("there are attributes for {name} {}, which is not an address", quoted(address)));
        }
        resource.validate(name).map(|()| resource).map_err(|error| error.to_string())
    }
}

fn quantity(name: &ResourceName, count: u64, units: Option<Value>) -> Result<Resource, String> {
    let units = match units {
        None => String::new(),
        Some(Value::String(units)) => units,
        Some(_) => {
            return Err("\"units\" is not text; write it like \"seats\", or leave it out".into());
        }
    };
    let resource = Resource::Quantity(Quantity { count, units });
    resource.validate(name).map(|()| resource).map_err(|error| error.to_string())
}

/// A device's attributes as a JSON object.
pub(crate) fn attributes_json(device: &Device) -> BTreeMap<String, Value> {
    let value = |attribute: &Attribute| match attribute {
        Attribute::Text(text) => json!(text.as_str()),
        Attribute::Integer(number) => json!(number),
        Attribute::Flag(flag) => json!(flag),
    };
    device.attributes.iter().map(|(key, attribute)| (key.to_string(), value(attribute))).collect()
}

/// A resource as a discovery script would print it.
pub fn listing_json(name: &ResourceName, resource: &Resource) -> Value {
    match resource {
        Resource::Quantity(quantity) => {
            json!({"name": name.as_str(), "count": quantity.count, "units": quantity.units})
        }
        Resource::Devices(devices) => {
            let addresses: Value = devices.iter().map(|device| device.address.as_str()).collect();
            let mut listing = json!({"name": name.as_str(), "addresses": addresses});
            for device in devices.iter().filter(|device| !device.attributes.is_empty()) {
                listing["attributes"][device.address.as_str()] = json!(attributes_json(device));
            }
            listing
        }
    }
}
