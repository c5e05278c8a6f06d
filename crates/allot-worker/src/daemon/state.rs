//! The executor table, its runtime and the device monitor together: what a link to a master reads from and writes to.

use std::collections::BTreeMap;
use std::time::Duration;

use allot_core::{Grant, Inventory, ResourceName, Share};
use allot_proto::executor::v1::{StopKind, call};
use allot_proto::v1::link_request::Message as Up;
use allot_proto::v1::{self, Desired, DeviceReport, ExecutorName, Register};
use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::executor_table::{ExecutorRuntime, ExecutorTable};
use super::metering::{HeldGpu, Subject};
use super::output_upload::UnsentOutputs;
use super::process_runtime::{Kind, LaunchSettings, ProcessRuntime};
use super::recovery::RecoveredExecutor;
use super::supervisor::News;
use crate::devices::addresses;
use crate::devices::foreign_processes::Holders;
use crate::devices::monitor::DeviceMonitor;
use crate::disk::executor_dir::{self, ExecutorDir};
use crate::disk::space::Space;
use crate::os::rlimit_marker;

const PROBE_PAUSE: Duration = Duration::from_secs(5);

pub(crate) struct WorkerState {
    table: ExecutorTable,
    runtime: ProcessRuntime,
    monitor: DeviceMonitor,
    /// Whether devices are offered under earlier addresses, for as long as an executor holds one.
    keeps_addresses: bool,
    /// What was wrong with the machine when the worker started.
    machine_warnings: Vec<String>,
    /// What the master has been told of the devices, and whether it knows of the inventory and the warnings too.
    told: (Vec<DeviceReport>, bool),
    /// Reports that wait until the drivers have been asked about the devices that they free, and since when.
    waiting: Option<(Vec<Up>, Instant)>,
    may_have_hardware_news: bool,
    /// When a machine in trouble is next tried, or else its disk is looked at.
    probe_at: Instant,
}

impl WorkerState {
    /// Takes over the executors that earlier workers left in the work directory.
    pub(crate) fn recover(
        launch_settings: LaunchSettings,
        monitor: DeviceMonitor,
        recovered: Vec<RecoveredExecutor>,
        machine_warnings: Vec<String>,
    ) -> Self {
        let mut table = ExecutorTable::new(launch_settings.worker.clone(), launch_settings.offer.inventory.clone());
        let mut runtime = ProcessRuntime::new(launch_settings);
        for RecoveredExecutor { name, grant, kind, kill_grace, result, held_devices } in recovered {
            match result {
                Some(end) => {
                    let end = runtime.conclude(&name, end);
                    table.add_ended(name, end);
                }
                None => {
                    runtime.follow(executor_dir::key(&name), kind, held_devices, kill_grace, None);
                    table.add_running(name, grant);
                }
            }
        }
        let (told, probe_at) = (Default::default(), Instant::now());
        let mut executors = Self {
            table,
            runtime,
            monitor,
            keeps_addresses: false,
            machine_warnings,
            told,
            waiting: None,
            may_have_hardware_news: true,
            probe_at,
        };
        // First for the addresses, by which the processes on each device are judged.
        executors.apply_device_changes();
        executors.monitor.catch_up(|| holders(&executors.table));
        executors.apply_device_changes();
        executors
    }

    /// What is claimed, with each held device at the address that it was granted under.
    fn inventory_to_offer(&mut self) -> Inventory {
        let mut held = Vec::new();
        for (key, _, grant) in self.table.running() {
            let Some(supervised) = self.runtime.running.get(key) else { continue };
            held.extend(
                grant.devices().filter_map(|(name, at, _)| Some((name, supervised.held_devices.device(name, at)?))),
            );
        }
        let found = &self.monitor.offer.inventory;
        let inventory = addresses::keep_held(found.clone(), &held, self.table.inventory());
        if inventory != *found && !self.keeps_addresses {
            tracing::warn!(
                "the devices have been numbered anew; they keep their addresses while work holds one that has moved"
            );
        }
        self.keeps_addresses = inventory != *found;
        inventory
    }

    /// Acts on what is known of the devices at once, since the master may be away.
    fn apply_device_changes(&mut self) {
        let inventory = self.inventory_to_offer();
        self.told.1 &= self.runtime.launch_settings.offer.warnings == self.monitor.offer.warnings;
        if *self.table.inventory() != inventory {
            tracing::info!("the devices have changed; {} are offered now", inventory.devices().count());
            self.table.set_inventory(inventory);
            self.told.1 = false;
        }
        let launch_settings = &mut self.runtime.launch_settings;
        launch_settings.offer.clone_from(&self.monitor.offer);
        launch_settings.offer.inventory.clone_from(self.table.inventory());
        if let Some(shortfall) = launch_settings.enforcement.decide(&self.monitor.offer.nodes) {
            tracing::warn!("{shortfall}");
            self.told.1 = false;
        }
        let (monitor, inventory) = (&self.monitor, self.table.inventory());
        for (key, _, grant) in self.table.running() {
            let Some(supervised) = self.runtime.running.get_mut(key).filter(|it| !it.is_retired) else { continue };
            supervised.is_retired = grant.devices().any(|(name, address, _)| {
                inventory
                    .device(name, address)
                    .is_none_or(|it| monitor.is_unfit(name, it) || supervised.held_devices.mistakes(name, it))
            });
            if supervised.is_retired {
                self.runtime.tell(key, call::Kind::Retire(true));
            }
        }
        self.table.bar(monitor.barred(inventory));
        self.may_have_hardware_news = true;
    }

    /// Tells each executor whose tasks may have shares how much memory its processes hold.
    fn report_device_memory(&mut self) {
        for (key, _, grant) in self.table.running() {
            let runs_tasks = self.runtime.running.get(key).is_some_and(|it| it.kind == Kind::Tasks);
            if (runs_tasks || grant.devices().any(|(.., share)| share != Share::WHOLE))
                && let Some(report) = self.monitor.memory_of(rlimit_marker::number(key))
            {
                self.runtime.tell(key, call::Kind::DeviceMemory(report));
            }
        }
    }

    fn start_sampling(&mut self) {
        let subject = |(key, _, grant): (&str, _, &Grant)| {
            let gpus = grant.devices().filter(|(name, ..)| **name == ResourceName::gpu());
            let held = |(name, at, share)| {
                let device = self.inventory().device(name, at)?;
                let load = self.monitor.load(device);
                Some(HeldGpu {
                    share,
                    memory: device.memory(),
                    utilisation_percent: load.and_then(|load| load.utilisation_percent),
                    memory_used_mib: load.and_then(|load| load.memory_used_mib),
                })
            };
            Subject {
                folder: self.runtime.folder(key),
                runs_tasks: self.runtime.running.get(key).is_some_and(|it| it.kind == Kind::Tasks),
                cores: grant.cores,
                memory: grant.memory,
                // Work that has yet to start does not leave them idle.
                gpus: gpus.filter_map(held).filter(|_| !self.table.is_preparing(key)).collect(),
                gpu_memory: self.monitor.memory_of(rlimit_marker::number(key)).unwrap_or_default().processes,
            }
        };
        let subjects = self.table.running().map(subject).collect();
        self.runtime.metering.start_round(subjects);
    }

    pub(crate) fn unsent_outputs(&self) -> &UnsentOutputs {
        &self.runtime.unsent_outputs
    }

    fn warnings(&self) -> Vec<String> {
        let shortfall = &self.runtime.launch_settings.enforcement.shortfall;
        shortfall.iter().chain(&self.machine_warnings).chain(&self.monitor.offer.warnings).cloned().collect()
    }

    /// An administrator has uncordoned the device.
    pub(crate) fn uncordon(&mut self, named: &v1::DeviceName) {
        let mut devices = self.table.inventory().devices();
        if let Some((_, device)) =
            devices.find(|(name, it)| name.as_str() == named.resource && it.address.as_str() == named.address)
        {
            self.monitor.note_reset(device);
        }
    }

    fn hardware_news(&mut self) -> Option<v1::Hardware> {
        let devices =
            std::mem::take(&mut self.may_have_hardware_news).then(|| self.monitor.reports(self.inventory()))?;
        log_changes(&self.told.0, &devices, self.inventory());
        let (told, knows_inventory) = std::mem::replace(&mut self.told, (devices.clone(), true));
        let inventory = (!knows_inventory).then(|| self.inventory().into());
        (told != devices || !knows_inventory).then(|| v1::Hardware { inventory, devices, warnings: self.warnings() })
    }

    /// What is to be sent now. The master hands a device on when it hears that it is free, so it must hear first if the
    /// driver still shows a process there.
    fn outgoing(&mut self, reports: Vec<Up>) -> Vec<Up> {
        let released = self.table.take_released();
        self.may_have_hardware_news |= self.monitor.verify(&released, self.table.inventory());
        let (mut waiting, since) = self.waiting.take().unwrap_or((Vec::new(), Instant::now()));
        waiting.extend(reports);
        if self.monitor.is_worth_waiting(since).is_some() {
            self.waiting = Some((waiting, since));
            return Vec::new();
        }
        self.hardware_news().map(Up::Hardware).into_iter().chain(waiting).collect()
    }

    /// Where the Spark drivers that start here are to find the master.
    pub(crate) fn set_master_url(&mut self, url: String) {
        self.runtime.launch_settings.spark.master_url = url;
    }

    pub(crate) fn inventory(&self) -> &Inventory {
        self.table.inventory()
    }

    fn trouble(&self) -> &str {
        self.table.trouble()
    }

    /// An executor's folder, and news of its output if there may be more.
    pub(crate) fn output(&self, name: &ExecutorName) -> (ExecutorDir, Option<watch::Receiver<()>>) {
        let key = executor_dir::key(name);
        (self.runtime.folder(&key), self.runtime.running.get(&key).map(|supervised| supervised.output.clone()))
    }

    /// The folders of the running executors that take input from a client.
    pub(crate) fn taking_input(&self) -> impl Iterator<Item = ExecutorDir> {
        let taking = self.runtime.running.iter().filter(|(_, supervised)| supervised.kind == Kind::CommandWithInput);
        taking.map(|(key, _)| self.runtime.folder(key))
    }

    pub(crate) fn signal(&mut self, order: v1::SignalOrder) {
        self.runtime.tell(&executor_dir::key(&order.executor.unwrap_or_default()), call::Kind::Signal(order.signal));
    }

    /// Acts on desired state, and returns what there is to report.
    pub(crate) fn reconcile(&mut self, desired: Desired) -> Vec<Up> {
        let was_well = self.trouble().is_empty();
        let reports = self.table.reconcile(&mut self.runtime, desired);
        if was_well && !self.trouble().is_empty() {
            self.probe_at = Instant::now() + PROBE_PAUSE;
        }
        self.outgoing(reports)
    }

    /// The whole observed state, with which a link begins.
    pub(crate) fn begin_link(&mut self) -> Register {
        // What has ended meanwhile goes in too, so that the master never takes it for running.
        while self.next_news().now_or_never().is_some() {}
        (self.waiting, _) = (None, self.hardware_news());
        Register {
            inventory: Some(self.inventory().into()),
            devices: self.told.0.clone(),
            warnings: self.warnings(),
            executors: self.table.begin_link(&self.runtime),
            trouble: self.trouble().into(),
            ..Register::default()
        }
    }

    /// Waits for new results, an executor's end or a change in a device, and returns what there is to report. Safe to
    /// cancel.
    pub(crate) async fn next_news(&mut self) -> Vec<Up> {
        let deadline = self.waiting.as_ref().map(|(_, since)| self.monitor.is_worth_waiting(*since).unwrap_or(*since));
        let reports = tokio::select! {
            () = self.monitor.changed(|| holders(&self.table)) => {
                self.apply_device_changes();
                self.report_device_memory();
                Vec::new()
            }
            Some(()) = async { sleep_until(deadline?).await; Some(()) } => Vec::new(),
            Some(joined) = self.runtime.supervisors.join_next() => {
                let (key, end) = joined.expect("supervisors are not cancelled and do not panic");
                self.runtime.running.remove(&key);
                let name = self.table.name(&key).expect("a running executor stays in the table");
                let end = self.runtime.conclude(name, end);
                let reports = self.table.end(&self.runtime, &key, end);
                if self.keeps_addresses {
                    self.apply_device_changes();
                }
                reports
            }
            Some(news) = self.runtime.news.1.recv() => match news {
                News::Results(key) => self.table.catch_up(&self.runtime, &key),
                News::Readiness(key, readiness) => self.table.note_readiness(&key, readiness).into_iter().collect(),
                News::Note(key, note) => self.table.annotate(&key, note).into_iter().collect(),
            },
            sampled = self.runtime.metering.next() => match sampled {
                Some(sampled) => sampled.into_iter().filter_map(|(key, used)| self.table.note_used(&key, used)).collect(),
                None => {
                    self.start_sampling();
                    Vec::new()
                }
            },
            () = self.runtime.spares.replace() => Vec::new(),
            () = sleep_until(self.probe_at), if self.table.trouble().is_empty() => {
                self.probe_at = Instant::now() + PROBE_PAUSE;
                let full = Space::check(&self.runtime.launch_settings.work_dir).err();
                full.map(|error| self.table.begin_trouble(&error)).into_iter().collect()
            }
            () = sleep_until(self.probe_at), if self.table.may_recover() => {
                self.probe_at = Instant::now() + PROBE_PAUSE;
                self.runtime.probe().ok().map(|()| self.table.end_trouble()).into_iter().collect()
            }
        };
        self.outgoing(reports)
    }

    /// All that there is to report now, with what was waiting for a driver.
    pub(crate) async fn last_news(&mut self) -> Vec<Up> {
        let mut reports = Vec::new();
        loop {
            match self.next_news().now_or_never() {
                Some(news) => reports.extend(news),
                None if self.waiting.is_some() => reports.extend(self.next_news().await),
                None => return reports,
            }
        }
    }

    /// Whether it has executors that are meant to outlive this worker.
    pub(crate) fn has_lasting_work(&self) -> bool {
        !self.runtime.running.is_empty() && !self.runtime.launch_settings.stop_with_worker
    }

    /// Ends every executor, as the machine is shutting down.
    pub(crate) fn shut_down(&mut self) {
        self.runtime.is_shutting_down.send_replace(true);
    }

    /// The longest grace period of the executors that are ending because of TERM. None if there is no such executor.
    pub(crate) fn grace_of_ending_work(&self) -> Option<Duration> {
        let is_shutting_down = *self.runtime.is_shutting_down.borrow();
        let ending = self.runtime.running.values().filter(|it| is_shutting_down || *it.got_term.borrow());
        ending.map(|it| it.kill_grace).max()
    }

    /// Starts nothing from now on. The returned report must be sent before any that frees a device.
    pub(crate) fn close(&mut self, reason: &str) -> Up {
        self.table.close(reason)
    }

    /// Ends the executors if they are not to outlive this worker. Returns how many are left running.
    pub(crate) async fn leave(mut self) -> usize {
        self.runtime.spares.dismiss().await;
        if self.runtime.launch_settings.stop_with_worker {
            for supervised in self.runtime.running.values() {
                supervised.stop(StopKind::Term);
            }
            while !self.runtime.running.is_empty() {
                self.next_news().await;
            }
        }
        self.runtime.running.len()
    }
}

fn log_changes(before: &[DeviceReport], now: &[DeviceReport], inventory: &Inventory) {
    let faults = |all: &[DeviceReport]| -> BTreeMap<_, _> {
        let faulty = all.iter().filter(|it| !it.fault.is_empty());
        faulty.map(|it| (format!("{} {}", it.resource, it.address), it.fault.clone())).collect()
    };
    let (before, now) = (faults(before), faults(now));
    for (device, fault) in now.iter().filter(|(device, fault)| before.get(*device) != Some(fault)) {
        tracing::warn!("{device} is faulty, and takes no new work: {fault}");
    }
    let offered = inventory.devices().map(|(name, device)| format!("{name} {}", device.address));
    for device in offered.filter(|it| before.contains_key(it) && !now.contains_key(it)) {
        tracing::info!("{device} is no longer faulty");
    }
}

fn holders(table: &ExecutorTable) -> Holders<'_> {
    let holders = table.running().map(|(key, name, grant)| {
        let devices = grant.devices().filter_map(|(resource, at, _)| table.inventory().device(resource, at));
        (rlimit_marker::number(key), (name.app_id.as_str(), devices.map(|device| device.identity()).collect()))
    });
    holders.collect()
}
