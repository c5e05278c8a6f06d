//! Allot's allocation logic, shared by the master, the worker and `allot plan`.
//!
//! Nothing here reads a clock, a file or a socket, and nothing depends on hash order: the same events always give the
//! same placements.

mod application;
mod cluster;
mod device_time;
mod driven;
mod explanation;
mod ids;
mod job;
mod placement;
mod queue;
mod resources;
mod sharing;
mod task_set;
mod text;
mod workers;

pub use application::{AppState, Application, Demand, Executor, ExecutorState, Exit, OnWorkerLost, Terms, Timestamp};
pub use cluster::{
    Cluster, Effect, Event, Goal, Milestone, Observation, Outcome, Phase, Policy, Refusal, Registration,
};
pub use driven::{Directions, Dismissal, DrivenDemand, Driving};
pub use explanation::Explanation;
pub use ids::{Address, AppId, ExecutorId, NameError, ResourceName, WorkerId};
pub use job::{
    Assignment, Attempt, Failure, Job, JobError, Order, Progress, Stage, StageProgress, StageState, Strikes,
    TaskCounts, TaskFailure, TaskReport,
};
pub use placement::{Avoid, SelectionPolicy};
pub use resources::Ledger;
pub use resources::Mib;
pub use resources::Misfit;
pub use resources::TaskPool;
pub use resources::{Amount, AmountError, Share};
pub use resources::{Attribute, Device, Inventory, InventoryError, Quantity, Resource};
pub use resources::{Constraint, ConstraintError};
pub use resources::{Cpus, CpusError};
pub use resources::{Criteria, Link};
pub use resources::{
    ExecutorRequests, ExecutorResource, Limit, ProfileBuilder, ProfileDefaults, ProfileError, ResourceProfile, Slots,
    TaskRequests,
};
pub use resources::{Grant, Holding, Request};
pub use resources::{Usage, attribute};
pub use resources::{YarnAmount, YarnApplication, YarnContainer, YarnError, YarnProcess, YarnRequests};
pub use sharing::{Sharing, User};
pub use task_set::{TaskSet, TaskSetError};
pub use text::{plain, quoted};
pub use workers::Census;
pub use workers::{Condition, Conditions, Presence, Worker};
