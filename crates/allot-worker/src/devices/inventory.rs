//! Builds the inventory of what a worker offers from its settings and from what was discovered.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::mpsc;

use allot_config::{Demand, WorkerSettings};
use allot_core::{Device, Inventory, ResourceName, attribute};
use allot_devices::{Detected, Discovered, Listed, Reading, Sensors, card_memory_in_total_mib, check_health, is_gpu};

use crate::error::WorkerError;
use crate::os::machine::{host_name, machine_cores, spare_memory};

/// What a worker would offer.
#[derive(Debug)]
pub struct Survey {
    /// Cores, memory and resources.
    pub inventory: Inventory,
    /// What was skipped or looks wrong.
    pub warnings: Vec<String>,
    /// Why some of the devices would take no work.
    pub(crate) faults: Vec<String>,
    /// Those of the warnings that cost the machine all of its cards.
    pub(crate) driver_failures: Vec<String>,
    /// As from [`all_device_files`].
    pub(crate) device_files: BTreeSet<String>,
}

/// Discovers what a worker with these settings would offer if it were alone on its host. Takes no locks.
pub fn survey(settings: &WorkerSettings) -> Result<Survey, WorkerError> {
    survey_of(settings, &Listed::read(&settings.discovery, Discovered::default())?)
}

pub(crate) fn survey_of(settings: &WorkerSettings, listed: &Listed) -> Result<Survey, WorkerError> {
    let (sender, readings) = mpsc::channel();
    let detected =
        Sensors::start((&settings.discovery, None), &[], move |reading| _ = sender.send(reading))?.detected();
    let found = listed.with(&detected, false)?;
    let device_files = all_device_files(&detected, &found);
    let driver_failures = detected.driver_failures().to_vec();
    let mut survey = Survey { device_files, driver_failures, ..offer(settings, found, |_, _| Ok(()))? };
    let mut findings = BTreeMap::new();
    for reading in readings.try_iter() {
        if let Reading::Checked(checks) = reading {
            findings.extend(checks.into_iter().filter_map(|(device, finding)| Some((device.identity(), finding?))));
        }
    }
    for (name, device) in survey.inventory.devices() {
        let finding = device.lasting_name().and_then(|name| findings.get(&*name));
        survey.faults.extend(finding.map(|it| format!("{name} {} would be faulty: {}", device.address, it.reason)));
    }
    for (name, script) in &settings.health.scripts {
        for Device { address, .. } in survey.inventory.devices_of(name) {
            let fault = check_health(script, address, settings.health.timeout)?;
            survey.faults.extend(fault.map(|fault| format!("{name} {address} would be faulty: {fault}")));
        }
    }
    Ok(survey)
}

/// The inventory, with the devices that `claim` grants.
pub(crate) fn offer(
    settings: &WorkerSettings,
    Discovered { resources: found, mut warnings }: Discovered,
    mut claim: impl FnMut(&ResourceName, &Device) -> Result<(), String>,
) -> Result<Survey, WorkerError> {
    let mut resources = BTreeMap::new();
    for (name, found) in found {
        let resource = found.select(|device| claim(&name, device), &mut warnings)?;
        resources.insert(name, resource);
    }
    let cores = settings.cores.unwrap_or_else(machine_cores);
    let mut labels = settings.labels.clone();
    labels.insert(Inventory::HOST_LABEL.into(), settings.host.clone().unwrap_or_else(host_name));
    let memory =
        settings.memory.unwrap_or_else(|| spare_memory(card_memory_in_total_mib(&settings.discovery.device_root)));
    let inventory = Inventory { cores, memory, resources, labels };
    inventory.validate()?;
    let unused = settings.health.scripts.iter().filter(|(name, _)| inventory.devices_of(name).is_empty());
    warnings.extend(unused.map(|(name, script)| format!("{}, which is not run: no {name} is offered", script.place)));
    let is_to_be_enforced = |name: &ResourceName| match settings.enforce.devices {
        Demand::No => false,
        // Other resources are often no devices at all.
        Demand::IfPossible => is_gpu(name) || name.as_str() == "fpga",
        Demand::Yes => true,
    };
    let unguarded =
        inventory.devices().filter(|(name, it)| is_to_be_enforced(name) && it.list(attribute::NODES).is_empty());
    warnings.extend(unguarded.map(|(name, _)| name).collect::<BTreeSet<_>>().iter().map(|name| {
        format!(
            "access to some {name} is not enforced, since its device files are not known; \
                 give it the attribute \"nodes\""
        )
    }));
    Ok(Survey { inventory, warnings, faults: Vec::new(), driver_failures: Vec::new(), device_files: BTreeSet::new() })
}

/// The device files of every device that was found, offered or not.
pub(crate) fn all_device_files(detected: &Detected, found: &Discovered) -> BTreeSet<String> {
    let listed = found.resources.values().flat_map(|it| it.devices()).flat_map(|device| device.list(attribute::NODES));
    detected.nodes().iter().cloned().chain(listed).collect()
}

/// The files that a program must be able to open to use the device: its own, and the one that all of AMD's share.
pub(crate) fn files_to_open(device: &Device) -> Vec<String> {
    // NVIDIA's files for MIG instances are only ever read.
    let mut files: Vec<_> =
        device.list(attribute::NODES).into_iter().filter(|it| !it.contains("/nvidia-caps/")).collect();
    let dev = files.first().filter(|_| device.is_by("amd")).and_then(|render| Path::new(render).ancestors().nth(2));
    files.extend(dev.map(|dev| dev.join("kfd").display().to_string()));
    files
}
