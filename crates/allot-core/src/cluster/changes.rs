//! What users change about applications after submitting them.

use super::Cluster;
use crate::attempt::ExecutorState;
use crate::ids::{AppId, User};
use crate::workload::{AppSpec, Demand, Need, TaskSet, Workload};

impl Cluster {
    fn is_open_to_change(&self, id: &AppId) -> bool {
        self.apps.get(id.number()).is_some_and(|app| !app.state.has_ended() && app.killed_by.is_none())
    }

    /// For a change after which the application may belong in another bucket of the queue.
    pub(super) fn moving_in_queue(&mut self, id: &AppId, change: impl FnOnce(&mut Self)) {
        let app = &self.apps[id];
        let queued_under = (app.need == Need::Executors).then(|| self.queue.key(app));
        change(self);
        self.queue.update(self.now.awake, &self.apps[id], queued_under.as_ref());
    }

    /// It is reconciled at once, so that what its executors do next counts as their answer to the kill.
    pub(super) fn kill(&mut self, id: &AppId, by: User) {
        if self.is_open_to_change(id) {
            self.mark_killed(id, by);
            self.reconcile(id);
        }
    }

    fn mark_killed(&mut self, id: &AppId, by: User) {
        let app = &self.apps[id];
        // Those that are saving their state now get TERM as well.
        let saving = app
            .live_executors()
            .filter(|(id, it)| it.state == ExecutorState::Stopping && app.graceful_stop(id.index).is_some());
        self.outcome.amended.extend(saving.map(|(id, _)| id));
        self.apps.get_mut(id).killed_by = Some(by);
        self.outcome.applications.insert(id.clone());
    }

    pub(super) fn kill_stage_gang(&mut self, job: &AppId, gang: &AppId) {
        if self.is_open_to_change(gang) {
            let job = &self.apps[job];
            self.mark_killed(gang, job.killed_by.clone().unwrap_or_else(|| job.spec.user.clone()));
            self.agenda.add(gang);
        }
    }

    pub(super) fn kill_tasks(&mut self, id: &AppId, stage: usize, tasks: &TaskSet) {
        if self.is_open_to_change(id) {
            self.notify(id, |workload, step| match workload {
                Workload::Job(run) => run.change(step).kill_tasks(stage, tasks),
                Workload::Gang(_) | Workload::Driven(_) => {}
            });
        }
    }

    pub(super) fn requeue(&mut self, id: &AppId) {
        // An attempt that has ended is closed first, so that its result is not thrown away.
        self.reconcile(id);
        if self.is_open_to_change(id) {
            self.moving_in_queue(id, |cluster| cluster.notify(id, |workload, step| workload.requeue(step)));
        }
    }

    pub(super) fn set_hold(&mut self, id: &AppId, by: Option<User>) {
        if self.is_open_to_change(id) {
            self.apps.get_mut(id).held_by = by;
            self.outcome.applications.insert(id.clone());
            self.reconcile(id);
        }
    }

    /// Takes from the spec what may change.
    pub(super) fn update(&mut self, id: &AppId, spec: AppSpec) {
        if !self.is_open_to_change(id) {
            return;
        }
        self.moving_in_queue(id, |cluster| {
            let app = cluster.apps.get_mut(id);
            (app.spec.priority, app.spec.is_priority_granted) = (spec.priority, spec.is_priority_granted);
            (app.spec.time_limit, app.spec.task_time_limit) = (spec.time_limit, spec.task_time_limit);
            if let (Workload::Job(run), Demand::Job(job)) = (&mut app.workload, &spec.demand) {
                run.job = job.clone();
                app.spec.demand = spec.demand;
            }
        });
        self.outcome.amended.extend(self.apps[id].live_executors().map(|(id, _)| id));
        self.outcome.applications.insert(id.clone());
        self.agenda.add(id);
    }
}
