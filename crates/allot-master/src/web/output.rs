//! Reading an executor's output for the pages: a part at a time, and as a terminal would show it.
//!
//! The master keeps nothing for a reader. One who follows a log sends back the state of the terminal with each request.

mod attempts;
mod download;
mod excerpt;
mod styles;
mod terminal;

use allot_proto::v1::inspect_request::Question;
use allot_proto::v1::{InspectResponse, LogName, LogSelection};
use axum::extract::{Path, Query, State as Shared};
use axum::{Extension, Form, Json};
use serde::Deserialize;

pub(super) use self::attempts::{Attempts, FoundAttempt};
pub(super) use self::download::{download, download_link};
pub(super) use self::excerpt::{Excerpt, Reader};
pub(super) use self::styles::colour_styles;
pub(super) use self::terminal::draw_whole;
use super::refusal::InPlainText;
use super::{Context, WebServer};
use crate::auth::caller::Caller;
use crate::engine::Located;
use crate::rejection::Rejection;
use crate::state::entry::Entry;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

/// One log of one executor: a stream of a command, or else what tasks of a job wrote to both.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
pub(super) struct LogId {
    pub(super) executor: u32,
    pub(super) stream: Option<Stream>,
    pub(super) stage: Option<u32>,
    pub(super) task: Option<u32>,
    pub(super) attempt: Option<u32>,
}

impl LogId {
    pub(super) fn query(&self) -> String {
        let numbers = [("stage", self.stage), ("task", self.task), ("attempt", self.attempt)];
        let numbers = numbers.into_iter().filter_map(|(name, value)| Some(format!("&{name}={}", value?)));
        let stream = self.stream.map(|stream| format!("&stream={}", stream.name()));
        [format!("executor={}", self.executor)].into_iter().chain(numbers).chain(stream).collect()
    }

    fn selection(&self) -> LogSelection {
        let name = match self.stream {
            Some(Stream::Stdout) => LogName::Stdout,
            Some(Stream::Stderr) => LogName::Stderr,
            None => LogName::Tasks,
        };
        LogSelection { name: name.into(), stage: self.stage, task: self.task, attempt: self.attempt }
    }
}

/// A log that the caller may read.
#[derive(Clone)]
pub(super) struct OpenLog {
    pub(super) id: LogId,
    executor: Located,
    /// Whether nothing more will be written to it.
    pub(super) has_ended: bool,
}

impl OpenLog {
    pub(super) fn new(caller: &Caller, entry: Entry<'_>, id: LogId) -> Result<Self, Rejection> {
        caller.check_own(entry)?;
        let app = entry.app();
        let executor = Located::of(entry, id.executor).ok_or_else(|| Rejection::NoSuchExecutor(app.id.to_string()))?;
        if app.job().is_some() == id.stream.is_some() {
            return Err(Rejection::Invalid("give `stream` for a command, and leave it out for a job".into()));
        }
        let is_assigned = |task| {
            let assignment = app.job().and_then(|(_, progress)| progress.assignments.get(&id.executor));
            let mut attempts = assignment
                .filter(|it| id.stage.is_none_or(|stage| stage as usize == it.stage))
                .into_iter()
                .flat_map(|it| &it.tasks);
            attempts.any(|(attempt, tasks)| tasks.contains(task) && id.attempt.is_none_or(|it| it == attempt.number()))
        };
        Ok(Self { id, has_ended: executor.has_ended || id.task.is_some_and(|task| !is_assigned(task)), executor })
    }

    pub(super) async fn find(server: &WebServer, caller: &Caller, app: &str, id: LogId) -> Result<Self, Rejection> {
        let caller = caller.clone();
        server.engine.look_up(app, move |entry| Self::new(&caller, entry, id)).await
    }
}

impl WebServer {
    pub(super) async fn inspect(&self, executor: &Located, question: Question) -> Result<InspectResponse, Rejection> {
        self.relays.inspect(&self.engine, executor, question).await
    }
}

/// With none of the three places, the end of the log is wanted.
#[derive(Deserialize)]
pub(super) struct More {
    /// The lines that come before a part that the reader has.
    before: Option<u64>,
    /// What follows such a part, drawn on the terminal that `state` describes.
    from: Option<u64>,
    #[serde(default)]
    state: String,
    /// The last lines up to this place, to go on from.
    until: Option<u64>,
    /// A text to mark.
    #[serde(default)]
    q: String,
}

pub(super) async fn read_more(
    (Shared(server), Extension(caller)): Context,
    (Path(app), Query(id)): (Path<String>, Query<LogId>),
    Form(more): Form<More>,
) -> Result<Json<Excerpt>, InPlainText> {
    let log = OpenLog::find(&server, &caller, &app, id).await?;
    let reader = Reader { server: &server, log: &log, marked: &more.q };
    let state =
        hex::decode(&more.state).map_err(|_| Rejection::Invalid("`state` is not one that was given out".into()))?;
    Ok(Json(match (more.before, more.from) {
        (Some(offset), _) => reader.before(offset).await?,
        (None, Some(offset)) => reader.from(offset, state).await?,
        (None, None) => reader.until(more.until).await?,
    }))
}
