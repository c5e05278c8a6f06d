//! What one executor's work has written, fetched from its worker.

use std::sync::Arc;
use std::time::Duration;

use allot_core::plain;
use allot_proto::v1;
use allot_proto::v1::relay_request::Message;
use allot_proto::v1::relay_response::Call;
use axum::Extension;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State as Shared};
use futures_util::TryStreamExt;
use maud::{Markup, html};
use serde::Deserialize;

use super::{Page, app_path, frame};
use crate::api::relay::Answers;
use crate::auth::caller::Caller;
use crate::engine::RelayTarget;
use crate::rejection::Rejection;
use crate::state::entry::Entry;
use crate::web::WebServer;

const BYTES_SHOWN: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
pub(crate) struct Wanted {
    executor: Option<u32>,
    stage: Option<u32>,
    task: Option<u32>,
    #[serde(default)]
    offset: u64,
}

/// `task` is a stage's position and a task's number.
pub(super) fn path(app_id: &str, executor: u32, task: Option<(usize, u32)>) -> String {
    let task = task.map(|(stage, task)| format!("&stage={stage}&task={task}")).unwrap_or_default();
    format!("{}/logs?executor={executor}{task}", app_path(app_id))
}

/// Takes out the sequences that set colours and move the cursor.
fn without_escapes(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let first = parts.next();
    first
        .into_iter()
        .chain(parts.map(|part| part.split_once(|c| ('@'..='~').contains(&c)).map_or("", |it| it.1)))
        .collect()
}

/// Roughly as a terminal would show it: of a line that was drawn again and again, the last.
pub(super) fn readable(bytes: &[u8]) -> String {
    let line = |line: &str| {
        let line = without_escapes(line);
        let last = line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or_default();
        let mut kept = String::new();
        for c in last.chars() {
            if c == '\x08' {
                kept.pop();
            } else {
                kept.push(c);
            }
        }
        kept.split('\t').map(plain).collect::<Vec<_>>().join("\t") + "\n"
    };
    String::from_utf8_lossy(bytes).lines().map(line).collect()
}

fn gap() -> Markup {
    html! { p.warning { "Part of the output is no longer kept, or could not be stored." } }
}

/// The ends of stdout and stderr.
async fn tails(mut answers: Answers) -> Result<Markup, Rejection> {
    let (mut stdout, mut stderr, mut is_incomplete) = (Vec::new(), Vec::new(), false);
    // A command that writes without pause has no end to come to.
    while stdout.len().max(stderr.len()) <= BYTES_SHOWN
        && let Some(Message::Logs(chunk)) = answers.try_next().await?
    {
        stdout.extend(chunk.stdout);
        stderr.extend(chunk.stderr);
        is_incomplete |= chunk.incomplete;
    }
    Ok(html! {
        @if is_incomplete { (gap()) }
        @for (name, bytes) in [("stdout", stdout), ("stderr", stderr)] {
            h2 { (name) @if bytes.len() >= BYTES_SHOWN { " " small { "its end; " code { "allot logs" } " has it all" } } }
            @if bytes.is_empty() { p.empty { "Nothing." } } @else { pre id=(name) { (readable(&bytes)) } }
        }
    })
}

/// A page of the tasks' output, in the order in which it was stored. `here` is its path without an offset.
async fn tasks(mut answers: Answers, here: &str) -> Result<Markup, Rejection> {
    let (mut output, mut bytes, mut next, mut is_incomplete) = (Vec::new(), 0, None, false);
    while next.is_none()
        && let Some(Message::TaskLogs(page)) = answers.try_next().await?
    {
        bytes += prost::Message::encoded_len(&page);
        (next, is_incomplete) = ((bytes > BYTES_SHOWN).then_some(page.next_offset), is_incomplete || page.incomplete);
        output.extend(page.output);
    }
    let attempt = |it: &v1::TaskOutput| (it.stage, it.task, it.failures);
    output.sort_by_key(attempt);
    Ok(html! {
        @if is_incomplete { (gap()) }
        @if output.is_empty() { p.empty { "Nothing." } }
        @for parts in output.chunk_by(|a, b| attempt(a) == attempt(b)) {
            h2 { "Task " (parts[0].task) @if parts[0].failures > 0 { " " small { "attempt " (u64::from(parts[0].failures) + 1) } } }
            pre { (readable(&parts.iter().flat_map(|it| it.data.iter().copied()).collect::<Vec<_>>())) }
        }
        @if let Some(next) = next { nav.pages { a #Next href={ (here) "&offset=" (next) } { "Next" } } }
    })
}

pub(crate) async fn logs(
    (Shared(server), Extension(caller)): (Shared<Arc<WebServer>>, Extension<Caller>),
    (Path(id), wanted): (Path<String>, Result<Query<Wanted>, QueryRejection>),
) -> Page {
    let advice = |_| Rejection::Invalid("executor, stage, task and offset must each be one whole number".into());
    let Query(Wanted { executor, stage, task, offset }) = wanted.map_err(advice)?;
    let who = caller.clone();
    let look = move |entry: Entry<'_>| {
        who.check_own(entry)?;
        let app = entry.app();
        Ok((app.id.to_string(), app.job().is_some(), app.executor_count().saturating_sub(1)))
    };
    let (id, is_job, latest) = server.engine.look_up(&id, look).await?;
    let executor = executor.unwrap_or(latest);
    let target = || RelayTarget { app_id: id.clone(), index: Some(executor) };
    let open = |call| server.relays.open(&server.engine, caller.clone(), target(), call);
    let output = async {
        if is_job {
            let request = v1::ReadTaskLogsRequest { stage, task, offset, ..Default::default() };
            let here = path(&id, executor, stage.map(|it| it as usize).zip(task));
            tasks(open(Call::ReadTaskLogs(request)).await?, &here).await
        } else {
            let request = v1::ReadLogsRequest { tail_bytes: Some(BYTES_SHOWN as u64), ..Default::default() };
            tails(open(Call::ReadLogs(request)).await?).await
        }
    };
    let silent = |_| Rejection::WorkerFailed("its worker has not sent the output in time; try `allot logs`".into());
    let content = html! {
        h1 { "Output of executor " (executor) " of " a href=(app_path(&id)) { (id) } }
        div #live { (tokio::time::timeout(PATIENCE, output).await.map_err(silent)??) }
    };
    Ok(frame(&format!("Output of {id}"), Some(&caller), content))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_loses_its_colours_and_its_overdrawn_lines_and_cannot_reorder_the_page() {
        let written = "\x1b[1;31mred\x1b[0m\tx\r\n 10%\r 99%\r\n\u{202e}a\x07\x1b[";
        assert_eq!(readable(written.as_bytes()), "red\tx\n 99%\n\\u{202e}a\\u{7}\n");
        assert_eq!(readable(b"ecx\x08\x1b[Kho tx\x08 \x08wo"), "echo two\n");
    }
}
