//! What is asked of each family of devices. A probe runs on a thread of its own, since any call into a driver may hang.
//!
//! Every device that a probe finds has a lasting name, by which its faults and its load are told.

use std::collections::BTreeMap;

use allot_core::{Address, Attribute, Device};

use crate::faults::Finding;

/// What one family's driver offers.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Detection {
    pub(crate) devices: Vec<Device>,
    /// The names of the cards that are there and are not among those: unreadable, or divided into MIG instances.
    pub(crate) unusable: Vec<String>,
    /// Why a card cannot be read, or why none can.
    pub(crate) trouble: Option<String>,
    pub(crate) warnings: Vec<String>,
}

/// A detection, and what is wrong with some of its devices.
#[derive(Debug, Default)]
pub(crate) struct Look {
    pub(crate) detection: Detection,
    pub(crate) faults: BTreeMap<String, Finding>,
}

impl Look {
    pub(crate) fn add(&mut self, device: Device, fault: Option<Finding>) {
        self.faults.extend(fault.map(|fault| (device.identity(), fault)));
        self.detection.devices.push(device);
    }

    pub(crate) fn add_unreadable(&mut self, what: &str, address: Address, why: String) {
        self.detection.warnings.push(format!(
            "{what} {address} cannot be used, because {why}; see dmesg, and whether this worker may open it"
        ));
        self.detection.unusable.push(address.to_string());
        self.detection.trouble = Some(why);
    }
}

/// A compute process on a device.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProcessUsage {
    /// As the driver numbers it, which in a container may not be how `/proc` does.
    pub pid: u32,
    /// The device memory that it uses.
    pub memory_mib: Option<u32>,
    /// Whether it has a graphics context too.
    pub is_graphical: bool,
}

impl ProcessUsage {
    pub(crate) fn total_mib(all: &[Self]) -> u32 {
        all.iter().filter_map(|it| it.memory_mib).fold(0, u32::saturating_add)
    }
}

/// What is really on a device. Each part is missing where the driver does not tell it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Load {
    /// From 0 to 100.
    pub utilisation_percent: Option<u32>,
    /// By all its processes together.
    pub memory_used_mib: Option<u32>,
    /// Its compute processes.
    pub processes: Option<Vec<ProcessUsage>>,
}

pub(crate) trait Probe {
    /// Finds the devices anew, and checks each.
    fn look(&mut self) -> Look;

    /// Of the devices of the last look.
    fn loads(&mut self) -> BTreeMap<String, Load> {
        BTreeMap::new()
    }

    /// The faults that the driver has announced since it was last asked. None if it never announces any.
    fn events(&mut self) -> Option<Vec<(String, Finding)>> {
        None
    }

    /// Whether a new probe should take this one's place before the next look.
    fn is_stale(&self) -> bool {
        false
    }
}

/// Counts of errors, of which only a rise is news.
#[derive(Debug, Default)]
pub(crate) struct Counters(BTreeMap<String, u64>);

impl Counters {
    pub(crate) fn has_risen(&mut self, name: &str, count: u64) -> bool {
        self.0.insert(name.into(), count).is_some_and(|before| before < count)
    }
}

pub(crate) fn mib(bytes: u64) -> u32 {
    (bytes >> 20).try_into().unwrap_or(u32::MAX)
}

pub(crate) fn text(value: Option<impl ToString>) -> Option<Attribute> {
    value.map(|it| it.to_string()).filter(|it| !it.is_empty()).map(|it| Attribute::Text(it.into()))
}

pub(crate) fn integer(value: Option<impl TryInto<i64>>) -> Option<Attribute> {
    value?.try_into().ok().map(Attribute::Integer)
}

pub(crate) fn list(parts: impl IntoIterator<Item = impl ToString>) -> Option<Attribute> {
    text(Some(parts.into_iter().map(|part| part.to_string()).collect::<Vec<_>>().join(",")))
}

/// A device with those of the attributes that have a value.
pub(crate) fn described<'a>(address: Address, facts: impl IntoIterator<Item = (&'a str, Option<Attribute>)>) -> Device {
    Device { address, attributes: facts.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect() }
}
