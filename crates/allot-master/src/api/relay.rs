//! Carries a client's call for output or input to a worker, which listens on no port.
//!
//! The master files the call under a ticket and sends the ticket down the worker's link. The worker dials back with
//! it on its second connection, and the two streams are joined. Nothing is buffered here, and the engine sees no data.
//! If the worker cannot give an ended executor's output, the history answers.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use allot_core::{Presence, WorkerId};
use allot_proto::v1;
use allot_proto::v1::exec_request::Message as ExecMessage;
use allot_proto::v1::inspect_request::Question;
use allot_proto::v1::relay_request::Message;
use allot_proto::v1::relay_response::Call;
use allot_proto::v1::{RelayRequest, RelayResponse};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::Stream;
use tonic::{Status, Streaming};

use super::{kept_inspection, kept_output};
use crate::archive::Archive;
use crate::auth::caller::Caller;
use crate::engine::{Handle, Located, RelayTarget};
use crate::rejection::Rejection;
use crate::state::State;

const DIAL_BACK_TIMEOUT: Duration = Duration::from_secs(10);

/// The worker's call, as it arrived.
pub(crate) struct DialBack {
    pub(crate) answers: Streaming<RelayRequest>,
    pub(crate) calls: mpsc::Sender<Result<RelayResponse, Status>>,
}

pub(crate) type Answers = BoxStream<'static, Result<Message, Rejection>>;

/// Dropping this tells the worker that the client has gone.
struct WorkerAnswers {
    worker: WorkerId,
    stream: Option<DialBack>,
}

impl Stream for WorkerAnswers {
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

    /// Passes the call to the worker of the executor, or else to the history.
    pub(crate) async fn open(
        &self,
        engine: &Handle,
        caller: Caller,
        target: RelayTarget,
        call: Call,
    ) -> Result<Answers, Rejection> {
        let executor = engine.locate(caller.clone(), target, Some(matches!(call, Call::ReadTaskLogs(_)))).await?;
        if matches!(&call, Call::WriteStdin(request) if request.attach) {
            engine.note_entry(caller, executor.number, "attached to it").await?;
        }
        let is_following = match &call {
            Call::ReadLogs(request) => request.follow,
            Call::ReadTaskLogs(request) => request.follow,
            _ => return Ok(self.ask_worker(engine, &executor, call).await?.boxed()),
        };
        if executor.has_no_output {
            return Ok(stream::empty().boxed());
        }
        let failure = match self.ask_worker(engine, &executor, call.clone()).await {
            Ok(answers) if !executor.has_ended => return Ok(answers.boxed()),
            // Only its first answer shows whether it still has the log.
            Ok(mut answers) => match answers.next().await {
                Some(Err(failure)) => failure,
                first => return Ok(stream::iter(first).chain(answers).boxed()),
            },
            Err(failure) => failure,
        };
        let Located { worker, name, number, .. } = executor;
        let kept = engine.archive()?.run(move |archive| archive.output(number, name.index)).await?;
        let Some(kept) = kept.and_then(|kept| kept_output::answer(&call, kept)) else { return Err(failure) };
        // One who follows would rather wait a little for all of it.
        if is_following && !kept.is_whole && matches!(failure, Rejection::WorkerAway(_)) {
            let is_lost = move |state: &State| {
                Ok(state.cluster.worker(&worker).is_none_or(|it| it.presence() == Presence::Lost || it.is_stopped()))
            };
            if !engine.query(is_lost).await? {
                return Err(failure);
            }
        }
        Ok(stream::iter(kept.messages).map(Ok).boxed())
    }

    /// Puts a question of the web UI to the worker of the executor, or else to the history.
    pub(crate) async fn inspect(
        &self,
        engine: &Handle,
        executor: &Located,
        question: Question,
    ) -> Result<v1::InspectResponse, Rejection> {
        let ask_history = async || {
            let (number, index, question) = (executor.number, executor.name.index, question.clone());
            let read = move |archive: &Archive| {
                let answer = archive.output(number, index)?.map(|kept| kept_inspection::answer(&question, kept));
                answer.transpose().map_err(|error| Rejection::Invalid(error.to_string()))
            };
            engine.archive()?.run(read).await
        };
        match question {
            Question::Window(_) | Question::Search(_) if executor.has_no_output => return Ok(Default::default()),
            // The history has all of that, and is nearer.
            Question::Usage(_) if executor.has_ended => {
                if let Some(answer) = ask_history().await? {
                    return Ok(answer);
                }
            }
            _ => {}
        }
        let call = Call::Inspect(v1::InspectRequest { question: Some(question.clone()) });
        match async { self.ask_worker(engine, executor, call).await?.try_next().await }.await {
            Ok(Some(Message::Inspected(answer))) => Ok(answer),
            Ok(_) => Err(Rejection::WorkerFailed("the worker did not answer".into())),
            Err(failure) => match ask_history().await? {
                None if executor.has_no_output => Ok(Default::default()),
                answer => answer.ok_or(failure),
            },
        }
    }

    /// Joins a client's stream to the worker of the executor. Dropping the answers hangs up on the command.
    pub(crate) async fn exec(
        &self,
        engine: &Handle,
        caller: Caller,
        start: v1::ExecStart,
        requests: Streaming<v1::ExecRequest>,
    ) -> Result<BoxStream<'static, Result<v1::ExecResponse, Rejection>>, Rejection> {
        if start.argv.is_empty() || start.argv.iter().any(|word| word.contains(&0)) || start.term.contains('\0') {
            return Err(Rejection::Invalid(
                "the command has no program, or has a NUL byte in it; correct `argv`".into(),
            ));
        }
        let target = RelayTarget { app_id: start.app_id.clone(), index: Some(start.executor_index) };
        let executor = engine.locate(caller.clone(), target, None).await?;
        if executor.has_ended {
            return Err(Rejection::Unchangeable(executor.name.app_id, "entered", "that executor has ended".into()));
        }
        engine.note_entry(caller, executor.number, "ran a command beside it").await?;
        let request = |message| v1::ExecRequest { message: Some(message) };
        let calls = requests.chain(stream::iter([Ok(request(ExecMessage::CloseStdin(true)))])).map_ok(Call::Exec);
        let answers = self.join(engine, &executor, Call::Exec(request(ExecMessage::Start(start))), calls).await?;
        Ok(answers
            .try_filter_map(async |answer| Ok(if let Message::Exec(it) = answer { Some(it) } else { None }))
            .boxed())
    }

    /// Passes `first` to the worker, and then the client's further calls. The answers end early if the client's stream
    /// breaks.
    pub(super) async fn join(
        &self,
        engine: &Handle,
        executor: &Located,
        first: Call,
        further: impl Stream<Item = Result<Call, Status>> + Send + 'static,
    ) -> Result<Answers, Rejection> {
        let answers = self.ask_worker(engine, executor, first).await?;
        let calls = answers.stream.as_ref().expect("it has not been read").calls.clone();
        let pass_on = async move {
            let mut further = std::pin::pin!(further);
            while let Some(call) = further.try_next().await? {
                let _ = calls.send(Ok(RelayResponse { executor: None, call: Some(call) })).await;
            }
            std::future::pending::<Result<(), Status>>().await
        };
        Ok(answers.take_until(pass_on).boxed())
    }

    async fn ask_worker(&self, engine: &Handle, executor: &Located, call: Call) -> Result<WorkerAnswers, Rejection> {
        let (sender, dial_back) = oneshot::channel();
        let ticket = Ticket(self, uuid::Uuid::new_v4().to_string());
        self.waiting().insert(ticket.1.clone(), sender);
        let (worker, executor) = (executor.worker.clone(), executor.name.clone());
        let mut connection = engine.request_relay(worker.clone(), ticket.1.clone()).await?;
        let stream = tokio::select! {
            Ok(stream) = dial_back => stream,
            _ = tokio::time::timeout(DIAL_BACK_TIMEOUT, connection.changed()) => return Err(Rejection::WorkerAway(worker)),
        };
        // If the worker has gone again, its answers say so.
        let _ = stream.calls.try_send(Ok(RelayResponse { executor: Some(executor), call: Some(call) }));
        Ok(WorkerAnswers { worker, stream: Some(stream) })
    }

    /// Hands a worker's call to the client that waits for it. If none does, the call is dropped and so ends.
    pub(crate) fn answer(&self, ticket: &str, dial_back: DialBack) {
        if let Some(client) = self.waiting().remove(ticket) {
            let _ = client.send(dial_back);
        }
    }
}
