//! A job as clients see it. The lists are cut, so that a job of any size fits one message.

use allot_core::{Application, Failure, Job, Progress, StageState};
use allot_proto::v1;

use crate::submission::Submission;

const RUNNING_SHOWN: usize = 1000;
const FAILED_TASKS_BYTES: usize = 256 << 10;
const ENTRY_BYTES: usize = 200;

pub(super) fn status(app: &Application, submission: &Submission, job: &Job, progress: &Progress) -> v1::JobStatus {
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
    let failure = |it: &Failure| v1::FailedTask {
        stage: name(it.stage),
        worker_id: it.worker.to_string(),
        attempts: it.attempts,
        last: Some((&it.last).into()),
        entry: (submission.entry(it.stage, it.last.task))
            .map(|line| String::from_utf8_lossy(&line[..line.len().min(ENTRY_BYTES)]).into()),
    };
    v1::JobStatus {
        stages: stages(app, job, progress),
        running: running.take(RUNNING_SHOWN).collect(),
        failures: progress.failures.iter().map(failure).collect(),
    }
}

fn stages(app: &Application, job: &Job, progress: &Progress) -> Vec<v1::StageStatus> {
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
        let failed_tasks = ours.failed.text_within(budget);
        budget -= failed_tasks.as_ref().map_or(0, String::len);
        v1::StageStatus {
            name: stage.name.clone(),
            state: state.into(),
            tasks: Some(progress.counts(job, Some(index)).into()),
            profile: Some((&stage.profile).into()),
            failed_tasks,
        }
    };
    progress.states(job).into_iter().enumerate().map(status).collect()
}
