//! Allot's allocation logic, shared by the master, the worker and `allot plan`.
//!
//! Nothing here reads a clock, a file or a socket, and nothing depends on hash order: the same events always give the
//! same placements.

mod amount;
mod application;
mod cluster;
mod cpus;
mod driven;
mod explanation;
mod fleet;
mod ids;
mod inventory;
mod job;
mod ledger;
mod placement;
mod profile;
mod queue;
mod quoted;
mod request;
mod room;
mod task_pool;
mod task_set;
mod yarn;

pub use amount::{Amount, AmountError, Mib, Share};
pub use application::{AppState, Application, Demand, Executor, ExecutorState, Exit, OnWorkerLost, Terms, Timestamp};
pub use cluster::{Cluster, Effect, Event, Goal, Observation, Outcome, Phase, Policy, Refusal, Registration};
pub use cpus::{Cpus, CpusError};
pub use driven::{Directions, Dismissal, DrivenDemand, Driving};
pub use explanation::Explanation;
pub use fleet::{Presence, Worker};
pub use ids::{Address, AppId, ExecutorId, NameError, ResourceName, WorkerId};
pub use inventory::{Attribute, Device, Inventory, InventoryError, Quantity, Resource};
pub use job::{
    Assignment, Attempt, Failure, Job, JobError, Order, Progress, Stage, StageProgress, StageState, Strikes,
    TaskCounts, TaskFailure, TaskReport,
};
pub use ledger::Ledger;
pub use placement::{Avoid, SelectionPolicy};
pub use profile::{
    ExecutorRequests, ExecutorResource, Limit, ProfileBuilder, ProfileDefaults, ProfileError, ResourceProfile, Slots,
    TaskRequests,
};
pub use quoted::quoted;
pub use request::{Grant, Holding, Request};
pub use room::Misfit;
pub use task_pool::TaskPool;
pub use task_set::{TaskSet, TaskSetError};
pub use yarn::{YarnAmount, YarnApplication, YarnContainer, YarnError, YarnProcess, YarnRequests};
