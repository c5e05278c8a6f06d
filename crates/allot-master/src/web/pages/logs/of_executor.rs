//! What the tasks of a job have written: executor by executor, task by task and a page at a time.

use std::collections::BTreeMap;

use allot_core::plain;
use allot_proto::v1::LogWindow;
use allot_proto::words::task_name;
use futures_util::future::join_all;
use maud::{Markup, html};

use super::{Viewer, task_path, task_picker};
use crate::rejection::Rejection;
use crate::state::entry::Entry;
use crate::web::output::{LogId, OpenLog, Reader, draw_whole};
use crate::web::pages::applications::reason;
use crate::web::pages::task_states::executors_of_stage;
use crate::web::pages::widgets::{app_path, time, worker_link};

const PAGE_BYTES: u32 = 32 << 10;
/// How many executors one page shows or searches.
const EXECUTORS_SHOWN: usize = 16;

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
        self.app.stages().get(stage).map_or("", |stage| &stage.name)
    }

    /// A link to the viewer of the attempt that wrote something.
    pub(super) fn writer_link(&self, (stage, task, attempt): (u32, u32, u32)) -> Markup {
        html! {
            a href={ (task_path(&self.app.id, stage as usize, task)) "&attempt=" (attempt) } {
                (plain(&task_name(self.stage_name(stage as usize), task))) @if attempt > 1 { ", attempt " (attempt) }
            }
        }
    }

    async fn page_of_tasks(&self, log: &OpenLog) -> Result<Markup, Rejection> {
        let (id, reader) = (log.id, Reader { server: self.server, log, marked: "" });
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
            (pages)
            div.tasks {
                @if drawn.is_empty() { p.empty { "Nothing." } }
                @for (writer, rows) in drawn { h2 { (self.writer_link(writer)) } pre.terminal { (rows) } }
            }
        })
    }

    fn executor_name(&self, index: u32) -> Markup {
        let found = self.app.executors.iter().find(|it| it.index == index);
        html! { "executor " (index) @if let Some(found) = found { " on " (worker_link(&found.worker_id)) } }
    }

    async fn tasks_or_matches(&self, id: LogId) -> Result<Markup, Rejection> {
        let log = OpenLog::find(self.server, self.caller, &self.app.id, id).await?;
        if self.search_text()?.is_empty() { self.page_of_tasks(&log).await } else { self.matches(&log).await }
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
        if wanted.is_none() && executors.is_empty() {
            let whose = html! { @if let Some(name) = stage_name { "stage " (plain(name)) } };
            return Ok(self.heading(whose, None, html! { p #state { "It has no output: " (reason(app, false)) } }));
        }
        let log = |executor| LogId { executor, stage: stage.map(|stage| stage as u32), ..Default::default() };
        let of_all = stage.map(|stage| format!("stage={stage}")).unwrap_or_default();
        let whose = html! {
            @if let Some(name) = stage_name { "stage " (plain(name)) ", " }
            @match wanted { Some(executor) => { "the tasks of " (self.executor_name(executor)) } None => "all tasks" }
        };
        let heading = self.heading(whose, Some(wanted.map_or(of_all.clone(), |it| log(it).query())), html! {});
        if self.is_refresh() {
            return Ok(heading);
        }
        let picker = task_picker(app, stage, None);
        if let Some(output) = stage.and_then(|stage| app.stages()[stage].output.as_ref()) {
            return Ok(html! { (heading) (picker) (self.elsewhere(output, None)) });
        }
        self.search_text()?;
        let sections = self.sections(&executors, wanted, log).await?;
        Ok(html! { (heading) (self.toolbar(&wanted.map_or(of_all, |it| log(it).query()), picker)) (sections) })
    }

    /// The output of the executor that is wanted, or else of one page of `executors`.
    async fn sections(
        &self,
        executors: &[u32],
        wanted: Option<u32>,
        log: impl Fn(u32) -> LogId,
    ) -> Result<Markup, Rejection> {
        let below = self.asked.number("below")?.unwrap_or(u32::MAX);
        let mut shown =
            wanted.map_or_else(|| executors.iter().copied().filter(|it| *it < below).collect(), |it| vec![it]);
        let earlier = shown.split_off(shown.len().min(EXECUTORS_SHOWN));
        shown.reverse();
        let sections = join_all(shown.iter().map(|executor| self.tasks_or_matches(log(*executor)))).await;
        let sections = match wanted {
            Some(_) => sections.into_iter().map(|section| section.map(Ok)).collect::<Result<_, _>>()?,
            None => sections,
        };
        Ok(html! {
            @if self.app.exit.is_none() { p.empty { "This was read at " (time(crate::clock::wall().0)) ". Open a task to follow its output." } }
            @if !earlier.is_empty() {
                p.warning { "These are " (shown.len()) " of its " (executors.len()) " executors. " a href=(self.asked.with("below", &shown[0].to_string())) { "Earlier executors" } }
            }
            div #tasks {
                @for (executor, section) in shown.iter().zip(sections) {
                    section {
                        @if executors.len() > 1 && wanted.is_none() { p.remark { "The tasks of " (self.executor_name(*executor)) } }
                        @match section { Ok(section) => (section), Err(problem) => p.warning { (plain(&problem.to_string())) } }
                    }
                }
            }
        })
    }
}
