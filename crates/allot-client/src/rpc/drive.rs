//! A driver's end of the `Drive` stream. It remembers what the driver has said for as long as that matters, and says it
//! again on each new stream, so the driver need not notice that a master restarted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use allot_proto::v1::{DriveRequest, DriveResponse, ExecutorState, ExecutorTarget, Exit, IdleExecutors};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::client::Outage;
use super::{Client, ClientError};

/// Each heartbeat is answered with the present reasons for waiting, so they come at least this often.
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
/// A master that has answered nothing for this long is dialled again.
const PATIENCE: Duration = Duration::from_secs(20);

struct Stream {
    requests: mpsc::Sender<DriveRequest>,
    responses: Streaming<DriveResponse>,
    sent_at: Instant,
    heard_at: Instant,
}

/// Steers one driven application. Nothing is sent except while [`Self::next`] is awaited.
pub struct Driver {
    client: Client,
    app_id: String,
    targets: BTreeMap<u32, ExecutorTarget>,
    /// The executors that are known and have not ended, and the first that is not known.
    live: BTreeSet<u32>,
    next_index: u32,
    ready: BTreeSet<u32>,
    stop: BTreeSet<u32>,
    end: Option<Exit>,
    remark: Option<String>,
    idle: Option<IdleExecutors>,
    /// What this stream has yet to be told.
    unsent: Option<DriveRequest>,
    interval: Duration,
    stream: Option<Stream>,
    outage: Outage,
}

impl Driver {
    pub(crate) fn new(client: Client, app_id: String) -> Self {
        Self {
            client,
            app_id,
            targets: BTreeMap::new(),
            live: BTreeSet::new(),
            next_index: 0,
            ready: BTreeSet::new(),
            stop: BTreeSet::new(),
            end: None,
            remark: None,
            idle: None,
            unsent: None,
            interval: LONGEST_INTERVAL,
            stream: None,
            outage: Outage::default(),
        }
    }

    /// Sets how many executors of one profile are wanted.
    pub fn set_target(&mut self, target: ExecutorTarget) {
        if self.targets.insert(target.profile_id, target.clone()).as_ref() != Some(&target) {
            let unsent = &mut self.unsent.get_or_insert_default().targets;
            unsent.retain(|earlier| earlier.profile_id != target.profile_id);
            unsent.push(target);
        }
    }

    /// Says that an executor has come up.
    pub fn ready(&mut self, index: u32) {
        self.ready.insert(index);
        self.unsent.get_or_insert_default().ready.push(index);
    }

    /// Has an executor ended.
    pub fn stop(&mut self, index: u32) {
        self.stop.insert(index);
        self.unsent.get_or_insert_default().stop.push(index);
    }

    /// Ends the application with this result, unless it has been given one.
    pub fn end(&mut self, exit: Exit) {
        self.unsent.get_or_insert_default().end = Some(self.end.get_or_insert(exit).clone());
    }

    /// Says what only the driver knows about the application. Just before [`Self::end`], it says how that came about.
    pub fn remark(&mut self, text: String) {
        self.unsent.get_or_insert_default().remark = Some(self.remark.insert(text).clone());
    }

    /// Says which executors have no task. They are the first to be preempted.
    pub fn set_idle(&mut self, indices: Vec<u32>) {
        self.unsent.get_or_insert_default().idle = Some(self.idle.insert(IdleExecutors { indices }).clone());
    }

    /// Asks for a response now.
    pub fn ask(&mut self) {
        self.unsent.get_or_insert_default();
    }

    /// Whether the master has been heard from within this time.
    pub fn was_heard_within(&self, time: Duration) -> bool {
        self.stream.as_ref().is_some_and(|stream| stream.heard_at.elapsed() <= time)
    }

    /// The next response. It waits for as long as the master is away, and may be dropped half-way. After an
    /// interruption an executor may be reported again. Do not call it after a response with `exit`.
    pub async fn next(&mut self) -> Result<DriveResponse, ClientError> {
        loop {
            match self.receive().await {
                Ok(response) => {
                    self.outage = Outage::default();
                    self.take_note(&response);
                    return Ok(response);
                }
                Err(error) => {
                    self.stream = None;
                    self.client.endure(&mut self.outage, error, Duration::MAX).await?;
                }
            }
        }
    }

    fn take_note(&mut self, response: &DriveResponse) {
        self.interval = Duration::from_millis(response.heartbeat_interval_ms.max(1)).min(LONGEST_INTERVAL);
        for executor in &response.executors {
            self.next_index = self.next_index.max(executor.index.saturating_add(1));
            if executor.state() == ExecutorState::Ended {
                for set in [&mut self.live, &mut self.ready, &mut self.stop] {
                    set.remove(&executor.index);
                }
            } else {
                self.live.insert(executor.index);
            }
        }
    }

    async fn open(&mut self) -> Result<Stream, ClientError> {
        let everything = DriveRequest {
            app_id: self.app_id.clone(),
            first_executor: self.live.first().copied().unwrap_or(self.next_index),
            targets: self.targets.values().cloned().collect(),
            ready: self.ready.iter().copied().collect(),
            stop: self.stop.iter().copied().collect(),
            end: self.end.clone(),
            remark: self.remark.clone(),
            idle: self.idle.clone(),
        };
        let (requests, outbox) = mpsc::channel(1);
        let _ = requests.try_send(everything);
        let responses = self.client.in_time(self.client.stub().await?.drive(ReceiverStream::new(outbox))).await?;
        self.unsent = None;
        Ok(Stream { requests, responses: responses.into_inner(), sent_at: Instant::now(), heard_at: Instant::now() })
    }

    async fn receive(&mut self) -> Result<DriveResponse, ClientError> {
        if self.stream.is_none() {
            self.stream = Some(self.open().await?);
        }
        let stream = self.stream.as_mut().expect("it was just opened");
        let broken = |reason: &str| ClientError::Interrupted(reason.into());
        loop {
            tokio::select! {
                biased;
                // If the stream is closed, its responses say why.
                Ok(place) = stream.requests.reserve(), if self.unsent.is_some() => {
                    place.send(self.unsent.take().unwrap_or_default());
                    stream.sent_at = Instant::now();
                }
                response = stream.responses.message() => {
                    stream.heard_at = Instant::now();
                    if stream.sent_at.elapsed() >= self.interval {
                        self.unsent.get_or_insert_default();
                    }
                    return response?.ok_or_else(|| broken("the master ended the driver's stream"));
                }
                () = sleep_until(stream.sent_at + self.interval), if self.unsent.is_none() => {
                    self.unsent = Some(DriveRequest::default());
                }
                () = sleep_until(stream.heard_at + PATIENCE) => return Err(broken("the master has gone silent")),
            }
        }
    }
}
