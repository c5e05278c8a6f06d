//! Applications and their executors, as the master records them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::driven::{Dismissal, DrivenDemand, Driving};
use crate::ids::{AppId, ResourceName, WorkerId};
use crate::job::{Job, Progress};
use crate::resources::{Grant, Request};
use crate::sharing::User;

/// Milliseconds since the Unix epoch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// Nothing if the clock has been set back.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

/// What an application asks of the cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Demand {
    /// One executor, packed best fit. The application ends when the executor does.
    Command(Request),
    /// The executors that its driver asks for, placed by Spark's rules. This is profile 0 as it was at first.
    Driven(DrivenDemand),
    /// Executors that are sized to its waiting tasks. The application ends when its stages have.
    Staged(Arc<Job>),
    /// This many executors at once, with one command each. The application ends when all have, or one has failed.
    Gang(Request, u32),
}

impl Demand {
    /// The least that one executor needs; for a job, one of its first stage.
    pub fn request(&self) -> Request {
        match self {
            Self::Command(request) | Self::Gang(request, _) => request.clone(),
            Self::Driven(driven) => driven.smallest_executor(),
            Self::Staged(job) => job.stages()[0].profile.smallest_executor(),
        }
    }
}

/// What becomes of an application whose worker is lost.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OnWorkerLost {
    /// Run it again elsewhere. If the worker returns before there is room, the first attempt goes on.
    #[default]
    Rerun,
    /// Wait for the worker to return.
    Wait,
    /// Record it as failed.
    Fail,
}

/// The terms on which an application is submitted.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Terms {
    /// Whose it is.
    pub user: User,
    /// Higher goes first.
    pub priority: i32,
    /// For a single command or a gang, how long it runs at most.
    pub time_limit: Option<Duration>,
    /// What to do when a worker is lost.
    pub on_worker_lost: OnWorkerLost,
    /// Whether to queue it even if no known worker could ever hold it.
    pub wait_for_workers: bool,
    /// How often a single command that fails is run again.
    pub retries: u32,
}

/// How an executor or a task ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Exit {
    /// The command exited with this status.
    Code(i32),
    /// The command was ended by this signal.
    Signal(i32),
    /// The command was stopped at this time limit.
    TimedOut(Duration),
    /// It was stopped before the command started.
    Cancelled,
    /// The worker could not start the command, as when it lacks the program, the directory or the account.
    NotStarted(String),
    /// Allot could not see the command through.
    Failed(String),
    /// It vanished with its worker or its machine.
    Lost(String),
}

impl Exit {
    /// Whether the command ran and failed, so that a retry is called for.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Code(..=-1 | 1..) | Self::Signal(_) | Self::TimedOut(_))
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with status {code}"),
            Self::Signal(signal) => write!(f, "ended by signal {signal}"),
            Self::TimedOut(limit) => write!(f, "stopped at its time limit of {limit:?}"),
            Self::Cancelled => f.write_str("stopped before it started"),
            Self::NotStarted(reason) | Self::Failed(reason) | Self::Lost(reason) => f.write_str(reason),
        }
    }
}

/// Where an executor is in its life. It holds its grant until it has `Ended`, and never goes back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ExecutorState {
    /// Placed; its worker has not yet reported it.
    Launching,
    /// Reported by its worker.
    Running,
    /// Told to stop; some of its processes may still live.
    Stopping,
    /// Its last process is gone.
    Ended(Exit),
}

/// A grant on one worker, and the state of the processes that use it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Executor {
    /// Where it runs.
    pub worker: WorkerId,
    /// What it holds.
    pub grant: Grant,
    /// How far it has come.
    pub state: ExecutorState,
    /// For a job, how much output it had stored at its last report.
    pub output_bytes: u64,
    /// For a driven application, the id of its profile.
    pub profile: u32,
    /// When it was placed.
    pub placed_at: Timestamp,
    /// When it ended, or when its worker was lost unless it has been found running since.
    pub ended_at: Option<Timestamp>,
    /// For a job, the device-milliseconds of what it has given back ahead of its end.
    pub given_back_ms: Box<[(ResourceName, u64)]>,
    /// For a driven application or a gang, why it is to go.
    pub dismissal: Option<Dismissal>,
}

impl Executor {
    /// Whether it still holds its grant.
    pub(crate) fn is_live(&self) -> bool {
        !matches!(self.state, ExecutorState::Ended(_))
    }

    /// Whether it is meant to go on.
    pub fn is_wanted(&self) -> bool {
        matches!(self.state, ExecutorState::Launching | ExecutorState::Running)
    }

    pub(crate) fn lost_with_its_worker(&self) -> Exit {
        Exit::Lost(format!("worker {} was lost", self.worker))
    }
}

/// The state of an application as users see it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum AppState {
    /// It needs an executor.
    Waiting,
    /// It has one.
    Running,
    /// It exited with status 0.
    Finished,
    /// It ended in any other way, by itself.
    Failed,
    /// It was killed on request.
    Killed,
}

impl AppState {
    /// Whether the state is final.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Waiting | Self::Running)
    }
}

/// One application: the unit that the master stores.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Application {
    /// Its id, which also gives its place in the queue.
    pub id: AppId,
    /// What it asks for.
    pub demand: Demand,
    /// Whose it is.
    pub user: User,
    /// Higher goes first.
    pub priority: i32,
    /// For a single command or a gang, how long it runs at most.
    pub time_limit: Option<Duration>,
    /// What to do when its worker is lost.
    pub on_worker_lost: OnWorkerLost,
    /// How often a single command that fails is run again.
    pub retries: u32,
    /// The state of its tasks, if it is a job.
    pub progress: Option<Box<Progress>>,
    /// What its driver asks for, if it is driven.
    pub driving: Option<Box<Driving>>,
    /// How far it has come.
    pub state: AppState,
    /// Whether it was asked to end.
    pub kill_requested: bool,
    /// Every executor that it has had, by index.
    pub executors: Vec<Executor>,
    /// When it was accepted.
    pub submitted_at: Timestamp,
    /// When its first executor was placed.
    pub started_at: Option<Timestamp>,
    /// When it ended.
    pub ended_at: Option<Timestamp>,
    /// Its one result, set when it ends and never changed.
    pub exit: Option<Exit>,
}

impl Application {
    /// Its stages and their state, if it is a job.
    pub fn job(&self) -> Option<(&Job, &Progress)> {
        match (&self.demand, &self.progress) {
            (Demand::Staged(job), Some(progress)) => Some((job, progress)),
            _ => None,
        }
    }

    /// The attempts of a single command that ran and failed.
    pub fn failed_attempts(&self) -> impl Iterator<Item = &Executor> {
        self.executors.iter().filter(|it| matches!(&it.state, ExecutorState::Ended(exit) if exit.is_failure()))
    }
}
