//! What the tasks in one executor of a job have written, task by task and a page at a time.

use std::collections::BTreeMap;

use allot_core::plain;
use allot_proto::v1::LogWindow;
use allot_proto::words::task_name;
use maud::{Markup, html};

use super::{Viewer, task_path, task_picker};
use crate::rejection::Rejection;
use crate::state::entry::Entry;
use crate::web::output::{LogId, OpenLog, Reader, draw_whole};
use crate::web::pages::applications::reason;
use crate::web::pages::task_states::executors_of_stage;
use crate::web::pages::widgets::{app_path, time, worker_link};

const PAGE_BYTES: u32 = 32 << 10;
const EXECUTORS_SHOWN: usize = 20;

/// The executors to choose from, the latest first, and the stage's one task if it has no more.
fn candidates(entry: Entry<'_>, stage: Option<usize>) -> (Vec<u32>, Option<u32>) {
    let app = entry.app();
    let Some((stage, (job, _))) = stage.zip(app.job()) else {
        return ((app.first_index()..app.executor_count()).rev().collect(), None);
    };
    let tasks = &job.stages()[stage].tasks;
    (
        executors_of_stage(app, stage),
        tasks.iter().next().filter(|_| tasks.len() == 1 && job.stages()[stage].gang_size == 0),
    )
}

/// By stage, task and attempt.
fn draw(window: &LogWindow) -> Vec<((u32, u32, u32), Markup)> {
    let mut by_writer = BTreeMap::<_, Vec<u8>>::new();
    for piece in window.before.iter().chain(&window.after) {
        by_writer.entry(piece.writer()).or_default().extend(piece.data());
    }
    by_writer.into_iter().map(|(writer, bytes)| (writer, draw_whole(&bytes, ""))).collect()
}

impl Viewer<'_> {
    fn stage_name(&self, stage: usize) -> &str {
        self.app.job.iter().flat_map(|job| &job.stages).nth(stage).map_or("", |stage| &stage.name)
    }

    /// A link to the viewer of the attempt that wrote something.
    pub(super) fn writer_link(&self, (stage, task, attempt): (u32, u32, u32)) -> Markup {
        html! {
            a href={ (task_path(&self.app.id, stage as usize, task)) "&attempt=" (attempt) } {
                (plain(&task_name(self.stage_name(stage as usize), task))) @if attempt > 1 { ", attempt " (attempt) }
            }
        }
    }

    async fn page_of_tasks(&self, id: LogId) -> Result<Markup, Rejection> {
        let log = OpenLog::find(self.server, self.caller, &self.app.id, id).await?;
        let reader = Reader { server: self.server, log: &log, marked: "" };
        let (window, excerpt) = match self.asked.number("offset")? {
            Some(offset) => reader.window(Some(offset), 0, PAGE_BYTES).await?,
            None => reader.window(self.asked.number("before")?, PAGE_BYTES, 0).await?,
        };
        let here = format!("{}/logs?{}", app_path(&self.app.id), id.query());
        let pages = html! {
            nav.pages aria-label="Pages" {
                @if window.start > window.kept_from {
                    a.button href={ (here) "&offset=0" } { "Beginning" }
                    a.button href={ (here) "&before=" (window.start) } { "Earlier" }
                }
                @if window.end < window.length { a.button href={ (here) "&offset=" (window.end) } { "Later" } }
                @if window.end < window.length || !log.has_ended { a.button href=(here) { "End" } }
                (self.download_button(id))
            }
        };
        let drawn = self.server.draw(move || draw(&window)).await?;
        Ok(html! {
            (Self::remarks(&excerpt))
            @if !log.has_ended { p.empty { "This was read at " (time(crate::clock::wall().0)) ". Open a task to follow its output." } }
            (pages)
            div #tasks {
                @if drawn.is_empty() { p.empty { "Nothing." } }
                @for (writer, rows) in drawn { h2 { (self.writer_link(writer)) } pre.terminal { (rows) } }
            }
        })
    }

    pub(super) async fn of_executor(&self, stage: Option<usize>) -> Result<Markup, Rejection> {
        let (app, wanted) = (self.app, self.asked.number::<u32>("executor")?);
        let (executors, only_task) =
            self.server.engine.look_up(&app.id, move |entry| Ok(candidates(entry, stage))).await?;
        if let (Some(stage), Some(task)) = (stage, only_task)
            && wanted.is_none()
        {
            return self.of_task(stage, task).await;
        }
        let stage_name = stage.map(|stage| self.stage_name(stage)).filter(|name| !name.is_empty());
        let Some(executor) = wanted.or(executors.first().copied()) else {
            let whose = html! { @if let Some(name) = stage_name { "stage " (plain(name)) } };
            return Ok(self.heading(whose, None, html! { p #state { "It has no output: " (reason(app, false)) } }));
        };
        let id = LogId { executor, stage: stage.map(|stage| stage as u32), ..Default::default() };
        let whose = html! {
            @if let Some(name) = stage_name { "stage " (plain(name)) ", " }
            "the tasks of executor " (executor)
            @if let Some(found) = app.executors.iter().find(|it| it.index == executor) { " on " (worker_link(&found.worker_id)) }
        };
        let others = html! {
            @if executors.len() > 1 {
                nav.tabs aria-label="Executors" {
                    @for other in executors.iter().take(EXECUTORS_SHOWN).rev() {
                        a data-key=(other) href={ (app_path(&app.id)) "/logs?" (LogId { executor: *other, ..id }.query()) }
                            aria-current=[(*other == executor).then_some("true")] { "executor " (other) }
                    }
                }
            }
        };
        let heading = self.heading(whose, Some(id.query()), others);
        if self.is_refresh() {
            return Ok(heading);
        }
        let picker = task_picker(app, stage, None);
        let output = app
            .job
            .iter()
            .flat_map(|job| &job.stages)
            .nth(stage.unwrap_or(usize::MAX))
            .and_then(|it| it.output.as_ref());
        Ok(html! {
            (heading)
            @if let Some(output) = output { (picker) (self.elsewhere(output, None)) }
            @else if self.search_text()?.is_empty() { (self.toolbar(&[id], picker)) (self.page_of_tasks(id).await?) }
            @else { (self.panes(&[id], picker).await?) }
        })
    }
}
