//! Finds and claims the devices that a worker offers: once at its start, and then on a thread of its own, since scripts
//! and locks may take any time.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use allot_config::WorkerSettings;
use allot_core::{Device, Inventory, ResourceName};
use allot_devices::{Listed, Sensors};

use super::inventory::{self, Survey};
use super::locks::DeviceLocks;
use crate::error::WorkerError;

/// What a worker has claimed, and what its executors must know about the machine.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Offer {
    pub(crate) inventory: Inventory,
    /// The device files of every device that was found, offered or not.
    pub(crate) nodes: BTreeSet<String>,
    pub(crate) has_amd_gpus: bool,
    pub(crate) warnings: Vec<String>,
}

pub(crate) struct Discovery {
    settings: WorkerSettings,
    listed: Listed,
    sensors: Arc<Sensors>,
    locks: DeviceLocks,
    latest: Option<Offer>,
    /// Each is logged when it is new.
    warnings: Vec<String>,
}

impl Discovery {
    pub(crate) fn new(settings: &WorkerSettings, listed: Listed, sensors: Arc<Sensors>, locks: DeviceLocks) -> Self {
        Self { settings: settings.clone(), listed, sensors, locks, latest: None, warnings: Vec::new() }
    }

    fn warn(&mut self, warnings: Vec<String>) {
        for warning in warnings.iter().filter(|it| !self.warnings.contains(it)) {
            tracing::warn!("{warning}");
        }
        self.warnings = warnings;
    }

    /// Where only an amount is offered, the preferred devices come first. `trim` may then leave some to other workers.
    pub(crate) fn survey(
        &mut self,
        is_preferred: impl Fn(&ResourceName, &Device) -> bool,
        trim: impl FnOnce(&mut Inventory),
    ) -> Result<Offer, WorkerError> {
        let detected = self.sensors.detected();
        let mut found = self.listed.with(&detected, self.latest.is_some())?;
        found.prefer(is_preferred);
        let nodes = inventory::all_device_files(&detected, &found);
        let has_amd_gpus =
            detected.has_amd_gpus() || found.resources.values().flat_map(|it| it.devices()).any(|it| it.is_by("amd"));

        let dir = self.locks.dir().to_owned();
        let unlockable = |error| WorkerError::LockDir(dir.clone(), error);
        self.locks.begin().map_err(unlockable)?;
        let mut failure = None;
        let offered = inventory::offer(&self.settings, found, |name, device| {
            self.locks.claim(name, device).unwrap_or_else(|error| Err(failure.insert(error).to_string()))
        });
        let Survey { mut inventory, warnings, .. } =
            failure.map_or(offered, |error| Err(unlockable(error))).inspect_err(|_| {
                self.locks.settle(&self.latest.clone().unwrap_or_default().inventory);
            })?;
        trim(&mut inventory);
        self.locks.settle(&inventory);
        self.warn(warnings.clone());
        Ok(self.latest.insert(Offer { inventory, nodes, has_amd_gpus, warnings }).clone())
    }

    /// Asks the scripts again at each interval, and the drivers' latest word at each wake-up. Ends with the wake-ups.
    pub(crate) fn run(mut self, interval: Duration, wake_ups: &Receiver<()>, tell: impl Fn(Offer)) {
        let mut due = Instant::now() + interval;
        while wake_ups.recv_timeout(due.saturating_duration_since(Instant::now()))
            != Err(RecvTimeoutError::Disconnected)
        {
            if Instant::now() >= due {
                self.listed.read_again();
                due = Instant::now() + interval;
            }
            let before = self.latest.clone().unwrap_or_default();
            let was_offered = |name: &ResourceName, device: &Device| {
                before.inventory.devices_of(name).iter().any(|earlier| earlier.identity() == device.identity())
            };
            match self.survey(was_offered, |_| {}) {
                Ok(offer) if offer == before => {}
                Ok(offer) => tell(offer),
                Err(error) => self.warn(vec![format!("{error}; what was offered before still is")]),
            }
        }
    }
}
