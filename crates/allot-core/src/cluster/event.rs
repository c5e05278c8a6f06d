//! What a cluster is told.

use crate::Readiness;
use crate::attempt::{Exit, Used};
use crate::ids::{AppId, ExecutorId, ResourceName, User, WorkerId};
use crate::resources::{Grant, Inventory};
use crate::workers::Conditions;
use crate::workload::{AppSpec, Directions, TaskReport, TaskSet};

/// What a worker says about itself when it connects.
#[derive(Debug, Clone)]
pub struct Registration {
    pub worker: WorkerId,
    pub host: String,
    /// What it offers; already validated.
    pub inventory: Inventory,
    /// *Every* executor that it has. One that is missing here has no process.
    pub executors: Vec<Observation>,
}

/// What a worker sees of one executor.
#[derive(Debug, Clone)]
pub struct Observation {
    pub executor: ExecutorId,
    /// Whether another cluster started it, such as this master before its store was emptied.
    pub foreign: bool,
    pub grant: Grant,
    pub phase: Phase,
    /// How long its file of task results is. Its end counts only once all of that has been taken in.
    pub results_bytes: u64,
    /// Whether a process outlasted the grace period after TERM.
    pub needed_kill: bool,
    pub used: Option<Used>,
    /// Whether it has ended with empty logs.
    pub has_no_output: bool,
}

impl Observation {
    /// Of one of this cluster's executors, with nothing to report but its phase.
    pub fn new(executor: ExecutorId, grant: Grant, phase: Phase) -> Self {
        Self {
            executor,
            foreign: false,
            grant,
            phase,
            results_bytes: 0,
            needed_kill: false,
            used: None,
            has_no_output: false,
        }
    }
}

/// An executor as its worker sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Phase {
    /// It may have processes.
    Running,
    /// Its last process is gone.
    Ended(Exit),
}

/// Something that happened. Events that come late or twice are harmless.
#[derive(Debug, Clone)]
pub enum Event {
    /// A worker connected.
    Registered(Registration),
    /// A worker reported a change.
    Observed(WorkerId, Observation),
    /// A worker has said how near a running executor is to doing its work.
    Readied(WorkerId, ExecutorId, Readiness),
    /// A worker reported on an executor's tasks.
    Reported(WorkerId, ExecutorId, TaskReport),
    /// A worker's connection ended.
    Disconnected(WorkerId),
    /// A worker has been silent for the whole timeout.
    Lost(WorkerId),
    /// A worker has said that it is stopping on purpose. Its executors go on without it.
    Stopped(WorkerId),
    /// The machine of a lost worker is known to be off.
    Fenced(WorkerId),
    /// A worker cannot start executors for this reason, or with `None` can again.
    Troubled(WorkerId, Option<String>),
    /// An operator has said that a worker which is not connected is gone for good, with all that ran on it.
    Forgotten(WorkerId),
    /// A user asked for an application to end.
    Kill { app: AppId, by: User },
    /// A user asked for an application to be stopped and queued again.
    Requeue(AppId),
    /// A user asked for some tasks of the stage at this position to end.
    KillTasks { app: AppId, stage: usize, tasks: TaskSet },
    /// A user has held an application, or with `None` has released it.
    Held(AppId, Option<User>),
    /// A user has changed an application's priority, its time limits or its limit on running tasks.
    Updated(AppId, Box<AppSpec>),
    /// Something has changed that the caller keeps beside an application, so it is to be stored.
    Annotated(AppId),
    /// A driver has spoken, and so is connected.
    Directed(AppId, Directions),
    /// A driver's connection ended.
    DriverAway(AppId),
    /// An operator asked for a worker to be emptied, or with `false` to take work again.
    Draining(WorkerId, bool),
    /// A worker has found other devices than before. The inventory is already validated.
    Offered(WorkerId, Inventory),
    /// A worker has said which of its devices are not to be given out. This replaces what it said before.
    Assessed(WorkerId, Conditions),
    /// An operator has cordoned a worker, or its device with this identity, for this reason. `None` lifts that.
    Cordoned(WorkerId, Option<(ResourceName, String)>, Option<String>),
}
