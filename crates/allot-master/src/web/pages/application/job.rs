//! A job's stages, each with a grid of its tasks, and its first failed and running tasks.

use std::collections::BTreeSet;

use allot_core::{Application, Exit, plain};
use allot_proto::v1;
use allot_proto::words::{self, word};
use maud::{Markup, html};

use super::progress;
use crate::web::output::draw_whole;
use crate::web::pages::logs;
use crate::web::pages::task_states::TaskStates;
use crate::web::pages::widgets::{app_path, badge, holdings, rough_time, table, text, worker_link};

const RUNNING_SHOWN: usize = 20;
const WORKERS_SHOWN: usize = 5;
/// For all the grids of a page together, and for one.
const CELLS: u64 = 3000;
const CELLS_PER_STAGE: u64 = 1000;

struct Stage {
    states: TaskStates,
    after: Vec<String>,
    workers: BTreeSet<String>,
}

pub(super) struct Stages(Vec<Stage>);

fn list_path(app: &v1::Application, stage: usize, state: &str) -> String {
    format!("{}/tasks?stage={stage}&show={state}", app_path(&app.id))
}

/// Links to the whole list, for each stage that has any such task.
fn list_links(app: &v1::Application, job: &v1::JobStatus, state: &str, count: fn(v1::TaskCounts) -> u64) -> Markup {
    html! {
        p.buttons {
            @for (position, stage) in job.stages.iter().enumerate().filter(|(_, stage)| stage.gang_size == 0) {
                @if let count @ 1.. = count(stage.tasks.unwrap_or_default()) {
                    a.button href=(list_path(app, position, state)) {
                        "List the " (count) " " (state) @if !stage.name.is_empty() { " in " (plain(&stage.name)) }
                    }
                }
            }
        }
    }
}

fn failures(app: &v1::Application, job: &v1::JobStatus, may_read_output: bool) -> Markup {
    let position = |name: &str| job.stages.iter().position(|stage| stage.name == name).unwrap_or(0);
    let mut failures: Vec<_> =
        job.failures.iter().map(|it| (position(&it.stage), it.last.clone().unwrap_or_default(), it)).collect();
    failures.sort_by_key(|(stage, last, _)| (*stage, last.task));
    let count = app.tasks.unwrap_or_default().failed;
    html! {
        section #failures {
            h2 { "Failures " small { (count) @if count > failures.len() as u64 { ", of which these " (failures.len()) " came first" } } }
            (list_links(app, job, "failed", |tasks| tasks.failed))
            @for (place, (stage, last, failure)) in failures.into_iter().enumerate() {
                details data-key={ (stage) " " (last.task) } open[place < 3] {
                    summary {
                        b { (plain(&words::task_name(&failure.stage, last.task))) }
                        @if let Some(entry) = &failure.entry { " (" code { (plain(entry)) } ")" }
                        ": " (plain(&Exit::from(last.exit.unwrap_or_default()).to_string()))
                        @if failure.attempts > 1 { ", in attempt " (failure.attempts) }
                    }
                    p.empty {
                        "On " (worker_link(&failure.worker_id))
                        @if last.grant.as_ref().is_some_and(|grant| !grant.resources.is_empty()) { ", with " (holdings(last.grant.as_ref())) }
                        ". "
                        @if may_read_output { a href=(logs::task_path(&app.id, stage, last.task)) { "Its output and attempts" } }
                    }
                    @if !last.stderr.is_empty() { pre.terminal { (draw_whole(last.stderr.as_bytes(), "")) } }
                }
            }
        }
    }
}

impl Stages {
    pub(super) fn read(app: &Application) -> Option<Self> {
        let stage = |(position, stage): (usize, &allot_core::Stage)| {
            Some(Stage {
                states: TaskStates::of(app, position, 0..=u32::MAX)?,
                after: stage.after.clone(),
                workers: BTreeSet::new(),
            })
        };
        let mut stages: Vec<_> = app.job()?.0.stages().iter().enumerate().map(stage).collect::<Option<_>>()?;
        for executor in &app.executors {
            for position in executor.served.iter().flat_map(|served| &served.stages) {
                stages.get_mut(*position as usize)?.workers.insert(executor.worker.to_string());
            }
        }
        Some(Self(stages))
    }

    fn stage(
        &self,
        app: &v1::Application,
        (position, status): (usize, &v1::StageStatus),
        may_read_output: bool,
    ) -> Markup {
        let (stage, is_only) = (&self.0[position], self.0.len() == 1);
        let cells = (CELLS / self.0.len() as u64).clamp(1, CELLS_PER_STAGE);
        html! {
            article.card.stage data-key=(position) {
                @if !status.name.is_empty() {
                    h3 { (plain(&status.name)) " " (badge(&word(status.state().as_str_name()))) small { (text(words::needs(status))) } }
                }
                @if !is_only { p.progress { (progress(status.tasks)) } }
                @if status.gang_size == 0 && stage.states.all.len() > 1 { (stage.states.grid(&app.id, position, cells, may_read_output)) }
                @if !is_only && !status.argv.is_empty() { pre { (plain(&words::command_line(&status.argv))) } }
                p.empty {
                    @if !stage.after.is_empty() { "After " (plain(&words::shortened(&stage.after.join(", "), 200))) ". " }
                    @if !stage.workers.is_empty() {
                        "On "
                        @for (place, worker) in stage.workers.iter().take(WORKERS_SHOWN).enumerate() { @if place > 0 { ", " } (worker_link(worker)) }
                        @if stage.workers.len() > WORKERS_SHOWN { " and " (stage.workers.len() - WORKERS_SHOWN) " more" }
                        ". "
                    }
                    @if let Some(most) = status.max_running { "At most " (most) " at a time. " }
                    @if !is_only && status.time_limit_ms > 0 { "Time limit " (rough_time(status.time_limit_ms)) ". " }
                }
                div.buttons {
                    @if status.gang_size == 0 { a.button href=(list_path(app, position, "")) { "List the tasks" } }
                    @if !status.gang_app_id.is_empty() { a.button href=(app_path(&status.gang_app_id)) { "Its gang" } }
                    @if may_read_output && !is_only && (!stage.workers.is_empty() || !status.gang_app_id.is_empty()) {
                        a.button href={ (app_path(&app.id)) "/logs?stage=" (position) } { "Output" }
                    }
                    @if may_read_output && is_only && status.gang_size == 0 { (logs::task_picker(app, None, None)) }
                }
            }
        }
    }

    fn running(&self, app: &v1::Application, job: &v1::JobStatus, may_read_output: bool) -> Markup {
        let tasks = self
            .0
            .iter()
            .enumerate()
            .flat_map(|(position, stage)| stage.states.running.iter().map(move |task| (position, task)));
        let rows = tasks.take(RUNNING_SHOWN).map(|(stage, (task, running))| {
            let name = words::task_name(&job.stages[stage].name, *task);
            let ports = job.running.iter().find(|it| it.task == *task && it.executor_index == running.executor);
            let cells = [
                html! {
                    @if may_read_output { a href=(logs::task_path(&app.id, stage, *task)) { (plain(&name)) } } @else { (plain(&name)) }
                    @if running.attempt > 1 { ", attempt " (running.attempt) }
                },
                worker_link(&running.worker),
                html! {
                    (holdings(Some(&(&running.grant).into())))
                    @if let Some(task) = ports.filter(|it| !it.ports.is_empty()) { small.detail { (plain(&words::ports(&task.ports))) } }
                },
            ];
            (name, cells)
        });
        let count = self.0.iter().map(|stage| stage.states.running.len()).sum::<usize>();
        html! {
            section #tasks {
                h2 { "Running tasks " small { (count) @if count > RUNNING_SHOWN { ", of which these are the first " (RUNNING_SHOWN) } } }
                @if count > RUNNING_SHOWN { (list_links(app, job, "running", |tasks| tasks.running)) }
                div #running-tasks { (table(["Task", "Worker", "Holds"], rows)) }
            }
        }
    }

    pub(super) fn render(&self, app: &v1::Application, may_read_output: bool) -> Markup {
        let Some(job) = &app.job else { return html! {} };
        html! {
            section #stages {
                h2 { @if job.stages.len() > 1 { "Stages" } @else { "Tasks" } }
                div.stages { @for stage in job.stages.iter().enumerate() { (self.stage(app, stage, may_read_output)) } }
            }
            @if !job.failures.is_empty() { (failures(app, job, may_read_output)) }
            @if !job.running.is_empty() { (self.running(app, job, may_read_output)) }
        }
    }
}
