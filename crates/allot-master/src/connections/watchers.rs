//! Clients that watch for changes. The engine never waits for one: a watcher whose queue is full is cut off.
//! A job or a driven application may change many times a second, so its watchers have no queue and get the
//! latest state. A large state is sent less often, or watching would cost the square of an application's size.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use allot_core::{Application, Outcome};
use allot_proto::v1::WatchResponse;
use allot_proto::v1::watch_response::Change;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use prost::Message;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::{ReceiverStream, WatchStream};

use crate::rejection::Rejection;
use crate::state::State;
use crate::views;

/// In commits, each of which may bring many changes.
const QUEUE: usize = 1024;

/// For each byte of a large state, how long the next waits unless the application has ended: 200 kB a second.
const PAUSE_PER_BYTE: Duration = Duration::from_micros(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const LARGE_BYTES: usize = 4 << 10;

type Batch = Result<Vec<WatchResponse>, Rejection>;

#[derive(Default)]
pub(crate) struct Watchers {
    everything: Vec<mpsc::Sender<Batch>>,
    by_app: BTreeMap<u64, Vec<mpsc::Sender<Batch>>>,
    /// `None` stands for an interruption.
    by_job: BTreeMap<u64, watch::Sender<Option<Change>>>,
    /// For those whose state was large, when the next may be sent.
    not_before: BTreeMap<u64, Duration>,
    /// The ones that have changed since they were last sent, with when they may be.
    put_off: BTreeSet<(Duration, u64)>,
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

    /// When a change that was put off is to be sent.
    pub(crate) fn next_update(&self) -> Option<Duration> {
        self.put_off.first().map(|(time, _)| *time)
    }

    fn is_watched(&self, number: u64) -> bool {
        self.by_job.contains_key(&number) || self.by_app.contains_key(&number)
    }

    fn publish_one(&mut self, state: &State, app: &Application, now: Duration) {
        let (number, has_ended) = (app.id.number(), app.state.has_ended());
        if let Some(&time) = self.not_before.get(&number) {
            if now < time && !has_ended {
                self.put_off.insert((time, number));
                return;
            }
            self.put_off.remove(&(time, number));
            self.not_before.remove(&number);
        }
        if !self.is_watched(number) {
            return;
        }
        let view = views::application(state, app);
        let (bytes, change) = (view.encoded_len(), Change::Application(view));
        if let Some(latest) = self.by_job.get(&number) {
            if latest.send(Some(change)).is_err() || has_ended {
                self.by_job.remove(&number);
            }
        } else if let Some(watchers) = self.by_app.get_mut(&number) {
            send(watchers, &batch([change]));
            if watchers.is_empty() || has_ended {
                self.by_app.remove(&number);
            }
        }
        if bytes >= LARGE_BYTES && self.is_watched(number) {
            self.not_before.insert(number, now + (PAUSE_PER_BYTE * bytes as u32).min(LONGEST_PAUSE));
        }
    }

    /// These applications have been dropped from the archive.
    pub(crate) fn forget(&mut self, app_ids: Vec<String>) {
        if !app_ids.is_empty() {
            send(&mut self.everything, &batch(app_ids.into_iter().map(Change::ForgottenAppId)));
        }
    }

    pub(crate) fn publish(&mut self, state: &State, outcome: &Outcome, now: Duration) {
        let changed = || outcome.applications.iter().filter_map(|id| state.cluster.application(id.number()));
        let view = |app| Change::Application(views::application(state, app));
        for app in changed() {
            self.publish_one(state, app, now);
        }
        while self.next_update().is_some_and(|time| time <= now) {
            if let Some(app) = self.put_off.pop_first().and_then(|(_, number)| state.cluster.application(number)) {
                self.publish_one(state, app, now);
            }
        }
        if !self.everything.is_empty() {
            let workers = outcome.workers.iter().map(|id| match state.cluster.worker(id) {
                Some(worker) => Change::Worker(views::worker(state, id, worker)),
                None => Change::ForgottenWorkerId(id.to_string()),
            });
            let changes = batch(workers.chain(changed().map(view)));
            if !changes.is_empty() {
                send(&mut self.everything, &changes);
            }
        }
    }

    /// Ends every watch with an error, so that none looks complete.
    pub(crate) fn interrupt(&mut self) {
        let Self { everything, by_app, by_job, .. } = std::mem::take(self);
        for latest in by_job.values() {
            let _ = latest.send(None);
        }
        for watcher in everything.into_iter().chain(by_app.into_values().flatten()) {
            let _ = watcher.try_send(Err(Rejection::Interrupted));
        }
    }
}
