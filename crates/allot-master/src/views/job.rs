//! A job as clients see it. The lists are cut, so that a job of any size fits one message.

use allot_core::{AppState, Application, Failure, Job, Progress, StageState, TaskSet};
use allot_proto::{v1, words};

use crate::state::extras::Extras;
use crate::submissions::{JobWork, Submission};

const RUNNING_SHOWN: usize = 1000;
const FAILED_TASKS_BYTES: usize = 256 << 10;
const PATH_CHARS: usize = 200;
const ARGV_CHARS: usize = 1000;
const ALL_ARGV_CHARS: usize = 100_000;

fn shortened_argv(command: Option<&v1::Command>, mut chars: usize) -> Vec<String> {
    let mut argv = Vec::new();
    for word in command.map(v1::Command::words).unwrap_or_default() {
        let word = word.to_string_lossy();
        argv.push(words::shortened(&word, chars));
        let Some(left) = chars.checked_sub(word.chars().count().max(1)) else { break };
        chars = left;
    }
    argv
}

pub(super) fn status(
    app: &Application,
    submission: &Submission,
    work: &JobWork,
    extras: &Extras,
    (job, progress): (&Job, &Progress),
) -> v1::JobStatus {
    let name = |stage: usize| job.stages()[stage].name.clone();
    let running = progress.assignments.iter().flat_map(|(index, assignment)| {
        assignment.running.iter().map(|(task, grant)| v1::RunningTask {
            stage: name(assignment.stage),
            task: *task,
            worker_id: app.executors[*index as usize].worker.to_string(),
            executor_index: *index,
            grant: Some(grant.into()),
            ports: Vec::new(),
        })
    });
    let failure = |(position, it): (usize, &Failure)| v1::FailedTask {
        stage: name(it.stage),
        worker_id: it.worker.to_string(),
        attempts: it.attempts,
        last: Some((&it.last).into()),
        entry: extras.failed_entries.get(position).cloned().flatten(),
    };
    v1::JobStatus {
        stages: stages(app, submission, work, job, progress),
        running: running.take(RUNNING_SHOWN).collect(),
        failures: progress.failures.iter().enumerate().map(failure).collect(),
    }
}

fn stages(
    app: &Application,
    submission: &Submission,
    work: &JobWork,
    job: &Job,
    progress: &Progress,
) -> Vec<v1::StageStatus> {
    let (mut budget, has_ended) = (FAILED_TASKS_BYTES, app.state.has_ended());
    let status = |(index, state): (usize, StageState)| {
        let (stage, ours) = (&job.stages()[index], &progress.stages[index]);
        let state = match state {
            StageState::Finished => v1::StageState::Finished,
            StageState::Failed => v1::StageState::Failed,
            StageState::Active if has_ended && (ours.fresh < stage.tasks.len() || ours.gang.is_some()) => {
                v1::StageState::Stopped
            }
            StageState::Skipped => v1::StageState::Skipped,
            _ if has_ended => v1::StageState::Skipped,
            _ if progress.assignments.values().any(|it| it.stage == index) => v1::StageState::Running,
            _ if ours.gang.is_some() && app.state == AppState::Running => v1::StageState::Running,
            _ => v1::StageState::Waiting,
        };
        let mut text = |tasks: &TaskSet| tasks.text_within(budget).inspect(|text| budget -= text.len());
        let failed_tasks = text(&ours.failed);
        let killed_tasks = text(&ours.killed);
        let unfinished_tasks = has_ended.then(|| text(&progress.unfinished(job, index))).flatten();
        let output = submission.output(&app.id, index).map(|path| path.chars().take(PATH_CHARS).collect());
        v1::StageStatus {
            name: stage.name.clone(),
            state: state.into(),
            tasks: Some(app.task_counts(Some(index)).into()),
            profile: Some((&stage.profile).into()),
            killed_tasks,
            failed_tasks,
            unfinished_tasks,
            output,
            time_limit_ms: work.time_limit_ms(index),
            argv: shortened_argv(work.commands_of(index).next(), ARGV_CHARS.min(ALL_ARGV_CHARS / job.stages().len())),
            gang_size: stage.gang_size,
            gang_app_id: ours.gang.as_ref().map(|gang| gang.app.to_string()).unwrap_or_default(),
            max_running: stage.max_running,
            retries: stage.retries,
            image: words::shortened(submission.image(index).unwrap_or_default(), PATH_CHARS),
        }
    };
    progress.states(job).into_iter().enumerate().map(status).collect()
}
