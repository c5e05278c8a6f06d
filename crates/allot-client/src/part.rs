//! Choosing a part of running work, to run a command beside it or to reach its port.

use allot_core::quoted;
use allot_proto::v1::{self, Application, ExecutorState};

use crate::bad_input::BadInput;
use crate::follow::reason;
use crate::rpc::{Client, ClientError};

/// The default stands for the first that runs.
#[derive(Debug, Clone, Default)]
pub struct Part {
    /// A stage of a job.
    pub stage: Option<String>,
    /// A task of an array or a job, or a rank of a gang.
    pub task: Option<u32>,
    /// An executor of an application that is no job.
    pub executor: Option<u32>,
}

/// Says that the application does not run, and why.
pub fn not_running(app: &Application) -> BadInput {
    BadInput(format!("{} is not running: {}", app.id, reason(app).summary))
}

impl Part {
    /// Fails if the application has no such part that could have a port.
    pub fn check(&self, app: &Application) -> Result<(), BadInput> {
        let has_stage = |name: &String| app.stages().iter().any(|stage| stage.name == *name);
        let size = app.gang_size.max(1);
        if let Some(name) = self.stage.as_ref().filter(|name| !has_stage(name)) {
            Err(BadInput(format!("{} has no stage {}; `allot show {0}` lists them", app.id, quoted(name))))
        } else if app.job.is_none() && app.driven.is_none() && self.task >= Some(size) {
            Err(BadInput(format!("the tasks of {} go from 0 to {}; choose one of those", app.id, size - 1)))
        } else {
            Ok(())
        }
    }

    /// The application that runs the gang of the chosen stage, or of the only one that runs.
    fn stage_gang<'a>(&self, job: &'a v1::JobStatus) -> Option<&'a str> {
        let is_chosen = |stage: &&v1::StageStatus| match &self.stage {
            Some(name) => stage.name == *name,
            None => job.running.is_empty() && stage.state() == v1::StageState::Running,
        };
        job.stages.iter().filter(is_chosen).map(|stage| stage.gang_app_id.as_str()).find(|id| !id.is_empty())
    }

    /// The executor's index, and the task's number.
    fn task_of(&self, app: &Application, job: &v1::JobStatus) -> Result<(u32, u32), BadInput> {
        if let Some(name) = self.stage.as_ref().filter(|name| job.stages.iter().all(|stage| stage.name != **name)) {
            return Err(BadInput(format!("{} has no stage {}; `allot show {0}` lists them", app.id, quoted(name))));
        }
        let is_chosen = |running: &&v1::RunningTask| {
            self.task.is_none_or(|task| task == running.task)
                && self.stage.as_ref().is_none_or(|name| *name == running.stage)
        };
        let chosen: Vec<_> = job.running.iter().filter(is_chosen).collect();
        match (chosen.iter().min_by_key(|running| running.task), self.task) {
            _ if self.executor.is_some() => {
                Err(BadInput(format!("{} is a job; choose with --task instead of --executor", app.id)))
            }
            (_, Some(task)) if chosen.len() > 1 => {
                Err(BadInput(format!("several stages of {} run a task {task}; add --stage", app.id)))
            }
            (Some(running), _) => Ok((running.executor_index, running.task)),
            (None, Some(task)) => Err(BadInput(format!(
                "task {task} of {} is not running; `allot show {0}` lists those that are",
                app.id
            ))),
            (None, None) => Err(match &self.stage {
                Some(name) => BadInput(format!(
                    "stage {} of {} is not running; `allot show {1}` says what is",
                    quoted(name),
                    app.id
                )),
                None => not_running(app),
            }),
        }
    }

    fn executor_of(&self, app: &Application) -> Result<u32, BadInput> {
        let (id, size) = (&app.id, app.gang_size.max(1));
        let is_running = |executor: &&v1::Executor| {
            executor.state() != ExecutorState::Ended && executor.cause() != v1::Cause::Superseded
        };
        let is_chosen = |executor: &&v1::Executor| match (self.executor, self.task) {
            (Some(index), _) => executor.index == index,
            (_, Some(rank)) => executor.index % size == rank,
            _ => app.driven.is_none() || !executor.is_service(),
        };
        match app.executors.iter().filter(is_running).find(is_chosen) {
            _ if app.driven.is_some() && self.task.is_some() => {
                Err(BadInput(format!("the tasks of {id} are known only to its driver; choose with --executor")))
            }
            _ if self.task > Some(0) && app.gang_size == 0 => {
                Err(BadInput(format!("{id} is a single command; leave --task out")))
            }
            _ if self.task >= Some(size) => {
                Err(BadInput(format!("the tasks of {id} go from 0 to {}; choose one of those", size - 1)))
            }
            Some(executor) => Ok(executor.index),
            None if app.executors.iter().any(|it| is_running(&it)) => {
                Err(BadInput(format!("that part of {id} is not running; `allot show {id}` says what is")))
            }
            None => Err(not_running(app)),
        }
    }
}

impl Client {
    /// Where a command would run beside that part. It remains to fill in what runs.
    pub async fn place_for_exec(&self, id: &str, part: &Part) -> Result<v1::ExecStart, ClientError> {
        let mut app = self.application(id).await?;
        match app.job.as_ref().map(|job| part.stage_gang(job)) {
            Some(Some(gang)) => app = self.application(gang).await?,
            None if part.stage.is_some() => {
                return Err(ClientError::BadRequest(format!("{} has no stages; leave --stage out", app.id)));
            }
            _ => {}
        }
        let (executor_index, task) = match &app.job {
            Some(job) => part.task_of(&app, job)?,
            None => (part.executor_of(&app)?, 0),
        };
        Ok(v1::ExecStart { app_id: app.id, executor_index, task, ..Default::default() })
    }
}
