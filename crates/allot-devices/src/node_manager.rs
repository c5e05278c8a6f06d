//! The resources that a YARN NodeManager is set up to offer.

use allot_config::NodeManager;
use allot_core::{Address, Device, Resource, ResourceName};

/// Each resource, or why it is not offered, and its source. `cards` are the GPUs that were detected.
pub(crate) fn resources(
    config: &NodeManager,
    cards: &[Device],
) -> Vec<(ResourceName, Result<Resource, String>, String)> {
    let source = config.folder.display().to_string();
    let devices = config.devices.iter().map(|(name, allowed)| {
        let detected = if name.as_str() == "gpu" { cards } else { &[] };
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
            None => Ok(detected.to_vec()),
        };
        (name, devices.map(Resource::Devices))
    });
    let quantities = config.quantities.iter().map(|(name, quantity)| (name, Ok(Resource::Quantity(quantity.clone()))));
    devices.chain(quantities).map(|(name, resource)| (name.clone(), resource, source.clone())).collect()
}
