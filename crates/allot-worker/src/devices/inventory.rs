//! Builds the inventory of what a worker offers from its settings and from what was discovered.

use std::collections::{BTreeMap, BTreeSet};

use allot_config::WorkerSettings;
use allot_core::{Device, Inventory, ResourceName, attribute};
use allot_devices::{Discovered, Listed, check_health};

use crate::error::WorkerError;
use crate::os::machine::{host_name, machine_cores, spare_memory};

/// What a worker would offer.
#[derive(Debug)]
pub struct Survey {
    /// Cores, memory and resources.
    pub inventory: Inventory,
    /// What was skipped or looks wrong.
    pub warnings: Vec<String>,
}

/// Discovers what a worker with these settings would offer if it were alone on its host. Takes no locks.
pub fn survey(settings: &WorkerSettings) -> Result<Survey, WorkerError> {
    survey_of(settings, &Listed::read(&settings.discovery, Discovered::default())?)
}

pub(crate) fn survey_of(settings: &WorkerSettings, listed: &Listed) -> Result<Survey, WorkerError> {
    let mut survey = offer(settings, listed.with_drivers()?, |_, _| Ok(()))?;
    for (name, script) in &settings.health.scripts {
        for Device { address, .. } in survey.inventory.devices_of(name) {
            let fault = check_health(script, address, settings.health.timeout)?;
            survey.warnings.extend(fault.map(|fault| format!("{name} {address} would be faulty: {fault}")));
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
    let inventory = Inventory { cores, memory: settings.memory.unwrap_or_else(spare_memory), resources, labels };
    inventory.validate()?;
    let unused = settings.health.scripts.iter().filter(|(name, _)| inventory.devices_of(name).is_empty());
    warnings.extend(unused.map(|(name, script)| format!("{}, which is not run: no {name} is offered", script.place)));
    let unguarded =
        inventory.devices().filter(|(_, it)| settings.enforce_devices && it.list(attribute::NODES).is_empty());
    warnings.extend(unguarded.map(|(name, _)| name).collect::<BTreeSet<_>>().iter().map(|name| {
        format!(
            "access to some {name} is not enforced, since its device files are not known; \
                 give it the attribute \"nodes\""
        )
    }));
    Ok(Survey { inventory, warnings })
}
