//! A whole log as a file, passed on from its worker as it is read.

use allot_proto::v1;
use allot_proto::v1::relay_request::Message;
use allot_proto::v1::relay_response::Call;
use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, Query, State as Shared};
use axum::http::{Uri, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{LogId, OpenLog, Stream};
use crate::auth::sessions::Session;
use crate::clock;
use crate::engine::RelayTarget;
use crate::rejection::Rejection;
use crate::web::Context;
use crate::web::refusal::InPlainText;

fn file_name(app_id: &str, id: LogId, is_partial: bool) -> String {
    let ending = if is_partial { "-partial.log" } else { ".log" };
    let part = |name: &str, number: Option<u32>| number.map(|number| format!("-{name}{number}")).unwrap_or_default();
    match (id.stream, id.task) {
        (None, Some(_)) => {
            format!(
                "{app_id}{}{}{}{ending}",
                part("stage", id.stage),
                part("task", id.task),
                part("attempt", id.attempt)
            )
        }
        (stream, _) => format!("{app_id}-executor{}-{}{ending}", id.executor, stream.map_or("tasks", Stream::name)),
    }
}

fn call(id: LogId) -> Call {
    let LogId { stage, task, attempt, .. } = id;
    // The other stream is read from beyond its end.
    let offset = |stream| if id.stream == Some(stream) { 0 } else { u64::MAX };
    let (stdout_offset, stderr_offset) = (offset(Stream::Stdout), offset(Stream::Stderr));
    match id.stream {
        Some(_) => Call::ReadLogs(v1::ReadLogsRequest { stdout_offset, stderr_offset, ..Default::default() }),
        None => Call::ReadTaskLogs(v1::ReadTaskLogsRequest { stage, task, attempt, ..Default::default() }),
    }
}

/// Whether some output before it, or in it, is no longer kept.
fn has_gap(answer: &Message) -> bool {
    match answer {
        Message::Logs(chunk) => chunk.stdout_skipped + chunk.stderr_skipped > 0,
        Message::TaskLogs(page) => page.skipped > 0 || (page.from_history && page.incomplete),
        _ => false,
    }
}

fn bytes_of(answer: Message) -> Vec<u8> {
    match answer {
        Message::Logs(chunk) => [chunk.stdout, chunk.stderr].concat(),
        Message::TaskLogs(page) => page.output.into_iter().map(|output| output.data).collect::<Vec<_>>().concat(),
        _ => Vec::new(),
    }
}

/// A failure on the way breaks the connection, so that the browser does not take a part for the whole.
pub(in crate::web) async fn download(
    (Shared(server), Extension(caller)): Context,
    (Path(app), Query(id)): (Path<String>, Query<LogId>),
) -> Result<Response, Rejection> {
    let app_id = OpenLog::find(&server, &caller, &app, id).await?.executor.name.app_id;

    let target = RelayTarget { app_id: app_id.clone(), index: Some(id.executor) };
    let mut answers = server.relays.open(&server.engine, caller.clone(), target, call(id)).await?;
    let first = answers.try_next().await?;
    let disposition =
        format!("attachment; filename=\"{}\"", file_name(&app_id, id, first.as_ref().is_some_and(has_gap)));
    let unbroken = move |answer: Result<Message, Rejection>| match caller.check_validity().and(answer)? {
        answer if has_gap(&answer) => Err(Rejection::WorkerFailed("a part of the log is no longer kept".into())),
        answer => Ok(answer),
    };
    let bytes = stream::iter(first.map(Ok)).chain(answers.map(unbroken)).map_ok(bytes_of);
    let headers =
        [(header::CONTENT_TYPE, "application/octet-stream".into()), (header::CONTENT_DISPOSITION, disposition)];
    Ok((headers, Body::from_stream(bytes)).into_response())
}

/// The same address, in a form that a browser can open without the header of its session.
pub(in crate::web) async fn download_link(
    (Shared(server), Extension(caller)): Context,
    uri: Uri,
) -> Result<String, InPlainText> {
    let path = uri.path_and_query().map_or("", |path| path.as_str());
    let Some(keyring) = &server.authoriser.keyring else { return Ok(path.into()) };
    let pass = Session::Download(path).issue(keyring, &caller, clock::wall()).ok_or(Rejection::OnlyADriver)?;
    Ok(format!("{path}&pass={pass}"))
}
