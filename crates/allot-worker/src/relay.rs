//! Serves clients' calls for an executor's output and input, which the master passes on.

use std::io::{self, SeekFrom};
use std::sync::Arc;

use allot_client::Connection;
use allot_proto::executor::v1::{Reply, call, reply};
use allot_proto::v1::relay_request::Message;
use allot_proto::v1::relay_response::Call;
use allot_proto::v1::worker_service_client::WorkerServiceClient;
use allot_proto::v1::{self, ExecutorName, RelayRequest, RelayResponse};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use crate::folder::{ABANDONED, Folder, INCOMPLETE, STDERR, STDOUT, TASK_LOG};
use crate::{records, supervisor};

const CHUNK_BYTES: u64 = 256 << 10;

/// One call, taken from the master.
pub(crate) struct Relayed {
    pub(crate) executor: ExecutorName,
    call: Option<Call>,
    answers: Answers,
    /// Ends when the client has gone.
    master: Streaming<RelayResponse>,
}

struct Answers(mpsc::Sender<RelayRequest>);

impl Answers {
    /// Waits while the client is slow to read. Only this call waits: the command writes to its file regardless.
    async fn send(&self, message: Message) -> io::Result<()> {
        self.0.send(RelayRequest { message: Some(message) }).await.map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// Fetches the call that the ticket stands for. If that fails, the master tells the client to try again.
pub(crate) async fn dial(connection: Connection, ticket: String) -> Option<Relayed> {
    let (answers, requests) = mpsc::channel(2);
    let answers = Answers(answers);
    answers.send(Message::Ticket(ticket)).await.ok()?;
    let mut stub = WorkerServiceClient::new(connection.channel().await.ok()?);
    let mut master = stub.relay(ReceiverStream::new(requests)).await.ok()?.into_inner();
    let RelayResponse { executor, call } = master.message().await.ok()??;
    Some(Relayed { executor: executor?, call, answers, master })
}

impl Relayed {
    pub(crate) async fn serve(self, folder: Folder, news: Option<watch::Receiver<()>>) {
        let Self { call, answers, mut master, .. } = self;
        let answer = async {
            let result = match call {
                Some(Call::ReadLogs(request)) => read_logs(&folder, &request, news, &answers).await,
                Some(Call::ReadTaskLogs(request)) => read_task_logs(&folder, request, news, &answers).await,
                Some(Call::WriteStdin(request)) => write_stdin(&folder, request, &answers).await,
                None => Err(io::Error::other("this worker is too old for that call")),
            };
            let _ = answers.send(Message::End(result.err().map(|it| it.to_string()).unwrap_or_default())).await;
            // Leaving now would reset the stream under the answers that are still on their way.
            std::future::pending().await
        };
        tokio::select! {
            () = answer => {}
            _ = master.message() => {}
        }
    }
}

async fn open(folder: &Folder, name: &str, offset: u64) -> io::Result<File> {
    let mut file = File::from_std(folder.open_output(name).map_err(|error| {
        io::Error::other(format!(
            "the worker cannot open the {name} of {}: {error}; it may have been deleted",
            folder.key
        ))
    })?);
    if offset > 0 {
        file.seek(SeekFrom::Start(offset)).await?;
    }
    Ok(file)
}

async fn next_chunk(file: &mut File) -> io::Result<Vec<u8>> {
    let mut chunk = Vec::with_capacity(CHUNK_BYTES as usize);
    file.take(CHUNK_BYTES).read_buf(&mut chunk).await?;
    Ok(chunk)
}

/// Waits for news. When that ends, the files are to be read to their end once more.
async fn may_have_more(news: &mut Option<watch::Receiver<()>>) -> bool {
    let Some(mut receiver) = news.take() else { return false };
    *news = receiver.changed().await.is_ok().then_some(receiver);
    true
}

async fn read_task_logs(
    folder: &Folder,
    request: v1::ReadTaskLogsRequest,
    news: Option<watch::Receiver<()>>,
    answers: &Answers,
) -> io::Result<()> {
    let file = Arc::new(open(folder, TASK_LOG, 0).await?.into_std().await);
    let (mut news, mut offset) = (news.filter(|_| request.follow), request.offset);
    loop {
        let file = Arc::clone(&file);
        let read = tokio::task::spawn_blocking(move || records::read::<v1::TaskOutput>(&file, offset));
        let (mut output, next_offset) = read.await??;
        output.retain(|it| {
            request.stage.is_none_or(|stage| stage == it.stage) && request.task.is_none_or(|task| task == it.task)
        });
        if !output.is_empty() {
            answers
                .send(Message::TaskLogs(v1::ReadTaskLogsResponse { output, next_offset, incomplete: false }))
                .await?;
        }
        if std::mem::replace(&mut offset, next_offset) == next_offset && !may_have_more(&mut news).await {
            break;
        }
    }
    if folder.open_output(INCOMPLETE).is_ok() {
        let last = v1::ReadTaskLogsResponse { output: Vec::new(), next_offset: offset, incomplete: true };
        answers.send(Message::TaskLogs(last)).await?;
    }
    Ok(())
}

async fn read_logs(
    folder: &Folder,
    request: &v1::ReadLogsRequest,
    news: Option<watch::Receiver<()>>,
    answers: &Answers,
) -> io::Result<()> {
    let mut stdout = open(folder, STDOUT, request.stdout_offset).await?;
    let mut stderr = open(folder, STDERR, request.stderr_offset).await?;
    if let Some(tail) = request.tail_bytes {
        for file in [&mut stdout, &mut stderr] {
            file.seek(SeekFrom::Start(file.metadata().await?.len().saturating_sub(tail))).await?;
        }
    }
    let mut news = news.filter(|_| request.follow);
    loop {
        let chunk = v1::ReadLogsResponse {
            stdout: next_chunk(&mut stdout).await?,
            stderr: next_chunk(&mut stderr).await?,
            incomplete: false,
        };
        if !chunk.stdout.is_empty() || !chunk.stderr.is_empty() {
            answers.send(Message::Logs(chunk)).await?;
            continue;
        }
        if !may_have_more(&mut news).await {
            break;
        }
    }
    if folder.open_output(INCOMPLETE).is_ok() {
        answers.send(Message::Logs(v1::ReadLogsResponse { incomplete: true, ..Default::default() })).await?;
    }
    Ok(())
}

async fn write_stdin(folder: &Folder, request: v1::WriteStdinRequest, answers: &Answers) -> io::Result<()> {
    let reply = match supervisor::call(folder, call::Kind::WriteStdin(request)).await {
        Some(mut frames) => frames.receive::<Reply>().await.and_then(|reply| reply.kind),
        None => None,
    };
    let closed = match reply {
        Some(reply::Kind::Stdin(response)) => response.closed,
        Some(reply::Kind::Refusal(reason)) => return Err(io::Error::other(reason)),
        // The executor has ended, and its input with it.
        _ => true,
    };
    let abandoned = closed && folder.open_output(ABANDONED).is_ok();
    answers.send(Message::Stdin(v1::WriteStdinResponse { closed, abandoned })).await
}
