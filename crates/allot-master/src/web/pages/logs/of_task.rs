//! What one task of a job has written, attempt by attempt. Its stdout and stderr are shown together, in their order.

use std::time::Duration;

use allot_core::{TaskSet, plain};
use allot_proto::v1;
use allot_proto::words::task_name;
use maud::{Markup, html};

use super::choice::ending;
use super::{Viewer, task_path, task_picker};
use crate::engine::Located;
use crate::rejection::Rejection;
use crate::state::entry::Entry;
use crate::web::output::{Attempts, FoundAttempt, LogId};
use crate::web::pages::actions;
use crate::web::pages::task_states::{TaskState, TaskStates, executors_of_stage};
use crate::web::pages::widgets::{badge, rough_time, worker_link};

const PATIENCE: Duration = Duration::from_secs(20);
const ATTEMPTS_SHOWN: usize = 50;

struct Task {
    stage: usize,
    number: u32,
    states: TaskStates,
    /// Those that may have run it.
    executors: Vec<Located>,
}

impl Task {
    fn read(entry: Entry<'_>, stage: usize, number: u32) -> Result<Self, Rejection> {
        let app = entry.app();
        let (job, progress) = app.job().expect("it was a job a moment ago");
        let Some(states) = TaskStates::of(app, stage, number..=number).filter(|states| !states.all.is_empty()) else {
            let tasks =
                allot_proto::words::shortened(&job.stages()[stage].tasks.text_within(1000).unwrap_or_default(), 100);
            return Err(Rejection::Invalid(format!("{} has no task {number}; choose one of {tasks}", app.id)));
        };
        let is_fresh = u64::from(number) >= progress.stages[stage].next;
        let executors = executors_of_stage(app, stage).into_iter().filter(|_| !is_fresh);
        Ok(Self { stage, number, states, executors: executors.filter_map(|index| Located::of(entry, index)).collect() })
    }

    fn state(&self) -> TaskState {
        self.states.state_of(self.number)
    }

    /// `known` is the executor and the number of an attempt that the address names.
    async fn attempts(&self, viewer: &Viewer<'_>, known: Option<(u32, u32)>) -> Attempts {
        let (stage, task, only) = (self.stage, self.number, &TaskSet::range(self.number, self.number));
        let running = self.states.running.get(&task).map(|it| (it.executor, it.attempt));
        let ask = async |reads_log| {
            let mut attempts = viewer.server.attempts(self.executors.clone(), (stage, only), reads_log, PATIENCE).await;
            for (executor, number) in running.into_iter().chain(known) {
                let Some(located) = self.executors.iter().find(|it| it.name.index == executor) else { continue };
                let attempt = v1::TaskAttempt { stage: stage as u32, task, attempt: number, ..Default::default() };
                attempts.found.entry((task, number)).or_insert(FoundAttempt {
                    executor,
                    worker: located.worker.to_string(),
                    attempt,
                });
            }
            attempts
        };
        // Only the logs tell of an attempt that has finished or was lost, and they may be long.
        let attempts = ask(false).await;
        let last = attempts.found.values().next_back().map(|found| &found.attempt);
        let has_no_gap = last.map_or(0, |last| last.attempt as usize) == attempts.found.len();
        let has_last = match self.state() {
            TaskState::Running => true,
            TaskState::Waiting => viewer.app.exit.is_none(),
            TaskState::Finished => last.is_some_and(|last| last.exit.is_none()),
            TaskState::Failed | TaskState::Killed => false,
        };
        if has_no_gap && has_last { attempts } else { ask(true).await }
    }
}

impl Viewer<'_> {
    /// `shown` is the attempt whose output is on the page.
    fn task_heading(&self, task: &Task, name: &str, shown: Option<LogId>, pinned: Option<String>) -> Markup {
        let worker =
            shown.and_then(|log| self.app.executors.iter().find(|it| it.index == log.executor)).map(|it| &it.worker_id);
        let attempt = shown.and_then(|log| log.attempt);
        let later = task
            .states
            .running
            .get(&task.number)
            .filter(|running| attempt.is_some_and(|shown| shown < running.attempt));
        let whose = html! {
            (plain(name))
            @if let Some(attempt) = attempt { ", attempt " (attempt) }
            @if let Some(worker) = worker { " on " (worker_link(worker)) }
        };
        let may_kill = self.server.has_actions()
            && self.app.exit.is_none()
            && matches!(task.state(), TaskState::Running | TaskState::Waiting);
        let details = html! {
            div.title {
                p #state {
                    "The task: " (badge(task.states.word(task.state())))
                    @if let Some(later) = later { " " a href=(task_path(&self.app.id, task.stage, task.number)) { "Attempt " (later.attempt) " is running" } }
                }
                @if may_kill { (actions::kill_task_button()) }
            }
        };
        self.heading(whose, pinned, details)
    }

    fn attempt_tabs(&self, task: &Task, attempts: &Attempts, shown: u32) -> Markup {
        let all = attempts.found.values().map(|found| &found.attempt);
        html! {
            nav #attempts .tabs aria-label="Attempts" {
                @for attempt in all.skip(attempts.found.len().saturating_sub(ATTEMPTS_SHOWN)) {
                    a href={ (task_path(&self.app.id, task.stage, task.number)) "&attempt=" (attempt.attempt) }
                        aria-current=[(attempt.attempt == shown).then_some("true")] {
                        "attempt " (attempt.attempt)
                        @if attempt.exit.is_some() { ": " (plain(&ending(attempt))) " after " (rough_time(attempt.ran_ms)) }
                    }
                }
            }
        }
    }

    pub(super) async fn of_task(&self, stage: usize, number: u32) -> Result<Markup, Rejection> {
        let (app, wanted) = (self.app, self.asked.number::<u32>("attempt")?);
        let task = self.server.engine.look_up(&app.id, move |entry| Task::read(entry, stage, number)).await?;
        let status = &app.job.as_ref().expect("only a job has tasks").stages[stage];
        let (name, picker) = (task_name(&status.name, number), task_picker(app, Some(stage), Some(number)));
        let log = |executor, attempt| LogId {
            executor,
            stream: None,
            stage: Some(stage as u32),
            task: Some(number),
            attempt,
        };
        let unpinned = format!("stage={stage}&task={number}");
        if self.is_refresh() {
            let shown = self.asked.number("executor")?.map(|executor| log(executor, wanted));
            return Ok(self.task_heading(&task, &name, shown, Some(shown.map_or(unpinned, |log| log.query()))));
        }
        let attempts = task.attempts(self, self.asked.number("executor")?.zip(wanted)).await;
        let found = match wanted {
            Some(wanted) => attempts.found.get(&(number, wanted)),
            None => attempts.found.values().next_back(),
        };
        let shown = found.map(|found| log(found.executor, Some(found.attempt.attempt)));
        let pinned = shown
            .map(|log| log.query())
            .or((task.state() != TaskState::Waiting || app.exit.is_some()).then_some(unpinned));
        let has_silent_success = task.state() == TaskState::Finished
            && attempts.gap.is_none()
            && attempts.found.values().all(|it| it.attempt.exit.is_some());
        Ok(html! {
            (self.task_heading(&task, &name, shown, pinned))
            @if attempts.found.len() > 1 || attempts.found.values().any(|it| it.attempt.exit.is_some()) {
                (self.attempt_tabs(&task, &attempts, found.map_or(0, |found| found.attempt.attempt)))
            }
            @if let Some(gap) = &attempts.gap { p.warning { "An attempt may be missing: " (plain(gap)) "." } }
            @match (&status.output, shown) {
                (Some(output), _) => { (picker) (self.elsewhere(&output.replace("{task}", &number.to_string()), found.map(|it| &*it.worker))) }
                (None, Some(log)) => {
                    @if has_silent_success { p.empty { "The attempt that finished wrote no output." } }
                    (self.panes(&[log], picker).await?)
                }
                (None, None) => {
                    (picker)
                    p #nothing .empty {
                        @if let Some(wanted) = wanted { "No attempt " (wanted) " is known that has written output or failed." }
                        @else if task.state() == TaskState::Waiting { "It has not written any output." }
                        @else if attempts.gap.is_none() { "It wrote no output." }
                    }
                }
            }
            @if self.server.has_actions() { (actions::kill_task_dialog(&app.id, &status.name, number)) }
        })
    }
}
