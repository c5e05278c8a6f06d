//! How applications and executors move from state to state.

use super::{Cluster, Effect, Goal, Milestone};
use crate::application::{AppState, Application, Demand, ExecutorState, Exit, OnWorkerLost, Timestamp};
use crate::ids::{AppId, ExecutorId};
use crate::resources::Grant;
use crate::workers::Presence;

/// Work that has been lost this often is not run again: it may be what brings its machines down.
pub(super) const MAX_ATTEMPTS: usize = 10;

fn wants_executor(app: &Application) -> bool {
    match app.demand {
        Demand::Command(_) => app.state == AppState::Waiting,
        Demand::Gang(..) => app.state == AppState::Waiting && !app.kill_requested,
        Demand::Driven(_) => app.driving.as_ref().is_some_and(|driving| driving.wants_executor),
        Demand::Staged(_) => app.progress.as_ref().is_some_and(|progress| progress.wanted.is_some()),
    }
}

impl Application {
    pub(super) fn end(&mut self, now: Timestamp, exit: Exit) {
        self.state = match exit {
            _ if self.kill_requested => AppState::Killed,
            Exit::Code(0) => AppState::Finished,
            _ => AppState::Failed,
        };
        (self.ended_at, self.exit) = (Some(now), Some(exit));
    }

    fn may_run_again(&self) -> bool {
        let never_ran = self.executors.iter().filter(|it| it.state == ExecutorState::Ended(Exit::Cancelled)).count();
        self.on_worker_lost == OnWorkerLost::Rerun
            && !self.kill_requested
            && self.executors.len() - self.failed_attempts().count() - never_ran < MAX_ATTEMPTS
    }

    fn may_retry(&self) -> bool {
        !self.kill_requested && self.failed_attempts().count() <= self.retries as usize
    }

    /// Marks the executor as told to stop, unless it has been, and returns the word for its worker.
    pub(super) fn stop(&mut self, index: u32) -> Option<Effect> {
        let executor = Some(&mut self.executors[index as usize]).filter(|executor| executor.is_wanted())?;
        executor.state = ExecutorState::Stopping;
        let id = ExecutorId { app: self.id.clone(), index };
        Some(Effect { worker: executor.worker.clone(), executor: id, goal: Goal::Stop })
    }

    /// Whether this executor's end is the application's end: a command's latest attempt, while there is no result.
    fn hangs_on(&self, executor: &ExecutorId) -> bool {
        matches!(self.demand, Demand::Command(_))
            && !self.state.has_ended()
            && executor.index as usize + 1 == self.executors.len()
    }
}

impl Cluster {
    /// Enters an application in the table, and in the counts, queue and history as its state demands.
    pub(super) fn file(&mut self, app: Box<Application>) {
        *self.counts.entry(app.state).or_default() += 1;
        if wants_executor(&app) {
            self.queue.insert(self.now, &app);
        }
        if app.progress.is_some() && app.state == AppState::Running {
            self.running_jobs.insert(app.id.clone());
        } else if app.progress.is_some() {
            self.running_jobs.remove(&app.id);
        }
        if app.state.has_ended() && !app.executors.iter().any(|executor| executor.is_live()) {
            self.history.insert((app.ended_at, app.id.clone()));
        }
        self.apps.insert(app.id.clone(), app);
    }

    pub(super) fn change(&mut self, id: &AppId, change: impl FnOnce(&mut Application)) {
        self.change_with(id, |_, app| change(app));
    }

    /// The only way in which an application changes, so that no index and no stored record can fall behind.
    pub(super) fn change_with(&mut self, id: &AppId, change: impl FnOnce(&mut Self, &mut Application)) {
        let mut app = self.apps.remove(id).expect("only known applications change");
        *self.counts.entry(app.state).or_default() -= 1;
        let (was_queued, was_running, executors) =
            (wants_executor(&app), app.state == AppState::Running, app.executors.len());
        let had_ended = app.state.has_ended();
        change(self, &mut app);
        if app.state.has_ended() && !had_ended {
            self.outcome.milestones.push(Milestone::Ended(app.state));
        }
        if was_queued && (app.executors.len() > executors || (was_running && app.state == AppState::Waiting)) {
            self.line_has_moved(self.now, &app);
        }
        if was_queued && !wants_executor(&app) {
            self.queue.remove(&app);
        }
        self.outcome.applications.insert(app.id.clone());
        self.file(app);
    }

    pub(super) fn stop_executors(&mut self, id: &AppId) {
        self.change_with(id, |cluster, app| {
            cluster.outcome.effects.extend((0..app.executors.len() as u32).filter_map(|index| app.stop(index)));
        });
    }

    /// What runs ends when its workers say so. Anything else has nobody to wait for, and ends now.
    pub(super) fn kill(&mut self, now: Timestamp, id: &AppId) {
        let Some(app) = self.apps.get(id).filter(|app| !app.state.has_ended() && !app.kill_requested) else {
            return;
        };
        if !matches!(app.demand, Demand::Command(_)) {
            self.change(id, |app| app.kill_requested = true);
            self.untended.insert(id.clone());
            return;
        }
        let exit = match app.executors.last().filter(|executor| executor.is_live()) {
            None => Some(Exit::Cancelled),
            Some(executor) => (self.fleet.availability(&executor.worker).presence == Presence::Lost)
                .then(|| Exit::Lost(format!("worker {} is lost; it stops the command if it returns", executor.worker))),
        };
        self.change(id, |app| {
            app.kill_requested = true;
            if let Some(exit) = exit {
                app.end(now, exit);
            }
        });
        self.stop_executors(id);
    }

    /// If the executor serves a job or a gang, has that tended before the next placement.
    pub(super) fn touch_job(&mut self, id: &ExecutorId) {
        let is_tended = matches!(self.apps[&id.app].demand, Demand::Staged(_) | Demand::Gang(..));
        self.untended.extend(is_tended.then(|| id.app.clone()));
    }

    pub(super) fn executor_started(&mut self, id: &ExecutorId) {
        if let Some(executor) = self.executor(id).filter(|executor| executor.state == ExecutorState::Launching) {
            self.outcome.milestones.push(Milestone::Launched(self.now.since(executor.placed_at)));
            self.change(&id.app, |app| app.executors[id.index as usize].state = ExecutorState::Running);
            self.call_the_others(id);
        }
    }

    /// The one place where a grant is given back.
    pub(super) fn executor_ended(&mut self, now: Timestamp, id: &ExecutorId, exit: Exit) {
        let executor = self.apps[&id.app].executors[id.index as usize].clone();
        self.give_back(&self.apps[&id.app].user.clone(), &executor.worker, &executor.grant, &Grant::default());
        self.fleet.executors_mut(&executor.worker).remove(id);
        self.touch_job(id);
        self.with_job(now, &id.app, |job| job.executor_ended(id.index, &exit));
        self.driven_executor_ended(now, id, &exit);
        let was_counted = executor.ended_at.is_some();
        if executor.is_wanted() && !was_counted && !matches!(exit, Exit::Code(0) | Exit::Cancelled) {
            self.outcome.milestones.push(Milestone::ExecutorFailed(exit.clone()));
        }
        self.change(&id.app, |app| {
            let ended = &mut app.executors[id.index as usize];
            (ended.state, ended.ended_at) = (ExecutorState::Ended(exit.clone()), ended.ended_at.or(Some(now)));
            match exit {
                _ if !app.hangs_on(id) => {}
                Exit::Cancelled if !app.kill_requested => app.state = AppState::Waiting,
                Exit::Lost(_) if app.may_run_again() => app.state = AppState::Waiting,
                exit if exit.is_failure() && app.may_retry() => app.state = AppState::Waiting,
                exit => app.end(now, exit),
            }
        });
        if executor.state == ExecutorState::Launching {
            self.call_the_others(id);
        }
    }

    /// The executor's worker is lost. The executor may well be running still, so it keeps its grant.
    pub(super) fn executor_out_of_reach(&mut self, now: Timestamp, id: &ExecutorId) {
        self.touch_job(id);
        if let Some(executor) = self.executor(id).filter(|it| it.is_wanted() && it.ended_at.is_none()) {
            self.outcome.milestones.push(Milestone::ExecutorFailed(executor.lost_with_its_worker()));
        }
        self.change(&id.app, |app| _ = app.executors[id.index as usize].ended_at.get_or_insert(now));
        self.with_job(now, &id.app, |job| job.executor_out_of_reach(id.index));
        self.driven_executor_out_of_reach(id);
        let app = &self.apps[&id.app];
        if !app.hangs_on(id) || (app.on_worker_lost == OnWorkerLost::Wait && !app.kill_requested) {
            return;
        }
        if app.may_run_again() {
            self.change(&id.app, |app| app.state = AppState::Waiting);
        } else {
            let exit = app.executors[id.index as usize].lost_with_its_worker();
            self.change(&id.app, |app| app.end(now, exit));
            self.stop_executors(&id.app);
        }
    }

    /// The executor's worker is back. If no other attempt has taken its place, it goes on as if nothing had happened.
    pub(super) fn executor_in_reach(&mut self, id: &ExecutorId) {
        self.touch_job(id);
        let app = &self.apps[&id.app];
        if app.hangs_on(id) && app.state == AppState::Waiting {
            self.change(&id.app, |app| app.state = AppState::Running);
        }
    }
}
