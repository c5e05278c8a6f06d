//! What users do with applications.

use allot_core::{AppId, Event, WorkerId};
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
use crate::state::entry::Entry;
use crate::submissions::{NewSubmission, Submission};
use crate::views;

pub(crate) struct Killed {
    pub(crate) application: v1::Application,
    /// Whether there was nothing left to kill.
    pub(crate) had_ended: bool,
}

/// The executor whose output is to be read or whose input is to be written.
pub(crate) struct RelayTarget {
    pub(crate) app_id: String,
    /// None for the latest.
    pub(crate) index: Option<u32>,
}

pub(crate) struct Located {
    pub(crate) worker: WorkerId,
    pub(crate) name: v1::ExecutorName,
    pub(crate) number: u64,
    pub(crate) has_ended: bool,
    pub(crate) has_no_output: bool,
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
    pub(in crate::engine) fn accept(&mut self, caller: &Caller, new: NewSubmission) -> Result<Accepted, Rejection> {
        caller.require(OWNERS, "Submit")?;
        let submission = &new.submission;
        let limit = self.settings.keyring.as_ref().and_then(|keyring| keyring.settings().max_priority);
        if let Some(limit) = limit.filter(|_| !caller.is_admin())
            && submission.priority > caller.driver_priority.map_or(limit, |own| own.max(limit))
        {
            return Err(Rejection::PriorityTooHigh(limit));
        } else if !caller.may_handle(submission) {
            return Err(Rejection::OnlyADriver);
        }
        // On this thread, or the application could leave for the archive between the two lookups.
        if self.state.submissions.with_key_of(submission).is_none()
            && let Some(key) = submission.key()
            && let Some(number) = self.archived_with_key(&key)
        {
            return Ok(Accepted::KeyArchived(number, new.submission.into()));
        }
        if self.state.submissions.with_key_of(submission).is_none() {
            self.reserve_space(&new)?;
        }
        // It may well be started in this very batch.
        for digest in submission.secrets.digests() {
            self.blobs.insert(*digest, new.blobs.0[digest].clone());
        }
        self.state.submit(self.now, new, self.settings.on_worker_lost).map(Accepted::Stored)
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
        self.accept(caller, new).await
    }

    async fn accept(&self, caller: Caller, new: NewSubmission) -> Result<v1::Application, Rejection> {
        let who = caller.clone();
        let show = |engine: &Engine, accepted| match accepted {
            Accepted::Stored(number) => Ok(engine.view(number).map_err(|_| (number, None))),
            Accepted::KeyArchived(number, submission) => Ok(Err((number, Some(submission)))),
        };
        let (number, unchecked) = match self.call(move |engine| engine.accept(&who, new), show).await? {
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

    /// The request that runs what is left of a job.
    async fn remainder(&self, caller: Caller, request: v1::RerunRequest) -> Result<v1::SubmitRequest, Rejection> {
        self.check_retained(&request.app_id).await?;
        let (who, changes) = (caller.clone(), request.clone());
        let in_engine = self.between_commits(move |Engine { state, store, blobs, .. }| {
            let app = who.own(state, &changes.app_id)?;
            state.submission(app).remainder(app, changes, &mut blobs.over(&mut **store))
        });
        match in_engine.await {
            Err(Rejection::NoSuchApplication(id)) => {
                let in_archive = move |mut archive: &_| {
                    let archived = find_archived(archive, &id)?;
                    caller.check_own(Entry::Archived(&archived))?;
                    archived.submission.remainder(&archived.app, request, &mut archive)
                };
                self.archive()?.run(in_archive).await
            }
            result => result,
        }
    }

    pub(crate) async fn rerun(&self, caller: Caller, request: v1::RerunRequest) -> Result<v1::Application, Rejection> {
        let mut new = NewSubmission::validate(self.remainder(caller.clone(), request).await?).await?;
        // It runs under the caller's account, unless an administrator has it run again for someone else.
        if new.submission.owner.user == caller.token.user {
            new.submission.owner = caller.owner();
        }
        self.accept(caller, new).await
    }

    pub(crate) async fn kill(&self, caller: Caller, app_id: String) -> Result<Killed, Rejection> {
        self.check_retained(&app_id).await?;
        let (who, owner) = (caller.clone(), caller.clone());
        let kill = move |engine: &mut Engine| {
            let app = who.own(&engine.state, &app_id)?;
            let (id, had_ended) = (app.id.clone(), app.state.has_ended());
            engine.apply(Event::Kill { app: id.clone(), by: who.token.user.as_str().into() });
            Ok((id, had_ended))
        };
        let show = move |engine: &Engine, (id, had_ended): (AppId, bool)| {
            if !had_ended {
                tracing::info!("{caller} killed {id}");
            }
            Ok(Killed { application: engine.view(id.number())?, had_ended })
        };
        match self.call(kill, show).await {
            Err(Rejection::NoSuchApplication(id)) => {
                let show = move |entry: Entry<'_>| owner.check_own(entry).map(|()| views::entry(entry));
                Ok(Killed { application: self.look_up(&id, show).await?, had_ended: true })
            }
            result => result,
        }
    }

    pub(crate) async fn requeue(&self, caller: Caller, app_id: String) -> Result<v1::Application, Rejection> {
        let who = caller.clone();
        let requeue = move |engine: &mut Engine| {
            let app = who.own(&engine.state, &app_id)?;
            if app.state.has_ended() || app.killed_by.is_some() {
                let why = if app.state.has_ended() { "has ended" } else { "is being killed" };
                return Err(Rejection::NotRequeueable(app.id.to_string(), why));
            }
            let id = app.id.clone();
            engine.apply(Event::Requeue(id.clone()));
            Ok(id.number())
        };
        let app = match self.call(requeue, Engine::view).await {
            Err(Rejection::NoSuchApplication(id)) => {
                let refuse = move |entry: Entry<'_>| {
                    caller.check_own(entry)?;
                    Err(Rejection::NotRequeueable(entry.app().id.to_string(), "has ended"))
                };
                return self.look_up(&id, refuse).await;
            }
            result => result?,
        };
        tracing::info!("{caller} requeued {}", app.id);
        Ok(app)
    }

    /// The changes to one application, or with an empty id to everything, as far as the caller may see them.
    pub(crate) async fn watch(
        &self,
        caller: Caller,
        app_id: String,
    ) -> Result<BoxStream<'static, Result<v1::WatchResponse, Rejection>>, Rejection> {
        let who = caller.clone();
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

    /// Finds an executor of the caller's.
    pub(crate) async fn locate(
        &self,
        caller: Caller,
        target: RelayTarget,
        is_for_job: bool,
    ) -> Result<Located, Rejection> {
        let locate = move |entry: Entry<'_>| {
            caller.check_own(entry)?;
            let app = entry.app();
            if app.job().is_some() != is_for_job {
                let way = if is_for_job { "not a job; use ReadLogs" } else { "a job; use ReadTaskLogs" };
                return Err(Rejection::Invalid(format!("{} is {way}", app.id)));
            }
            let index = target.index.unwrap_or((app.executors.len() as u32).saturating_sub(1));
            let executor = app.executors.get(index as usize).ok_or(Rejection::NoSuchExecutor(app.id.to_string()))?;
            let name =
                v1::ExecutorName { cluster_id: entry.cluster_id_of(index).into(), app_id: app.id.to_string(), index };
            Ok(Located {
                worker: executor.worker.clone(),
                name,
                number: app.id.number(),
                has_ended: !executor.is_live(),
                has_no_output: executor.has_no_output,
            })
        };
        self.look_up_for_follower(&target.app_id, locate).await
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
