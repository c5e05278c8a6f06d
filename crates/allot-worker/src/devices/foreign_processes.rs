//! Whose the processes on a device are.
//!
//! A process that can be seen is known by its rlimit marker. One that cannot has either ended, or is numbered by a
//! driver that is outside this worker's container. It keeps the owner that it was last taken to have, and a new one on
//! a device that is held is taken to be a holder's.

use std::collections::{BTreeMap, BTreeSet};

use allot_config::HealthSettings;
use allot_devices::Load;
use allot_proto::v1::{DeviceLoad, DeviceProcess};

use crate::os::process::{Process, is_in_pid_namespace};
use crate::os::rlimit_marker::{self, RlimitMarker};

/// The kernel cuts a program's name to this.
const NAME_BYTES: usize = 15;
const PROCESSES_REPORTED: usize = 32;
/// Terminals, editors and remote desktops have a compute context beside their graphics, and take up to 600 MiB.
/// Renderers and simulators have both too, and take more.
const DESKTOP_PROGRAM_MIB: u32 = 1024;
const WAY_OUT: &str = "to allow it, set spark.allot.worker.ignoredProcesses or spark.allot.worker.foreignProcesses";

/// A load, with the name and rlimit marker of each process that could be seen at the time.
pub(crate) struct Sample {
    load: Load,
    seen: BTreeMap<u32, (String, RlimitMarker)>,
}

impl Sample {
    pub(crate) fn lists_processes(&self) -> bool {
        self.load.processes.is_some()
    }
}

impl From<Load> for Sample {
    fn from(load: Load) -> Self {
        let look = |pid: u32| {
            // Some sandboxes give every process on a card the number 1.
            let process = Process { pid: pid.try_into().ok().filter(|pid| *pid != 1)?, start_ticks: 0 };
            let marker = rlimit_marker::of(process);
            // In a container the number may be the host's, and here belong to a process that has nothing to do with it.
            if marker == RlimitMarker::None && is_in_pid_namespace() && !process.has_gpu_open() {
                return None;
            }
            // Second, so that one which has ended in between is not taken for one without a rlimit marker.
            let name = process.name()?;
            Some((pid, (name.replace(char::is_control, "?"), marker)))
        };
        Self { seen: load.processes.iter().flatten().filter_map(|usage| look(usage.pid)).collect(), load }
    }
}

/// By rlimit marker: each running executor's application, and the lasting names of its devices.
pub(crate) type Holders<'a> = BTreeMap<u64, (&'a str, BTreeSet<String>)>;

#[derive(Debug, Clone)]
enum Owner {
    /// The executor with this rlimit marker, of this application.
    Executor(u64, String),
    /// Whoever held the device.
    Presumed,
    Foreign,
}

/// What is on one device.
#[derive(Debug, Default)]
pub(crate) struct DeviceUse {
    pub(crate) load: DeviceLoad,
    /// Why the device is not to be given out.
    pub(crate) obstacle: Option<String>,
    /// Whether that is more than the moment between a process's end and the driver's noticing it.
    pub(crate) is_lasting: bool,
    has_leftovers: bool,
    /// With whether each could be seen. None if the driver lists no processes.
    owners: Option<BTreeMap<u32, (Owner, bool)>>,
    /// The MiB that each process of an executor holds, by rlimit marker and process.
    memory: BTreeMap<(u64, u32), u32>,
}

impl DeviceUse {
    pub(crate) fn is_watched(&self) -> bool {
        self.owners.is_some()
    }

    pub(crate) fn has_leftovers(&self) -> bool {
        self.has_leftovers
    }

    /// Each process of the executor with this rlimit marker, with its MiB.
    pub(crate) fn memory_of(&self, marker: u64) -> impl Iterator<Item = (u32, u32)> {
        self.memory.range((marker, 0)..=(marker, u32::MAX)).map(|((_, pid), mib)| (*pid, *mib))
    }

    /// `was_held` says that work has let go of the device since the last sample.
    pub(crate) fn update(
        &mut self,
        Sample { load, seen }: Sample,
        (device, was_held): (&str, bool),
        holders: &Holders<'_>,
        settings: &HealthSettings,
    ) {
        let before = std::mem::take(self).owners.unwrap_or_default();
        let is_held = holders.values().any(|(_, devices)| devices.contains(device));
        let (mut owners, mut reported) = (BTreeMap::new(), Vec::new());
        for usage in load.processes.iter().flatten() {
            let (pid, (name, marker)) = (usage.pid, seen.get(&usage.pid).map(|it| (it.0.clone(), &it.1)).unzip());
            let owner = match (marker, before.get(&pid)) {
                (Some(RlimitMarker::None), _) => Owner::Foreign,
                (Some(RlimitMarker::Of(it)), _) if holders.contains_key(it) => {
                    Owner::Executor(*it, holders[it].0.into())
                }
                (_, Some((owner, _))) => owner.clone(),
                _ if is_held || was_held => Owner::Presumed,
                _ => Owner::Foreign,
            };
            let is_long_gone = name.is_none() && before.get(&pid).is_some_and(|(_, was_seen)| !was_seen);
            let who = name.as_ref().map_or(format!("process {pid}"), |name| format!("process {pid} ({name})"));
            let (is_leftover, complaint) = match &owner {
                Owner::Executor(marker, app) => {
                    match holders.get(marker).map(|(_, devices)| devices.contains(device)) {
                        Some(true) if !is_long_gone => (false, None),
                        Some(false) if name.is_some() => {
                            (false, Some(format!("{who} is of {app}, which was not given it")))
                        }
                        _ => (true, Some(format!("{who} is left from {app}"))),
                    }
                }
                Owner::Presumed if is_held => (false, None),
                Owner::Presumed => (true, Some(format!("{who} is left from the last job"))),
                Owner::Foreign => (false, Some(format!("{who} is not Allot's; {WAY_OUT}"))),
            };
            let is_named =
                |ignored: &String| name.as_ref().is_some_and(|it| it.bytes().eq(ignored.bytes().take(NAME_BYTES)));
            let is_of_desktop = usage.is_graphical
                && usage.memory_mib.is_none_or(|mib| mib < DESKTOP_PROGRAM_MIB)
                && !matches!(owner, Owner::Executor(..));
            let complaint = complaint.filter(|_| !is_of_desktop && !settings.ignored_processes.iter().any(is_named));
            if let Some(complaint) = complaint.as_ref().filter(|_| is_leftover || settings.avoid_foreign) {
                self.obstacle.get_or_insert_with(|| complaint.clone());
                self.is_lasting |= !is_leftover || is_long_gone;
                self.has_leftovers |= is_leftover;
            }
            let app_id = if let Owner::Executor(_, app) = &owner { app.clone() } else { String::new() };
            if let (Owner::Executor(marker, _), Some(mib)) = (&owner, usage.memory_mib) {
                self.memory.insert((*marker, pid), mib);
            }
            owners.insert(pid, (owner, name.is_some()));
            let (name, foreign) = (name.unwrap_or_default(), complaint.is_some());
            reported.push(DeviceProcess { pid, name, memory_mib: usage.memory_mib, app_id, foreign });
        }
        reported.sort_by_key(|process| !process.foreign);
        reported.truncate(PROCESSES_REPORTED);
        self.owners = load.processes.is_some().then_some(owners);
        let Load { utilisation_percent, memory_used_mib, .. } = load;
        self.load = DeviceLoad { utilisation_percent, memory_used_mib, processes: reported };
    }
}
