//! Whose the processes on a device are.
//!
//! A process that can be seen is known by its brand. One that cannot has either ended, or is numbered by a driver that
//! is outside this worker's container. It keeps the owner that it was last taken to have, and a new one on a device
//! that is held is taken to be a holder's.

use std::collections::{BTreeMap, BTreeSet};

use allot_config::HealthSettings;
use allot_devices::Load;
use allot_proto::v1::{DeviceLoad, DeviceProcess};

use crate::os::process::Process;
use crate::os::rlimit_marker::{self, Brand};

/// The kernel cuts a program's name to this.
const NAME_BYTES: usize = 15;
const PROCESSES_REPORTED: usize = 32;

/// A load, with the name and brand of each process that could be seen at the time.
pub(crate) struct Sighting {
    load: Load,
    seen: BTreeMap<u32, (String, Brand)>,
}

impl Sighting {
    pub(crate) fn lists_processes(&self) -> bool {
        self.load.tenants.is_some()
    }
}

impl From<Load> for Sighting {
    fn from(load: Load) -> Self {
        let look = |pid: u32| {
            let process = Process { pid: pid.try_into().ok()?, start_ticks: 0 };
            let brand = rlimit_marker::of(process);
            // Second, so that one which has ended in between is not taken for one without a brand.
            let name = std::fs::read(format!("/proc/{pid}/comm")).ok()?;
            Some((pid, (String::from_utf8_lossy(name.trim_ascii_end()).replace(char::is_control, "?"), brand)))
        };
        Self { seen: load.tenants.iter().flatten().filter_map(|tenant| look(tenant.pid)).collect(), load }
    }
}

/// By brand: each running executor's application, and the lasting names of its devices.
pub(crate) type Holders<'a> = BTreeMap<u64, (&'a str, BTreeSet<String>)>;

#[derive(Debug, Clone)]
enum Owner {
    /// The executor with this brand, of this application.
    Executor(u64, String),
    /// Whoever held the device.
    Presumed,
    Stranger,
}

/// What is on one device.
#[derive(Debug, Default)]
pub(crate) struct Tenancy {
    pub(crate) load: DeviceLoad,
    /// Why the device is not to be given out.
    pub(crate) obstacle: Option<String>,
    /// Whether that is more than the moment between a process's end and the driver's noticing it.
    pub(crate) is_lasting: bool,
    has_leftovers: bool,
    /// With whether each could be seen. None if the driver lists no processes.
    owners: Option<BTreeMap<u32, (Owner, bool)>>,
}

impl Tenancy {
    pub(crate) fn is_watched(&self) -> bool {
        self.owners.is_some()
    }

    pub(crate) fn has_leftovers(&self) -> bool {
        self.has_leftovers
    }

    /// `was_held` says that work has let go of the device since the last sighting.
    pub(crate) fn judge(
        &mut self,
        Sighting { load, seen }: Sighting,
        (device, was_held): (&str, bool),
        holders: &Holders<'_>,
        settings: &HealthSettings,
    ) {
        let before = std::mem::take(self).owners.unwrap_or_default();
        let is_held = holders.values().any(|(_, devices)| devices.contains(device));
        let (mut owners, mut processes) = (BTreeMap::new(), Vec::new());
        for tenant in load.tenants.iter().flatten() {
            let (pid, (name, brand)) = (tenant.pid, seen.get(&tenant.pid).map(|it| (it.0.clone(), &it.1)).unzip());
            let owner = match (brand, before.get(&pid)) {
                (Some(Brand::None), _) => Owner::Stranger,
                (Some(Brand::Of(it)), _) if holders.contains_key(it) => Owner::Executor(*it, holders[it].0.into()),
                (_, Some((owner, _))) => owner.clone(),
                _ if is_held || was_held => Owner::Presumed,
                _ => Owner::Stranger,
            };
            let is_long_gone = name.is_none() && before.get(&pid).is_some_and(|(_, was_seen)| !was_seen);
            let who = name.as_ref().map_or(format!("process {pid}"), |name| format!("process {pid} ({name})"));
            let (is_leftover, complaint) = match &owner {
                Owner::Executor(brand, app) => match holders.get(brand).map(|(_, devices)| devices.contains(device)) {
                    Some(true) if !is_long_gone => (false, None),
                    Some(false) if name.is_some() => {
                        (false, Some(format!("{who} is of {app}, which was not given it")))
                    }
                    _ => (true, Some(format!("{who} is left from {app}"))),
                },
                Owner::Presumed if is_held => (false, None),
                Owner::Presumed => (true, Some(format!("{who} is left from the last job"))),
                Owner::Stranger => (false, Some(format!("{who} is not Allot's"))),
            };
            let is_named =
                |ignored: &String| name.as_ref().is_some_and(|it| it.bytes().eq(ignored.bytes().take(NAME_BYTES)));
            let complaint = complaint.filter(|_| !settings.ignored_processes.iter().any(is_named));
            if let Some(complaint) = complaint.as_ref().filter(|_| is_leftover || settings.avoid_foreign) {
                self.obstacle.get_or_insert_with(|| complaint.clone());
                self.is_lasting |= !is_leftover || is_long_gone;
                self.has_leftovers |= is_leftover;
            }
            let app_id = if let Owner::Executor(_, app) = &owner { app.clone() } else { String::new() };
            owners.insert(pid, (owner, name.is_some()));
            let (name, foreign) = (name.unwrap_or_default(), complaint.is_some());
            processes.push(DeviceProcess { pid, name, memory_mib: tenant.memory_mib, app_id, foreign });
        }
        processes.sort_by_key(|process| !process.foreign);
        processes.truncate(PROCESSES_REPORTED);
        self.owners = load.tenants.is_some().then_some(owners);
        let Load { utilisation_percent, memory_used_mib, .. } = load;
        self.load = DeviceLoad { utilisation_percent, memory_used_mib, processes };
    }
}
