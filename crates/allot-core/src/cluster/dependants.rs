//! Applications that wait for others: those that follow them, and jobs whose stages are gangs.
//!
//! An end is passed on in the outcome that records it, so no stored application waits for one that has ended. It costs
//! the same however long the chain is, and a failure runs down a chain through the agenda and not through recursion.

use std::collections::{BTreeMap, BTreeSet};

use super::Cluster;
use crate::app::{AppState, Application};
use crate::attempt::Exit;
use crate::ids::AppId;
use crate::time::Moment;
use crate::workload::{AppSpec, Blocked, Need, Status, Workload};

/// Not stored, since the applications themselves say whom they wait for.
#[derive(Debug, Default)]
pub(super) struct Dependants {
    /// Those that follow each application. Some may have ended since.
    followers: BTreeMap<AppId, BTreeSet<AppId>>,
    /// The job of each gang that runs a stage.
    jobs: BTreeMap<AppId, AppId>,
    /// The stages whose gangs are to be submitted.
    due_gangs: BTreeSet<(AppId, usize)>,
}

impl Dependants {
    pub(super) fn add(&mut self, app: &Application) {
        for dependency in app.dependencies.iter().filter(|it| it.ended_as.is_none() && !app.state.has_ended()) {
            self.followers.entry(dependency.app.clone()).or_default().insert(app.id.clone());
        }
        self.jobs.extend(app.stage_gangs().map(|gang| (gang.clone(), app.id.clone())));
    }

    pub(super) fn request_gang(&mut self, job: &AppId, stage: usize) {
        self.due_gangs.insert((job.clone(), stage));
    }
}

/// None if it is up to the workload.
pub(super) fn status_by_dependencies(app: &Application) -> Option<Status> {
    if app.dependencies.is_empty() || app.killed_by.is_some() {
        return None;
    }
    Some(match app.dependencies.iter().find_map(|dependency| dependency.failure()) {
        Some(reason) => Status::Ended(Exit::Failed(reason)),
        None => Status::Waiting(Need::Blocked(Blocked::Dependencies)),
    })
}

impl Cluster {
    /// A job and the position of a stage of it whose gang is to be submitted with [`Self::submit_stage_gang`].
    pub fn take_due_gang(&mut self) -> Option<(AppId, usize)> {
        while let Some((id, stage)) = self.dependants.due_gangs.pop_first() {
            let is_due = |app: &Application| match &app.workload {
                Workload::Job(run) => self.view().ask(app, |view| run.view(view).is_gang_due(stage)),
                Workload::Gang(_) | Workload::Driven(_) => false,
            };
            if self.apps.get(id.number()).is_some_and(is_due) {
                return Some((id, stage));
            }
        }
        None
    }

    /// Queues the gang of a stage that is due. It was admitted with its job.
    pub fn submit_stage_gang(&mut self, now: Moment, (job, stage): (&AppId, usize), id: AppId, spec: AppSpec) {
        self.begin_change(now);
        self.notify(job, |workload, step| {
            if let Workload::Job(run) = workload {
                run.change(step).gang_submitted(stage, id.clone());
            }
        });
        self.dependants.jobs.insert(id.clone(), job.clone());
        self.add(Application::new(id, spec, now.wall));
    }

    /// The job whose stage this application runs, if it is such a gang and has not ended.
    pub fn job_of(&self, gang: &AppId) -> Option<&AppId> {
        self.dependants.jobs.get(gang)
    }

    /// A job runs while one of its gangs does.
    pub(super) fn with_stage_gangs(&mut self, id: &AppId, status: Status) -> Status {
        let is_running = |gang: &AppId| self.apps.get(gang.number()).is_some_and(|it| it.state == AppState::Running);
        match status {
            Status::Waiting(need) if self.apps[id].stage_gangs().any(is_running) => {
                self.note_start(id);
                Status::Running(need)
            }
            other => other,
        }
    }

    /// The application's state has changed.
    pub(super) fn tell_dependants(&mut self, id: &AppId) {
        let state = self.apps[id].state;
        if !state.has_ended() {
            if let Some(job) = self.dependants.jobs.get(id) {
                self.agenda.add(job);
            }
            return;
        }
        if let Some(job) = self.dependants.jobs.remove(id) {
            let exit = self.apps[id].exit.clone().expect("it has ended");
            self.notify(&job, |workload, step| {
                if let Workload::Job(run) = workload {
                    run.change(step).gang_ended(id, state, &exit);
                }
            });
        }
        for follower in self.dependants.followers.remove(id).unwrap_or_default() {
            if self.apps.get(follower.number()).is_none_or(|app| app.state.has_ended()) {
                continue;
            }
            let app = self.apps.get_mut(&follower);
            let mut dependencies = std::mem::take(&mut app.dependencies).into_vec();
            for dependency in dependencies.iter_mut().filter(|dependency| dependency.app == *id) {
                dependency.ended_as = Some(state);
            }
            dependencies.retain(|dependency| !dependency.is_met());
            app.dependencies = dependencies.into();
            self.agenda.add(&follower);
            self.outcome.applications.insert(follower);
        }
    }
}
