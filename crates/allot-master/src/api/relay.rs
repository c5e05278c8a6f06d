//! Carries a client's call for output or input to a worker, which listens on no port.
//!
//! The master files the call under a ticket and sends the ticket down the worker's link. The worker dials back with
//! it on its second connection, and the two streams are joined. Nothing is buffered here, and the engine sees no data.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use allot_core::{ExecutorId, WorkerId};
use allot_proto::v1::link_response::Message::RelayTicket;
use allot_proto::v1::relay_request::Message;
use allot_proto::v1::relay_response::Call;
use allot_proto::v1::{ExecutorName, RelayRequest, RelayResponse};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::Stream;
use tonic::{Status, Streaming};

use crate::auth::caller::Caller;
use crate::engine::Engine;
use crate::engine::run_loop::Handle;
use crate::rejection::Rejection;

const DIAL_BACK_TIMEOUT: Duration = Duration::from_secs(10);

/// The worker's call, as it arrived.
pub(crate) struct DialBack {
    pub(crate) answers: Streaming<RelayRequest>,
    pub(crate) calls: mpsc::Sender<Result<RelayResponse, Status>>,
}

/// The worker's answers. Dropping this tells the worker that the client has gone.
pub(crate) struct Answers {
    worker: WorkerId,
    stream: Option<DialBack>,
}

impl Stream for Answers {
    type Item = Result<Message, Rejection>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(stream) = &mut self.stream else { return Poll::Ready(None) };
        let last = match ready!(Pin::new(&mut stream.answers).poll_next(context)) {
            Some(Ok(RelayRequest { message: Some(Message::End(reason)) })) => {
                (!reason.is_empty()).then_some(Rejection::WorkerFailed(reason))
            }
            Some(Ok(RelayRequest { message: Some(answer) })) => {
                return Poll::Ready(Some(Ok(answer)));
            }
            _ => Some(Rejection::WorkerAway(self.worker.clone())),
        };
        self.stream = None;
        Poll::Ready(last.map(Err))
    }
}

/// The calls that wait for a worker to dial back.
#[derive(Clone, Default)]
pub(crate) struct Relays(Arc<Mutex<HashMap<String, oneshot::Sender<DialBack>>>>);

/// Withdraws the ticket however its call ends.
struct Ticket<'a>(&'a Relays, String);

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.0.waiting().remove(&self.1);
    }
}

impl Relays {
    fn waiting(&self) -> MutexGuard<'_, HashMap<String, oneshot::Sender<DialBack>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Passes the call to the worker of the application's executor; of its latest, if no index is given.
    pub(crate) async fn open(
        &self,
        engine: &Handle,
        (caller, app_id): (Caller, String),
        index: Option<u32>,
        call: Call,
    ) -> Result<Answers, Rejection> {
        let (sender, dial_back) = oneshot::channel();
        let ticket = Ticket(self, uuid::Uuid::new_v4().to_string());
        self.waiting().insert(ticket.1.clone(), sender);
        let message = RelayTicket(ticket.1.clone());
        let is_for_job = matches!(call, Call::ReadTaskLogs(_));
        let summon = move |engine: &mut Engine| {
            let app = caller.own(&engine.state, &app_id)?;
            if app.job().is_some() != is_for_job {
                let way = if is_for_job { "not a job; use ReadLogs" } else { "a job; use ReadTaskLogs" };
                return Err(Rejection::Invalid(format!("{} is {way}", app.id)));
            }
            let index = index.unwrap_or((app.executors.len() as u32).saturating_sub(1));
            let executor = app.executors.get(index as usize).ok_or(Rejection::NoSuchExecutor(app.id.to_string()))?;
            let cluster_id = engine.state.cluster_id_of(&ExecutorId { app: app.id.clone(), index }).into();
            let worker = executor.worker.clone();
            if engine.state.cluster.worker(&worker).is_none() {
                return Err(Rejection::WorkerFailed(format!("its output was on worker {worker}, which was forgotten")));
            }
            let link = engine.links.send(&worker, vec![message]).ok_or(Rejection::WorkerAway(worker.clone()))?;
            Ok((worker, link, ExecutorName { cluster_id, app_id: app.id.to_string(), index }))
        };
        let (worker, mut link, name) = engine.read(summon).await?;
        let stream = tokio::select! {
            Ok(stream) = dial_back => stream,
            _ = tokio::time::timeout(DIAL_BACK_TIMEOUT, link.changed()) => return Err(Rejection::WorkerAway(worker)),
        };
        // If the worker has gone again, its answers say so.
        let _ = stream.calls.try_send(Ok(RelayResponse { executor: Some(name), call: Some(call) }));
        Ok(Answers { worker, stream: Some(stream) })
    }

    /// Hands a worker's call to the client that waits for it. If none does, the call is dropped and so ends.
    pub(crate) fn answer(&self, ticket: &str, dial_back: DialBack) {
        if let Some(client) = self.waiting().remove(ticket) {
            let _ = client.send(dial_back);
        }
    }
}
