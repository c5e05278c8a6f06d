//! What users do with applications.

use allot_core::{AppId, Event, ExecutorId, WorkerId};
use allot_proto::v1;
use allot_proto::v1::link_response::Message::RelayTicket;
use allot_proto::v1::watch_response::Change;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::watch;

use crate::auth::caller::Caller;
use crate::auth::rules::OWNERS;
use crate::engine::{Engine, Handle};
use crate::rejection::Rejection;
use crate::submissions::NewSubmission;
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

pub(crate) struct RelayRoute {
    pub(crate) worker: WorkerId,
    pub(crate) executor: v1::ExecutorName,
    /// Closes with the worker's connection.
    pub(crate) connection: watch::Receiver<()>,
}

impl Engine {
    /// Returns the application's number.
    pub(in crate::engine) fn submit(&mut self, caller: &Caller, mut new: NewSubmission) -> Result<u64, Rejection> {
        new.submission.owner = caller.owner();
        self.accept(caller, new)
    }

    /// Leaves the submission its owner.
    pub(in crate::engine) fn accept(&mut self, caller: &Caller, new: NewSubmission) -> Result<u64, Rejection> {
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
        // It may well be started in this very batch.
        for digest in submission.secrets.digests() {
            self.blobs.insert(*digest, new.blobs.0[digest].clone());
        }
        self.state.submit(self.now, new, self.settings.on_worker_lost)
    }

    fn view(&self, number: u64) -> Result<v1::Application, Rejection> {
        Ok(views::application(&self.state, self.state.find(&number.to_string())?))
    }
}

impl Handle {
    /// The application is the caller's, whatever owner the submission names.
    pub(crate) async fn submit(&self, caller: Caller, submission: NewSubmission) -> Result<v1::Application, Rejection> {
        let who = caller.clone();
        let app = self.call(move |engine| engine.submit(&who, submission), Engine::view).await?;
        tracing::info!("{caller} submitted {}", app.id);
        Ok(app)
    }

    pub(crate) async fn rerun(&self, caller: Caller, request: v1::RerunRequest) -> Result<v1::Application, Rejection> {
        let who = caller.clone();
        let remainder = self.after_commit(move |Engine { state, store, blobs, .. }| {
            let app = who.own(state, &request.app_id)?;
            state.submission(app).remainder(app, request, &mut blobs.over(&mut **store))
        });
        let mut new = NewSubmission::validate(remainder.await?).await?;
        // It runs under the caller's account, unless an administrator has it run again for someone else.
        if new.submission.owner.user == caller.token.user {
            new.submission.owner = caller.owner();
        }
        let who = caller.clone();
        let app = self.call(move |engine| engine.accept(&who, new), Engine::view).await?;
        tracing::info!("{caller} submitted {}", app.id);
        Ok(app)
    }

    pub(crate) async fn kill(&self, caller: Caller, app_id: String) -> Result<Killed, Rejection> {
        let who = caller.clone();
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
        self.call(kill, show).await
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
        let app = self.call(requeue, Engine::view).await?;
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
            let app = (!app_id.is_empty()).then(|| who.visible(&engine.state, &app_id)).transpose()?;
            Ok(engine.watchers.add(&engine.state, app))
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
        Ok(self.after_commit(add).await?.try_filter_map(screen).boxed())
    }

    /// Asks the executor's worker to dial back with the ticket.
    pub(crate) async fn request_relay(
        &self,
        caller: Caller,
        target: RelayTarget,
        is_for_job: bool,
        ticket: String,
    ) -> Result<RelayRoute, Rejection> {
        self.after_commit(move |engine| {
            let app = caller.own(&engine.state, &target.app_id)?;
            if app.job().is_some() != is_for_job {
                let way = if is_for_job { "not a job; use ReadLogs" } else { "a job; use ReadTaskLogs" };
                return Err(Rejection::Invalid(format!("{} is {way}", app.id)));
            }
            let index = target.index.unwrap_or((app.executors.len() as u32).saturating_sub(1));
            let executor = app.executors.get(index as usize).ok_or(Rejection::NoSuchExecutor(app.id.to_string()))?;
            let cluster_id = engine.state.cluster_id_of(&ExecutorId { app: app.id.clone(), index }).into();
            let worker = executor.worker.clone();
            if engine.state.cluster.worker(&worker).is_none() {
                return Err(Rejection::WorkerFailed(format!("its output was on worker {worker}, which was forgotten")));
            }
            let connection = engine.workers.send(&worker, vec![RelayTicket(ticket)]);
            let connection = connection.ok_or(Rejection::WorkerAway(worker.clone()))?;
            let executor = v1::ExecutorName { cluster_id, app_id: app.id.to_string(), index };
            Ok(RelayRoute { worker, executor, connection })
        })
        .await
    }
}
