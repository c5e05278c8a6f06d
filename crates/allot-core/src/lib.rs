//! Allot's allocation logic, shared by the master, the worker and `allot plan`.
//!
//! Nothing here reads a clock, a file or a socket, and nothing depends on hash order: the same events always give the
//! same placements.

mod amount;
mod application;
pub mod attribute;
mod bank;
mod cluster;
mod constraint;
mod cpus;
mod criteria;
mod device_time;
mod driven;
mod explanation;
mod fleet;
mod ids;
mod inventory;
mod job;
mod ledger;
mod mib;
mod placement;
mod profile;
mod queue;
mod quoted;
mod request;
mod room;
mod sharing;
mod supply;
mod task_pool;
mod task_set;
mod topology;
mod worker;
mod yarn;

pub use amount::{Amount, AmountError, Share};
pub use application::{AppState, Application, Demand, Executor, ExecutorState, Exit, OnWorkerLost, Terms, Timestamp};
pub use cluster::{
    Cluster, Effect, Event, Goal, Milestone, Observation, Outcome, Phase, Policy, Refusal, Registration,
};
pub use constraint::{Constraint, ConstraintError};
pub use cpus::{Cpus, CpusError};
pub use criteria::{Criteria, Link};
pub use driven::{Directions, Dismissal, DrivenDemand, Driving};
pub use explanation::Explanation;
pub use fleet::{Census, Usage};
pub use ids::{Address, AppId, ExecutorId, NameError, ResourceName, WorkerId};
pub use inventory::{Attribute, Device, Inventory, InventoryError, Quantity, Resource};
pub use job::{
    Assignment, Attempt, Failure, Job, JobError, Order, Progress, Stage, StageProgress, StageState, Strikes,
    TaskCounts, TaskFailure, TaskReport,
};
pub use ledger::Ledger;
pub use mib::Mib;
pub use placement::{Avoid, SelectionPolicy};
pub use profile::{
    ExecutorRequests, ExecutorResource, Limit, ProfileBuilder, ProfileDefaults, ProfileError, ResourceProfile, Slots,
    TaskRequests,
};
pub use quoted::{plain, quoted};
pub use request::{Grant, Holding, Request};
pub use room::Misfit;
pub use sharing::{Sharing, User};
pub use task_pool::TaskPool;
pub use task_set::{TaskSet, TaskSetError};
pub use worker::{Condition, Conditions, Presence, Worker};
pub use yarn::{YarnAmount, YarnApplication, YarnContainer, YarnError, YarnProcess, YarnRequests};
