//! One link to a master: registers, then carries observed state up and desired state down until either side ends it.

use std::convert::Infallible;
use std::time::Duration;

use allot_client::{ClientError, Connection};
use allot_proto::executor::v1::call;
use allot_proto::v1::link_request::Message as Up;
use allot_proto::v1::link_response::Message as Down;
use allot_proto::v1::worker_service_client::WorkerServiceClient;
use allot_proto::v1::{Heartbeat, LinkRequest, LinkResponse, Register, Welcome};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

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

pub(crate) struct MasterConnection {
    up: mpsc::Sender<LinkRequest>,
    down: Streaming<LinkResponse>,
    pub(crate) welcome: Welcome,
    second: Connection,
}

impl MasterConnection {
    pub(crate) async fn open(connection: &Connection, register: Register) -> Result<Self, ClientError> {
        let (up, requests) = mpsc::channel(QUEUE);
        let _ = up.try_send(LinkRequest { message: Some(Up::Register(register)) });
        let mut stub =
            WorkerServiceClient::new(connection.channel().await?).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let greet = async {
            let mut down = stub.link(ReceiverStream::new(requests)).await?.into_inner();
            match down.message().await?.and_then(|response| response.message) {
                Some(Down::Welcome(welcome)) => Ok(Self { up, down, welcome, second: connection.second().await }),
                _ => Err(broken("the master closed the link")),
            }
        };
        timeout(WELCOME_TIMEOUT, greet).await.unwrap_or_else(|_| Err(broken("the master did not answer")))
    }

    fn send(&self, message: Up) -> Result<(), ClientError> {
        self.up.try_send(LinkRequest { message: Some(message) }).map_err(|_| broken("the master takes no more reports"))
    }

    /// Fails if the master's epoch is older than one that this worker has already followed.
    pub(crate) fn check_epoch(
        work_dir: &mut WorkDir,
        cluster_id: &str,
        epoch: u64,
        generation: u64,
    ) -> Result<(), ClientError> {
        work_dir.accept_epoch(cluster_id, epoch, generation).map_err(|latest| {
            broken(format!(
                "the master's epoch is {epoch}, but this worker has seen {latest}, so that master's store is stale"
            ))
        })
    }

    /// Runs until the link breaks, and returns the reason.
    pub(crate) async fn serve(
        mut self,
        state: &mut WorkerState,
        work_dir: &mut WorkDir,
    ) -> Result<Infallible, ClientError> {
        let period = Duration::from_millis(self.welcome.heartbeat_interval_ms.clamp(1, 3_600_000));
        // Not at once: each answered heartbeat stands for a whole period in touch.
        let mut beat = interval_at(Instant::now() + period, period);
        beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut silent, mut reachable_for) = (0, Duration::ZERO);
        let (mut dialling, mut calls) = (JoinSet::<Option<relay::Relayed>>::new(), JoinSet::new());
        loop {
            let response = tokio::select! {
                response = self.down.message() => response?.ok_or_else(|| broken("the master closed the link"))?,
                news = state.next_news() => {
                    news.into_iter().try_for_each(|it| self.send(it))?;
                    continue;
                }
                Some(dialled) = dialling.join_next() => {
                    if let Ok(Some(call)) = dialled {
                        let (folder, news) = state.output(&call.executor);
                        calls.spawn(call.serve(folder, news));
                    }
                    continue;
                }
                Some(_) = calls.join_next() => continue,
                _ = beat.tick() => {
                    if silent >= SILENT_INTERVALS {
                        return Err(broken("the master has gone silent"));
                    }
                    silent += 1;
                    self.send(Up::Heartbeat(Heartbeat {}))?;
                    continue;
                }
            };
            match response.message {
                Some(Down::Desired(desired)) => {
                    Self::check_epoch(work_dir, &desired.cluster_id, desired.epoch, desired.generation)?;
                    state.reconcile(desired).into_iter().try_for_each(|it| self.send(it))?;
                }
                Some(Down::RelayTicket(ticket)) => drop(dialling.spawn(relay::dial(self.second.clone(), ticket))),
                // Only a prompt answer shows that the master was there all along.
                Some(Down::Heartbeat(_)) if silent == 1 => reachable_for += period,
                Some(Down::Heartbeat(_) | Down::Welcome(_)) | None => {}
            }
            silent = 0;
            if reachable_for >= REACHABLE_STEP {
                reachable_for = Duration::ZERO;
                for folder in state.taking_input() {
                    let news = call::Kind::ReachableForMs(REACHABLE_STEP.as_millis() as u64);
                    calls.spawn(async move { drop(supervisor::call(&folder, news).await) });
                }
            }
        }
    }
}
