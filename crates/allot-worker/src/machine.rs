//! What this machine has to offer.

use std::collections::{BTreeMap, BTreeSet};

use allot_config::WorkerSettings;
use allot_core::{Device, Inventory, Mib, ResourceName, attribute};
use allot_devices::{Discovered, Listed, check_health};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::WorkerError;

/// Left to the system when the memory to offer is not set, as in Spark.
const SYSTEM_MEMORY_MIB: u64 = 1024;

/// What a worker would offer.
#[derive(Debug)]
#[non_exhaustive]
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

/// The cores that this process may use.
pub fn machine_cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

fn spare_memory() -> Mib {
    let info = rustix::system::sysinfo();
    let total_mib = ((u128::from(info.totalram) * u128::from(info.mem_unit)) >> 20) as u64;
    Mib(total_mib.saturating_sub(SYSTEM_MEMORY_MIB).max(total_mib / 2).try_into().unwrap_or(u32::MAX))
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().replace(|c: char| c == '/' || c.is_control(), "-")
}

/// Never falls within one boot, whatever is done to the wall clock.
pub(crate) fn nanoseconds_since_boot() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// Lets this process open as many files as it may, since each connection and executor takes some. Returns the limit
/// that it had, which is the one that commands expect.
pub fn raise_open_files_limit() -> Option<u64> {
    static AT_FIRST: std::sync::OnceLock<Option<u64>> = std::sync::OnceLock::new();
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    *AT_FIRST.get_or_init(|| limit.current)
}

/// Changes with every boot.
pub(crate) fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().into()
}
