//! The books: when an executor's grant is held and given back, in its worker's ledger and in its user's account.

use crate::accounts::ResourceVector;
use crate::attempt::{Cause, Executor, ExecutorState, Exit};
use crate::cluster::{Cluster, Milestone};
use crate::ids::{AppId, ExecutorId, WorkerId};
use crate::resources::Grant;
use crate::workers::{Presence, WorkerIndex};
use crate::workload::{Entitlement, Launch};

impl Cluster {
    fn on_record(&self, id: &ExecutorId) -> &Executor {
        &self.apps[&id.app].executors[id.index as usize]
    }

    /// The change is stored.
    pub(super) fn executor_mut(&mut self, id: &ExecutorId) -> &mut Executor {
        self.outcome.applications.insert(id.app.clone());
        &mut self.apps.get_mut(&id.app).executors[id.index as usize]
    }

    /// The one place where executors are added, and where the quota is checked. Returns whether it allowed them.
    pub(super) fn launch(&mut self, id: &AppId, Launch { executors, purpose }: Launch) -> bool {
        let amount: ResourceVector = executors.iter().map(|executor| &executor.grant).collect();
        if !self.view().turns.of(&self.apps[id]).allows(&amount) {
            return false;
        }
        self.claims.review_soon();
        self.note_start(id);
        let app = self.apps.get_mut(id);
        if app.executors.is_empty() {
            // Most applications never have more.
            app.executors.reserve_exact(executors.len());
        }
        let first = app.executors.len() as u32;
        app.executors.extend(executors);
        let added = (first..app.executors.len() as u32).map(|index| ExecutorId { app: id.clone(), index });
        self.step(id, |workload, step| workload.launched(step, first, purpose));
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
        let Executor { worker, grant, .. } = &app.executors[id.index as usize];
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
        if let Some(executor) = app.executors.get(id.index as usize).filter(|executor| executor.is_wanted()) {
            let age = self.now.wall.since(app.submitted_at);
            self.pauses.note_arrival(self.now.awake, &app.work_key(id.index), id, executor, age);
        }
    }

    /// Gives back all of the executor's grant but `kept`.
    fn give_back(&mut self, id: &ExecutorId, kept: &Grant) {
        let app = &self.apps[&id.app];
        let (Executor { worker, grant, .. }, user) = (&app.executors[id.index as usize], app.spec.user.clone());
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
        let executor = self.on_record(id);
        if executor.state == ExecutorState::Launching {
            self.outcome.milestones.push(Milestone::Launched(self.now.wall.since(executor.placed_at)));
            self.executor_mut(id).state = ExecutorState::Running;
            self.step(&id.app, |workload, step| workload.executor_started(step, id.index));
        }
    }

    /// Its last process is gone.
    pub(super) fn executor_ended(&mut self, id: &ExecutorId, exit: Exit) {
        self.give_back(id, &Grant::default());
        self.idleness.forget(id);
        let app = &self.apps[&id.app];
        let executor = &app.executors[id.index as usize];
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
        self.notify(&id.app, |workload, step| workload.executor_ended(step, id.index, &was));
    }
}
