//! What a worker knows of its devices from moment to moment: which there are, which are faulty, and what is on them.
//!
//! Threads ask the drivers and run the scripts. This takes in what they say, and never waits for them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, mpsc as blocking};
use std::time::Duration;

use allot_config::{HealthSettings, WorkerSettings};
use allot_core::{Address, Device, Inventory, ResourceName};
use allot_devices::{Check, FaultSource, Faults, Reading, Sensors};
use allot_proto::executor::v1::{DeviceMemory, ProcessMemory};
use allot_proto::v1::{DeviceLoad, DeviceReport};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::discovery::{Discovery, Offer};
use super::foreign_processes::{DeviceUse, Holders, Sample};
use super::health::Checker;
use crate::disk::work_dir::{FAULTS, WorkDir};
use crate::error::WorkerError;

/// A driver that takes longer than this to say whether a device is free holds up no result.
const DRIVER_WAIT: Duration = Duration::from_millis(250);
/// What a job has left on a card is mostly gone soon.
const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// The threads wait while this is full. The worker takes their news in with or without a master.
const QUEUE: usize = 4096;

enum News {
    Changed,
    Checked(FaultSource, Vec<Check>),
    Loads(Instant, BTreeMap<String, Sample>),
    Offer(Box<Offer>),
}

pub(crate) struct DeviceMonitor {
    pub(crate) offer: Offer,
    pub(crate) sensors: Arc<Sensors>,
    settings: HealthSettings,
    news: (mpsc::Sender<News>, mpsc::Receiver<News>),
    /// For the health scripts.
    offered: watch::Sender<Inventory>,
    wake_up: Option<blocking::SyncSender<()>>,
    /// Where discovery is not repeated, this holds the claims.
    idle_discovery: Option<Discovery>,
    faults: Faults,
    /// By lasting name.
    uses: BTreeMap<String, DeviceUse>,
    /// The devices that work has let go of since their driver was last asked, and when.
    unverified: BTreeMap<String, Instant>,
    alarm: Instant,
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), WorkerError> {
    std::thread::Builder::new().name(name.into()).spawn(work).map(drop).map_err(WorkerError::Thread)
}

impl DeviceMonitor {
    /// Blocks until the drivers have been asked once. It offers nothing yet.
    pub(crate) fn start(settings: &WorkerSettings, work_dir: &WorkDir) -> Result<Self, WorkerError> {
        let (health, news) = (&settings.health, mpsc::channel(QUEUE));
        let is_checked = |from: &FaultSource| match from {
            FaultSource::Driver => settings.discovery.detect,
            FaultSource::Script(name) => health.scripts.contains_key(name.as_str()),
        };
        let faults = Faults::open(&work_dir.path.join(FAULTS), health.clean_checks, is_checked);
        let faults = faults.map_err(|error| WorkerError::WorkDir(work_dir.path.clone(), error))?;
        let sender = news.0.clone();
        let sensors = Sensors::start((&settings.discovery, Some(health)), &faults.devices(), move |reading| {
            let _ = sender.blocking_send(match reading {
                Reading::Changed => News::Changed,
                Reading::Checked(checks) => News::Checked(FaultSource::Driver, checks),
                Reading::Loads(at, loads) => {
                    News::Loads(at.into(), loads.into_iter().map(|(name, it)| (name, it.into())).collect())
                }
            });
        })?;
        Ok(Self {
            offer: Offer::default(),
            sensors: sensors.into(),
            settings: health.clone(),
            news,
            offered: watch::Sender::default(),
            wake_up: None,
            idle_discovery: None,
            faults,
            uses: BTreeMap::new(),
            unverified: BTreeMap::new(),
            alarm: Instant::now(),
        })
    }

    /// Blocks until the health scripts have run once. Discovery is repeated at `interval`, if there is one.
    pub(crate) fn watch(
        &mut self,
        discovery: Discovery,
        offer: Offer,
        interval: Option<Duration>,
    ) -> Result<(), WorkerError> {
        self.offered.send_replace(offer.inventory.clone());
        self.offer = offer;
        for (name, script) in &self.settings.scripts {
            let checker = Checker::new(name, script, &self.settings, self.offered.subscribe());
            let (from, sender) = (FaultSource::Script(name.to_string()), self.news.0.clone());
            self.faults.note(&from, checker.first()?);
            spawn("health", move || {
                checker.run(|checks| _ = sender.blocking_send(News::Checked(from.clone(), checks)))
            })?;
        }
        let Some(interval) = interval else {
            self.idle_discovery = Some(discovery);
            return Ok(());
        };
        let ((wake_up, wake_ups), sender) = (blocking::sync_channel(1), self.news.0.clone());
        // In case a driver has answered late.
        let _ = wake_up.try_send(());
        self.wake_up = Some(wake_up);
        spawn("discovery", move || {
            discovery.run(interval, &wake_ups, |offer| _ = sender.blocking_send(News::Offer(offer.into())))
        })
    }

    /// Returns whether there may be something new to report.
    fn take<'a>(&mut self, news: News, holders: impl Fn() -> Holders<'a>) -> bool {
        match news {
            News::Changed => {
                if let Some(wake_up) = &self.wake_up {
                    let _ = wake_up.try_send(());
                }
            }
            News::Checked(from, checks) => return self.faults.note(&from, checks),
            News::Offer(offer) => {
                self.offered.send_replace(offer.inventory.clone());
                self.offer = *offer;
            }
            News::Loads(at, samples) => {
                let holders = holders();
                for (name, sample) in samples {
                    if let Some(device_use) =
                        self.uses.get_mut(&name).filter(|it| it.is_watched() && !sample.lists_processes())
                    {
                        // A query that has failed clears nothing.
                        device_use.load = Default::default();
                        continue;
                    }
                    let was_held = self.unverified.contains_key(&name);
                    self.uses.entry(name.clone()).or_default().update(
                        sample,
                        (&name, was_held),
                        &holders,
                        &self.settings,
                    );
                    self.unverified.retain(|other, since| *other != name || at < *since);
                }
                if self.uses.values().any(DeviceUse::has_leftovers) {
                    self.alarm = self.alarm.min(Instant::now() + LOOK_AGAIN);
                }
            }
        }
        true
    }

    /// Takes in what has been said so far.
    pub(crate) fn catch_up<'a>(&mut self, holders: impl Fn() -> Holders<'a>) {
        while let Ok(news) = self.news.1.try_recv() {
            self.take(news, &holders);
        }
    }

    /// Returns when there may be something new to report. Safe to cancel.
    pub(crate) async fn changed<'a>(&mut self, holders: impl Fn() -> Holders<'a>) {
        loop {
            let news = tokio::select! {
                Some(news) = self.news.1.recv() => news,
                () = sleep_until(self.alarm) => {
                    self.alarm = Instant::now() + self.settings.interval;
                    if self.uses.values().any(DeviceUse::has_leftovers) {
                        self.sensors.ask_for_loads();
                    }
                    News::Checked(FaultSource::Driver, self.sensors.unanswered(self.settings.timeout))
                }
            };
            if self.take(news, &holders) {
                return;
            }
        }
    }

    /// Work has let go of these devices, so their drivers are asked whether it has really gone. Returns whether any is.
    pub(crate) fn verify(&mut self, released: &BTreeSet<(ResourceName, Address)>, inventory: &Inventory) -> bool {
        let names = released.iter().filter_map(|(name, at)| inventory.device(name, at)?.lasting_name());
        let watched: Vec<_> = names.filter(|name| self.uses.get(&**name).is_some_and(DeviceUse::is_watched)).collect();
        self.unverified.extend(watched.iter().map(|name| (name.to_string(), Instant::now())));
        if !watched.is_empty() {
            self.sensors.ask_for_loads();
        }
        !watched.is_empty()
    }

    /// Until when reports that have waited since then should go on waiting for a driver, if they should.
    pub(crate) fn is_worth_waiting(&self, since: Instant) -> Option<Instant> {
        let until = since.min(*self.unverified.values().max()?) + DRIVER_WAIT;
        (Instant::now() < until).then_some(until)
    }

    fn device_use(&self, device: &Device) -> Option<&DeviceUse> {
        self.uses.get(&*device.lasting_name()?)
    }

    /// The devices on which nothing is to be started.
    pub(crate) fn barred(&self, inventory: &Inventory) -> BTreeSet<(ResourceName, Address)> {
        let is_barred = |(name, device): &(&ResourceName, &Device)| {
            self.faults.reason(name, device).is_some()
                || self.device_use(device).is_some_and(|it| it.obstacle.is_some())
        };
        inventory.devices().filter(is_barred).map(|(name, device)| (name.clone(), device.address.clone())).collect()
    }

    /// Whether an executor that holds the device is to start no more tasks either.
    pub(crate) fn is_unfit(&self, name: &ResourceName, device: &Device) -> bool {
        self.faults.reason(name, device).is_some() || self.device_use(device).is_some_and(|it| it.is_lasting)
    }

    pub(crate) fn note_reset(&mut self, device: &Device) {
        self.faults.note_reset(device);
    }

    /// What the processes of the executor with this rlimit marker hold, if anything.
    pub(crate) fn memory_of(&self, marker: u64) -> Option<DeviceMemory> {
        let mut processes = Vec::new();
        for (device, device_use) in &self.uses {
            let held = device_use.memory_of(marker);
            processes.extend(held.map(|(pid, memory_mib)| ProcessMemory {
                device: device.clone(),
                pid: pid as i32,
                memory_mib,
            }));
        }
        (!processes.is_empty()).then_some(DeviceMemory { processes, stops_overuse: self.settings.stops_overuse })
    }

    /// What was on the device when its driver was last asked.
    pub(crate) fn load(&self, device: &Device) -> Option<&DeviceLoad> {
        Some(&self.device_use(device)?.load)
    }

    /// For each device of which there is something to say.
    pub(crate) fn reports(&self, inventory: &Inventory) -> Vec<DeviceReport> {
        let report = |(name, device): (&ResourceName, &Device)| {
            let (device_use, fault) = (self.device_use(device), self.faults.reason(name, device));
            let is_unverified = device.lasting_name().is_some_and(|name| self.unverified.contains_key(&*name));
            let doubt = is_unverified.then(|| "its driver has yet to say that the last job has gone".into());
            (device_use.is_some() || fault.is_some()).then(|| DeviceReport {
                resource: name.to_string(),
                address: device.address.to_string(),
                fault: fault.unwrap_or_default(),
                occupied: device_use.and_then(|it| it.obstacle.clone()).or(doubt).unwrap_or_default(),
                load: device_use.map(|it| it.load.clone()),
            })
        };
        inventory.devices().filter_map(report).collect()
    }
}
