//! The service that workers call. Heartbeats stop here: the engine hears only of changes and of silence.

use std::time::Duration;

use allot_proto::Invalid;
use allot_proto::v1::worker_service_server::WorkerService;
use allot_proto::v1::{self, LinkRequest, LinkResponse, link_request, link_response, relay_request};
use futures_util::stream::{self, BoxStream};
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

type Downlink = BoxStream<'static, Result<LinkResponse, Status>>;

pub(crate) async fn first<T>(stream: &mut Streaming<T>) -> Result<T, Status> {
    let message = timeout(FIRST_MESSAGE_TIMEOUT, stream.message()).await.unwrap_or(Ok(None))?;
    Ok(message.ok_or(Rejection::NoFirstMessage)?)
}

impl WorkerApi {
    /// One link, from registration until either side ends it. `accepted` hears whether the registration was stored.
    async fn serve(
        self,
        caller: Caller,
        register: Box<v1::Register>,
        mut up: Box<Streaming<LinkRequest>>,
        accepted: oneshot::Sender<Result<Downlink, Rejection>>,
    ) {
        let (outbox, batches) = mpsc::channel(QUEUE);
        let echoes = outbox.downgrade();
        // Boxed, or this task would keep its room for as long as the link lasts.
        let (link, mut open) = match Box::pin(self.engine.register(caller, *register, outbox)).await {
            Ok(registered) => registered,
            Err(rejection) => return drop(accepted.send(Err(rejection))),
        };
        let messages = ReceiverStream::new(batches).flat_map(stream::iter);
        drop(accepted.send(Ok(messages.map(|message| Ok(LinkResponse { message: Some(message) })).boxed())));
        // Only the engine cuts the listening short. A worker that has hung up may have left its last reports to read.
        let silent_for = tokio::select! {
            silent_for = self.listen(&link, &mut up, &echoes) => silent_for,
            _ = open.changed() => Duration::ZERO,
        };
        self.engine.disconnect(link, silent_for).await;
    }

    /// Returns for how long the worker had been silent when the link ended. Silence is counted in missed intervals,
    /// not by the clock, so that a master which was itself paused does not blame its workers.
    async fn listen(
        &self,
        link: &ConnectionId,
        up: &mut Streaming<LinkRequest>,
        echoes: &mpsc::WeakSender<Vec<link_response::Message>>,
    ) -> Duration {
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
                    if let Some(outbox) = echoes.upgrade() {
                        let _ = outbox.try_send(vec![link_response::Message::Heartbeat(beat)]);
                    }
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
    type LinkStream = Downlink;
    type FetchSnapshotStream = BoxStream<'static, Result<v1::FetchSnapshotResponse, Status>>;
    type RelayStream = ReceiverStream<Result<v1::RelayResponse, Status>>;

    async fn link(&self, request: Request<Streaming<LinkRequest>>) -> Result<Response<Self::LinkStream>, Status> {
        let (caller, mut up) = (Caller::of(&request)?, request.into_inner());
        let Some(link_request::Message::Register(register)) = first(&mut up).await?.message else {
            return Err(Rejection::from(Invalid::missing("register")).into());
        };

        let (accepted, verdict) = oneshot::channel();
        // A task of its own, because this call can be cancelled at any point and the engine must still hear the link
        // close. It ends with the requests, or when the engine drops the link.
        tokio::spawn(self.clone().serve(caller, register.into(), up.into(), accepted));
        Ok(Response::new(verdict.await.unwrap_or(Err(Rejection::Interrupted))?))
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
