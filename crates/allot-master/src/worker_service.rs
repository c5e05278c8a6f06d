//! The service that workers call. Heartbeats stop here: the engine hears only of changes and of silence.

use std::time::Duration;

use allot_core::{Event, Observation, Phase, Registration, WorkerId};
use allot_proto::Invalid;
use allot_proto::v1::worker_service_server::WorkerService;
use allot_proto::v1::{self, LinkRequest, LinkResponse, link_request, link_response, relay_request};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::engine::{Engine, Handle};
use crate::links::{self, HEARTBEATS_PER_TIMEOUT, LinkId, Origin};
use crate::rejection::Rejection;
use crate::relay::{DialBack, Relays};

const FIRST_MESSAGE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HOST_BYTES: usize = 253;

#[derive(Clone)]
pub(crate) struct Workers {
    pub(crate) engine: Handle,
    pub(crate) relays: Relays,
    pub(crate) cluster_id: String,
    pub(crate) epoch: u64,
    pub(crate) timeout: Duration,
}

type Downlink = mpsc::Sender<Result<LinkResponse, Status>>;

pub(crate) async fn first<T>(stream: &mut Streaming<T>) -> Result<T, Status> {
    let message = timeout(FIRST_MESSAGE_TIMEOUT, stream.message()).await.unwrap_or(Ok(None))?;
    Ok(message.ok_or(Rejection::NoGreeting)?)
}

fn task_report(worker: WorkerId, tasks: v1::ReportedTasks) -> Result<Event, Invalid> {
    let executor = tasks.name.as_ref().ok_or(Invalid::missing("name"))?.try_into()?;
    Ok(Event::Reported(worker, executor, tasks.report.unwrap_or_default().try_into()?))
}

impl Workers {
    fn observation(&self, observed: v1::ObservedExecutor) -> Result<Observation, Invalid> {
        let name = observed.name.ok_or(Invalid::missing("name"))?;
        Ok(Observation {
            executor: (&name).try_into()?,
            foreign: name.cluster_id != self.cluster_id,
            grant: observed.grant.unwrap_or_default().try_into()?,
            phase: observed.exit.map_or(Phase::Running, |exit| Phase::Ended(exit.into())),
            results_bytes: observed.results_bytes,
        })
    }

    fn registration(&self, register: v1::Register) -> Result<Registration, Rejection> {
        if register.host.len() > MAX_HOST_BYTES || register.host.contains(char::is_control) {
            return Err(Rejection::Invalid("`host` is not a host name".into()));
        }
        if register.cluster_id == self.cluster_id && register.epoch > self.epoch {
            return Err(Rejection::StaleStore { ours: self.epoch, seen: register.epoch });
        }
        Ok(Registration {
            worker: register.worker_id.parse()?,
            host: register.host,
            inventory: register.inventory.ok_or(Invalid::missing("inventory"))?.try_into()?,
            executors: register.executors.into_iter().map(|it| self.observation(it)).collect::<Result<_, _>>()?,
        })
    }

    /// One link, from registration until either side ends it. `accepted` hears whether the registration was stored.
    async fn serve(
        self,
        (origin, registration): (Origin, Registration),
        (up, down): (Streaming<LinkRequest>, Downlink),
        accepted: oneshot::Sender<Result<(), Rejection>>,
    ) {
        let (outbox, mut batches) = mpsc::channel(links::QUEUE);
        let register = move |engine: &mut Engine| {
            let link = engine.links.open(&registration.worker, origin, outbox)?;
            engine.apply(Event::Registered(registration));
            Ok(link)
        };
        let link = match self.engine.call(register, |_, link| Ok(link)).await {
            Ok(link) => link,
            Err(rejection) => return drop(accepted.send(Err(rejection))),
        };
        tracing::info!("worker {} registered", link.worker);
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
        let close = move |engine: &mut Engine| {
            if engine.links.is_current(&link) {
                engine.disconnect(&link.worker, silent_for);
            }
        };
        self.engine.tell(close).await;
    }

    /// Returns for how long the worker had been silent when the link ended. Silence is counted in missed intervals,
    /// not by the clock, so that a master which was itself paused does not blame its workers.
    async fn listen(&self, link: &LinkId, mut up: Streaming<LinkRequest>, down: &Downlink) -> Duration {
        let (interval, mut missed) = (self.timeout / HEARTBEATS_PER_TIMEOUT, 0);
        while missed < HEARTBEATS_PER_TIMEOUT {
            let message = match timeout(interval, up.message()).await {
                Ok(Ok(Some(request))) => request.message,
                Ok(_) => break,
                Err(_) => {
                    missed += 1;
                    continue;
                }
            };
            missed = 0;
            let worker = link.worker.clone();
            let event = match message {
                Some(link_request::Message::Observed(it)) => self.observation(it).map(|it| Event::Observed(worker, it)),
                Some(link_request::Message::Tasks(tasks)) => task_report(worker, tasks),
                Some(link_request::Message::Heartbeat(beat)) => {
                    let _ = down.try_send(Ok(LinkResponse { message: Some(link_response::Message::Heartbeat(beat)) }));
                    continue;
                }
                // A kind of message from a later release.
                Some(link_request::Message::Register(_)) | None => continue,
            };
            match event {
                Ok(event) => self.report(link.clone(), event).await,
                Err(error) => {
                    let _ = down.try_send(Err(Rejection::from(error).into()));
                    break;
                }
            }
        }
        interval * missed
    }

    async fn report(&self, link: LinkId, event: Event) {
        let apply = move |engine: &mut Engine| {
            if engine.links.is_current(&link) {
                engine.apply(event);
            }
        };
        self.engine.tell(apply).await;
    }
}

#[tonic::async_trait]
impl WorkerService for Workers {
    type LinkStream = ReceiverStream<Result<LinkResponse, Status>>;
    type RelayStream = ReceiverStream<Result<v1::RelayResponse, Status>>;

    async fn link(&self, request: Request<Streaming<LinkRequest>>) -> Result<Response<Self::LinkStream>, Status> {
        let mut up = request.into_inner();
        let Some(link_request::Message::Register(register)) = first(&mut up).await?.message else {
            return Err(Rejection::from(Invalid::missing("register")).into());
        };
        let registration =
            (Origin { seat: register.seat.clone(), attempt: register.attempt }, self.registration(register)?);
        let ((down, responses), (accepted, verdict)) = (mpsc::channel(4), oneshot::channel());
        // A task of its own, because this call can be cancelled at any point and the engine must still hear the link
        // close. It ends with either stream, or when the engine drops the link.
        tokio::spawn(self.clone().serve(registration, (up, down), accepted));
        verdict.await.unwrap_or(Err(Rejection::Interrupted))?;
        Ok(Response::new(ReceiverStream::new(responses)))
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
