//! A simulated worker: a real connection and the real protocol, but no processes.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use allot_client::{Backoff, ClientError};
use allot_config::MasterAddress;
use allot_proto::v1::link_request::Message as Up;
use allot_proto::v1::link_response::Message as Down;
use allot_proto::v1::{self, Goal, ObservedExecutor};
use tokio::time::{Instant, interval_at};

use super::link::Uplink;
use super::{Fleet, Tally};
use crate::machines;

/// As often as a real worker tells of the load on its cards.
const LOAD_EVERY: Duration = Duration::from_secs(10);

pub(super) struct Worker {
    number: usize,
    tally: Rc<Tally>,
    /// The latest word that it has obeyed.
    stamp: (String, u64, u64),
    attempts: u64,
    /// Oldest first.
    running: VecDeque<ObservedExecutor>,
    /// Until the master says to forget them.
    ended: Vec<ObservedExecutor>,
    up: Option<Uplink>,
}

fn addresses(executor: &ObservedExecutor) -> impl Iterator<Item = &String> {
    executor.grant.iter().flat_map(|grant| grant.resources.values()).flat_map(|devices| &devices.addresses)
}

fn key_of(worker_id: &str) -> String {
    format!("key of {worker_id}")
}

impl Worker {
    pub(super) fn new(number: usize, tally: Rc<Tally>) -> Self {
        let (running, ended) = Default::default();
        Self { number, tally, stamp: Default::default(), attempts: 0, running, ended, up: None }
    }

    fn send(&mut self, message: Up) {
        if let Some(up) = &mut self.up {
            up.send(message);
        }
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }

    /// Its oldest executor exits.
    pub(super) fn end_one(&mut self) {
        self.end(0);
    }

    fn end(&mut self, place: usize) {
        if let Some(executor) = self.running.remove(place) {
            let (exit, printed_bytes) = (Some(allot_core::Exit::Code(0).into()), self.tally.printed_bytes.get());
            let executor = ObservedExecutor { exit, has_no_output: printed_bytes == 0, ..executor };
            self.send(Up::Observed(executor.clone()));
            if printed_bytes > 0 {
                self.upload_output(executor.name.clone(), printed_bytes);
            }
            self.ended.push(executor);
        }
    }

    fn upload_output(&mut self, name: Option<v1::ExecutorName>, bytes: usize) {
        let (worker_id, tally) = (machines::name(self.number), self.tally.clone());
        let Some(up) = &mut self.up else { return tally.fail(format!("{worker_id} has no link for its output")) };
        let output = Some(v1::KeptOutput { stdout: vec![b'.'; bytes], ..Default::default() });
        let outputs = vec![v1::ExecutorOutput { name, output }];
        let answer = up.keep_output(&v1::KeepOutputRequest { key: key_of(&worker_id), worker_id, outputs });
        tokio::task::spawn_local(async move {
            match answer.await {
                Ok(_) => tally.note_kept_output(),
                Err(error) => tally.fail(format!("the master did not keep some output: {error}")),
            }
        });
    }

    fn loads(&self) -> Vec<v1::DeviceReport> {
        let report = |executor: &ObservedExecutor| {
            let (memory_mib, app_id) =
                (Some(fastrand::u32(..80_000)), executor.name.clone().unwrap_or_default().app_id);
            let process = v1::DeviceProcess { pid: 4242, name: "python3".into(), memory_mib, app_id, foreign: false };
            let utilisation_percent = Some(fastrand::u32(..=100));
            v1::DeviceReport {
                resource: "gpu".into(),
                address: addresses(executor).next().cloned().unwrap_or_default(),
                load: Some(v1::DeviceLoad {
                    utilisation_percent,
                    memory_used_mib: memory_mib,
                    processes: vec![process],
                }),
                ..Default::default()
            }
        };
        self.running.iter().map(report).collect()
    }

    fn report_loads(&mut self) {
        if self.is_busy() {
            self.send(Up::Hardware(v1::Hardware { devices: self.loads(), ..Default::default() }));
        }
    }

    fn begin_link(&mut self, up: Uplink) {
        let name = machines::name(self.number);
        let (cluster_id, epoch, generation) = self.stamp.clone();
        (self.attempts, self.up) = (self.attempts + 1, Some(up));
        self.send(Up::Register(v1::Register {
            worker_id: name.clone(),
            seat: format!("seat of {name}"),
            key: key_of(&name),
            host: name,
            inventory: Some((&machines::inventory(self.number)).into()),
            executors: self.running.iter().chain(&self.ended).cloned().collect(),
            devices: self.loads(),
            attempt: self.attempts,
            cluster_id,
            epoch,
            generation,
            ..Default::default()
        }));
    }

    /// Returns how many it has launched.
    fn obey(&mut self, desired: v1::Desired) -> usize {
        self.stamp = (desired.cluster_id, desired.epoch, desired.generation);
        let listed = |it: &ObservedExecutor| desired.executors.iter().any(|entry| is_named(it, entry));
        if desired.complete {
            self.ended.retain(listed);
            if !self.running.iter().all(listed) {
                self.tally.fail(format!("the master has lost an executor of worker {}", self.number));
            }
        }
        let mut launched = 0;
        for entry in desired.executors {
            let is_known = self.running.iter().chain(&self.ended).any(|it| is_named(it, &entry));
            match entry.goal() {
                Goal::Forget => self.ended.retain(|it| !is_named(it, &entry)),
                Goal::Run if is_known || entry.grant.is_none() => {}
                Goal::Run => {
                    self.launch(entry);
                    launched += 1;
                }
                Goal::Stop if is_known => {
                    if let Some(place) = self.running.iter().position(|it| is_named(it, &entry)) {
                        self.end(place);
                    }
                }
                goal => self.tally.fail(format!("worker {} was told {goal:?} for {}", self.number, entry.app_id)),
            }
        }
        launched
    }

    fn launch(&mut self, v1::DesiredExecutor { app_id, index, grant, .. }: v1::DesiredExecutor) {
        let name = v1::ExecutorName { cluster_id: self.stamp.0.clone(), app_id, index };
        self.tally.note_launch(&name);
        let executor = ObservedExecutor { name: Some(name), grant, ..Default::default() };
        if self.running.iter().flat_map(addresses).any(|held| addresses(&executor).any(|it| it == held)) {
            self.tally.fail(format!("a card of worker {} was given out twice", self.number));
        }
        self.send(Up::Observed(executor.clone()));
        self.running.push_back(executor);
    }
}

fn is_named(executor: &ObservedExecutor, entry: &v1::DesiredExecutor) -> bool {
    executor.name.as_ref().is_some_and(|name| name.index == entry.index && name.app_id == entry.app_id)
}

/// Keeps the worker with this number linked, trying one master after the other.
pub(super) async fn stay_linked(fleet: Fleet, number: usize) {
    let mut backoff = Backoff::default();
    for master in fleet.dialer.masters.iter().cycle() {
        let mut was_welcomed = false;
        let Err(error) = link(&fleet, number, master, &mut was_welcomed).await;
        fleet.workers[number].borrow_mut().up = None;
        if was_welcomed {
            fleet.tally.note_link(false);
            backoff = Backoff::default();
        }
        if let ClientError::BadRequest(_) | ClientError::Denied(_) = error {
            return fleet.tally.fail(format!("worker {number} was refused: {error}"));
        }
        backoff.pause().await;
    }
}

async fn link(
    fleet: &Fleet,
    number: usize,
    master: &MasterAddress,
    was_welcomed: &mut bool,
) -> Result<std::convert::Infallible, ClientError> {
    let worker = &fleet.workers[number];
    let (up, mut down) = fleet.dialer.open(master).await?;
    worker.borrow_mut().begin_link(up);
    let Some(Down::Welcome(welcome)) = down.next().await? else {
        return Err(ClientError::BadRequest("the master's first message is no welcome".into()));
    };
    *was_welcomed = true;
    fleet.tally.note_link(true);
    let period = Duration::from_millis(welcome.heartbeat_interval_ms);
    let mut beat = interval_at(Instant::now() + period, period);
    let mut look = interval_at(Instant::now() + LOAD_EVERY.mul_f64(fastrand::f64()), LOAD_EVERY);
    loop {
        tokio::select! {
            biased;
            message = down.next() => if let Some(Down::Desired(desired)) = message? {
                let launched = worker.borrow_mut().obey(desired);
                for _ in 0..launched { fleet.make_room(); }
            },
            _ = beat.tick() => worker.borrow_mut().send(Up::Heartbeat(v1::Heartbeat {})),
            _ = look.tick() => worker.borrow_mut().report_loads(),
        }
    }
}
