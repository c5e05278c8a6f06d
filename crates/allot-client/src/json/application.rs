//! An application, with the fields that its kind adds.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use allot_proto::v1;
use allot_proto::words::word;
use serde::Serialize;

use super::resources::{Criteria, Holdings, Request};
use super::usage::{Usage, Used};
use super::{Grant, Profile, list, unless_empty};
use crate::follow::reason;

#[derive(Serialize)]
pub struct Application {
    id: String,
    name: String,
    user: Option<String>,
    team: Option<String>,
    priority: i32,
    preemptible: bool,
    gang: Option<u32>,
    state: String,
    reason: String,
    details: Vec<String>,
    tasks: TaskCounts,
    command: Vec<String>,
    directory: String,
    request: Request,
    executors: Vec<Executor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    attempts: Option<Vec<Attempt>>,
    exit: Option<Exit>,
    submitted_unix_ms: u64,
    started_unix_ms: Option<u64>,
    ended_unix_ms: Option<u64>,
    usage: Usage,
    time_limit_ms: Option<u64>,
    output: Option<String>,
    held: bool,
    waits_for: Vec<String>,
    changes: Vec<Change>,
    stage_of: Option<String>,
    ports: Ports,
    snapshot: Option<Snapshot>,
    image: Option<String>,
    restart: bool,
    ready: Option<bool>,
    preparing: Option<String>,
    #[serde(flatten)]
    job: Option<Job>,
    #[serde(flatten)]
    driven: Option<Driven>,
}

impl From<&v1::Application> for Application {
    fn from(app: &v1::Application) -> Self {
        let reason = reason(app);
        Self {
            id: app.id.clone(),
            name: app.name.clone(),
            user: unless_empty(&app.user),
            team: unless_empty(&app.team),
            priority: app.priority,
            preemptible: app.preemptible,
            gang: (app.gang_size > 0).then_some(app.gang_size),
            state: app.state().word(),
            reason: reason.summary,
            details: reason.details,
            tasks: app.tasks.unwrap_or_default().into(),
            command: app.argv.clone(),
            directory: app.directory.clone(),
            request: app.request.clone().unwrap_or_default().into(),
            executors: app.executors.iter().map(|executor| Executor::new(app, executor)).collect(),
            attempts: (app.job.is_none() && app.driven.is_none())
                .then(|| app.attempts.iter().map(|attempt| Attempt::new(app, attempt)).collect()),
            exit: Exit::of(app),
            submitted_unix_ms: app.submitted_unix_ms,
            started_unix_ms: app.started_unix_ms,
            ended_unix_ms: app.ended_unix_ms,
            usage: app.into(),
            time_limit_ms: (app.time_limit_ms > 0).then_some(app.time_limit_ms),
            output: app.output.clone(),
            held: app.held,
            waits_for: app.awaited_app_ids.clone(),
            changes: list(&app.changes),
            stage_of: unless_empty(&app.job_app_id),
            ports: ports(&app.ports),
            snapshot: app.snapshot.as_ref().map(Into::into),
            image: unless_empty(&app.image),
            restart: app.restarts,
            ready: app.ready,
            preparing: unless_empty(&app.preparing),
            job: app.job.as_ref().map(Into::into),
            driven: app.driven.as_ref().map(Into::into),
        }
    }
}

#[derive(Serialize)]
struct Snapshot {
    id: String,
    files: u64,
    bytes: u64,
    git_commit: Option<String>,
    git_dirty: Option<bool>,
}

impl From<&v1::Snapshot> for Snapshot {
    fn from(snapshot: &v1::Snapshot) -> Self {
        let git_commit = unless_empty(&snapshot.git_commit);
        let git_dirty = git_commit.is_some().then_some(snapshot.git_dirty);
        Self { id: snapshot.id.clone(), files: snapshot.files, bytes: snapshot.bytes, git_commit, git_dirty }
    }
}

#[derive(Serialize)]
struct Port {
    host: String,
    port: u32,
}

/// By name.
type Ports = BTreeMap<String, Port>;

fn ports(ports: &[v1::Port]) -> Ports {
    ports.iter().cloned().map(|v1::Port { name, host, port }| (name, Port { host, port })).collect()
}

#[derive(Serialize)]
struct Change {
    unix_ms: u64,
    user: Option<String>,
    action: String,
    reason: Option<String>,
}

impl From<&v1::ChangeEntry> for Change {
    fn from(entry: &v1::ChangeEntry) -> Self {
        Self {
            unix_ms: entry.unix_ms,
            user: unless_empty(&entry.user),
            action: entry.action.clone(),
            reason: unless_empty(&entry.reason),
        }
    }
}

#[derive(Serialize)]
pub struct Why {
    id: String,
    state: String,
    reason: String,
    details: Vec<String>,
}

impl From<&v1::Application> for Why {
    fn from(app: &v1::Application) -> Self {
        let reason = reason(app);
        Self { id: app.id.clone(), state: app.state().word(), reason: reason.summary, details: reason.details }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Exit {
    Code(i32),
    Signal(i32),
    Error(String),
}

impl Exit {
    fn of(app: &v1::Application) -> Option<Self> {
        let exit = app.exit.clone()?;
        let is_cut_short = app.job.is_some() && allot_core::Exit::from(exit.clone()) == allot_core::Exit::Cancelled;
        Some(if is_cut_short { Self::Error("stopped before all its tasks had finished".into()) } else { exit.into() })
    }
}

impl From<v1::Exit> for Exit {
    fn from(exit: v1::Exit) -> Self {
        match exit.into() {
            allot_core::Exit::Code(code) => Self::Code(code),
            allot_core::Exit::Signal(signal) => Self::Signal(signal),
            other => Self::Error(other.to_string()),
        }
    }
}

#[derive(Serialize)]
struct TaskCounts {
    total: u64,
    finished: u64,
    failed: u64,
    running: u64,
    retried: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    killed: Option<NonZeroU64>,
}

impl From<v1::TaskCounts> for TaskCounts {
    fn from(v1::TaskCounts { total, finished, failed, running, retried, killed }: v1::TaskCounts) -> Self {
        Self { total, finished, failed, running, retried, killed: NonZeroU64::new(killed) }
    }
}

#[derive(Serialize)]
struct Attempt {
    number: u32,
    /// One for each rank.
    workers: Vec<String>,
    /// The addresses of each resource, rank after rank.
    resources: BTreeMap<String, Vec<String>>,
    executors: Vec<u32>,
    cause: Option<String>,
    exit: Option<Exit>,
    needed_kill: bool,
    usage: Used,
    started_unix_ms: u64,
    ended_unix_ms: Option<u64>,
}

impl Attempt {
    fn new(app: &v1::Application, attempt: &v1::Attempt) -> Self {
        let first = app.executors.partition_point(|executor| executor.index < attempt.first_executor);
        let members = || app.executors[first..].iter().take(app.gang_size.max(1) as usize);
        let mut resources = BTreeMap::<_, Vec<_>>::new();
        for (name, devices) in members().flat_map(|member| &member.grant).flat_map(|grant| &grant.resources) {
            resources.entry(name.clone()).or_default().extend(devices.addresses.iter().cloned());
        }
        Self {
            number: attempt.number,
            workers: members().map(|member| member.worker_id.clone()).collect(),
            resources,
            executors: members().map(|member| member.index).collect(),
            cause: attempt.cause().word(),
            exit: attempt.exit.clone().map(Into::into),
            needed_kill: attempt.needed_kill,
            usage: attempt.used.into(),
            started_unix_ms: attempt.started_unix_ms,
            ended_unix_ms: attempt.ended_unix_ms,
        }
    }
}

#[derive(Serialize)]
struct Executor {
    index: u32,
    worker: String,
    state: String,
    cause: Option<String>,
    exit: Option<Exit>,
    #[serde(skip_serializing_if = "Ports::is_empty")]
    ports: Ports,
    #[serde(flatten)]
    grant: Grant,
    #[serde(flatten)]
    driven: Option<DrivenExecutor>,
}

#[derive(Serialize)]
struct DrivenExecutor {
    profile: u32,
    service: bool,
    dismissal: Option<&'static str>,
}

impl Executor {
    fn new(app: &v1::Application, executor: &v1::Executor) -> Self {
        let dismissal = match executor.dismissal() {
            v1::Dismissal::Unspecified => None,
            v1::Dismissal::Unwanted => Some("unwanted"),
            v1::Dismissal::WorkerLost => Some("worker_lost"),
            v1::Dismissal::Drain => Some("drain"),
        };
        Self {
            index: executor.index,
            worker: executor.worker_id.clone(),
            state: word(executor.state().as_str_name()),
            cause: executor.cause().word(),
            exit: executor.exit.clone().map(Into::into),
            ports: ports(&executor.ports),
            grant: executor.grant.clone().unwrap_or_default().into(),
            driven: app.driven.is_some().then_some(DrivenExecutor {
                profile: executor.profile_id,
                service: executor.is_service(),
                dismissal,
            }),
        }
    }
}

#[derive(Serialize)]
struct Job {
    stages: Vec<Stage>,
    running: Vec<RunningTask>,
    failures: Vec<FailedTask>,
}

impl From<&v1::JobStatus> for Job {
    fn from(job: &v1::JobStatus) -> Self {
        Self { stages: list(&job.stages), running: list(&job.running), failures: list(&job.failures) }
    }
}

#[derive(Serialize)]
struct Stage {
    name: String,
    state: String,
    tasks: TaskCounts,
    failed_tasks: Option<String>,
    killed_tasks: Option<String>,
    unfinished_tasks: Option<String>,
    output: Option<String>,
    retries: u32,
    time_limit_ms: Option<u64>,
    profile: Option<Profile>,
    command: Vec<String>,
    max_running: Option<u32>,
    gang: Option<u32>,
    gang_app: Option<String>,
    image: Option<String>,
}

impl From<&v1::StageStatus> for Stage {
    fn from(stage: &v1::StageStatus) -> Self {
        Self {
            name: stage.name.clone(),
            state: word(stage.state().as_str_name()),
            tasks: stage.tasks.unwrap_or_default().into(),
            failed_tasks: stage.failed_tasks.clone(),
            killed_tasks: stage.killed_tasks.clone(),
            unfinished_tasks: stage.unfinished_tasks.clone(),
            output: stage.output.clone(),
            retries: stage.retries,
            time_limit_ms: (stage.time_limit_ms > 0).then_some(stage.time_limit_ms),
            profile: stage.profile.clone().map(Into::into),
            command: stage.argv.clone(),
            max_running: stage.max_running,
            gang: (stage.gang_size > 0).then_some(stage.gang_size),
            gang_app: unless_empty(&stage.gang_app_id),
            image: unless_empty(&stage.image),
        }
    }
}

#[derive(Serialize)]
struct RunningTask {
    stage: String,
    task: u32,
    worker: String,
    executor: u32,
    #[serde(skip_serializing_if = "Ports::is_empty")]
    ports: Ports,
    #[serde(flatten)]
    holdings: Holdings,
}

impl From<&v1::RunningTask> for RunningTask {
    fn from(running: &v1::RunningTask) -> Self {
        Self {
            stage: running.stage.clone(),
            task: running.task,
            worker: running.worker_id.clone(),
            executor: running.executor_index,
            ports: ports(&running.ports),
            holdings: running.grant.clone().unwrap_or_default().into(),
        }
    }
}

#[derive(Serialize)]
struct FailedTask {
    stage: String,
    task: u32,
    entry: Option<String>,
    worker: String,
    attempts: u32,
    exit: Option<Exit>,
    stderr: String,
    #[serde(flatten)]
    holdings: Holdings,
}

impl From<&v1::FailedTask> for FailedTask {
    fn from(failed: &v1::FailedTask) -> Self {
        let last = failed.last.clone().unwrap_or_default();
        Self {
            stage: failed.stage.clone(),
            task: last.task,
            entry: failed.entry.clone(),
            worker: failed.worker_id.clone(),
            attempts: failed.attempts,
            exit: last.exit.map(Into::into),
            stderr: last.stderr,
            holdings: last.grant.unwrap_or_default().into(),
        }
    }
}

#[derive(Serialize)]
struct Driven {
    targets: Vec<Target>,
    max_cores: Option<u32>,
    ui_url: Option<String>,
    driver: Option<String>,
}

impl From<&v1::DrivenStatus> for Driven {
    fn from(driven: &v1::DrivenStatus) -> Self {
        Self {
            targets: list(&driven.targets),
            max_cores: driven.max_cores,
            ui_url: unless_empty(&driven.ui_url),
            driver: unless_empty(&driven.driver_app_id),
        }
    }
}

#[derive(Serialize)]
struct Target {
    profile: u32,
    count: Option<u32>,
    /// None if an executor takes all the cores that it can get.
    cores: Option<u32>,
    memory_mib: u32,
    resources: BTreeMap<String, String>,
    #[serde(flatten)]
    criteria: Option<Criteria>,
}

impl From<&v1::ExecutorTarget> for Target {
    fn from(target: &v1::ExecutorTarget) -> Self {
        let v1::Request { cores, memory_mib, resources, criteria } = target.request.clone().unwrap_or_default();
        Self {
            profile: target.profile_id,
            count: target.count,
            cores: (cores > 0).then_some(cores),
            memory_mib,
            resources,
            criteria: criteria.map(Into::into),
        }
    }
}
