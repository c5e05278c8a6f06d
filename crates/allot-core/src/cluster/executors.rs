//! The books: when an executor's grant is held and given back, in its worker's ledger and in its user's account.

use crate::Readiness;
use crate::accounts::ResourceVector;
use crate::attempt::{Cause, Executor, ExecutorState, Exit};
use crate::cluster::{Cluster, Milestone};
use crate::ids::{AppId, ExecutorId, WorkerId};
use crate::resources::Grant;
use crate::workers::{Presence, WorkerIndex};
use crate::workload::{Entitlement, Launch};

impl Cluster {
    /// The change is stored.
    pub(super) fn executor_mut(&mut self, id: &ExecutorId) -> &mut Executor {
        self.outcome.applications.insert(id.app.clone());
        self.apps.get_mut(&id.app).executor_mut(id.index).expect("the executor is on record")
    }

    /// The one place where executors are added, and where the quota is checked. Returns whether it allowed them.
    pub(super) fn launch(&mut self, id: &AppId, Launch { mut executors, purpose }: Launch) -> bool {
        let amount: ResourceVector = executors.iter().map(|executor| &executor.grant).collect();
        if !self.view().turns.of(&self.apps[id]).allows(&amount) {
            return false;
        }
        self.claims.review_soon();
        self.note_start(id);
        self.grant_ports(id, &mut executors, &purpose);
        let app = self.apps.get_mut(id);
        self.outcome.dropped_attempts.extend(app.drop_old_attempts(self.now.wall));
        if app.executors.is_empty() {
            // Most applications never have more.
            app.executors.reserve_exact(executors.len());
        }
        let (position, first) = (app.executors.len() as u32, app.executor_count());
        app.executors.extend(executors);
        let added = (first..app.executor_count()).map(|index| ExecutorId { app: id.clone(), index });
        self.step(id, |workload, step| workload.launched(step, position, purpose));
        for executor in added {
            self.hold(&executor);
            self.note_arrival(&executor);
        }
        self.outcome.applications.insert(id.clone());
        true
    }

    /// Does nothing after the first time.
    pub(super) fn note_start(&mut self, id: &AppId) {
        let app = self.apps.get_mut(id);
        if app.started_at.is_none() {
            app.started_at = Some(self.now.wall);
            self.outcome.milestones.push(Milestone::Placed(id.clone(), self.now.wall.since(app.submitted_at)));
        }
    }

    pub(super) fn hold(&mut self, id: &ExecutorId) {
        let app = &self.apps[&id.app];
        let Executor { worker, grant, .. } = self.apps.on_record(id);
        self.workers.update(worker, |worker| {
            worker.ledger.hold(grant);
            worker.executors.insert(id.clone());
        });
        if self.workers.presence(worker) != Presence::Lost {
            self.accounts.charge(&app.spec, &grant.into());
        }
    }

    pub(super) fn note_arrival(&mut self, id: &ExecutorId) {
        let app = &self.apps[&id.app];
        if let Some(executor) = app.executor(id.index).filter(|executor| executor.is_wanted()) {
            let age = self.now.wall.since(app.submitted_at);
            self.pauses.note_arrival(self.now.awake, &app.work_key(id.index), id, executor, age);
        }
    }

    /// Gives back all of the executor's grant but `kept`.
    fn give_back(&mut self, id: &ExecutorId, kept: &Grant) {
        let app = &self.apps[&id.app];
        let (Executor { worker, grant, .. }, user) = (self.apps.on_record(id), app.spec.user.clone());
        self.workers.update(worker, |worker| {
            worker.ledger.release(grant);
            worker.ledger.hold(kept);
        });
        if self.workers.presence(worker) != Presence::Lost {
            self.accounts.charge(&app.spec, &kept.into());
            self.accounts.refund(&app.spec, &grant.into());
        }
        self.queue.note_room(worker);
        self.wake_restricted(&user);
    }

    pub(super) fn shrink(&mut self, id: &ExecutorId, kept: Grant) {
        self.give_back(id, &kept);
        let now = self.now.wall;
        self.executor_mut(id).shrink(now, kept);
    }

    /// Every change to what a worker offers, or to whether it is lost, goes through this. What is on a lost worker
    /// counts against nobody, or the cap would keep its work from running elsewhere.
    pub(super) fn recount(&mut self, id: &WorkerId, change: impl FnOnce(&mut WorkerIndex)) {
        if let Some(worker) = self.workers.get(id).filter(|worker| worker.presence != Presence::Lost) {
            self.accounts.remove_capacity(worker.ledger.inventory());
            for (id, executor) in self.apps.executors_on(worker) {
                self.accounts.refund(&self.apps[&id.app].spec, &(&executor.grant).into());
            }
        }
        // Quotas and the open capacity change with the workers too.
        self.queue.wake_restricted(|_| true);
        change(&mut self.workers);
        let worker = self.workers.known(id);
        self.accounts.note_cards(worker.ledger.inventory());
        if worker.presence != Presence::Lost {
            self.accounts.add_capacity(worker.ledger.inventory());
            for (id, executor) in self.apps.executors_on(worker) {
                self.accounts.charge(&self.apps[&id.app].spec, &(&executor.grant).into());
            }
        }
        self.accounts.fit_quotas();
    }

    pub(super) fn executor_started(&mut self, id: &ExecutorId) {
        let executor = self.apps.on_record(id);
        if executor.state == ExecutorState::Launching {
            self.outcome.milestones.push(Milestone::Launched(self.now.wall.since(executor.placed_at)));
            self.executor_mut(id).state = ExecutorState::Running;
            let position = id.index - self.apps[&id.app].first_index();
            self.step(&id.app, |workload, step| workload.executor_started(step, position));
        }
    }

    pub(super) fn note_readiness(&mut self, worker: &WorkerId, id: &ExecutorId, readiness: Readiness) {
        if self.executor(id).is_some_and(|it| it.is_live() && it.worker == *worker && it.readiness != readiness) {
            let now = self.now.wall;
            let executor = self.executor_mut(id);
            if executor.readiness.preparing.is_some() && readiness.preparing.is_none() {
                executor.prepared_at.get_or_insert(now);
            }
            executor.readiness = readiness;
        }
    }

    /// Its last process is gone.
    pub(super) fn executor_ended(&mut self, id: &ExecutorId, exit: Exit) {
        self.give_back(id, &Grant::default());
        self.idleness.forget(id);
        let app = &self.apps[&id.app];
        let executor = self.apps.on_record(id);
        self.workers.executors_mut(&executor.worker).remove(id);
        if executor.is_wanted() {
            self.pauses.note_departure(self.now.awake, &app.work_key(id.index), id, &executor.worker);
            let was_counted = executor.ended_at.is_some();
            if !was_counted && !matches!(exit, Exit::Code(0) | Exit::Cancelled) {
                self.outcome.milestones.push(Milestone::ExecutorFailed(exit.clone()));
            }
        }
        let now = self.now.wall;
        let executor = self.executor_mut(id);
        executor.cause.get_or_insert(Cause::of(&exit));
        executor.ended_at.get_or_insert(now);
        let was = std::mem::replace(&mut executor.state, ExecutorState::Ended(exit));
        let position = id.index - self.apps[&id.app].first_index();
        self.notify(&id.app, |workload, step| workload.executor_ended(step, position, &was));
    }
}
