//! Serves clients' calls for an executor's output and input, which the master passes on.

mod exec;
mod files;
mod forward;
mod inspect;

use std::fs::File;
use std::io;

use allot_client::Connection;
use allot_proto::executor::v1::{Reply, call, reply};
use allot_proto::keep_last_lines;
use allot_proto::v1::relay_request::Message;
use allot_proto::v1::relay_response::Call;
use allot_proto::v1::worker_service_client::WorkerServiceClient;
use allot_proto::v1::{self, ExecutorName, RelayRequest, RelayResponse};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Streaming;

use super::supervisor;
use crate::disk::capped_log::LogCursor;
use crate::disk::executor_dir::{ABANDONED, ExecutorDir, INCOMPLETE, STDERR, STDOUT, TASK_LOG};
use crate::disk::private_copy::PrivateCopy;
use crate::disk::records;

const CHUNK_BYTES: u64 = 256 << 10;
const MOST_TAIL_BYTES: usize = 64 << 20;
/// Each is one read of a task's pipe.
const PIECES_AT_ONCE: usize = 32;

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
    async fn end(&self, result: io::Result<()>) {
        let _ = self.send(Message::End(result.err().map(|it| it.to_string()).unwrap_or_default())).await;
    }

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
    pub(crate) async fn serve(self, folder: ExecutorDir, news: Option<watch::Receiver<()>>) {
        let Self { executor, call, answers, mut master } = self;
        let result = match call {
            Some(Call::Exec(start)) => exec::serve(&folder, start, &mut master, &answers).await,
            Some(Call::Connect(port)) => forward::serve(port as u16, &mut master, &answers).await,
            call => tokio::select! {
                result = answer(call, &executor, &folder, news, &answers) => result,
                _ = master.message() => return,
            },
        };
        answers.end(result).await;
        // Leaving now would reset the stream under the answers that are still on their way.
        while let Ok(Some(_)) = master.message().await {}
    }
}

/// For the calls that are a single message.
async fn answer(
    call: Option<Call>,
    executor: &ExecutorName,
    folder: &ExecutorDir,
    news: Option<watch::Receiver<()>>,
    answers: &Answers,
) -> io::Result<()> {
    match call {
        Some(Call::ReadLogs(request)) => read_logs(folder, &request, news, answers).await,
        Some(Call::ReadTaskLogs(request)) => read_task_logs(folder, request, news, answers).await,
        Some(Call::ReadFiles(request)) => {
            let copy = PrivateCopy::of(folder.work_dir(), &executor.cluster_id, &request.app_id);
            files::serve(copy, request.path, answers).await
        }
        Some(Call::Inspect(request)) => {
            let folder = folder.clone();
            answers.send(Message::Inspected(spawn_blocking(move || inspect::answer(&folder, request)).await??)).await
        }
        Some(Call::WriteStdin(request)) => write_stdin(folder, request, answers).await,
        _ => Err(io::Error::other("this worker is too old for that call")),
    }
}

fn read_chunk(file: &File, offset: u64) -> io::Result<(Vec<u8>, u64)> {
    let chunk = records::read_bytes(file, offset, CHUNK_BYTES)?;
    let end = offset + chunk.len() as u64;
    Ok((chunk, end))
}

/// Waits for news. When that ends, the files are to be read to their end once more.
async fn may_have_more(logs: &[LogCursor], news: &mut Option<watch::Receiver<()>>) -> bool {
    for log in logs {
        log.rest();
    }
    let Some(mut receiver) = news.take() else { return false };
    *news = receiver.changed().await.is_ok().then_some(receiver);
    true
}

/// Reads the log to its present end, and keeps the last lines of what is asked for.
fn last_task_lines(
    log: &mut LogCursor,
    request: &v1::ReadTaskLogsRequest,
    lines: u32,
) -> io::Result<Vec<v1::TaskOutput>> {
    let mut tail = Vec::new();
    loop {
        let offset = log.offset;
        let (_, output) = log.next(records::read::<v1::TaskOutput>)?;
        tail.extend(output.into_iter().filter(|it| request.selects(it)));
        keep_last_lines(&mut tail, lines);
        if tail.iter().map(|output| output.data.len()).sum::<usize>() > MOST_TAIL_BYTES {
            return Err(io::Error::other("those lines take more than 64 MiB; ask for fewer, or for all of the output"));
        } else if log.offset == offset {
            return Ok(tail);
        }
    }
}

async fn read_task_logs(
    folder: &ExecutorDir,
    request: v1::ReadTaskLogsRequest,
    news: Option<watch::Receiver<()>>,
    answers: &Answers,
) -> io::Result<()> {
    let mut log = LogCursor::open(folder, TASK_LOG, request.offset)?;
    if let Some(lines) = request.tail_lines {
        let wanted = request.clone();
        let output;
        (output, log) = spawn_blocking(move || (last_task_lines(&mut log, &wanted, lines), log)).await?;
        for output in output?.chunks(PIECES_AT_ONCE).map(<[_]>::to_vec) {
            answers
                .send(Message::TaskLogs(v1::ReadTaskLogsResponse {
                    output,
                    next_offset: log.offset,
                    ..Default::default()
                }))
                .await?;
        }
    }
    let (mut news, mut has_skipped) = (news.filter(|_| request.follow), false);
    loop {
        let (offset, page);
        (offset, page, log) = spawn_blocking(|| (log.offset, log.next(records::read::<v1::TaskOutput>), log)).await?;
        let (skipped, mut output) = page?;
        has_skipped |= skipped > 0;
        output.retain(|it| request.selects(it));
        if !output.is_empty() || skipped > 0 {
            let page = v1::ReadTaskLogsResponse { output, next_offset: log.offset, skipped, ..Default::default() };
            answers.send(Message::TaskLogs(page)).await?;
        }
        if log.offset == offset && !may_have_more(std::slice::from_ref(&log), &mut news).await {
            break;
        }
    }
    if has_skipped || folder.open_output(INCOMPLETE).is_ok() {
        let last = v1::ReadTaskLogsResponse { next_offset: log.offset, incomplete: true, ..Default::default() };
        answers.send(Message::TaskLogs(last)).await?;
    }
    Ok(())
}

async fn read_logs(
    folder: &ExecutorDir,
    request: &v1::ReadLogsRequest,
    news: Option<watch::Receiver<()>>,
    answers: &Answers,
) -> io::Result<()> {
    let mut logs = [
        LogCursor::open(folder, STDOUT, request.stdout_offset)?,
        LogCursor::open(folder, STDERR, request.stderr_offset)?,
    ];
    if let Some(tail) = request.tail_bytes {
        logs.iter_mut().try_for_each(|log| log.keep_to_last(tail))?;
    }
    if let Some(lines) = request.tail_lines {
        let moved;
        (moved, logs) =
            spawn_blocking(move || (logs.iter_mut().try_for_each(|log| log.keep_to_last_lines(lines)), logs)).await?;
        moved?;
    }
    let is_tail = request.tail_bytes.is_some() || request.tail_lines.is_some();
    let mut offsets = logs.each_ref().map(|log| is_tail.then_some(log.offset));
    let (mut news, mut has_skipped) = (news.filter(|_| request.follow), false);
    loop {
        let (stdout, stderr);
        ([stdout, stderr], logs) = spawn_blocking(|| (logs.each_mut().map(|log| log.next(read_chunk)), logs)).await?;
        let ((stdout_skipped, stdout), (stderr_skipped, stderr)) = (stdout?, stderr?);
        let [stdout_offset, stderr_offset] = std::mem::take(&mut offsets);
        let chunk = v1::ReadLogsResponse {
            stdout,
            stderr,
            stdout_skipped,
            stderr_skipped,
            stdout_offset,
            stderr_offset,
            ..Default::default()
        };
        has_skipped |= stdout_skipped + stderr_skipped > 0;
        if chunk != v1::ReadLogsResponse::default() {
            answers.send(Message::Logs(chunk)).await?;
        } else if !may_have_more(&logs, &mut news).await {
            break;
        }
    }
    if has_skipped || folder.open_output(INCOMPLETE).is_ok() {
        answers.send(Message::Logs(v1::ReadLogsResponse { incomplete: true, ..Default::default() })).await?;
    }
    Ok(())
}

async fn write_stdin(folder: &ExecutorDir, request: v1::WriteStdinRequest, answers: &Answers) -> io::Result<()> {
    let reply = match supervisor::call(folder, call::Kind::WriteStdin(request)).await {
        Some(mut frames) => frames.receive::<Reply>().await.and_then(|reply| reply.kind),
        None => None,
    };
    let response = match reply {
        Some(reply::Kind::Stdin(response)) => response,
        Some(reply::Kind::Refusal(reason)) => return Err(io::Error::other(reason)),
        // The executor has ended, and its input with it.
        _ => v1::WriteStdinResponse { closed: true, ..Default::default() },
    };
    let abandoned = response.closed && folder.open_output(ABANDONED).is_ok();
    answers.send(Message::Stdin(v1::WriteStdinResponse { abandoned, ..response })).await
}
