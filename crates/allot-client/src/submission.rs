//! The description of work to submit, and its one conversion to the request that a master takes. Command lines and
//! job files both produce a [`Submission`], so a new option is a field here and a line in its conversion.

mod container;
mod environment;
mod job_file;
mod limits;
mod lines_file;
mod rows_file;
mod server;
mod values;
mod variables;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use allot_config::JobSettings;
use allot_core::{OnWorkerLost, Request, ResourceProfile, RetryOn};
use allot_proto::{Invocation, MAX_SUBMISSION_BYTES, read_job, v1};
use allot_snapshot::shown;
use prost::Message;

pub use self::container::{parse_image, parse_mount};
pub use self::environment::Environment;
pub use self::job_file::read_job_file;
pub use self::limits::INHERITED_LIMITS;
pub use self::lines_file::read_lines;
pub use self::rows_file::{Rows, read_rows};
pub use self::server::Server;
pub use self::values::{parse_stop_signal, parse_time_limit};
pub use self::variables::{DEFAULTS_VARIABLE, drop_machine_variables, is_reserved_variable};
use crate::bad_input::BadInput;

/// Room for the idempotency key and the other small fields of a request.
const SPARE_BYTES: usize = 1024;

/// Work, with the options that apply to every kind of it.
#[derive(Debug, Clone)]
pub struct Submission {
    /// What runs.
    pub work: Work,
    /// What all its processes inherit.
    pub environment: Environment,
    /// For lists. Without one, the master takes the program's name.
    pub name: Option<String>,
    /// Higher goes first in the queue.
    pub priority: i32,
    /// Without a choice, the master applies the site's default.
    pub on_worker_lost: Option<OnWorkerLost>,
    /// Which failures are followed by a retry.
    pub retry_on: RetryOn,
    /// Whether to queue it even if no known worker could ever hold it.
    pub wait_for_workers: bool,
    /// Whether the visibility variable names GPUs by UUID.
    pub gpu_uuids: bool,
    /// The ids or names of applications that must finish first.
    pub after: Vec<String>,
    /// Those of applications that must end first, in any way.
    pub after_any: Vec<String>,
    /// Whether it is held from the beginning.
    pub hold: bool,
    /// Whether it may run above its team's quota, and may be stopped for other work and queued again.
    pub preemptible: bool,
    /// The directory to send with it, which must be an absolute path without links. Work whose directory is in there
    /// starts at that place in a private copy.
    pub snapshot: Option<PathBuf>,
}

/// The kinds of work.
#[derive(Debug, Clone)]
pub enum Work {
    /// One command.
    Command {
        /// What runs.
        command: Command,
        /// What it needs.
        request: Request,
        /// Whether the submitter will send it input. Otherwise it reads `/dev/null`.
        has_stdin: bool,
        /// The size of its terminal, if it is to have one.
        terminal: Option<v1::Terminal>,
    },
    /// Copies of a command that start together or not at all.
    Gang {
        /// What each member runs.
        command: Command,
        /// What each member needs.
        request: Request,
        /// How many members there are.
        size: u32,
    },
    /// Stages of tasks. An array is a job with one stage that has no name.
    Job(Job),
}

/// What a single command, a member of a gang or a task runs.
#[derive(Debug, Clone, Default)]
pub struct Command {
    /// The program and its arguments. No shell is involved.
    pub argv: Vec<OsString>,
    /// Variables on top of those of the submission's [`Environment`].
    pub variables: BTreeMap<OsString, OsString>,
    /// An absolute path to start in, in place of the submission's directory.
    pub directory: Option<PathBuf>,
    /// An attempt that runs for longer is stopped, and counts as failed.
    pub time_limit: Option<Duration>,
    /// How often it runs again after a failure.
    pub retries: u32,
    /// Where its stdout and stderr go.
    pub output: Output,
    /// From a stop's first signal to KILL. Without one, the worker's applies.
    pub grace: Option<Duration>,
    /// What its main process is sent when it is requeued, and ahead of its time limit.
    pub stop_signal: Option<v1::StopSignal>,
    /// With input or a terminal: for how long that stays open while no client is heard from.
    pub idle_limit: Option<Duration>,
    /// For a stage with rows: the names of the columns.
    pub columns: Vec<String>,
    /// Its ports, its restarts and its health check.
    pub server: Server,
    /// The container that it runs in.
    pub container: Option<v1::Container>,
}

/// Where stdout and stderr go.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Output {
    /// The worker keeps them for clients to read.
    #[default]
    Kept,
    /// Nowhere.
    Discarded,
    /// To the file that this pattern names, once `{id}`, `{name}`, `{task}`, `{entry}` and columns are filled in.
    File(String),
}

/// Stages of tasks.
#[derive(Debug, Clone)]
pub struct Job {
    /// Of those that are ready, the earlier gets room first.
    pub stages: Vec<Stage>,
    /// The job stops once this many tasks have failed for good.
    pub stop_after: Option<u64>,
}

/// Tasks that run the same command with the same needs.
#[derive(Debug, Clone)]
pub struct Stage {
    /// It may be empty if there is no other stage.
    pub name: String,
    /// What each task runs.
    pub command: Command,
    /// Which tasks there are.
    pub tasks: Tasks,
    /// The tasks' entries, as [`read_lines`] returns them; or nothing.
    pub lines: Vec<u8>,
    /// What a task and an executor need.
    pub profile: ResourceProfile,
    /// The names of the stages whose tasks must all have succeeded first.
    pub after: Vec<String>,
    /// The most tasks at one time.
    pub max_running: Option<u32>,
    /// The most executors at one time.
    pub max_executors: Option<u32>,
    /// The most cores at one time.
    pub max_cores: Option<u32>,
    /// If above 0, its one task is a gang of this many members.
    pub gang_size: u32,
}

/// The tasks of a stage.
#[derive(Debug, Clone)]
pub enum Tasks {
    /// This many, numbered from 0.
    Count(u32),
    /// Those with these numbers, such as `1-1000` or `3,7,10-12`. In a stage with lines, they pick lines.
    Numbers(String),
    /// One for each of the stage's lines that is not blank.
    EachLine,
}

/// A submission that has passed the checks which need no cluster.
#[derive(Debug)]
pub struct Prepared {
    /// For [`Client::submit`](crate::Client::submit).
    pub request: v1::SubmitRequest,
    /// The smallest executor of the command, or of each stage. A worker must be able to hold each of them.
    pub smallest_executors: Vec<Request>,
    /// What its executors would hold and not use.
    pub warnings: Vec<String>,
}

impl Submission {
    /// A submission with every option at its default.
    pub fn new(work: Work, environment: Environment) -> Self {
        Self {
            work,
            environment,
            name: None,
            priority: 0,
            on_worker_lost: None,
            retry_on: RetryOn::default(),
            wait_for_workers: false,
            gpu_uuids: false,
            after: Vec::new(),
            after_any: Vec::new(),
            hold: false,
            preemptible: false,
            snapshot: None,
        }
    }

    /// Sends this directory with the work. Work that would start outside it starts at its top, unless `stays` is set.
    pub fn set_snapshot(&mut self, directory: &Path, stays: bool) -> Result<(), BadInput> {
        let root = directory.join("").canonicalize().map_err(|error| {
            BadInput(format!("cannot take a snapshot of {}: {error}; name a directory", shown(directory)))
        })?;
        match self.environment.directory().canonicalize() {
            Ok(start) if start.starts_with(&root) => self.environment.set_directory(start),
            _ if stays => {}
            _ => self.environment.set_directory(root.clone()),
        }
        for directory in self.work.commands_mut().into_iter().flat_map(|command| &mut command.directory) {
            if let Some(resolved) = directory.canonicalize().ok().filter(|it| it.starts_with(&root)) {
                *directory = resolved;
            }
        }
        self.snapshot = Some(root);
        Ok(())
    }

    /// Makes the request, and those of the master's checks that need no workers.
    pub fn prepare(self) -> Result<Prepared, BadInput> {
        let Self {
            mut work,
            environment,
            name,
            priority,
            retry_on,
            on_worker_lost,
            wait_for_workers,
            gpu_uuids,
            after,
            after_any,
            hold,
            preemptible,
            snapshot,
        } = self;
        let commands = work.commands_mut();
        let mut warnings: Vec<_> = commands.iter().flat_map(|command| command.port_warnings()).collect();
        warnings.extend(commands.iter().find_map(|command| command.docker_warning()));
        let snapshot =
            snapshot.map(|root| v1::Snapshot { root: root.into_os_string().into_vec(), ..Default::default() });
        let shared = v1::Command { gpu_uuids, snapshot, ..environment.into() };
        let mut prepared = work.prepare(shared)?;
        prepared.warnings.extend(warnings);

        prepared.request = v1::SubmitRequest {
            name: name.unwrap_or_default(),
            priority,
            on_worker_lost: on_worker_lost.map_or(v1::OnWorkerLost::Unspecified, Into::into).into(),
            wait_for_workers,
            retry_on: v1::RetryOn::from(retry_on).into(),
            after,
            after_any,
            hold,
            preemptible,
            ..prepared.request
        };
        Ok(prepared)
    }
}

impl Work {
    /// Every command in it.
    pub fn commands_mut(&mut self) -> Vec<&mut Command> {
        match self {
            Self::Command { command, .. } | Self::Gang { command, .. } => vec![command],
            Self::Job(job) => job.stages.iter_mut().map(|stage| &mut stage.command).collect(),
        }
    }

    /// `shared` is what all its commands have in common.
    fn prepare(self, shared: v1::Command) -> Result<Prepared, BadInput> {
        match self {
            Self::Command { command, request, has_stdin, terminal } => {
                let mut prepared = command.prepare(&shared, request)?;
                let command = prepared.request.command.get_or_insert_default();
                command.open_stdin = has_stdin;
                command.terminal = terminal;
                Ok(prepared)
            }
            Self::Gang { command, request, size } => {
                if size == 0 {
                    return Err(BadInput("the gang has no members; give it at least one".into()));
                }
                if size > 1 && matches!(&command.output, Output::File(pattern) if !pattern.contains("{task}")) {
                    let problem = "the members would overwrite each other's --output; put {task} in it for the rank";
                    return Err(BadInput(problem.into()));
                }
                let mut prepared = command.prepare(&shared, request)?;
                prepared.request.gang_size = size;
                Ok(prepared)
            }
            Self::Job(job) => job.prepare(shared),
        }
    }
}

impl Command {
    fn prepare(self, shared: &v1::Command, request: Request) -> Result<Prepared, BadInput> {
        let retries = self.retries;
        let command = v1::Command::from(self).on_top_of(Some(shared));
        Invocation::check(&command)?;
        Ok(Prepared {
            request: v1::SubmitRequest {
                command: Some(command),
                request: Some((&request).into()),
                retries,
                ..Default::default()
            },
            smallest_executors: vec![request],
            warnings: Vec::new(),
        })
    }
}

impl Job {
    fn prepare(self, shared: v1::Command) -> Result<Prepared, BadInput> {
        let job = v1::Job::from(self);
        if job.encoded_len() + shared.encoded_len() + SPARE_BYTES > MAX_SUBMISSION_BYTES {
            let limit_mib = MAX_SUBMISSION_BYTES >> 20;
            return Err(BadInput(format!("the job is larger than the limit of {limit_mib} MiB; split it")));
        }
        let checked = read_job(&job, Some(&shared))?;
        let mut smallest_executors = Vec::new();
        let mut warnings = Vec::new();
        for stage in checked.stages() {
            smallest_executors.push(stage.profile.smallest_executor());
            warnings.extend(stage.profile.sized_slots().idle.iter().map(|idle| stage.about(idle)));
        }
        let request = v1::SubmitRequest { command: Some(shared), job: Some(job), ..Default::default() };
        Ok(Prepared { request, smallest_executors, warnings })
    }

    /// The job as a master would schedule it, with each stage's tasks counted.
    pub fn check(self) -> Result<allot_core::Job, BadInput> {
        let checked = read_job(&self.into(), None)?;
        Ok(checked)
    }
}

impl Stage {
    /// A stage of one task, with the profile and the limits that the settings give.
    pub fn new(command: Command, settings: &JobSettings) -> Self {
        Self {
            name: String::new(),
            command,
            tasks: Tasks::Count(1),
            lines: Vec::new(),
            profile: settings.profile.clone(),
            after: Vec::new(),
            max_running: None,
            max_executors: settings.max_executors,
            max_cores: settings.max_cores,
            gang_size: 0,
        }
    }

    /// Gives the stage a task for each line.
    pub fn set_lines(&mut self, lines: Vec<u8>) {
        self.lines = lines;
        self.tasks = Tasks::EachLine;
    }

    /// Gives the stage a task for each row, and adds a warning where its command does not seem to match the columns.
    pub fn set_rows(&mut self, rows: Rows, warnings: &mut Vec<String>) -> Result<(), String> {
        warnings.extend(rows.check_use(&self.command)?);
        self.command.columns = rows.columns;
        self.set_lines(rows.lines);
        Ok(())
    }
}

impl From<Command> for v1::Command {
    fn from(command: Command) -> Self {
        // The wire has the retries beside the command.
        let Command {
            argv,
            variables,
            directory,
            time_limit,
            output,
            grace,
            stop_signal,
            idle_limit,
            columns,
            server,
            container,
            retries: _,
        } = command;
        Self {
            time_limit_ms: time_limit.map_or(0, |limit| limit.as_millis() as u64),
            output: output.into(),
            grace_ms: grace.map(|grace| grace.as_millis() as u64),
            stop_signal,
            idle_limit_ms: idle_limit.map_or(0, |limit| limit.as_millis() as u64),
            columns,
            container,
            ports: server.ports,
            restart: server.restart,
            health_path: server.health_path.unwrap_or_default(),
            health_timeout_ms: server.health_timeout.map_or(0, |timeout| timeout.as_millis() as u64),
            named_variables: variables.keys().map(|name| name.to_string_lossy().into()).collect(),
            ..Invocation { argv, env: variables, directory }.into()
        }
    }
}

impl From<Output> for Option<v1::command::Output> {
    fn from(output: Output) -> Self {
        match output {
            Output::Kept => None,
            Output::Discarded => Some(v1::command::Output::DiscardOutput(true)),
            Output::File(pattern) => Some(v1::command::Output::OutputPath(pattern)),
        }
    }
}

impl From<Job> for v1::Job {
    fn from(Job { stages, stop_after }: Job) -> Self {
        Self { stages: stages.into_iter().map(Into::into).collect(), stop_after }
    }
}

impl From<Stage> for v1::Stage {
    fn from(stage: Stage) -> Self {
        let Stage { name, command, tasks, lines, profile, after, max_running, max_executors, max_cores, gang_size } =
            stage;
        // A task is never restarted, but a gang is.
        let is_server = command.server.restart || command.server.health_path.is_some();
        let gang_size = gang_size.max(u32::from(is_server && matches!(tasks, Tasks::Count(1))));
        Self {
            name,
            retries: command.retries,
            command: Some(command.into()),
            size: match tasks {
                Tasks::Count(count) => Some(v1::stage::Size::Count(count)),
                Tasks::Numbers(numbers) => Some(v1::stage::Size::Tasks(numbers)),
                Tasks::EachLine => None,
            },
            lines,
            profile: Some((&profile).into()),
            after,
            max_running,
            max_executors,
            max_cores,
            gang_size,
        }
    }
}
