//! Keeps a grant with its device when a driver numbers the devices anew, as when a card has vanished.
//!
//! The ledgers go by address. So for as long as work holds a device under an address that is no longer the device's, or
//! is now another's, all devices of that resource keep the addresses that they had. Work is told the real ones.

use std::collections::{BTreeMap, BTreeSet};

use allot_core::{Address, Attribute, Device, Inventory, Resource, ResourceName, attribute};

/// The devices of one resource, with the addresses of `held` and then those of `before`, or none if nothing held has moved.
fn readdressed(found: &[Device], held: &[&Device], before: &[Device]) -> Option<Vec<Device>> {
    let has_moved = |then: &Device, now: &Device| match then.address == now.address {
        true => then.lasting_name().zip(now.lasting_name()).is_some_and(|(was, is)| was != is),
        false => then.identity() == now.identity(),
    };
    if !held.iter().any(|then| found.iter().any(|now| has_moved(then, now))) {
        return None;
    }
    let mut taken: BTreeSet<_> = held.iter().map(|device| device.address.clone()).collect();
    let mut chosen: BTreeMap<_, _> = held.iter().map(|device| (device.identity(), device.address.clone())).collect();
    let is_there = |earlier: &&Device| found.iter().any(|now| now.identity() == earlier.identity());
    for device in before.iter().filter(is_there).chain(found) {
        if !chosen.contains_key(&device.identity()) && taken.insert(device.address.clone()) {
            chosen.insert(device.identity(), device.address.clone());
        }
    }
    // A device without a lasting name could not be told from another at a new address, and so is left out.
    let mut unused = (0..).map(Address::from).filter(|address| !taken.contains(address));
    for device in found.iter().filter(|device| device.lasting_name().is_some()) {
        chosen.entry(device.identity()).or_insert_with(|| unused.next().expect("there is no end to them"));
    }
    let offered: BTreeMap<_, _> =
        found.iter().filter_map(|it| Some((it.address.as_str(), chosen.get(&it.identity())?))).collect();
    let readdress = |device: &Device| {
        let mut moved = Device { address: (*offered.get(device.address.as_str())?).clone(), ..device.clone() };
        let mut set = |key: &str, text: String| moved.attributes.insert(key.into(), Attribute::Text(text.into()));
        if offered[device.address.as_str()] != &device.address {
            set(attribute::CURRENT_ADDRESS, device.address.to_string());
            if device.lasting_name().is_none() {
                set(attribute::IDENTITY, device.identity());
            }
        }
        if let peers @ [_, ..] = device.list(attribute::LINKED).as_slice() {
            let peers: Vec<_> = peers.iter().filter_map(|peer| Some(offered.get(peer.as_str())?.as_str())).collect();
            set(attribute::LINKED, peers.join(","));
        }
        Some(moved)
    };
    Some(found.iter().filter_map(readdress).collect())
}

/// What to offer of `found`. `held` are the devices of running work as they were offered to it, and `before` is what has
/// been offered until now.
pub(crate) fn keep_held(mut found: Inventory, held: &[(&ResourceName, &Device)], before: &Inventory) -> Inventory {
    for (name, resource) in &mut found.resources {
        let held: Vec<_> = held.iter().filter(|(of, _)| *of == name).map(|(_, device)| *device).collect();
        if let Some(devices) = readdressed(resource.devices(), &held, before.devices_of(name)) {
            *resource = Resource::Devices(devices);
        }
    }
    found
}
