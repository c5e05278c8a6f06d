//! A job as clients see it. The lists are cut, so that a job of any size fits one message.

use allot_core::{Application, Failure, Job, Progress, StageState, TaskSet};
use allot_proto::v1;
use allot_proto::v1::command::Output;

use crate::state::extras::Extras;
use crate::submissions::JobWork;

const RUNNING_SHOWN: usize = 1000;
const FAILED_TASKS_BYTES: usize = 256 << 10;
const PATH_CHARS: usize = 200;

pub(super) fn status(
    app: &Application,
    work: &JobWork,
    extras: &Extras,
    job: &Job,
    progress: &Progress,
) -> v1::JobStatus {
    let name = |stage: usize| job.stages()[stage].name.clone();
    let running = progress.assignments.iter().flat_map(|(index, assignment)| {
        assignment.running.iter().map(|(task, grant)| v1::RunningTask {
            stage: name(assignment.stage),
            task: *task,
            worker_id: app.executors[*index as usize].worker.to_string(),
            executor_index: *index,
            grant: Some(grant.into()),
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
        stages: stages(app, work, job, progress),
        running: running.take(RUNNING_SHOWN).collect(),
        failures: progress.failures.iter().enumerate().map(failure).collect(),
    }
}

fn stages(app: &Application, work: &JobWork, job: &Job, progress: &Progress) -> Vec<v1::StageStatus> {
    let (mut budget, has_ended) = (FAILED_TASKS_BYTES, app.state.has_ended());
    let status = |(index, state): (usize, StageState)| {
        let (stage, ours) = (&job.stages()[index], &progress.stages[index]);
        let state = match state {
            StageState::Finished => v1::StageState::Finished,
            StageState::Failed => v1::StageState::Failed,
            StageState::Active if has_ended && ours.fresh < stage.tasks.len() => v1::StageState::Stopped,
            StageState::Skipped => v1::StageState::Skipped,
            _ if has_ended => v1::StageState::Skipped,
            _ if progress.assignments.values().any(|it| it.stage == index) => v1::StageState::Running,
            _ => v1::StageState::Waiting,
        };
        let mut text = |tasks: &TaskSet| tasks.text_within(budget).inspect(|text| budget -= text.len());
        let failed_tasks = text(&ours.failed);
        let unfinished_tasks = has_ended.then(|| text(&progress.unfinished(job, index))).flatten();
        let commands = || work.commands_of(index);
        let output = commands().find_map(|command| command.output.as_ref()).and_then(|output| match output {
            Output::DiscardOutput(is_discarded) => is_discarded.then(|| "none".into()),
            Output::OutputPath(path) => Some(path.chars().take(PATH_CHARS).collect()),
        });
        v1::StageStatus {
            name: stage.name.clone(),
            state: state.into(),
            tasks: Some(progress.counts(job, Some(index)).into()),
            profile: Some((&stage.profile).into()),
            failed_tasks,
            unfinished_tasks,
            output,
            time_limit_ms: commands().map(|command| command.time_limit_ms).find(|limit| *limit > 0).unwrap_or(0),
            retries: stage.retries,
        }
    };
    progress.states(job).into_iter().enumerate().map(status).collect()
}
