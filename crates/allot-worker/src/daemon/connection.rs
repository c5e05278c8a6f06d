//! One link to a master: registers, then carries observed state up and desired state down until either side ends it.

use std::sync::Arc;
use std::time::Duration;

use allot_client::{ClientError, Connection};
use allot_proto::executor::v1::call;
use allot_proto::v1::link_request::Message as Up;
use allot_proto::v1::link_response::Message as Down;
use allot_proto::v1::worker_service_client::WorkerServiceClient;
use allot_proto::v1::{
    FetchSnapshotRequest, Heartbeat, KeepOutputRequest, LinkRequest, LinkResponse, Register, Stopping,
};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::output_upload::UnsentOutputs;
use super::preparation::PreparationService;
use super::relay;
use super::state::WorkerState;
use super::supervisor;
use crate::disk::work_dir::WorkDir;

const WELCOME_TIMEOUT: Duration = Duration::from_secs(30);
const SILENT_INTERVALS: u32 = 4;
/// Executors time their silent clients by these steps, so that an outage of ours is not held against a client.
const REACHABLE_STEP: Duration = Duration::from_secs(15);
const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// When it is full the link is dropped, and the next one begins with the whole observed state.
const QUEUE: usize = 16_384;

fn broken(reason: impl Into<String>) -> ClientError {
    ClientError::Interrupted(reason.into())
}

/// Fails if the master's epoch is older than one that this worker has already followed.
fn check_epoch(work_dir: &mut WorkDir, cluster_id: &str, epoch: u64, generation: u64) -> Result<(), ClientError> {
    work_dir.accept_epoch(cluster_id, epoch, generation).map_err(|latest| {
        broken(format!(
            "the master's epoch is {epoch}, but this worker has seen {latest}, so that master's store is stale"
        ))
    })
}

pub(crate) struct MasterConnection {
    up: mpsc::Sender<LinkRequest>,
    down: Streaming<LinkResponse>,
    pub(crate) cluster_id: String,
    /// For relayed calls and snapshots.
    second: Connection,
    heartbeat: Interval,
    /// Heartbeats sent since the master was last heard.
    silent: u32,
    reachable_for: Duration,
    dialling: JoinSet<Option<relay::Relayed>>,
    calls: JoinSet<()>,
    has_desired_state: bool,
}

impl MasterConnection {
    pub(crate) async fn open(
        connection: &Connection,
        register: Register,
        work_dir: &mut WorkDir,
        unsent: UnsentOutputs,
        preparation: Arc<PreparationService>,
    ) -> Result<Self, ClientError> {
        let identity =
            KeepOutputRequest { worker_id: register.worker_id.clone(), key: register.key.clone(), outputs: Vec::new() };
        let (up, requests) = mpsc::channel(QUEUE);
        let _ = up.try_send(LinkRequest { message: Some(Up::Register(register)) });
        let mut stub =
            WorkerServiceClient::new(connection.channel().await?).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let greet = async {
            let mut down = stub.link(ReceiverStream::new(requests)).await?.into_inner();
            match down.message().await?.and_then(|response| response.message) {
                Some(Down::Welcome(welcome)) => Ok((down, welcome, connection.second().await)),
                _ => Err(broken("the master closed the link")),
            }
        };
        let (down, welcome, second) =
            timeout(WELCOME_TIMEOUT, greet).await.unwrap_or_else(|_| Err(broken("the master did not answer")))?;
        check_epoch(work_dir, &welcome.cluster_id, welcome.epoch, welcome.generation)?;
        let period = Duration::from_millis(welcome.heartbeat_interval_ms.clamp(1, 3_600_000));
        // Not at once: each answered heartbeat stands for a whole period in touch.
        let mut heartbeat = interval_at(Instant::now() + period, period);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut calls = JoinSet::new();
        let (worker_id, key) = (identity.worker_id.clone(), identity.key.clone());
        calls.spawn(preparation.serve(second.clone(), FetchSnapshotRequest { worker_id, key, ..Default::default() }));
        calls.spawn(unsent.send_forever(connection.clone(), identity, welcome.kept_output_bytes));
        Ok(Self {
            up,
            down,
            cluster_id: welcome.cluster_id,
            second,
            heartbeat,
            silent: 0,
            reachable_for: Duration::ZERO,
            dialling: JoinSet::new(),
            calls,
            has_desired_state: false,
        })
    }

    /// Whether the master has said what it wants, and so from where on it wants each executor's results.
    pub(crate) fn has_desired_state(&self) -> bool {
        self.has_desired_state
    }

    pub(crate) fn send(&self, messages: impl IntoIterator<Item = Up>) -> Result<(), ClientError> {
        for message in messages {
            let request = LinkRequest { message: Some(message) };
            self.up.try_send(request).map_err(|_| broken("the master takes no more reports"))?;
        }
        Ok(())
    }

    /// Handles the next thing that happens on either side. Fails when the link has broken. Safe to cancel.
    pub(crate) async fn step(&mut self, state: &mut WorkerState, work_dir: &mut WorkDir) -> Result<(), ClientError> {
        tokio::select! {
            response = self.down.message() => {
                let response = response?.ok_or_else(|| broken("the master closed the link"))?;
                self.receive(response, state, work_dir)?;
            }
            news = state.next_news() => self.send(news)?,
            Some(dialled) = self.dialling.join_next() => {
                if let Ok(Some(call)) = dialled {
                    let (folder, news) = state.output(&call.executor);
                    self.calls.spawn(call.serve(folder, news));
                }
            }
            Some(_) = self.calls.join_next() => {}
            _ = self.heartbeat.tick() => {
                if self.silent >= SILENT_INTERVALS {
                    return Err(broken("the master has gone silent"));
                }
                self.silent += 1;
                self.send([Up::Heartbeat(Heartbeat {})])?;
            }
        }
        Ok(())
    }

    fn receive(
        &mut self,
        response: LinkResponse,
        state: &mut WorkerState,
        work_dir: &mut WorkDir,
    ) -> Result<(), ClientError> {
        match response.message {
            Some(Down::Desired(desired)) => {
                check_epoch(work_dir, &desired.cluster_id, desired.epoch, desired.generation)?;
                self.has_desired_state |= desired.complete;
                self.send(state.reconcile(desired))?;
            }
            Some(Down::RelayTicket(ticket)) => drop(self.dialling.spawn(relay::dial(self.second.clone(), ticket))),
            Some(Down::Signal(order)) => state.signal(order),
            Some(Down::Uncordoned(device)) => state.uncordon(&device),
            // Only a prompt answer shows that the master was there all along.
            Some(Down::Heartbeat(_)) if self.silent == 1 => self.reachable_for += self.heartbeat.period(),
            Some(Down::Heartbeat(_) | Down::Welcome(_)) | None => {}
        }
        self.silent = 0;
        if self.reachable_for >= REACHABLE_STEP {
            self.reachable_for = Duration::ZERO;
            for folder in state.taking_input() {
                let news = call::Kind::ReachableForMs(REACHABLE_STEP.as_millis() as u64);
                self.calls.spawn(async move { drop(supervisor::call(&folder, news).await) });
            }
        }
        Ok(())
    }

    /// Sends the last reports and `Stopping`, and returns when the master has ended the link. What the master asks
    /// meanwhile is not done, so a launch that has not been reported by then was never started.
    pub(crate) async fn close(&mut self, state: &mut WorkerState) -> Result<(), ClientError> {
        self.send(state.last_news().await)?;
        self.send([Up::Stopping(Stopping {})])?;
        while self.down.message().await?.is_some() {}
        Ok(())
    }
}
