//! One application: how it is going, and why it failed.

mod dependencies;
mod error_output;
mod executors;
mod job;
mod usage;

use allot_core::{Timestamp, plain};
use allot_proto::v1;
use allot_proto::words::{self, number};
use axum::Extension;
use axum::extract::{Path, State as Shared};
use maud::{Markup, html};

use self::dependencies::Dependencies;
use self::error_output::ErrorOutput;
use self::executors::Executors;
use self::job::Stages;
pub(crate) use self::usage::KeptSeries;
use self::usage::UsageSources;
use super::applications::reason;
use super::widgets::{app_path, badge, bar, changes, facts, name_of, rough_time, text, time};
use super::{Page, Section, actions, frame, queue};
use crate::auth::caller::Caller;
use crate::rejection::Rejection;
use crate::state::entry::Entry;
use crate::web::Context;
use crate::{clock, views};

const COMMAND_CHARS: usize = 10_000;

/// What the engine or the archive has said. The workers are asked afterwards.
struct Shown {
    app: v1::Application,
    is_own: bool,
    is_spark: bool,
    executors: Executors,
    stages: Option<Stages>,
    dependencies: Dependencies,
    error_output: ErrorOutput,
    usage: UsageSources,
}

/// Anything else could be a script.
fn web_address(url: &str) -> Option<&str> {
    Some(url).filter(|url| url.starts_with("http://") || url.starts_with("https://"))
}

fn progress(tasks: Option<v1::TaskCounts>) -> Markup {
    let v1::TaskCounts { total, finished, failed, running, retried, killed } = tasks.unwrap_or_default();
    let part = |count: u64| count as f64 / total.max(1) as f64;
    html! {
        (bar([("finished", part(finished)), ("failed", part(failed)), ("stopped", part(killed)), ("running", part(running))]))
        (finished) " of " (total) " finished"
        @for (count, word) in [(running, "running"), (failed, "failed"), (killed, "killed"), (retried, "retried")] {
            @if count > 0 { ", " (count) " " (word) }
        }
    }
}

fn ports(app: &v1::Application) -> Markup {
    html! {
        @for port in &app.ports { div { (plain(&words::ports(std::slice::from_ref(port)))) } }
        @if let Some(first) = app.ports.first() { small.detail { code { "allot forward " (app.id) " " (plain(&first.name)) } } }
        @else if app.exit.is_none() && !app.port_names.is_empty() { (plain(&app.port_names.join(", "))) ", once it runs" }
    }
}

impl Shown {
    fn read(caller: &Caller, entry: Entry<'_>) -> Result<Self, Rejection> {
        caller.check_visible(entry.app())?;
        let app = caller.screen(views::entry(entry));
        Ok(Self {
            is_own: caller.check_own(entry).is_ok(),
            is_spark: entry.submission().driven().is_some_and(|work| work.command.spark.is_some()),
            executors: Executors::read(entry.app()),
            stages: Stages::read(entry.app()),
            dependencies: Dependencies::read(entry),
            error_output: ErrorOutput::choose(caller, entry, &app),
            usage: UsageSources::read(entry),
            app,
        })
    }

    fn facts(&self, estimated_start: Option<Timestamp>) -> Markup {
        let (app, optional_time) = (&self.app, |unix_ms: Option<u64>| unix_ms.map(time).unwrap_or_default());
        let device_hours = app.usage.iter().flat_map(|usage| &usage.device_ms);
        let device_hours: Vec<_> =
            device_hours.map(|(name, ms)| format!("{} {name}", number(*ms as f64 / 3.6e6))).collect();
        let time_left = app.deadline_unix_ms.map(|deadline| rough_time(deadline.saturating_sub(clock::wall().0)));
        let each = if app.job.is_some() { " a task" } else { "" };
        facts([
            ("Id", text(&app.id)),
            ("User", text(&app.user)),
            ("Team", text(&app.team)),
            ("Request", text(words::request(app))),
            ("Preemptible", text(if app.preemptible { "yes" } else { "" })),
            ("Priority", html! { @if app.priority != 0 { (app.priority) } }),
            ("Submitted", time(app.submitted_unix_ms)),
            ("Estimated start", optional_time(estimated_start.map(|start| start.0))),
            ("Started", optional_time(app.started_unix_ms)),
            ("Ended", optional_time(app.ended_unix_ms)),
            ("Time", text(words::elapsed(app))),
            ("Time limit", html! { @if app.time_limit_ms > 0 { (rough_time(app.time_limit_ms)) (each) } }),
            ("Time left", text(time_left.unwrap_or_default())),
            ("Device-hours", text(device_hours.join(", "))),
            ("Ports", ports(app)),
            (
                "Health check",
                html! { @if let Some(ready) = app.ready.filter(|_| app.exit.is_none()) { @if ready { "passing" } @else { "not passing" } } },
            ),
            ("Directory", text(&app.directory)),
            ("Output", text(app.output.as_deref().map_or("", |file| if file == "none" { "discarded" } else { file }))),
            ("Terminal", html! { @if app.has_terminal && app.exit.is_none() { code { "allot attach " (app.id) } } }),
            ("Snapshot", text(app.snapshot.as_ref().map(words::snapshot).unwrap_or_default())),
            ("Image", text(&app.image)),
        ])
    }

    fn links(&self, history_server: Option<&str>) -> Markup {
        let (app, driven) = (&self.app, self.app.driven.as_ref());
        let stages = app.stages();
        let failed_stage =
            stages.iter().position(|it| it.state() == v1::StageState::Failed).filter(|_| stages.len() > 1);
        let history_server = history_server.and_then(web_address).filter(|_| self.is_spark && app.exit.is_some());
        html! {
            p #links .buttons {
                @if self.is_own && !app.executors.is_empty() { a.button href={ (app_path(&app.id)) "/logs" @if let Some(stage) = failed_stage { "?stage=" (stage) } } { "Output" } }
                @if let Some(url) = driven.and_then(|it| web_address(&it.ui_url)).filter(|_| app.exit.is_none()) {
                    a.button #spark-ui href=(url) rel="noopener noreferrer" { "Spark's UI" }
                }
                @if let Some(url) = history_server {
                    a.button #spark-history href={ (url.trim_end_matches('/')) "/history/" (app.id) } rel="noopener noreferrer" { "Spark's history" }
                }
                @if let Some(driver) = driven.map(|it| &it.driver_app_id).filter(|id| !id.is_empty()) {
                    a.button href=(app_path(driver)) { "Its driver" }
                }
                @if !app.job_app_id.is_empty() { a.button href=(app_path(&app.job_app_id)) { "The job that it is a stage of" } }
            }
        }
    }
}

pub(crate) async fn application((Shared(server), Extension(caller)): Context, Path(id): Path<String>) -> Page {
    let who = caller.clone();
    let shown = server.engine.look_up(&id, move |entry| Shown::read(&who, entry)).await?;
    let history_server = server.settings.borrow().as_ref().and_then(|settings| settings.history_server.clone());
    let (app, may_act) = (&shown.app, shown.is_own && server.has_actions());
    let (error_output, usage, dependencies) = tokio::join!(
        shown.error_output.render(&server, &caller),
        shown.usage.render(&server, app),
        shown.dependencies.render(&server, &caller),
    );
    let estimated_start = match app.state() {
        v1::ApplicationState::Waiting => queue::estimated_start(&server, &app.id).await?,
        _ => None,
    };
    let content = html! {
        div #live {
            div #title .title {
                h1 { (plain(name_of(&app.id, &app.name))) " " (badge(&words::state(app))) @if app.held { " " (badge("held")) } }
                @if may_act { (actions::application_buttons(app)) }
            }
            p #reason { (reason(app, true)) }
            @if app.job.is_some() { p #progress { (progress(app.tasks)) } }
            (shown.links(history_server.as_deref()))
            (error_output)
            section #facts .card {
                (shown.facts(estimated_start))
                @if !app.argv.is_empty() { pre #command { (plain(&words::shortened(&words::command_line(&app.argv), COMMAND_CHARS))) } }
            }
            (dependencies?)
            @if let Some(stages) = &shown.stages { (stages.render(app, shown.is_own)) }
            (usage)
            (shown.executors.render(app, shown.is_own))
            (changes(&app.changes))
        }
        @if may_act && app.exit.is_none() { (actions::application_dialogs(app)) }
    };
    Ok(frame(name_of(&app.id, &app.name), Some((Section::Applications, &caller)), content))
}
