//! The tasks of one stage, in order and a page at a time.

use std::ops::RangeInclusive;
use std::time::Duration;

use allot_core::{TaskSet, plain};
use allot_proto::v1;
use axum::Extension;
use axum::extract::{Path, Query, State as Shared};
use maud::{Markup, html};

use super::listing::Asked;
use super::logs::{self, ending, stage_position};
use super::task_states::{TaskState, TaskStates, executors_of_stage};
use super::widgets::{app_path, badge, holdings, name_of, table, text, worker_link};
use super::{Page, Section, frame};
use crate::engine::Located;
use crate::rejection::Rejection;
use crate::state::entry::Entry;
use crate::views;
use crate::web::Context;
use crate::web::output::Attempts;

const PER_PAGE: usize = 100;
const CELLS: u64 = 1000;
const PATIENCE: Duration = Duration::from_secs(2);

struct Shown {
    app: v1::Application,
    stage: usize,
    states: TaskStates,
    /// Empty unless the caller may read the output.
    executors: Vec<Located>,
    may_read_output: bool,
}

/// `count` of the tasks, after the first `skipped`.
fn page_of(tasks: &TaskSet, skipped: usize, count: usize) -> TaskSet {
    let start = tasks.slice(0, skipped as u64).iter().next_back().map_or(0, |last| u64::from(last) + 1);
    tasks.slice(start, count as u64)
}

impl Shown {
    fn row(&self, task: u32, attempts: &Attempts) -> (u32, [Markup; 5]) {
        let (running, state) = (self.states.running.get(&task), self.states.state_of(task));
        let failed = attempts.found.range((task, 0)..=(task, u32::MAX)).map(|(_, found)| found);
        let worker = running.map(|it| &it.worker).or(failed
            .clone()
            .next_back()
            .filter(|_| state != TaskState::Finished)
            .map(|it| &it.worker));
        let cells = [
            html! { @if self.may_read_output { a href=(logs::task_path(&self.app.id, self.stage, task)) { "Task " (task) } } @else { "Task " (task) } },
            html! { (badge(self.states.word(state))) @if let Some(running) = running.filter(|it| it.attempt > 1) { " attempt " (running.attempt) } },
            worker.map(|worker| worker_link(worker)).unwrap_or_default(),
            running.map(|it| holdings(Some(&(&it.grant).into()))).unwrap_or_default(),
            html! {
                @if let Some(last) = failed.clone().next_back() {
                    (text(ending(&last.attempt)))
                    @if last.attempt.attempt > 1 || state != TaskState::Failed { " (attempt " (last.attempt.attempt) ")" }
                }
            },
        ];
        (task, cells)
    }

    fn tabs(&self, asked: &Asked, chosen: Option<TaskState>) -> Markup {
        let tab = |word: &str, label: String, is_current: bool| {
            html! { a data-key=(word) href=(asked.without("page").with("show", word)) aria-current=[is_current.then_some("true")] { (label) } }
        };
        html! {
            nav.tabs aria-label="State" {
                (tab("", format!("all {}", self.states.all.len()), chosen.is_none()))
                @for (state, count) in TaskState::ALL.into_iter().zip(self.states.counts(0..=u32::MAX)) {
                    @let word = self.states.word(state);
                    @if count > 0 || chosen == Some(state) { (tab(word, format!("{count} {word}"), chosen == Some(state))) }
                }
            }
        }
    }
}

fn span(asked: &Asked) -> Result<RangeInclusive<u32>, Rejection> {
    let (first, last) = (asked.number("first")?.unwrap_or(0), asked.number("last")?.unwrap_or(u32::MAX));
    if first <= last { Ok(first..=last) } else { Err(Rejection::Invalid("`first` is above `last`; swap them".into())) }
}

pub(crate) async fn tasks(
    (Shared(server), Extension(caller)): Context,
    (Path(id), Query(asked)): (Path<String>, Query<Asked>),
) -> Page {
    let (who, wanted_stage, span) = (caller.clone(), asked.get("stage").to_owned(), span(&asked)?);
    let is_part = span != (0..=u32::MAX);
    let read = move |entry: Entry<'_>| {
        who.check_visible(entry.app())?;
        let app = who.screen(views::entry(entry));
        let stage = stage_position(&app, &wanted_stage)?.unwrap_or(0);
        if entry.app().job().is_some_and(|(job, _)| job.stages()[stage].gang_size > 0) {
            let id = &app.id;
            return Err(Rejection::Invalid(format!("that stage is a gang, and has no tasks; see the page of {id}")));
        }
        let states = TaskStates::of(entry.app(), stage, span);
        let states = states
            .ok_or_else(|| Rejection::Invalid(format!("{} has no tasks; it is not an array or a job", app.id)))?;
        let may_read_output = who.check_own(entry).is_ok();
        let has_failures = entry
            .app()
            .job()
            .is_some_and(|(_, it)| !it.stages[stage].failed.is_empty() || it.stages[stage].retried > 0);
        let executors = executors_of_stage(entry.app(), stage).into_iter().filter(|_| may_read_output && has_failures);
        Ok(Shown {
            executors: executors.filter_map(|index| Located::of(entry, index)).collect(),
            app,
            stage,
            states,
            may_read_output,
        })
    };
    let mut shown = server.engine.look_up(&id, read).await?;
    let chosen = TaskState::ALL.into_iter().find(|state| shown.states.word(*state) == asked.get("show"));
    let listed = chosen.map_or_else(|| shown.states.all.clone(), |state| shown.states.in_state(state));
    let paging = asked.paging(listed.len() as usize, PER_PAGE);
    let page = page_of(&listed, paging.shown.start, PER_PAGE);
    let executors = std::mem::take(&mut shown.executors);
    let attempts = if page.is_empty() {
        Attempts::default()
    } else {
        server.attempts(executors, (shown.stage, &page), false, PATIENCE).await
    };
    let (app, stage) = (&shown.app, shown.stage);
    let stage_name = app.job.as_ref().map_or("", |job| &job.stages[stage].name);
    let content = html! {
        h1 { "Tasks of " @if !stage_name.is_empty() { (plain(stage_name)) " in " } a href=(app_path(&app.id)) { (plain(name_of(&app.id, &app.name))) } }
        @if is_part { p { "These are only some of them. " a href={ (app_path(&app.id)) "/tasks?stage=" (stage) } { "Show all" } } }
        div #live {
            (shown.tabs(&asked, chosen))
            @if chosen.is_none() && paging.shown.start == 0 {
                (shown.states.grid(&app.id, stage, CELLS, shown.may_read_output))
            }
            (asked.pager(&paging))
            @if page.is_empty() { p.empty { "None." } } @else {
                div #list { (table(["Task", "State", "Worker", "Holds", "Last failure"], page.iter().map(|task| shown.row(task, &attempts)))) }
            }
            (asked.pager(&paging))
            @if let Some(gap) = &attempts.gap { p.empty { "Some failures may be missing: " (plain(gap)) "." } }
        }
    };
    Ok(frame(&format!("Tasks of {}", name_of(&app.id, &app.name)), Some((Section::Applications, &caller)), content))
}
