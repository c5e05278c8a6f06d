//! The log viewer: what a command, a rank, a Spark executor or a task has written.
//!
//! Only its heading is in `#live`. The script follows each pane by itself.

mod choice;
mod of_executor;
mod of_process;
mod of_task;
mod pane;

use allot_core::plain;
use allot_proto::v1;
use allot_proto::words;
use axum::Extension;
use axum::extract::{Path, Query, State as Shared};
use maud::{Markup, html};

pub(super) use self::choice::{cause, ending, has_failed, member_to_show, stage_position};
use super::listing::Asked;
use super::widgets::{app_path, badge, name_of};
use super::{Page, Section, frame};
use crate::auth::caller::Caller;
use crate::rejection::Rejection;
use crate::state::entry::Entry;
use crate::views;
use crate::web::{Context, WebServer};

pub(super) fn executor_path(app_id: &str, executor: u32) -> String {
    format!("{}/logs?executor={executor}", app_path(app_id))
}

pub(super) fn task_path(app_id: &str, stage: usize, task: u32) -> String {
    format!("{}/logs?stage={stage}&task={task}", app_path(app_id))
}

/// A form that leads to any task of a job.
pub(super) fn task_picker(app: &v1::Application, stage: Option<usize>, task: Option<u32>) -> Markup {
    let stages = app.stages();
    html! {
        form.search.picker action={ (app_path(&app.id)) "/logs" } autocomplete="off" {
            @if stages.len() > 1 {
                select name="stage" aria-label="Stage" {
                    @for (position, it) in stages.iter().enumerate() { option value=(position) selected[Some(position) == stage] { (plain(&it.name)) } }
                }
            }
            label { "Task " input type="number" name="task" min="0" value=[task]; }
            button { "Open" }
        }
    }
}

/// One request for the page.
struct Viewer<'a> {
    server: &'a WebServer,
    caller: &'a Caller,
    asked: &'a Asked,
    app: &'a v1::Application,
}

impl Viewer<'_> {
    /// Whether the script wants only the heading, to bring that up to date.
    fn is_refresh(&self) -> bool {
        self.asked.get("part") == "heading"
    }

    /// `pinned` is the query that keeps a refresh to what is shown. Without one, the script reloads the page as soon as
    /// there is something to show.
    fn heading(&self, whose: Markup, pinned: Option<String>, details: Markup) -> Markup {
        let app = self.app;
        let source = pinned.map(|query| format!("{}/logs?{query}&part=heading", app_path(&app.id)));
        html! {
            div #live .log-heading data-source=[source] {
                h1 { a href=(app_path(&app.id)) { (plain(name_of(&app.id, &app.name))) } " " (badge(&words::state(app))) " " span #whose { (whose) } }
                (details)
            }
        }
    }

    /// Says where the output goes if Allot does not keep it. `output` is as in the application's view.
    fn elsewhere(&self, output: &str, worker: Option<&str>) -> Markup {
        html! {
            p #elsewhere .card {
                @if output == "none" { "It was submitted with " code { "--output none" } ", so its output is discarded." }
                @else {
                    "Its output goes to the file " code { (plain(output)) }
                    @if !output.starts_with('/') && !self.app.directory.is_empty() { " in " code { (plain(&self.app.directory)) } }
                    @if let Some(worker) = worker { " on " (plain(worker)) }
                    ", and Allot keeps no copy."
                    @if self.app.snapshot.is_some() { " " code { "allot cp" } " fetches a file from the copy of a snapshot." }
                }
            }
        }
    }

    async fn of_job(&self, job: &v1::JobStatus) -> Result<Markup, Rejection> {
        let (stage, task) = (stage_position(self.app, self.asked.get("stage"))?, self.asked.number("task")?);
        let stage = stage.or((job.stages.len() == 1).then_some(0));
        match (stage, task) {
            (Some(stage), Some(task)) => self.of_task(stage, task).await,
            (None, Some(_)) => {
                Err(Rejection::Invalid(format!("{} has several stages; add `stage` to the address", self.app.id)))
            }
            (_, None) => self.of_executor(stage).await,
        }
    }
}

async fn read_own(server: &WebServer, caller: &Caller, id: &str) -> Result<v1::Application, Rejection> {
    let caller = caller.clone();
    server.engine.look_up(id, move |entry: Entry<'_>| caller.check_own(entry).map(|()| views::entry(entry))).await
}

/// The application that runs the stage which is asked for, if that is a gang.
fn gang_of_stage(app: &v1::Application, asked: &Asked) -> Result<Option<String>, Rejection> {
    let Some(job) = &app.job else { return Ok(None) };
    let stage = stage_position(app, asked.get("stage"))?.or((job.stages.len() == 1).then_some(0));
    Ok(stage.map(|stage| job.stages[stage].gang_app_id.clone()).filter(|id| !id.is_empty()))
}

pub(crate) async fn logs(
    (Shared(server), Extension(caller)): Context,
    (Path(id), Query(mut asked)): (Path<String>, Query<Asked>),
) -> Page {
    let mut app = read_own(&server, &caller, &id).await?;
    if let Some(gang) = gang_of_stage(&app, &asked)? {
        (app, asked) = (read_own(&server, &caller, &gang).await?, asked.without("stage"));
    }
    let viewer = Viewer { server: &server, caller: &caller, asked: &asked, app: &app };
    let content = match &app.job {
        Some(job) => viewer.of_job(job).await?,
        None => viewer.of_process().await?,
    };
    Ok(frame(&format!("Output of {}", name_of(&app.id, &app.name)), Some((Section::Applications, &caller)), content))
}
