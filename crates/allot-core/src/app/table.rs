//! Every application that the cluster remembers, with the indexes by state.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use crate::app::{AppState, Application};
use crate::attempt::Executor;
use crate::ids::{AppId, ExecutorId, User};
use crate::resources::Grant;
use crate::time::Timestamp;
use crate::workers::Worker;
use crate::workload::Status;

#[derive(Debug, Default)]
pub(crate) struct Applications {
    by_id: BTreeMap<AppId, Box<Application>>,
    counts: BTreeMap<AppState, usize>,
    running_jobs: BTreeSet<AppId>,
    /// The preemptible ones that have started and not ended.
    preemptible: BTreeSet<AppId>,
    /// How many of each user's are waiting, whether for room or for anything else.
    waiting: BTreeMap<User, usize>,
}

impl Index<&AppId> for Applications {
    type Output = Application;

    fn index(&self, id: &AppId) -> &Application {
        &self.by_id[id]
    }
}

impl Applications {
    pub(crate) fn get(&self, number: u64) -> Option<&Application> {
        self.by_id.get(&number).map(Box::as_ref)
    }

    /// Its state changes only through [`Self::set_status`].
    pub(crate) fn get_mut(&mut self, id: &AppId) -> &mut Application {
        self.by_id.get_mut(id).expect("only known applications change")
    }

    pub(crate) fn starting_at(&self, first: u64) -> impl Iterator<Item = &Application> {
        self.by_id.range(first..).map(|(_, app)| &**app)
    }

    /// The latest first.
    pub(crate) fn before(&self, end: u64) -> impl Iterator<Item = &Application> {
        self.by_id.range(..end).rev().map(|(_, app)| &**app)
    }

    pub(crate) fn waiting_of(&self, user: &str) -> usize {
        self.waiting.get(user).copied().unwrap_or(0)
    }

    pub(crate) fn waiting_by_user(&self) -> impl Iterator<Item = (&User, usize)> {
        self.waiting.iter().map(|(user, count)| (user, *count)).filter(|(_, count)| *count > 0)
    }

    pub(crate) fn executor(&self, id: &ExecutorId) -> Option<&Executor> {
        let app = self.get(id.app.number()).filter(|app| app.id.as_str() == id.app.as_str())?;
        app.executor(id.index)
    }

    pub(crate) fn on_record(&self, id: &ExecutorId) -> &Executor {
        self[&id.app].executor(id.index).expect("the executor is on record")
    }

    /// The executors that hold a grant on the worker.
    pub(crate) fn executors_on<'a>(
        &'a self,
        worker: &'a Worker,
    ) -> impl Iterator<Item = (&'a ExecutorId, &'a Executor)> {
        worker.executors.iter().map(|id| (id, self.on_record(id)))
    }

    /// Who holds what on a worker, by application id. This includes work that the cluster has no record of.
    pub(crate) fn holders<'a>(&'a self, worker: &'a Worker) -> impl Iterator<Item = (&'a str, &'a Grant)> {
        let known = self.executors_on(worker).map(|(id, executor)| (id.app.as_str(), &executor.grant));
        let unknown = (worker.unknown_grants.iter())
            .map(|(name, grant)| (name.rsplit_once('/').map_or(name.as_str(), |(app, _)| app), grant));
        known.chain(unknown)
    }

    pub(crate) fn count(&self, state: AppState) -> usize {
        self.counts.get(&state).copied().unwrap_or(0)
    }

    pub(crate) fn running_jobs(&self) -> impl Iterator<Item = &Application> {
        self.running_jobs.iter().map(|id| &self[id])
    }

    pub(crate) fn preemptible(&self) -> impl ExactSizeIterator<Item = &Application> {
        self.preemptible.iter().map(|id| &self[id])
    }

    pub(crate) fn insert(&mut self, mut app: Application) {
        if let Some((_, latest)) = self.by_id.last_key_value() {
            app.share_request_with(latest);
        }
        *self.counts.entry(app.state).or_default() += 1;
        if app.can_make_way() && app.state == AppState::Running {
            self.running_jobs.insert(app.id.clone());
        }
        if app.state == AppState::Waiting {
            *self.waiting.entry(app.spec.user.clone()).or_default() += 1;
        }
        if app.spec.is_preemptible && app.started_at.is_some() && !app.state.has_ended() {
            self.preemptible.insert(app.id.clone());
        }
        assert!(self.by_id.insert(app.id.clone(), app.into()).is_none(), "application ids are never reused");
    }

    pub(crate) fn set_status(&mut self, now: Timestamp, id: &AppId, status: Status) {
        let app = self.by_id.get_mut(id).expect("only known applications change");
        *self.counts.entry(app.state).or_default() -= 1;
        let was_waiting = app.state == AppState::Waiting;
        app.set_status(now, status);
        let waiting = self.waiting.entry(app.spec.user.clone()).or_default();
        *waiting = *waiting + usize::from(app.state == AppState::Waiting) - usize::from(was_waiting);
        *self.counts.entry(app.state).or_default() += 1;
        if app.can_make_way() && app.state == AppState::Running {
            self.running_jobs.insert(id.clone());
        } else {
            self.running_jobs.remove(id);
        }
        if app.state.has_ended() {
            self.preemptible.remove(id);
        } else if app.spec.is_preemptible && app.started_at.is_some() {
            self.preemptible.insert(id.clone());
        }
    }

    pub(crate) fn remove_complete(&mut self, number: u64) -> Option<Application> {
        self.get(number).filter(|app| app.is_complete())?;
        let app = self.by_id.remove(&number)?;
        *self.counts.entry(app.state).or_default() -= 1;
        Some(*app)
    }
}
