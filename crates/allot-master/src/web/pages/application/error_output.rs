//! The end of the output that is most likely to say why an application failed, or how it is going.

use std::time::Duration;

use allot_core::plain;
use allot_proto::v1;
use maud::{Markup, html};

use crate::auth::caller::Caller;
use crate::rejection::Rejection;
use crate::state::entry::Entry;
use crate::views;
use crate::web::WebServer;
use crate::web::output::{LogId, OpenLog, Reader, Stream};
use crate::web::pages::logs::{self, has_failed, member_to_show};
use crate::web::pages::widgets::app_path;

const ROWS: usize = 20;
/// A worker that does not answer must not hold up the rest of the page for long.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) enum ErrorOutput {
    /// The failed tasks of a job have their own.
    Nothing,
    /// The latest attempt, and before it the last that failed, if that is another.
    Own { failed: Option<Source>, latest: Source },
    /// That of its driver, or of the gang of its failed stage.
    OfAnother { app_id: String, role: String },
}

pub(super) struct Source {
    app_id: String,
    /// Its stderr and its stdout.
    logs: Vec<OpenLog>,
    /// Such as `rank 2, attempt 3`, or nothing.
    whose: String,
}

impl Source {
    fn choose(caller: &Caller, entry: Entry<'_>, app: &v1::Application, must_have_failed: bool) -> Option<Self> {
        let (executor, whose) = if app.driven.is_some() {
            let failed = app.executors.iter().rfind(|executor| has_failed(executor))?;
            (failed, format!("executor {}", failed.index))
        } else {
            let members = |attempt: &v1::Attempt| member_to_show(app, attempt).map(|member| (member, attempt.number));
            let has_started = |(member, _): &(&v1::Executor, u32)| {
                !allot_client::never_started(member)
                    && member.state() != v1::ExecutorState::Launching
                    && (has_failed(member) || !must_have_failed)
            };
            let (member, number) = app.attempts.iter().rev().filter_map(members).find(has_started)?;
            let rank = member.index.checked_rem(app.gang_size).map(|rank| format!("rank {rank}"));
            let parts: Vec<_> =
                rank.into_iter().chain((app.attempts.len() > 1).then(|| format!("attempt {number}"))).collect();
            (member, parts.join(", "))
        };
        let open = |stream| {
            OpenLog::new(caller, entry, LogId { executor: executor.index, stream: Some(stream), ..Default::default() })
        };
        let logs = [Stream::Stderr, Stream::Stdout].into_iter().map(open).collect::<Result<_, _>>().ok()?;
        Some(Self { app_id: app.id.clone(), logs, whose })
    }

    /// Some programs write nothing to stderr, and a terminal has only stdout.
    async fn first_with_output(&self, server: &WebServer) -> Result<Option<(&OpenLog, Markup)>, Rejection> {
        for log in &self.logs {
            if let Some(rows) = (Reader { server, log, marked: "" }).tail(ROWS).await? {
                return Ok(Some((log, rows)));
            }
        }
        Ok(None)
    }

    async fn render(&self, server: &WebServer, element: &str, role: &str) -> Markup {
        let silent = |_| Rejection::WorkerFailed("its worker does not answer".into());
        let tail =
            tokio::time::timeout(PATIENCE, self.first_with_output(server)).await.map_err(silent).and_then(|tail| tail);
        let whose: Vec<_> = [role, &self.whose].into_iter().filter(|part| !part.is_empty()).collect();
        html! {
            @match tail {
                Ok(None) => {}
                Ok(Some((log, rows))) => section id=(element) {
                    h2 {
                        "The end of " a href=(logs::executor_path(&self.app_id, log.id.executor)) { (log.id.stream.map_or("", Stream::name)) }
                        @if !whose.is_empty() { " " small { (plain(&whose.join(", "))) } }
                    }
                    pre.terminal { (rows) }
                },
                Err(failure) => p.empty id=(element) {
                    "Its " a href={ (app_path(&self.app_id)) "/logs" } { "output" } " cannot be read: " (plain(&failure.to_string())) "."
                },
            }
        }
    }
}

impl ErrorOutput {
    pub(super) fn choose(caller: &Caller, entry: Entry<'_>, app: &v1::Application) -> Self {
        let mut stages = app.stages().iter().filter(|stage| !stage.gang_app_id.is_empty());
        let gang = stages.find(|stage| matches!(stage.state(), v1::StageState::Failed | v1::StageState::Running));
        let driver = app.driven.as_ref().map(|driven| &driven.driver_app_id).filter(|id| !id.is_empty());
        match (Source::choose(caller, entry, app, false), gang, driver) {
            (Some(latest), ..) => {
                let is_another = |failed: &Source| failed.logs[0].id.executor != latest.logs[0].id.executor;
                let failed =
                    app.exit.is_none().then(|| Source::choose(caller, entry, app, true)).flatten().filter(is_another);
                Self::Own { failed, latest }
            }
            (_, Some(stage), _) => {
                Self::OfAnother { app_id: stage.gang_app_id.clone(), role: format!("stage {}", stage.name) }
            }
            (.., Some(driver)) => Self::OfAnother { app_id: driver.clone(), role: "its driver".into() },
            _ => Self::Nothing,
        }
    }

    pub(super) async fn render(&self, server: &WebServer, caller: &Caller) -> Markup {
        match self {
            Self::Nothing => html! {},
            Self::Own { failed: None, latest } => latest.render(server, "tail", "").await,
            Self::Own { failed: Some(failed), latest } => {
                let (failed, latest) = tokio::join!(
                    failed.render(server, "failed-tail", "the last failure"),
                    latest.render(server, "tail", "")
                );
                html! { (failed) (latest) }
            }
            Self::OfAnother { app_id, role } => {
                let caller = caller.clone();
                let read = move |entry: Entry<'_>| Ok(Source::choose(&caller, entry, &views::entry(entry), false));
                match server.engine.look_up(app_id, read).await {
                    Ok(Some(source)) => source.render(server, "tail", role).await,
                    _ => html! {},
                }
            }
        }
    }
}
