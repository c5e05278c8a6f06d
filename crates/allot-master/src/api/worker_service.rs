//! The service that workers call. Heartbeats stop here: the engine hears only of changes and of silence.

use std::time::Duration;

use allot_proto::Invalid;
use allot_proto::v1::worker_service_server::WorkerService;
use allot_proto::v1::{self, LinkRequest, LinkResponse, link_request, link_response, relay_request};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::snapshots;
use crate::api::relay::{DialBack, Relays};
use crate::auth::caller::Caller;
use crate::connections::workers::{ConnectionId, HEARTBEATS_PER_TIMEOUT, QUEUE};
use crate::engine::Handle;
use crate::rejection::Rejection;
use crate::snapshots::Snapshots;

const FIRST_MESSAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// From this many missed heartbeats on, a worker counts towards an outage.
const QUIET_AFTER: u32 = 2;

#[derive(Clone)]
pub(crate) struct WorkerApi {
    pub(crate) engine: Handle,
    pub(crate) relays: Relays,
    pub(crate) snapshots: Snapshots,
    pub(crate) timeout: Duration,
}

type Downlink = mpsc::Sender<Result<LinkResponse, Status>>;

pub(crate) async fn first<T>(stream: &mut Streaming<T>) -> Result<T, Status> {
    let message = timeout(FIRST_MESSAGE_TIMEOUT, stream.message()).await.unwrap_or(Ok(None))?;
    Ok(message.ok_or(Rejection::NoFirstMessage)?)
}

impl WorkerApi {
    /// One link, from registration until either side ends it. `accepted` hears whether the registration was stored.
    async fn serve(
        self,
        caller: Caller,
        register: v1::Register,
        up: Streaming<LinkRequest>,
        down: Downlink,
        accepted: oneshot::Sender<Result<(), Rejection>>,
    ) {
        let (outbox, mut batches) = mpsc::channel(QUEUE);
        let link = match self.engine.register(caller, register, outbox).await {
            Ok(link) => link,
            Err(rejection) => return drop(accepted.send(Err(rejection))),
        };
        let _ = accepted.send(Ok(()));
        let forward = async {
            while let Some(batch) = batches.recv().await {
                for message in batch {
                    down.send(Ok(LinkResponse { message: Some(message) })).await.ok()?;
                }
            }
            Some(())
        };
        let silent_for = tokio::select! {
            silent_for = self.listen(&link, up, &down) => silent_for,
            _ = forward => Duration::ZERO,
        };
        self.engine.disconnect(link, silent_for).await;
    }

    /// Returns for how long the worker had been silent when the link ended. Silence is counted in missed intervals,
    /// not by the clock, so that a master which was itself paused does not blame its workers.
    async fn listen(&self, link: &ConnectionId, mut up: Streaming<LinkRequest>, down: &Downlink) -> Duration {
        let (interval, mut missed) = (self.timeout / HEARTBEATS_PER_TIMEOUT, 0);
        while missed < HEARTBEATS_PER_TIMEOUT {
            let message = match timeout(interval, up.message()).await {
                Ok(Ok(Some(request))) => request.message,
                Ok(_) => break,
                Err(_) => {
                    missed += 1;
                    if missed == QUIET_AFTER {
                        self.engine.set_quiet(link.clone(), true).await;
                    }
                    continue;
                }
            };
            if std::mem::take(&mut missed) >= QUIET_AFTER {
                self.engine.set_quiet(link.clone(), false).await;
            }
            match message {
                Some(link_request::Message::Heartbeat(beat)) => {
                    let _ = down.try_send(Ok(LinkResponse { message: Some(link_response::Message::Heartbeat(beat)) }));
                }
                Some(message) => self.engine.report(link.clone(), message).await,
                // A kind of message from a later release.
                None => {}
            }
        }
        interval * missed
    }
}

#[tonic::async_trait]
impl WorkerService for WorkerApi {
    type LinkStream = ReceiverStream<Result<LinkResponse, Status>>;
    type FetchSnapshotStream = BoxStream<'static, Result<v1::FetchSnapshotResponse, Status>>;
    type RelayStream = ReceiverStream<Result<v1::RelayResponse, Status>>;

    async fn link(&self, request: Request<Streaming<LinkRequest>>) -> Result<Response<Self::LinkStream>, Status> {
        let (caller, mut up) = (Caller::of(&request)?, request.into_inner());
        let Some(link_request::Message::Register(register)) = first(&mut up).await?.message else {
            return Err(Rejection::from(Invalid::missing("register")).into());
        };

        let ((down, responses), (accepted, verdict)) = (mpsc::channel(4), oneshot::channel());
        // A task of its own, because this call can be cancelled at any point and the engine must still hear the link
        // close. It ends with either stream, or when the engine drops the link.
        tokio::spawn(self.clone().serve(caller, register, up, down, accepted));
        verdict.await.unwrap_or(Err(Rejection::Interrupted))?;
        Ok(Response::new(ReceiverStream::new(responses)))
    }

    async fn keep_output(
        &self,
        request: Request<v1::KeepOutputRequest>,
    ) -> Result<Response<v1::KeepOutputResponse>, Status> {
        self.engine.keep_output(Caller::of(&request)?, request.into_inner()).await?;
        Ok(Response::new(v1::KeepOutputResponse {}))
    }

    async fn fetch_snapshot(
        &self,
        request: Request<v1::FetchSnapshotRequest>,
    ) -> Result<Response<Self::FetchSnapshotStream>, Status> {
        Ok(Response::new(
            snapshots::fetch(&self.engine, &self.snapshots, request.into_inner()).await?.err_into().boxed(),
        ))
    }

    async fn relay(
        &self,
        request: Request<Streaming<v1::RelayRequest>>,
    ) -> Result<Response<Self::RelayStream>, Status> {
        let mut answers = request.into_inner();
        let Some(relay_request::Message::Ticket(ticket)) = first(&mut answers).await?.message else {
            return Err(Rejection::from(Invalid::missing("ticket")).into());
        };
        let (calls, responses) = mpsc::channel(1);
        self.relays.answer(&ticket, DialBack { answers, calls });
        Ok(Response::new(ReceiverStream::new(responses)))
    }
}
