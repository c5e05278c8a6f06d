//! ClusterApi that watch for changes. The engine never waits for one: a watcher whose queue is full is cut off.
//! A job or a driven application may change many times a second, so its watchers have no queue and get the
//! latest state.

use std::collections::BTreeMap;

use allot_core::{Application, Outcome};
use allot_proto::v1::WatchResponse;
use allot_proto::v1::watch_response::Change;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::{ReceiverStream, WatchStream};

use crate::rejection::Rejection;
use crate::state::State;
use crate::views;

/// In commits, each of which may bring many changes.
const QUEUE: usize = 1024;

type Batch = Result<Vec<WatchResponse>, Rejection>;

#[derive(Default)]
pub(crate) struct Watchers {
    everything: Vec<mpsc::Sender<Batch>>,
    by_app: BTreeMap<u64, Vec<mpsc::Sender<Batch>>>,
    /// `None` stands for an interruption.
    by_job: BTreeMap<u64, watch::Sender<Option<Change>>>,
}

fn batch(changes: impl IntoIterator<Item = Change>) -> Vec<WatchResponse> {
    changes.into_iter().map(|change| WatchResponse { change: Some(change) }).collect()
}

/// The last place in each queue is kept for the reason why it is closed.
fn send(watchers: &mut Vec<mpsc::Sender<Batch>>, batch: &[WatchResponse]) {
    watchers.retain(|watcher| {
        let has_room = watcher.capacity() > 1;
        watcher.try_send(if has_room { Ok(batch.into()) } else { Err(Rejection::FellBehind) }).is_ok() && has_room
    });
}

impl Watchers {
    /// Starts a watch of one application, or else of everything.
    pub(crate) fn add(
        &mut self,
        state: &State,
        app: Option<&Application>,
    ) -> BoxStream<'static, Result<WatchResponse, Rejection>> {
        let Some(job) = app.filter(|app| (app.job().is_some() || app.driving().is_some()) && !app.state.has_ended())
        else {
            let batches = ReceiverStream::new(self.add_queue(state, app));
            return batches.map_ok(|batch| stream::iter(batch).map(Ok)).try_flatten().boxed();
        };
        let latest = self.by_job.entry(job.id.number()).or_default();
        latest.send_replace(Some(Change::Application(views::application(state, job))));
        let respond =
            |change: Option<Change>| Ok(WatchResponse { change: Some(change.ok_or(Rejection::Interrupted)?) });
        WatchStream::new(latest.subscribe()).map(respond).boxed()
    }

    fn add_queue(&mut self, state: &State, app: Option<&Application>) -> mpsc::Receiver<Batch> {
        let (sender, receiver) = mpsc::channel(QUEUE);
        let mut new = vec![sender];
        send(
            &mut new,
            &batch([app.map_or(Change::Started(true), |it| Change::Application(views::application(state, it)))]),
        );
        let list = match app {
            None => &mut self.everything,
            Some(app) if app.state.has_ended() => return receiver,
            Some(app) => self.by_app.entry(app.id.number()).or_default(),
        };
        list.retain(|watcher| !watcher.is_closed());
        list.append(&mut new);
        receiver
    }

    pub(crate) fn publish(&mut self, state: &State, outcome: &Outcome) {
        let view = |id: &allot_core::AppId| match state.cluster.application(id.number()) {
            Some(app) => Change::Application(views::application(state, app)),
            None => Change::ForgottenAppId(id.to_string()),
        };
        for id in &outcome.applications {
            let is_over = || state.cluster.application(id.number()).is_none_or(|it| it.state.has_ended());
            if self.by_job.get(&id.number()).is_some_and(|latest| latest.send(Some(view(id))).is_err() || is_over()) {
                self.by_job.remove(&id.number());
            }
            if let Some(watchers) = self.by_app.get_mut(&id.number()) {
                send(watchers, &batch([view(id)]));
                if watchers.is_empty() || is_over() {
                    self.by_app.remove(&id.number());
                }
            }
        }
        if !self.everything.is_empty() {
            let workers = outcome.workers.iter().map(|id| match state.cluster.worker(id) {
                Some(worker) => Change::Worker(views::worker(state, id, worker)),
                None => Change::ForgottenWorkerId(id.to_string()),
            });
            let changes = batch(workers.chain(outcome.applications.iter().map(view)));
            if !changes.is_empty() {
                send(&mut self.everything, &changes);
            }
        }
    }

    /// Ends every watch with an error, so that none looks complete.
    pub(crate) fn interrupt(&mut self) {
        let Self { everything, by_app, by_job } = std::mem::take(self);
        for latest in by_job.values() {
            let _ = latest.send(None);
        }
        for watcher in everything.into_iter().chain(by_app.into_values().flatten()) {
            let _ = watcher.try_send(Err(Rejection::Interrupted));
        }
    }
}
