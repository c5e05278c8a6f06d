//! What a cluster hands to its caller: records to store, and what to do once they are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::app::{AppState, Application};
use crate::attempt::Exit;
use crate::ids::{Address, AppId, ExecutorId, ResourceName, WorkerId};
use crate::{Grounds, User};

/// What the master wants of an executor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Start it, unless it has been started.
    Run,
    /// End all of its processes.
    Stop,
    /// Its end is on record, so the worker may drop its own record.
    Forget,
}

/// A change to a worker's desired state.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Effect {
    /// Who is to be told.
    pub worker: WorkerId,
    /// About which executor.
    pub executor: ExecutorId,
    /// What is wanted.
    pub goal: Goal,
}

/// Something worth counting, which happens once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Milestone {
    /// An application got its first executor, after waiting this long.
    Placed(AppId, Duration),
    /// A worker reported an executor running, this long after it was placed.
    Launched(Duration),
    /// An executor that was meant to go on ended badly, or its worker was lost.
    ExecutorFailed(Exit),
    /// An attempt at a job's task failed.
    TaskFailed,
    /// An application reached this final state.
    Ended(AppId, AppState),
    /// Work was told to stop for other work.
    Preempted(Box<Preemption>),
    /// An application has been flagged, because its GPUs have been idle for this long.
    Idle(AppId, Duration),
    /// It is being killed for that.
    IdleTimeout(AppId, Duration),
    /// A worker was given up.
    WorkerLost(WorkerId),
    /// A worker cannot start executors, for this reason.
    WorkerFaulty(WorkerId, String),
    /// A worker no longer finds this device.
    DeviceLost(WorkerId, ResourceName, Address),
    /// A device has a new fault.
    DeviceFaulty { worker: WorkerId, resource: ResourceName, address: Address, reason: String },
    /// A worker or some of its devices were paused, because they fail this work at once or cannot start it.
    Paused { worker: WorkerId, app: AppId, reason: String },
}

/// One application's loss of room to another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Preemption {
    pub victim: AppId,
    pub claimant: AppId,
    pub grounds: Grounds,
    /// The victim's executors and tasks that are stopped. Both are empty for a command or a gang, which stops whole.
    pub executors: Vec<u32>,
    pub tasks: Vec<u32>,
}

/// What has changed since the last outcome was taken.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Applications to store, unless they are among the forgotten.
    pub applications: BTreeSet<AppId>,
    /// The tasks that have failed for good, by application number, each with the position of its stage.
    pub failed_tasks: BTreeMap<u64, Vec<(usize, u32)>>,
    /// Workers to store; those that the cluster no longer has are to be deleted.
    pub workers: BTreeSet<WorkerId>,
    /// The applications whose claims are to be stored, or deleted if they have none.
    pub claims: BTreeSet<AppId>,
    /// The same for the past use of these users.
    pub past_use: BTreeSet<User>,
    /// To be sent, in order, once the records are stored.
    pub effects: Vec<Effect>,
    /// Executors that have new orders, with the number of the first. To be sent after the effects.
    pub orders: BTreeMap<ExecutorId, u64>,
    /// Live executors whose workers are to be told again what is wanted, because its terms have changed.
    pub amended: BTreeSet<ExecutorId>,
    /// The applications that the cluster no longer has.
    pub forgotten: Vec<Application>,
    /// The attempts that servers no longer have on record, each lot as an application of its own.
    pub dropped_attempts: Vec<Application>,
    /// To be counted, once the records are stored.
    pub milestones: Vec<Milestone>,
}

impl Outcome {
    pub(super) fn tell(&mut self, worker: WorkerId, executor: ExecutorId, goal: Goal) {
        self.effects.push(Effect { worker, executor, goal });
    }
}
