//! The one place where a workload changes, and where what it asks for is carried out.

use std::time::Duration;

use super::dependants::status_by_dependencies;
use crate::app::{AppState, Application};
use crate::cluster::{Cluster, Goal, Milestone};
use crate::ids::{AppId, ExecutorId};
use crate::pauses::Case;
use crate::placement::Placer;
use crate::scheduler::Turns;
use crate::workload::{Action, Context, Directions, Need, Step, Workload};

impl Cluster {
    /// Lets the workload change its application, and does what it asks for.
    pub(super) fn step<T>(&mut self, id: &AppId, change: impl FnOnce(&mut Workload, &mut Step<'_>) -> T) -> T {
        let turns = Turns {
            now: self.now.wall,
            claims: &self.claims,
            sharing: &self.policy.sharing,
            accounts: &self.accounts,
            queue: &self.queue,
            reservations: &self.reservations,
        };
        let app = self.apps.get_mut(id);
        let entitlement = &turns.of(app);
        let placer = Placer { workers: &self.workers, caches: &self.placement_caches, mix: &self.mix };
        let cx = Context { now: self.now, policy: &self.policy, placer, pauses: &self.pauses, entitlement };
        let (result, actions) = app.step(cx, change);
        for action in actions {
            self.perform(id, action);
        }
        result
    }

    /// The same for an event, after which the application is stored and reconciled.
    pub(super) fn notify(&mut self, id: &AppId, change: impl FnOnce(&mut Workload, &mut Step<'_>)) {
        self.step(id, change);
        self.outcome.applications.insert(id.clone());
        self.agenda.add(id);
    }

    fn perform(&mut self, app: &AppId, action: Action) {
        let (first_index, now) = (self.apps[app].first_index(), self.now.awake);
        let id_of = |position: u32| ExecutorId { app: app.clone(), index: first_index + position };
        let executor = |index: u32| &self.apps[app].executors[index as usize];
        match action {
            Action::Start(index) => self.outcome.tell(executor(index).worker.clone(), id_of(index), Goal::Run),
            Action::Stop(index, key) => {
                self.pauses.note_departure(now, &key, &id_of(index), &executor(index).worker);
                self.outcome.tell(executor(index).worker.clone(), id_of(index), Goal::Stop);
            }
            Action::SendOrders { executor, first } => drop(self.outcome.orders.entry(id_of(executor)).or_insert(first)),
            Action::Shrink { executor, kept } => self.shrink(&id_of(executor), kept),
            Action::Reassign { executor: index, from, to } => {
                self.pauses.note_departure(now, &from, &id_of(index), &executor(index).worker);
                self.pauses.note_arrival(now, &to, &id_of(index), executor(index), Duration::MAX);
            }
            Action::Judge(index, key, verdict) => {
                let case = Case { key: &key, app, worker: &executor(index).worker };
                if let Some(pause) = self.pauses.judge(now, &self.workers, case, verdict) {
                    let (worker, reason) = (pause.worker.clone(), pause.to_string());
                    self.outcome.milestones.push(Milestone::Paused { worker, app: app.clone(), reason });
                }
            }
            Action::LiftPauses(key) => self.pauses.lift_for(now, &key),
            Action::ReconcileAt(time) => self.agenda.add_at(time, app),
            Action::StartGang(stage) => self.dependants.request_gang(app, stage),
            Action::KillGang(gang) => self.kill_stage_gang(app, &gang),
            Action::CountTaskFailure => self.outcome.milestones.push(Milestone::TaskFailed),
            Action::StoreFailure { stage, task } => {
                self.outcome.failed_tasks.entry(app.number()).or_default().push((stage, task));
                self.outcome.applications.insert(app.clone());
            }
            Action::Store => drop(self.outcome.applications.insert(app.clone())),
        }
    }

    /// Brings the application's state, and its place in the queue, up to date with its workload.
    pub(super) fn reconcile(&mut self, id: &AppId) {
        let Some(app) = self.apps.get(id.number()) else { return };
        if !app.state.has_ended() {
            let (was, queued_under) = (app.state, (app.need == Need::Executors).then(|| self.queue.key(app)));
            let (status, has_acted) = match status_by_dependencies(app) {
                Some(status) => (status, false),
                None => self.step(id, |workload, step| {
                    (workload.reconcile(step), step.actions.iter().any(|it| !matches!(it, Action::ReconcileAt(_))))
                }),
            };
            let status = self.with_stage_gangs(id, status);
            let status = if self.apps[id].held_by.is_some() { status.held() } else { status };
            self.apps.set_status(self.now.wall, id, status);
            let app = &self.apps[id];
            if has_acted || app.state != was || app.gang().is_none() {
                self.outcome.applications.insert(id.clone());
            }
            let state = app.state;
            if state.has_ended() {
                self.outcome.milestones.push(Milestone::Ended(id.clone(), state));
            }
            let has_lost_its_last = was == AppState::Running && state == AppState::Waiting;
            if let Some(key) = queued_under.as_ref().filter(|_| has_lost_its_last) {
                self.note_move(key);
            }
            self.queue.update(self.now.awake, &self.apps[id], queued_under.as_ref());
            if self.apps[id].need == Need::Executors {
                self.claims.review_soon();
            }
            self.drop_needless_claim(id);
            self.review_idle_flag(id);
            if state != was {
                self.tell_dependants(id);
            }
        }
    }

    /// Without directions, the driver's connection has ended.
    pub(super) fn direct(&mut self, id: &AppId, directions: Option<Directions>) {
        let Some(driving) =
            self.apps.get(id.number()).filter(|app| !app.state.has_ended()).and_then(Application::driving)
        else {
            return;
        };
        let is_news = directions.is_some() != driving.is_driver_connected
            || directions.as_ref().is_some_and(|it| *it != Directions::default());
        if is_news {
            self.notify(id, |workload, step| match (workload, directions) {
                (Workload::Driven(driving), Some(directions)) => driving.direct(step, directions),
                (Workload::Driven(driving), None) => driving.is_driver_connected = false,
                (Workload::Gang(_) | Workload::Job(_), _) => {}
            });
        }
    }
}
