//! The resources that a YARN NodeManager is set up to offer.

use allot_config::NodeManager;
use allot_core::{Address, Resource, ResourceName};

use crate::Detected;

/// Each resource, or why it is not offered, and its source.
pub(crate) fn resources(
    config: &NodeManager,
    drivers: &Detected,
) -> Vec<(ResourceName, Result<Resource, String>, String)> {
    let source = config.folder.display().to_string();
    let devices = config.devices.iter().map(|(name, allowed)| {
        // YARN lists FPGAs by minor number, which is not what detection calls them.
        let detected = if name.as_str() == "gpu" || allowed.is_none() { drivers.visible(name) } else { Vec::new() };
        // Where the driver has spoken, a listed card that it does not offer is missing, hidden or partitioned.
        let device = |address: &Address| match detected.iter().find(|card| card.address == *address) {
            None if detected.is_empty() => Some(address.clone().into()),
            card => card.cloned(),
        };
        let devices = match allowed {
            Some(addresses) => Ok(addresses.iter().filter_map(device).collect()),
            None if detected.is_empty() => Err(format!(
                "{source} leaves the {name} devices to be found, and none was; list them in allowed-{name}-devices, or \
                 set spark.worker.resource.{name}.discoveryScript"
            )),
            None => Ok(detected.clone()),
        };
        (name, devices.map(Resource::Devices))
    });
    let quantities = config.quantities.iter().map(|(name, quantity)| (name, Ok(Resource::Quantity(quantity.clone()))));
    devices.chain(quantities).map(|(name, resource)| (name.clone(), resource, source.clone())).collect()
}
