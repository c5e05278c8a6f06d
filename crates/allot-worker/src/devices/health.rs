//! Runs one resource's health script for each of its addresses.

use std::path::PathBuf;
use std::time::Duration;

use allot_config::{HealthSettings, Located};
use allot_core::{Device, Inventory, ResourceName};
use allot_devices::{Check, DiscoveryError, check_health};
use tokio::sync::watch;

/// So that a device whose check hangs does not hold up the checks of its neighbours.
const AT_ONCE: usize = 16;

type Checks = Vec<Check>;

pub(crate) struct Checker {
    name: ResourceName,
    script: Located<PathBuf>,
    interval: Duration,
    timeout: Duration,
    offered: watch::Receiver<Inventory>,
}

impl Checker {
    pub(crate) fn new(
        name: &ResourceName,
        script: &Located<PathBuf>,
        settings: &HealthSettings,
        offered: watch::Receiver<Inventory>,
    ) -> Self {
        Self {
            name: name.clone(),
            script: script.clone(),
            interval: settings.interval,
            timeout: settings.timeout,
            offered,
        }
    }

    /// `hear` gets each result as it comes.
    fn round(&self, hear: impl Fn(&Device, Result<Option<String>, DiscoveryError>) + Sync) {
        let devices = self.offered.borrow().devices_of(&self.name).to_vec();
        for some in devices.chunks(AT_ONCE) {
            std::thread::scope(|scope| {
                for device in some {
                    let check = || hear(device, check_health(&self.script, &device.address, self.timeout));
                    std::thread::Builder::new().spawn_scoped(scope, check).map_or_else(|_| check(), drop);
                }
            });
        }
    }

    /// A script that cannot be run at the start is a mistake in the settings.
    pub(crate) fn first(&self) -> Result<Checks, DiscoveryError> {
        let (sender, results) = std::sync::mpsc::channel();
        self.round(|device, found| _ = sender.send(found.map(|fault| (device.clone(), fault.map(Into::into)))));
        results.try_iter().collect()
    }

    /// Later on, it leaves the devices unchecked, which counts against them.
    pub(crate) fn run(self, tell: impl Fn(Checks) + Sync) {
        loop {
            std::thread::sleep(self.interval);
            if self.offered.has_changed().is_err() {
                return;
            }
            self.round(|device, found| {
                tell(vec![(device.clone(), found.unwrap_or_else(|it| Some(it.to_string())).map(Into::into))])
            });
        }
    }
}
