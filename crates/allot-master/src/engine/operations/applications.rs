//! What users do with applications.

use allot_config::TimeLimits;
use allot_core::{AppId, Dependency, WorkerId};
use allot_proto::v1;
use allot_proto::v1::link_response::Message::RelayTicket;
use allot_proto::v1::watch_response::Change;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::watch;

use crate::auth::caller::Caller;
use crate::auth::rules::OWNERS;
use crate::engine::queries::find_archived;
use crate::engine::{Engine, Handle};
use crate::rejection::Rejection;
use crate::snapshots::Snapshots;
use crate::state::entry::{Entry, is_named};
use crate::submissions::{BlobError, NewSubmission, Prerequisite, Rerun, Submission};
use crate::views;

/// The executor whose output is to be read or whose input is to be written.
pub(crate) struct RelayTarget {
    pub(crate) app_id: String,
    /// None for the latest.
    pub(crate) index: Option<u32>,
}

#[derive(Clone)]
pub(crate) struct Located {
    pub(crate) worker: WorkerId,
    pub(crate) name: v1::ExecutorName,
    pub(crate) number: u64,
    pub(crate) has_ended: bool,
    pub(crate) has_no_output: bool,
}

impl Located {
    pub(crate) fn of(entry: Entry<'_>, index: u32) -> Option<Self> {
        let (app, cluster_id) = (entry.app(), entry.cluster_id_of(index).into());
        let executor = app.executor(index)?;
        Some(Self {
            worker: executor.worker.clone(),
            name: v1::ExecutorName { cluster_id, app_id: app.id.to_string(), index },
            number: app.id.number(),
            has_ended: !executor.is_live(),
            has_no_output: executor.has_no_output,
        })
    }
}

/// What has become of a submission.
pub(in crate::engine) enum Accepted {
    /// It is the application with this number, which is new or which it repeats.
    Stored(u64),
    /// The archived application with this number has its idempotency key.
    KeyArchived(u64, Box<Submission>),
}

impl Engine {
    /// Leaves the submission its owner.
    /// `after` are its prerequisites, with ids in place of names.
    pub(in crate::engine) fn accept(
        &mut self,
        caller: &Caller,
        new: NewSubmission,
        after: &[Prerequisite],
    ) -> Result<Accepted, Rejection> {
        caller.require(OWNERS, "Submit")?;
        let submission = &new.submission;

        if !caller.may_handle(submission) {
            return Err(Rejection::OnlyADriver);
        }
        // On this thread, or the application could leave for the archive between the two lookups.
        if self.state.submissions.with_key_of(submission).is_none()
            && let Some(key) = submission.key()
            && let Some(number) = self.archived_with_key(&key)
        {
            return Ok(Accepted::KeyArchived(number, new.submission.into()));
        }
        let mut dependencies = Vec::new();
        if self.state.submissions.with_key_of(submission).is_none() {
            dependencies = after.iter().map(|it| self.dependency(it)).collect::<Result<_, _>>()?;
            self.reserve_space(&new)?;
        }
        self.cache_secrets(&new);
        self.state
            .submit(self.now, new, dependencies, self.settings.on_worker_lost, self.time_limits_for(caller))
            .map(Accepted::Stored)
    }

    /// Those that the caller's submissions and updates are held to.
    pub(super) fn time_limits_for(&self, caller: &Caller) -> TimeLimits {
        TimeLimits { max: self.settings.time_limits.max.filter(|_| !caller.is_admin()), ..self.settings.time_limits }
    }

    /// It may well be started in this very batch.
    fn cache_secrets(&mut self, new: &NewSubmission) {
        for digest in new.submission.secrets.digests() {
            self.blobs.insert(*digest, new.blobs.0[digest].clone());
        }
    }

    /// Work may follow anyone's, since everyone can see in the queue whether that has ended.
    fn dependency(&self, Prerequisite { app: text, needs_success }: &Prerequisite) -> Result<Dependency, Rejection> {
        let (app, state) = match self.state.find(text) {
            Ok(app) => (app.id.clone(), app.state),
            Err(unknown) => {
                let text = allot_spark::driver_id::application_id(text);
                let archived = text.parse().ok().map(|id: AppId| self.archive.ending(id.number())).transpose()?;
                archived.flatten().filter(|(id, _)| is_named(id, &text)).ok_or(unknown)?
            }
        };
        Ok(Dependency { app, needs_success: *needs_success, ended_as: Some(state).filter(|state| state.has_ended()) })
    }

    /// Submits the gangs of the stages whose turn has come. Returns whether there were any.
    pub(in crate::engine) fn submit_due_gangs(&mut self) -> Result<bool, BlobError> {
        let mut has_submitted = false;
        while let Some((job, stage)) = self.state.cluster.take_due_gang() {
            let app = self.state.cluster.application(job.number()).expect("its stage is due");
            let new = self.state.submission(app).gang_of_stage(app, stage, &mut self.blobs.over(&mut *self.store))?;
            self.cache_secrets(&new);
            self.state.submit_stage_gang(self.now, (&job, stage), new);
            has_submitted = true;
        }
        Ok(has_submitted)
    }

    /// A damaged archive must not stop new work. At worst, something that has ended is submitted again.
    fn archived_with_key(&self, key: &str) -> Option<u64> {
        let found = self.archive.number_with_key(key);
        found.inspect_err(|error| tracing::error!("cannot look up an idempotency key in the history: {error}")).ok()?
    }

    /// Refuses what could take the store so near to its quota that accepted work could no longer run, end or be killed.
    fn reserve_space(&mut self, new: &NewSubmission) -> Result<(), Rejection> {
        let Some(space) = self.store.health().space else { return Ok(()) };
        let new_blobs = new.blobs.0.iter().filter(|(digest, _)| !self.state.submissions.needs_blob(digest));
        // The log may come to have each record four times.
        let bytes = 4 * new.submission.clone().encode().len() + new_blobs.map(|(_, blob)| blob.len()).sum::<usize>();
        let batch_bytes = self.state.uncommitted.submitted_bytes + bytes as u64;
        if !space.has_room_for(batch_bytes) {
            self.settings.meters.refused_for_space.inc();
            return Err(Rejection::StoreFull(space.to_string()));
        }
        self.state.uncommitted.submitted_bytes = batch_bytes;
        Ok(())
    }

    fn view(&self, number: u64) -> Result<v1::Application, Rejection> {
        Ok(views::application(&self.state, self.state.find(&number.to_string())?))
    }
}

impl Handle {
    /// The application is the caller's, whatever owner the submission names.
    pub(crate) async fn submit(&self, caller: Caller, mut new: NewSubmission) -> Result<v1::Application, Rejection> {
        new.submission.owner = caller.owner();
        new.submission.is_priority_granted = caller.may_grant(new.submission.priority);
        self.accept(caller, new).await
    }

    async fn accept(&self, caller: Caller, new: NewSubmission) -> Result<v1::Application, Rejection> {
        let (who, mut after) = (caller.clone(), new.submission.after.clone());
        for prerequisite in &mut after {
            prerequisite.app = self.resolve(&caller, std::mem::take(&mut prerequisite.app)).await?;
        }
        let show = |engine: &Engine, accepted| match accepted {
            Accepted::Stored(number) => Ok(engine.view(number).map_err(|_| (number, None))),
            Accepted::KeyArchived(number, submission) => Ok(Err((number, Some(submission)))),
        };
        let (number, unchecked) = match self.call(move |engine| engine.accept(&who, new, &after), show).await? {
            Ok(app) => {
                tracing::info!("{caller} submitted {}", app.id);
                return Ok(app);
            }
            Err(archived) => archived,
        };
        let show_earlier = |earlier: Entry<'_>| match unchecked.is_none_or(|it| it.repeats(&earlier.submission())) {
            true => Ok(views::entry(earlier)),
            false => Err(Rejection::KeyReused(earlier.app().id.to_string())),
        };
        self.look_up_for_follower(&number.to_string(), show_earlier).await
    }

    async fn request_for_rerun(&self, caller: Caller, mut request: v1::RerunRequest) -> Result<Rerun, Rejection> {
        request.app_id = self.resolve(&caller, request.app_id).await?;
        self.check_retained(&request.app_id).await?;
        let (who, changes) = (caller.clone(), request.clone());
        let in_engine = self.between_commits(move |Engine { state, store, blobs, .. }| {
            let app = who.own(state, &changes.app_id)?;
            state.submission(app).rerun(app, changes, &mut blobs.over(&mut **store))
        });
        match in_engine.await {
            Err(Rejection::NoSuchApplication(id)) => {
                let in_archive = move |mut archive: &_| {
                    let archived = find_archived(archive, &id)?;
                    caller.check_own(Entry::Archived(&archived))?;
                    archived.submission.rerun(&archived.app, request, &mut archive)
                };
                self.archive()?.run(in_archive).await
            }
            result => result,
        }
    }

    pub(crate) async fn rerun(
        &self,
        caller: Caller,
        request: v1::RerunRequest,
        snapshots: &Snapshots,
    ) -> Result<v1::RerunResponse, Rejection> {
        let (app_id, has_new_priority) = (request.app_id.clone(), request.priority.is_some());
        let Rerun { request, has_new_environment, resumed_app_ids } =
            self.request_for_rerun(caller.clone(), request).await?;
        let mut new = NewSubmission::validate(request).await?;
        let is_callers_priority = has_new_priority || new.submission.owner.user == caller.token.user;
        new.submission.is_priority_granted = is_callers_priority && caller.may_grant(new.submission.priority);
        let earlier_owner = new.submission.owner.clone();
        // It runs under the caller's account, unless an administrator has it run again for someone else.
        if new.submission.owner.user == caller.token.user {
            new.submission.owner = caller.owner();
        } else if has_new_environment {
            let problem = "its environment is no longer kept, and yours must not go to another user; ask its owner";
            return Err(Rejection::NotRerunnable(app_id, problem.into()));
        }
        // A copy belongs to one account.
        if new.submission.owner == earlier_owner {
            new.submission.resumed_app_ids = resumed_app_ids;
        }
        if let Some(snapshot) = new.submission.snapshot() {
            snapshots.claim(&new.submission.owner.user, &snapshot.id).await?;
        }
        Ok(v1::RerunResponse { application: Some(self.accept(caller, new).await?), has_new_environment })
    }

    /// The changes to one application, or with an empty id to everything, as far as the caller may see them.
    pub(crate) async fn watch(
        &self,
        caller: Caller,
        app_id: String,
    ) -> Result<BoxStream<'static, Result<v1::WatchResponse, Rejection>>, Rejection> {
        let (who, app_id) = (caller.clone(), self.resolve(&caller, app_id).await?);
        let add = move |engine: &mut Engine| {
            let app = (!app_id.is_empty()).then(|| engine.state.find(&app_id)).transpose()?;
            app.iter().try_for_each(|app| who.check_visible(app))?;
            Ok(engine.watchers.add(&engine.state, app))
        };
        let changes = match self.after_commit(add).await {
            Err(Rejection::NoSuchApplication(id)) => {
                let who = caller.clone();
                let show = move |entry: Entry<'_>| who.check_visible(entry.app()).map(|()| views::entry(entry));
                let change = Some(Change::Application(self.look_up_for_follower(&id, show).await?));
                stream::iter([Ok(v1::WatchResponse { change })]).boxed()
            }
            result => result?,
        };
        let screen = move |response: v1::WatchResponse| {
            let change = match response.change {
                Some(Change::Application(app)) => {
                    caller.sees(&app.user).then(|| Change::Application(caller.screen(app)))
                }
                other => other,
            };
            std::future::ready(Ok(change.map(|change| v1::WatchResponse { change: Some(change) })))
        };
        Ok(changes.try_filter_map(screen).boxed())
    }

    /// Finds an executor of the caller's. `is_for_job` is set for a call that suits only jobs, or only other work.
    pub(crate) async fn locate(
        &self,
        caller: Caller,
        target: RelayTarget,
        is_for_job: Option<bool>,
    ) -> Result<Located, Rejection> {
        let app_id = self.resolve(&caller, target.app_id).await?;
        let locate = move |entry: Entry<'_>| {
            caller.check_own(entry)?;
            let app = entry.app();
            if let Some(is_for_job) = is_for_job.filter(|it| *it != app.job().is_some()) {
                let way = if is_for_job { "not a job; use ReadLogs" } else { "a job; use ReadTaskLogs" };
                return Err(Rejection::Invalid(format!("{} is {way}", app.id)));
            }
            let index = target.index.unwrap_or(app.executor_count().saturating_sub(1));
            Located::of(entry, index).ok_or(Rejection::NoSuchExecutor(app.id.to_string()))
        };
        self.look_up_for_follower(&app_id, locate).await
    }

    /// Asks the worker to dial back with the ticket. Returns a channel that closes with its connection.
    pub(crate) async fn request_relay(
        &self,
        worker: WorkerId,
        ticket: String,
    ) -> Result<watch::Receiver<()>, Rejection> {
        self.after_commit(move |engine| {
            if engine.state.cluster.worker(&worker).is_none() {
                return Err(Rejection::WorkerFailed(format!("its output was on worker {worker}, which was forgotten")));
            }
            engine.workers.send(&worker, vec![RelayTicket(ticket)]).ok_or(Rejection::WorkerAway(worker))
        })
        .await
    }
}
