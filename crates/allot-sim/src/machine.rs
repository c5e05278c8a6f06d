//! A machine: its cards, its executors' folders, and their processes, all of which outlive its worker.

mod executor;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use allot_core::{Address, Attribute, Device, Grant, Inventory, Mib, Resource, ResourceName, TaskReport, WorkerId};
use allot_proto::executor::v1::call;
use allot_proto::v1::link_request::Message as Up;
use allot_proto::v1::{DeviceReport, ExecutorName, Hardware};
use allot_worker::simulation::{ExecutorRuntime, ExecutorTable, Work, key, sum};
use fastrand::Rng;

use self::executor::Conditions;
pub(crate) use self::executor::Executor;
use crate::bad_machine::Defect;
use crate::judge::Judge;
use crate::world::Verdict;

pub(crate) const GPUS: u32 = 2;

pub(crate) struct Machine {
    pub(crate) id: WorkerId,
    pub(crate) is_full: bool,
    /// With when it is repaired.
    pub(crate) defect: Option<(Defect, u64)>,
    /// By address.
    pub(crate) faulty_until: [u64; GPUS as usize],
    /// The faulty cards that its worker knows of.
    pub(crate) reports: Vec<DeviceReport>,
    boots: u32,
    /// Which card has address 0.
    first_card: u32,
    /// By the keys of their folders.
    pub(crate) executors: BTreeMap<String, Executor>,
    /// Those that the worker is following.
    followed: BTreeSet<String>,
}

impl Machine {
    pub(crate) fn new(index: usize) -> Self {
        let id = format!("w{index}").parse().expect("it is a valid id");
        let (faulty_until, reports, executors, followed) = Default::default();
        Self { id, is_full: false, defect: None, faulty_until, reports, boots: 0, first_card: 0, executors, followed }
    }

    pub(crate) fn boot_id(&self) -> String {
        self.boots.to_string()
    }

    fn inventory(first_card: u32) -> Inventory {
        let card = |index: u32| {
            let uuid = Attribute::Text(format!("GPU-{}", (first_card + index) % GPUS).into());
            let attributes = [("uuid".into(), uuid), ("memory_mib".into(), Attribute::Integer(40_960 << index))];
            Device { address: index.into(), attributes: attributes.into_iter().collect() }
        };
        let gpus = ("gpu".parse().expect("it is a valid name"), Resource::Devices((0..GPUS).map(card).collect()));
        Inventory { cores: 6, memory: Mib(1024), resources: [gpus].into(), ..Inventory::default() }
    }

    /// The table of a worker that starts here.
    pub(crate) fn recover(&mut self) -> ExecutorTable {
        let mut table = ExecutorTable::new(self.id.clone(), Self::inventory(self.first_card));
        self.reports.clear();
        self.executors.retain(|_, executor| executor.is_alive() || executor.history().boot.is_some());
        for (key, executor) in &self.executors {
            let history = executor.history();
            if let Some(exit) = history.result(&self.boot_id()) {
                table.add_ended(executor.name.clone(), exit);
            } else {
                let kept = history.kept.and_then(|kept| kept.try_into().ok());
                table.add_running(executor.name.clone(), kept.unwrap_or(executor.grant.clone()));
                self.followed.insert(key.clone());
            }
        }
        table
    }

    pub(crate) fn lose_worker(&mut self) {
        self.followed.clear();
        for executor in self.executors.values_mut() {
            executor.lose_calls();
        }
    }

    pub(crate) fn reboot(&mut self, rng: &mut Rng, judge: &mut Judge) {
        (self.boots, self.first_card) = (self.boots + 1, rng.u32(..GPUS));
        for executor in self.executors.values_mut() {
            executor.lose_power(rng, judge);
        }
    }

    fn any(&mut self, rng: &mut Rng) -> Option<&mut Executor> {
        let count = self.executors.len();
        self.executors.values_mut().nth(rng.usize(..count.max(1)))
    }

    pub(crate) fn kill_executor(&mut self, rng: &mut Rng, judge: &mut Judge) {
        if let Some(executor) = self.any(rng) {
            executor.kill(judge);
        }
    }

    pub(crate) fn kill_slot_process(&mut self, rng: &mut Rng, judge: &mut Judge) {
        if let Some(executor) = self.any(rng) {
            executor.kill_slot_process(judge);
        }
    }

    /// Returns whether anything happened.
    pub(crate) fn step(&mut self, now: u64, rng: &mut Rng, judge: &mut Judge) -> Verdict<bool> {
        let (boots, defect) = (self.boots, self.defect.filter(|(_, until)| now < *until).map(|(defect, _)| defect));
        self.any(rng).map_or(Ok(false), |executor| executor.step(Conditions { now, boots, defect }, rng, judge))
    }

    /// What the worker does about cards that have failed or recovered.
    fn check_cards(&mut self, now: u64, table: &mut ExecutorTable) -> Option<Up> {
        let faulty = (0..GPUS).filter(|card| now < self.faulty_until[*card as usize]);
        let barred: BTreeSet<_> = faulty.map(|card| (ResourceName::gpu(), Address::from(card))).collect();
        let report = |(name, address): &(ResourceName, Address)| DeviceReport {
            resource: name.to_string(),
            address: address.to_string(),
            fault: "Xid 79".into(),
            ..DeviceReport::default()
        };
        let devices: Vec<_> = barred.iter().map(report).collect();
        if std::mem::replace(&mut self.reports, devices.clone()) == devices {
            return None;
        }
        let is_stricken =
            |it: &&mut Executor| it.grant.devices().any(|(name, at, _)| barred.contains(&(name.clone(), at.clone())));
        for executor in self.executors.values_mut().filter(is_stricken) {
            executor.tell(call::Kind::Retire(true));
        }
        table.bar(barred);
        Some(Up::Hardware(Hardware { devices, ..Hardware::default() }))
    }

    /// What some of the worker's supervisors have found.
    pub(crate) fn supervise(&mut self, now: u64, table: &mut ExecutorTable, rng: &mut Rng) -> Vec<Up> {
        let mut reports = Vec::from_iter((!self.is_full && !table.trouble().is_empty()).then(|| table.end_trouble()));
        reports.extend(self.check_cards(now, table));
        for key in self.followed.iter().filter(|_| rng.bool()).cloned().collect::<Vec<_>>() {
            let Some(executor) = self.executors.get_mut(&key) else { continue };
            let exit = executor.investigate(now, self.boots, rng);
            reports.append(&mut match exit {
                Some(exit) => {
                    self.followed.remove(&key);
                    table.end(self, &key, exit)
                }
                None => table.catch_up(self, &key),
            });
        }
        reports
    }
}

impl ExecutorRuntime for Machine {
    fn prepare(&mut self, key: &str, _: bool) -> io::Result<()> {
        assert!(!self.executors.contains_key(key), "{key} is started twice");
        if self.is_full { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn launch(&mut self, name: &ExecutorName, grant: &Grant, Work { command, attempt, .. }: Work) -> io::Result<()> {
        self.prepare(&key(name), command.is_none())?;
        let is_faulty = |(_, at, _): (_, &Address, _)| self.reports.iter().any(|it| it.address == at.as_str());
        assert!(!grant.devices().any(is_faulty), "{name:?} is started on a card that is known to be faulty");
        self.executors.insert(key(name), Executor::new(name.clone(), grant.clone(), command, attempt));
        self.followed.insert(key(name));
        Ok(())
    }

    fn tell(&mut self, key: &str, call: call::Kind) {
        if let Some(executor) = self.executors.get_mut(key) {
            executor.tell(call.clone());
        }
    }

    fn results_bytes(&self, key: &str) -> u64 {
        self.executors.get(key).map_or(0, |executor| executor.results.len() as u64)
    }

    /// An entry counts as one byte, and a page holds three.
    fn results(&self, key: &str, offset: u64) -> io::Result<Option<TaskReport>> {
        let page: Vec<_> = self.executors[key].results.iter().skip(offset as usize).take(3).cloned().collect();
        let end = offset + page.len() as u64;
        sum(page, offset..end)
    }

    /// One that still has processes stays for the judge to see.
    fn retire(&mut self, key: &str) {
        self.executors.retain(|known, executor| known != key || !executor.processes.is_empty());
    }
}
