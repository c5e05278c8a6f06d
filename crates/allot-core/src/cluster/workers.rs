//! What workers report, set against what the cluster has on record.

use std::collections::{BTreeMap, BTreeSet};

use super::{Cluster, Effect, Goal, Milestone, Observation, Phase, Registration};
use crate::application::{ExecutorState, Exit, Timestamp};
use crate::ids::{Address, ExecutorId, ResourceName, WorkerId};
use crate::job::{Assignment, TaskReport};
use crate::workers::Presence;

impl Cluster {
    pub(super) fn register(&mut self, now: Timestamp, registration: Registration) {
        let Registration { worker: id, host, inventory, executors } = registration;
        let known = self.fleet.get(&id).filter(|worker| !worker.executors.is_empty());
        let changed = known.map(|worker| worker.ledger.inventory().changed_in(&inventory)).unwrap_or_default();
        self.recount(&id, |cluster| cluster.fleet.register(&id, host, inventory, Presence::Connected));
        self.fleet.update(&id, |worker| {
            for grant in std::mem::take(&mut worker.unknown_grants).values() {
                worker.ledger.release(grant);
            }
        });
        let on_record = executors.iter().filter(|it| self.is_on_record(&id, it));
        let is_running: BTreeMap<_, _> =
            on_record.map(|it| (it.executor.clone(), it.phase == Phase::Running)).collect();
        for observation in executors {
            self.observe(now, &id, observation);
        }
        for executor in self.live_executors(&id) {
            match self.fate_if_unreported(&executor, &changed).filter(|_| !is_running.contains_key(&executor)) {
                Some(exit) => self.executor_ended(now, &executor, exit),
                None => {
                    self.resume_tenure(now, &executor, is_running.get(&executor).copied());
                    self.executor_in_reach(&executor);
                }
            }
        }
        self.queue.note_room(&id);
        self.outcome.workers.insert(id);
    }

    /// The time for which its worker was lost counts only if it is found running. If unreported, it is yet to start.
    fn resume_tenure(&mut self, now: Timestamp, id: &ExecutorId, is_running: Option<bool>) {
        if is_running != Some(false) && self.executor(id).is_some_and(|executor| executor.ended_at.is_some()) {
            self.change(&id.app, |app| {
                let executor = &mut app.executors[id.index as usize];
                executor.ended_at = None;
                if is_running.is_none() {
                    executor.placed_at = now;
                }
            });
        }
    }

    /// How an executor has ended if its worker registers without it. A launch that never arrived has not: it is sent
    /// again with the desired state, provided that its addresses still stand for the same devices.
    fn fate_if_unreported(&self, id: &ExecutorId, changed: &BTreeSet<(ResourceName, Address)>) -> Option<Exit> {
        let executor = self.executor(id)?;
        let inventory = self.fleet.get(&executor.worker)?.ledger.inventory();
        let is_same = |(name, address, _): (&ResourceName, &Address, _)| {
            inventory.offers(name, address) && !changed.contains(&(name.clone(), address.clone()))
        };
        match executor.state {
            ExecutorState::Launching if executor.grant.devices().all(is_same) => None,
            ExecutorState::Running => Some(Exit::Lost(format!("worker {} came back without it", executor.worker))),
            _ => Some(Exit::Cancelled),
        }
    }

    pub(super) fn live_executors(&self, id: &WorkerId) -> Vec<ExecutorId> {
        self.fleet.get(id).into_iter().flat_map(|worker| worker.executors.iter().cloned()).collect()
    }

    fn is_on_record(&self, worker: &WorkerId, observation: &Observation) -> bool {
        !observation.foreign
            && self.executor(&observation.executor).is_some_and(|it| it.is_live() && it.worker == *worker)
    }

    pub(super) fn observe(&mut self, now: Timestamp, id: &WorkerId, observation: Observation) {
        if self.fleet.get(id).is_none() {
            return;
        }
        let on_record = self.is_on_record(id, &observation);
        let Observation { executor, foreign, grant, mut phase, results_bytes } = observation;
        if on_record && self.assignment(&executor).is_some_and(|it| it.results_bytes < results_bytes) {
            // The worker sends the rest, and then the end again.
            phase = Phase::Running;
        }
        if phase != Phase::Running && !foreign {
            self.outcome.effects.push(Effect { worker: id.clone(), executor: executor.clone(), goal: Goal::Forget });
        }
        match phase {
            Phase::Running if on_record => self.executor_started(&executor),
            Phase::Ended(exit) if on_record => self.executor_ended(now, &executor, exit),
            // Whoever started it, its devices are in use.
            phase => {
                // After a restore, this cluster may have an executor of the same name.
                let name = format!("{executor}{}", if foreign { " of another cluster" } else { "" });
                self.fleet.update(id, |worker| {
                    if let Some(held) = worker.unknown_grants.remove(&name) {
                        worker.ledger.release(&held);
                    }
                    if phase == Phase::Running {
                        worker.ledger.hold(&grant);
                        worker.unknown_grants.insert(name, grant);
                    }
                });
                self.queue.note_room(id);
            }
        }
    }

    /// The tasks of a live executor of a job.
    pub fn assignment(&self, id: &ExecutorId) -> Option<&Assignment> {
        self.executor(id)?;
        self.apps[&id.app].progress.as_ref()?.assignments.get(&id.index)
    }

    pub(super) fn take_report(&mut self, now: Timestamp, worker: &WorkerId, id: &ExecutorId, report: TaskReport) {
        if self.executor(id).is_some_and(|it| it.worker == *worker)
            && self.assignment(id).is_some_and(|it| it.results_bytes == report.bytes.start)
        {
            self.executor_started(id);
            self.touch_job(id);
            self.with_job(now, &id.app, |job| job.take_in(id.index, report));
        }
    }

    /// Nothing is stopped: commands and running tasks finish, and drivers are asked to give their executors up.
    pub(super) fn drain(&mut self, id: &WorkerId, is_draining: bool) {
        if self.fleet.get(id).is_none_or(|worker| worker.is_draining == is_draining) {
            return;
        }
        self.fleet.update(id, |worker| worker.is_draining = is_draining);
        self.queue.note_room(id);
        self.outcome.workers.insert(id.clone());
        for executor in self.live_executors(id) {
            self.touch_job(&executor);
            if is_draining {
                self.driven_executor_drained(&executor);
            }
        }
    }

    pub(super) fn note_trouble(&mut self, id: &WorkerId, trouble: Option<String>) {
        if self.fleet.get(id).is_some_and(|worker| worker.trouble != trouble) {
            self.fleet.update(id, |worker| worker.trouble = trouble);
            self.queue.note_room(id);
            self.outcome.workers.insert(id.clone());
            self.live_executors(id).iter().for_each(|executor| self.touch_job(executor));
        }
    }

    pub(super) fn disconnect(&mut self, id: &WorkerId) {
        if self.fleet.get(id).is_some_and(|worker| worker.presence == Presence::Connected) {
            self.fleet.update(id, |worker| worker.presence = Presence::Disconnected);
            self.live_executors(id).iter().for_each(|executor| self.touch_job(executor));
            self.outcome.workers.insert(id.clone());
        }
    }

    /// If it returns after all, it is a new worker, and what it reports is held until it has been stopped.
    pub(super) fn forget(&mut self, now: Timestamp, id: &WorkerId) {
        if self.fleet.get(id).is_some_and(|worker| worker.presence != Presence::Connected) {
            self.lose(now, id);
            for executor in self.live_executors(id) {
                self.executor_ended(now, &executor, Exit::Lost(format!("worker {id} was lost and forgotten")));
            }
            self.fleet.remove(id);
            self.queue.forget_worker(id);
            self.holds.forget_worker(id);
            self.outcome.workers.insert(id.clone());
        }
    }

    pub(super) fn lose(&mut self, now: Timestamp, id: &WorkerId) {
        if self.fleet.get(id).is_some_and(|worker| worker.presence != Presence::Lost) {
            self.recount(id, |cluster| cluster.fleet.update(id, |worker| worker.presence = Presence::Lost));
            self.outcome.milestones.push(Milestone::WorkerLost);
            self.outcome.workers.insert(id.clone());
            for executor in self.live_executors(id) {
                self.executor_out_of_reach(now, &executor);
            }
        }
    }
}
