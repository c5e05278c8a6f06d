//! The tasks of one stage by their states, and a grid of them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use allot_core::{Application, Grant, TaskSet};
use allot_proto::words::joined;
use maud::{Markup, html};

use super::logs;
use super::widgets::app_path;

/// In the order in which a cell of several tasks takes their colours.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TaskState {
    Failed,
    Running,
    Waiting,
    Killed,
    Finished,
}

impl TaskState {
    pub(super) const ALL: [Self; 5] = [Self::Failed, Self::Running, Self::Waiting, Self::Killed, Self::Finished];
}

pub(super) struct RunningTask {
    pub(super) executor: u32,
    pub(super) attempt: u32,
    pub(super) worker: String,
    pub(super) grant: Grant,
}

pub(super) struct TaskStates {
    pub(super) all: TaskSet,
    unfinished: TaskSet,
    failed: TaskSet,
    killed: TaskSet,
    pub(super) running: BTreeMap<u32, RunningTask>,
    has_ended: bool,
}

impl TaskStates {
    /// None if it is no job, or has no such stage. Only the tasks in the span are taken.
    pub(super) fn of(app: &Application, stage: usize, span: RangeInclusive<u32>) -> Option<Self> {
        let (job, progress) = app.job()?;
        let (all, ours) = (job.stages().get(stage)?.tasks.within(span.clone()), &progress.stages[stage]);
        let mut running = BTreeMap::new();
        for (index, assignment) in progress.assignments.iter().filter(|(_, it)| it.stage == stage) {
            let worker = &app.executor(*index)?.worker;
            for (task, grant) in assignment.running.range(span.clone()) {
                let attempt =
                    assignment.tasks.iter().find(|(_, tasks)| tasks.contains(*task)).map_or(1, |(it, _)| it.number());
                running.insert(
                    *task,
                    RunningTask { executor: *index, attempt, worker: worker.to_string(), grant: grant.clone() },
                );
            }
        }
        Some(Self {
            all,
            unfinished: progress.unfinished(job, stage).within(span.clone()),
            failed: ours.failed.within(span.clone()),
            killed: ours.killed.within(span),
            running,
            has_ended: app.state.has_ended(),
        })
    }

    pub(super) fn word(&self, state: TaskState) -> &'static str {
        match state {
            TaskState::Failed => "failed",
            TaskState::Running => "running",
            TaskState::Waiting if self.has_ended => "unfinished",
            TaskState::Waiting => "waiting",
            TaskState::Killed => "killed",
            TaskState::Finished => "finished",
        }
    }

    pub(super) fn state_of(&self, task: u32) -> TaskState {
        match task {
            _ if self.failed.contains(task) => TaskState::Failed,
            _ if self.killed.contains(task) => TaskState::Killed,
            _ if self.running.contains_key(&task) => TaskState::Running,
            _ if self.unfinished.contains(task) => TaskState::Waiting,
            _ => TaskState::Finished,
        }
    }

    pub(super) fn in_state(&self, state: TaskState) -> TaskSet {
        let without = |mut tasks: TaskSet, others: &[&TaskSet]| {
            for other in others {
                tasks.extract(other);
            }
            tasks
        };
        let running = || self.running.keys().copied().collect();
        match state {
            TaskState::Failed => self.failed.clone(),
            TaskState::Running => running(),
            TaskState::Waiting => without(self.unfinished.clone(), &[&self.failed, &self.killed, &running()]),
            TaskState::Killed => self.killed.clone(),
            TaskState::Finished => without(self.all.clone(), &[&self.unfinished]),
        }
    }

    /// In the order of [`TaskState::ALL`].
    pub(super) fn counts(&self, span: RangeInclusive<u32>) -> [u64; 5] {
        let [all, unfinished, failed, killed] =
            [&self.all, &self.unfinished, &self.failed, &self.killed].map(|tasks| tasks.within(span.clone()).len());
        let running = self.running.range(span).count() as u64;
        [failed, running, unfinished.saturating_sub(failed + killed + running), killed, all.saturating_sub(unfinished)]
    }

    /// A cell is a task, or as many neighbours as it takes to stay within `most_cells`. The keyboard passes over the
    /// cells, since the list of tasks has the same links.
    pub(super) fn grid(&self, app_id: &str, stage: usize, most_cells: u64, may_read_output: bool) -> Markup {
        let per_cell = self.all.len().div_ceil(most_cells).max(1);
        let span_from = |start: u64| {
            let tasks = self.all.slice(start, per_cell);
            Some(tasks.iter().next()?..=tasks.iter().next_back()?)
        };
        let cell = |span: RangeInclusive<u32>| {
            let (first, last) = (*span.start(), *span.end());
            let present: Vec<_> =
                TaskState::ALL.into_iter().zip(self.counts(span)).filter(|(_, count)| *count > 0).collect();
            let word = present.first().map_or("", |(state, _)| self.word(*state));
            let (title, path) = match first == last {
                true if may_read_output => (format!("task {first}: {word}"), logs::task_path(app_id, stage, first)),
                _ => (
                    format!(
                        "tasks {first} to {last}: {}",
                        joined(present.iter().map(|(it, count)| format!("{count} {}", self.word(*it))))
                    ),
                    format!("{}/tasks?stage={stage}&first={first}&last={last}", app_path(app_id)),
                ),
            };
            html! { a class=(word) href=(path) title=(title) tabindex="-1" {} }
        };
        html! {
            div.task-grid aria-hidden="true" {
                @for span in std::iter::successors(span_from(0), |span| span_from(u64::from(*span.end()) + 1)) { (cell(span)) }
            }
            p.empty aria-hidden="true" { "Grey has not run yet, blue is running, green has finished, ✕ has failed, and – was killed." }
            @if per_cell > 1 { p.empty { "Each square stands for " (per_cell) " tasks, and is red if any of them has failed." } }
        }
    }
}

/// The executors of a job that may have run tasks of the stage, the latest first.
pub(super) fn executors_of_stage(app: &Application, stage: usize) -> Vec<u32> {
    let serves_now = |index: &u32| {
        app.job().and_then(|(_, progress)| progress.assignments.get(index)).is_some_and(|it| it.stage == stage)
    };
    let indices = app.indexed_executors().filter(|(index, executor)| match &executor.served {
        Some(served) => served.stages.contains(&(stage as u32)) || serves_now(index),
        // The stages are not on record for one that ran before the master was upgraded, or that was lost before it reported.
        None => serves_now(index) || (!executor.is_live() && !executor.has_no_output),
    });
    let mut indices: Vec<_> = indices.map(|(index, _)| index).collect();
    indices.reverse();
    indices
}
