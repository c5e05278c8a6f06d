//! `allot exec` and `allot attach`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use allot_client::{BadInput, Client, reason};
use allot_core::quoted;
use allot_proto::v1::{self, Application, ExecutorState};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::attach::{self, raw_terminal};

#[derive(Debug, Args)]
pub(super) struct ExecArgs {
    /// The application's id, the number at its end, or the name of one of yours
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: String,
    /// Beside this task of an array or a job, or this rank of a gang [default: the first that runs]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    task: Option<u32>,
    /// In this stage of a job
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
    /// Beside this executor of a Spark application, as `allot show` numbers them
    #[arg(long, value_name = "N", conflicts_with_all = ["task", "stage"])]
    executor: Option<u32>,
    /// Give the command a terminal, as for an interactive shell
    #[arg(long)]
    pty: bool,
    /// The program and its arguments; no shell is involved
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Debug, Args)]
pub(super) struct AttachArgs {
    /// The id of a command that was started with --pty, the number at its end, or its name
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: String,
}

fn not_running(app: &Application) -> BadInput {
    BadInput(format!("{} is not running: {}", app.id, reason(app).summary))
}

impl ExecArgs {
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

/// Returns the command's status.
pub(super) async fn exec(client: &Client, args: ExecArgs) -> anyhow::Result<u8> {
    let mut app = client.application(&args.id).await?;
    match app.job.as_ref().map(|job| args.stage_gang(job)) {
        Some(Some(gang)) => app = client.application(gang).await?,
        None if args.stage.is_some() => {
            return Err(BadInput(format!("{} has no stages; leave --stage out", app.id)).into());
        }
        _ => {}
    }
    let (executor_index, task) = match &app.job {
        Some(job) => args.task_of(&app, job)?,
        None => (args.executor_of(&app)?, 0),
    };
    let start = v1::ExecStart {
        app_id: app.id,
        executor_index,
        task,
        argv: args.command.into_iter().map(OsString::into_vec).collect(),
        terminal: args.pty.then(raw_terminal::size),
        term: std::env::var("TERM").unwrap_or_default(),
    };
    attach::exec::run(client, start).await
}

/// Returns the command's status, or 0 if the user leaves it running.
pub(super) async fn attach(client: &Client, AttachArgs { id }: AttachArgs) -> anyhow::Result<u8> {
    let app = client.application(&id).await?;
    if !app.has_terminal {
        let problem = format!(
            "{0} has no terminal; `allot logs -f {0}` follows it, and `allot exec {0} --pty -- bash` enters it",
            app.id
        );
        return Err(BadInput(problem).into());
    } else if app.exit.is_some() {
        return Err(not_running(&app).into());
    }
    attach::reattach(client, app).await
}
