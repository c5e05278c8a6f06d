//! Clients that watch for changes. The engine never waits for one: a watcher whose queue is full is cut off.

use std::collections::BTreeMap;

use allot_core::{Application, Outcome};
use allot_proto::v1::WatchResponse;
use allot_proto::v1::watch_response::Change;
use tokio::sync::mpsc;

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
    pub(crate) fn add(&mut self, state: &State, app: Option<&Application>) -> mpsc::Receiver<Batch> {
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
            if let Some(watchers) = self.by_app.get_mut(&id.number()) {
                send(watchers, &batch([view(id)]));
                if watchers.is_empty() || state.cluster.application(id.number()).is_none_or(|it| it.state.has_ended()) {
                    self.by_app.remove(&id.number());
                }
            }
        }
        if !self.everything.is_empty() {
            let workers = (outcome.workers.iter())
                .filter_map(|id| Some(Change::Worker(views::worker(id, state.cluster.worker(id)?))));
            let changes = batch(workers.chain(outcome.applications.iter().map(view)));
            if !changes.is_empty() {
                send(&mut self.everything, &changes);
            }
        }
    }

    /// Ends every watch with an error, so that none looks complete.
    pub(crate) fn interrupt(&mut self) {
        let Self { everything, by_app } = std::mem::take(self);
        for watcher in everything.into_iter().chain(by_app.into_values().flatten()) {
            let _ = watcher.try_send(Err(Rejection::Interrupted));
        }
    }
}
