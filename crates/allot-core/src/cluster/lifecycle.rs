//! How applications and executors move from state to state.

use super::{Cluster, Effect, Goal};
use crate::{AppId, AppState, Application, Demand, ExecutorId, ExecutorState, Exit, OnWorkerLost, Presence, Timestamp};

/// A command that has had this many executors is not run again: it may be what brings its machines down.
const MAX_ATTEMPTS: usize = 10;

fn wants_executor(app: &Application) -> bool {
    match app.demand {
        Demand::Command(_) => app.state == AppState::Waiting,
        Demand::Driven(_) => !app.state.has_ended() && !app.kill_requested,
    }
}

impl Application {
    fn end(&mut self, now: Timestamp, exit: Exit) {
        self.state = match exit {
            _ if self.kill_requested => AppState::Killed,
            Exit::Code(0) => AppState::Finished,
            _ => AppState::Failed,
        };
        (self.ended_at, self.exit) = (Some(now), Some(exit));
    }

    fn may_run_again(&self) -> bool {
        self.on_worker_lost == OnWorkerLost::Rerun && !self.kill_requested && self.executors.len() < MAX_ATTEMPTS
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
    pub(super) fn file(&mut self, app: Application) {
        *self.counts.entry(app.state).or_default() += 1;
        if wants_executor(&app) {
            self.queue.insert(&app);
        }
        if app.state.has_ended() && !app.executors.iter().any(|executor| executor.is_live()) {
            self.history.insert((app.ended_at, app.id.clone()));
        }
        self.apps.insert(app.id.clone(), app);
    }

    /// The only way in which an application changes, so that no index and no stored record can fall behind.
    pub(super) fn change(&mut self, id: &AppId, change: impl FnOnce(&mut Application)) {
        let mut app = self.apps.remove(id).expect("only known applications change");
        *self.counts.entry(app.state).or_default() -= 1;
        let was_queued = wants_executor(&app);
        change(&mut app);
        if was_queued && !wants_executor(&app) {
            self.queue.remove(&app);
        }
        self.outcome.applications.insert(app.id.clone());
        self.file(app);
    }

    pub(super) fn stop_executors(&mut self, id: &AppId) {
        let mut effects = Vec::new();
        self.change(id, |app| {
            for (index, executor) in (0..).zip(&mut app.executors).filter(|(_, executor)| executor.is_wanted()) {
                executor.state = ExecutorState::Stopping;
                let id = ExecutorId { app: app.id.clone(), index };
                effects.push(Effect { worker: executor.worker.clone(), executor: id, goal: Goal::Stop });
            }
        });
        self.outcome.effects.append(&mut effects);
    }

    /// A running command ends when its worker says so. Anything else has nobody to wait for, and ends now.
    pub(super) fn kill(&mut self, now: Timestamp, id: &AppId) {
        let Some(app) = self.apps.get(id).filter(|app| !app.state.has_ended() && !app.kill_requested) else {
            return;
        };
        let exit = match app.executors.last().filter(|executor| executor.is_live()) {
            _ if matches!(app.demand, Demand::Driven(_)) => Some(Exit::Cancelled),
            None => Some(Exit::Cancelled),
            Some(executor) => (self.fleet.shape(&executor.worker).presence == Presence::Lost)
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

    pub(super) fn executor_started(&mut self, id: &ExecutorId) {
        if self.executor(id).is_some_and(|executor| executor.state == ExecutorState::Launching) {
            self.change(&id.app, |app| app.executors[id.index as usize].state = ExecutorState::Running);
        }
    }

    /// The one place where a grant is given back.
    pub(super) fn executor_ended(&mut self, now: Timestamp, id: &ExecutorId, exit: Exit) {
        let executor = self.apps[&id.app].executors[id.index as usize].clone();
        self.fleet.update(&executor.worker, |worker| {
            worker.ledger.release(&executor.grant);
            worker.executors.remove(id);
        });
        self.queue.note_room(&executor.worker);
        self.change(&id.app, |app| {
            app.executors[id.index as usize].state = ExecutorState::Ended(exit.clone());
            match exit {
                _ if !app.hangs_on(id) => {}
                Exit::Cancelled if !app.kill_requested => app.state = AppState::Waiting,
                Exit::Lost(_) if app.may_run_again() => app.state = AppState::Waiting,
                exit => app.end(now, exit),
            }
        });
    }

    /// The executor's worker is lost. The executor may well be running still, so it keeps its grant.
    pub(super) fn executor_out_of_reach(&mut self, now: Timestamp, id: &ExecutorId) {
        let app = &self.apps[&id.app];
        if !app.hangs_on(id) || (app.on_worker_lost == OnWorkerLost::Wait && !app.kill_requested) {
            return;
        }
        if app.may_run_again() {
            self.change(&id.app, |app| app.state = AppState::Waiting);
        } else {
            let exit = Exit::Lost(format!("worker {} was lost", app.executors[id.index as usize].worker));
            self.change(&id.app, |app| app.end(now, exit));
            self.stop_executors(&id.app);
        }
    }

    /// The executor's worker is back. If no other attempt has taken its place, it goes on as if nothing had happened.
    pub(super) fn executor_in_reach(&mut self, id: &ExecutorId) {
        let app = &self.apps[&id.app];
        if app.hangs_on(id) && app.state == AppState::Waiting {
            self.change(&id.app, |app| app.state = AppState::Running);
        }
    }
}
