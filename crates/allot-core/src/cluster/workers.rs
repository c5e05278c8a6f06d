//! What workers report and what operators say of them, set against what the cluster has on record.

use std::collections::{BTreeMap, BTreeSet};

use crate::attempt::{ExecutorState, Exit};
use crate::cluster::{Cluster, Goal, Milestone, Observation, Phase, Registration};
use crate::ids::{Address, ExecutorId, ResourceName, WorkerId};
use crate::placement::{Devices, devices_in};
use crate::resources::Inventory;
use crate::workers::{Condition, Conditions, Presence, Worker};
use crate::workload::{TaskReport, Workload};

impl Cluster {
    fn executor_ids_on(&self, id: &WorkerId) -> Vec<ExecutorId> {
        self.workers.get(id).into_iter().flat_map(|worker| worker.executors.iter().cloned()).collect()
    }

    /// The worker may have room for waiting work, and its executors may have to leave or be waited for.
    pub(super) fn note_worker_change(&mut self, id: &WorkerId) {
        self.queue.note_room(id);
        for executor in &self.workers.known(id).executors {
            self.agenda.add(&executor.app);
        }
    }

    /// Changes a worker and has it stored, if it is known and `is_needed` says so. Returns whether it did.
    fn change_worker(
        &mut self,
        id: &WorkerId,
        is_needed: impl FnOnce(&Worker) -> bool,
        change: impl FnOnce(&mut Worker),
    ) -> bool {
        let is_changed = self.workers.get(id).is_some_and(is_needed);
        if is_changed {
            let was_in_service = self.workers.availability(id).is_in_service();
            self.recount(id, |workers| workers.update(id, change));
            if was_in_service && !self.workers.availability(id).is_in_service() {
                self.queue.note_fewer_workers();
            }
            self.note_worker_change(id);
            self.outcome.workers.insert(id.clone());
        }
        is_changed
    }

    pub(super) fn register(&mut self, Registration { worker: id, host, inventory, executors }: Registration) {
        self.note_lost_devices(&id, &inventory);
        let known = self.workers.get(&id).filter(|worker| !worker.executors.is_empty());
        let changed = known.map(|worker| worker.ledger.inventory().changed_in(&inventory)).unwrap_or_default();
        self.recount(&id, |workers| workers.register(&id, host, inventory, Presence::Connected));
        self.workers.update(&id, |worker| {
            for grant in std::mem::take(&mut worker.unknown_grants).values() {
                worker.ledger.release(grant);
            }
        });
        self.note_worker_change(&id);
        let on_record = executors.iter().filter(|it| self.is_on_record(&id, it));
        let is_running: BTreeMap<_, _> =
            on_record.map(|it| (it.executor.clone(), it.phase == Phase::Running)).collect();
        for observation in executors {
            self.observe(&id, observation);
        }
        for executor in self.executor_ids_on(&id) {
            match self.end_if_unreported(&executor, &changed).filter(|_| !is_running.contains_key(&executor)) {
                Some(exit) => self.executor_ended(&executor, exit),
                None => self.resume_holding_period(&executor, is_running.get(&executor).copied()),
            }
        }
        self.outcome.workers.insert(id);
    }

    /// The time for which its worker was lost counts only if it is found running. If unreported, it is yet to start.
    fn resume_holding_period(&mut self, id: &ExecutorId, is_running: Option<bool>) {
        if is_running != Some(false) && self.executor(id).is_some_and(|executor| executor.ended_at.is_some()) {
            let now = self.now.wall;
            let executor = self.executor_mut(id);
            executor.ended_at = None;
            if is_running.is_none() {
                executor.placed_at = now;
            }
        }
    }

    /// How an executor has ended if its worker registers without it. A launch that never arrived has not: it is sent
    /// again with the desired state, provided that its addresses still stand for the same devices.
    fn end_if_unreported(&self, id: &ExecutorId, changed: &Devices) -> Option<Exit> {
        let executor = self.executor(id)?;
        let inventory = self.workers.get(&executor.worker)?.ledger.inventory();
        let is_same =
            |device: &(ResourceName, Address)| inventory.offers(&device.0, &device.1) && !changed.contains(device);
        match executor.state {
            ExecutorState::Launching if devices_in(&executor.grant).iter().all(is_same) => None,
            ExecutorState::Running => Some(Exit::Lost(format!("worker {} came back without it", executor.worker))),
            _ => Some(Exit::Cancelled),
        }
    }

    fn is_on_record(&self, worker: &WorkerId, observation: &Observation) -> bool {
        !observation.foreign
            && self.executor(&observation.executor).is_some_and(|it| it.is_live() && it.worker == *worker)
    }

    pub(super) fn observe(&mut self, id: &WorkerId, observation: Observation) {
        if self.workers.get(id).is_none() {
            return;
        }
        let on_record = self.is_on_record(id, &observation);
        let Observation { executor, foreign, grant, mut phase, results_bytes, needed_kill, used, has_no_output } =
            observation;
        if on_record
            && let Some(used) = used
            && let Some(measured) = self.apps.get_mut(&executor.app).executor_mut(executor.index)
        {
            let known = &mut measured.used;
            let before = known.as_deref().copied().unwrap_or_default();
            *known = Some(before.max(used).into());
            if phase == Phase::Running && used.gpu_sampled_ms > 0 {
                self.idleness.note_report(self.now.awake, &executor, before, used);
                self.judge_idleness(&executor);
            }
        }
        if on_record && self.assignment(&executor).is_some_and(|it| it.results_bytes < results_bytes) {
            // The worker sends the rest, and then the end again.
            phase = Phase::Running;
        }
        if phase != Phase::Running && !foreign {
            self.outcome.tell(id.clone(), executor.clone(), Goal::Forget);
        }
        match phase {
            Phase::Running if on_record => self.executor_started(&executor),
            Phase::Ended(exit) if on_record => {
                let ended = self.executor_mut(&executor);
                (ended.needed_kill, ended.has_no_output) = (needed_kill, has_no_output);
                self.executor_ended(&executor, exit);
            }
            // Whoever started it, its devices are in use.
            phase => {
                // After a restore, this cluster may have an executor of the same name.
                let name = format!("{executor}{}", if foreign { " of another cluster" } else { "" });
                self.workers.update(id, |worker| {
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

    pub(super) fn take_report(&mut self, worker: &WorkerId, id: &ExecutorId, report: TaskReport) {
        if self.executor(id).is_some_and(|it| it.worker == *worker)
            && self.assignment(id).is_some_and(|it| it.results_bytes == report.bytes.start)
        {
            self.executor_started(id);
            self.notify(&id.app, |workload, step| match workload {
                Workload::Job(run) => run.change(step).take_in(id.index, report),
                Workload::Gang(_) | Workload::Driven(_) => {}
            });
        }
    }

    pub(super) fn disconnect(&mut self, id: &WorkerId) {
        self.change_worker(
            id,
            |worker| worker.presence == Presence::Connected,
            |worker| worker.presence = Presence::Disconnected,
        );
    }

    /// It has reported all that it has started, so a launch that it has not reported never arrived.
    pub(super) fn note_stop(&mut self, id: &WorkerId) {
        if self.workers.get(id).is_some_and(|worker| worker.presence == Presence::Connected) {
            for executor in self.executor_ids_on(id) {
                if self.executor(&executor).is_some_and(|it| it.state == ExecutorState::Launching) {
                    self.executor_ended(&executor, Exit::Cancelled);
                }
            }
            self.disconnect(id);
        }
        self.change_worker(id, |_| true, |worker| worker.is_stopped = true);
    }

    /// Its executors may well be running still, so they keep their grants.
    pub(super) fn lose(&mut self, id: &WorkerId) {
        let went_away_at = Some(self.now.wall);
        if !self.change_worker(
            id,
            |worker| worker.presence != Presence::Lost,
            |worker| (worker.presence, worker.went_away_at) = (Presence::Lost, went_away_at),
        ) {
            return;
        }
        self.pauses.note_fewer_workers();
        self.drop_claims_on(id);
        let (is_a_fault, now) = (!self.workers.known(id).is_stopped, self.now.wall);
        self.outcome.milestones.extend(is_a_fault.then(|| Milestone::WorkerLost(id.clone())));
        for id in self.executor_ids_on(id) {
            let executor = self.executor_mut(&id);
            let has_failed = is_a_fault && executor.is_wanted() && executor.ended_at.is_none();
            executor.ended_at.get_or_insert(now);
            let failure = has_failed.then(|| Milestone::ExecutorFailed(executor.exit_or_loss()));
            self.outcome.milestones.extend(failure);
        }
    }

    fn end_all_on(&mut self, id: &WorkerId, reason: &str) {
        for executor in self.executor_ids_on(id) {
            self.executor_ended(&executor, Exit::Lost(format!("worker {id} {reason}")));
        }
    }

    pub(super) fn fence(&mut self, id: &WorkerId) {
        if self.workers.get(id).is_some_and(|worker| worker.presence == Presence::Lost) {
            self.end_all_on(id, "was lost, and the fence script says that its machine is off");
        }
    }

    /// If it returns after all, it is a new worker, and what it reports is held until it has been stopped.
    pub(super) fn forget(&mut self, id: &WorkerId) {
        if self.workers.get(id).is_some_and(|worker| worker.presence != Presence::Connected) {
            self.lose(id);
            self.end_all_on(id, "was lost and forgotten");
            self.pauses.lift_on(self.now.awake, id);
            self.workers.remove(id);
            self.queue.forget_worker(id);
            self.reservations.forget_worker(id);
            self.outcome.workers.insert(id.clone());
        }
    }

    pub(super) fn note_trouble(&mut self, id: &WorkerId, trouble: Option<String>) {
        let went_away_at = trouble.is_some().then_some(self.now.wall);
        let note = |worker: &mut Worker| (worker.trouble, worker.went_away_at) = (trouble.clone(), went_away_at);
        if self.change_worker(id, |worker| worker.trouble != trouble, note) {
            self.outcome.milestones.extend(trouble.map(|reason| Milestone::WorkerFaulty(id.clone(), reason)));
        }
    }

    fn ask_to_leave(&mut self, executors: Vec<ExecutorId>) {
        for id in executors {
            let position = id.index - self.apps[&id.app].first_index();
            self.notify(&id.app, |workload, step| workload.executor_unfit(step, position));
        }
    }

    /// Nothing is stopped: commands and running tasks finish, and drivers are asked to give their executors up.
    pub(super) fn drain(&mut self, id: &WorkerId, is_draining: bool) {
        if self.change_worker(id, |worker| worker.is_draining != is_draining, |worker| worker.is_draining = is_draining)
            && is_draining
        {
            self.ask_to_leave(self.executor_ids_on(id));
        }
    }

    /// Notes the devices that the worker had and that this inventory lacks.
    fn note_lost_devices(&mut self, id: &WorkerId, later: &Inventory) {
        let Some(worker) = self.workers.get(id) else { return };
        let remaining: BTreeSet<_> = later.devices().map(|(name, device)| (name, device.identity())).collect();
        for (name, device) in worker.ledger.inventory().devices() {
            if !remaining.contains(&(name, device.identity())) {
                self.outcome.milestones.push(Milestone::DeviceLost(id.clone(), name.clone(), device.address.clone()));
            }
        }
    }

    pub(super) fn take_offer(&mut self, id: &WorkerId, inventory: Inventory) {
        self.note_lost_devices(id, &inventory);
        self.change_worker(id, |_| true, |worker| worker.offer(inventory));
    }

    /// A driver would go on sending tasks to a faulty device, so it is asked to give that executor up.
    pub(super) fn assess(&mut self, id: &WorkerId, conditions: Conditions) {
        if self.workers.get(id).is_none_or(|worker| worker.conditions == conditions) {
            return;
        }
        for (device, condition) in &conditions {
            if let Condition::Faulty(reason) = condition
                && self.workers.known(id).conditions.get(device) != Some(condition)
            {
                let (worker, (resource, address), reason) = (id.clone(), device.clone(), reason.clone());
                self.outcome.milestones.push(Milestone::DeviceFaulty { worker, resource, address, reason });
            }
        }
        self.workers.update(id, |worker| {
            worker.conditions = conditions;
            worker.renew_bars();
        });
        self.note_worker_change(id);
        let worker = self.workers.known(id);
        let is_faulty = |(name, address, _)| matches!(worker.condition_of(name, address), Some(Condition::Faulty(_)));
        let affected = self.executors_on(worker).filter(|(_, executor)| executor.grant.devices().any(is_faulty));
        self.ask_to_leave(affected.map(|(id, _)| id.clone()).collect());
    }

    /// Lifting a cordon says that the place has been seen to, so its pauses go too.
    pub(super) fn cordon(&mut self, id: &WorkerId, device: Option<(ResourceName, String)>, reason: Option<String>) {
        if reason.is_none() && device.is_none() {
            self.pauses.lift_on(self.now.awake, id);
        }
        self.change_worker(
            id,
            |_| true,
            |worker| {
                match (device, reason) {
                    (None, reason) => worker.cordon = reason,
                    (Some(device), Some(reason)) => drop(worker.cordons.insert(device, reason)),
                    (Some(device), None) => drop(worker.cordons.remove(&device)),
                }
                worker.renew_bars();
            },
        );
    }
}
