//! Allot's allocation logic, shared by the master, the worker and `allot plan`.
//!
//! Nothing here reads a clock, a file or a socket, and nothing depends on hash order: the same events always give the
//! same placements. Only the profile builder is a public interface; the rest is shared among Allot's own crates.

mod accounts;
mod admission;
mod app;
mod attempt;
mod cluster;
mod explain;
mod idleness;
mod ids;
mod pauses;
mod placement;
mod policy;
mod replay;
mod resources;
mod scheduler;
mod text;
mod time;
mod workers;
mod workload;

pub use accounts::{Amounts, PastUse, ResourceKind, Team, TeamName, TeamReport, Teams, UserShare};
pub use admission::Refusal;
pub use app::{AppState, Application, Consumption, Dependency, DroppedAttempts, StartConditions};
pub use attempt::{
    Attempt, Cause, Executor, ExecutorState, Exit, FailedStart, FailedStarts, OnWorkerLost, Readiness, Restart,
    RetryOn, Served, Used,
};
pub use cluster::{
    Cluster, Effect, Event, Goal, Milestone, Observation, Outcome, Phase, Preemption, Registration, SCHEDULER,
};
pub use explain::{Explainer, Explanation, QueuePlace};
pub use ids::{Address, AppId, ExecutorId, NameError, ResourceName, User, WorkerId};
pub use pauses::{Pause, PauseCause, Signature, is_interpreter};
pub use placement::{Avoid, Devices, DrivenDemand};
pub use policy::{IdlenessPolicy, Policy, PreemptionPolicy, SelectionPolicy, Sharing};
pub use replay::{Fate, Replay, TracedWork, Waits};
pub use resources::{
    Amount, AmountError, Attribute, Attributes, Constraint, ConstraintError, Cpus, CpusError, Criteria, Device,
    ExecutorRequests, ExecutorResource, Grant, Holding, Inventory, InventoryError, Ledger, Limit, Link, Mib, Misfit,
    ProfileBuilder, ProfileDefaults, ProfileError, Quantity, Request, Resource, ResourceProfile, Share, Slots,
    TaskPool, TaskRequests, Usage, YarnAmount, YarnApplication, YarnContainer, YarnError, YarnProcess, YarnRequests,
    attribute,
};
pub use scheduler::{Claim, Grounds};
pub use text::{plain, quoted};
pub use time::{Moment, Timestamp, Uptime};
pub use workers::{Condition, Conditions, Presence, Totals, Worker};
pub use workload::{
    AppSpec, Assignment, Blocked, Demand, Directions, Driving, Failure, Gang, Job, JobError, JobRun, Need, Order,
    Progress, Stage, StageGang, StageProgress, StageState, TaskCounts, TaskFailure, TaskReport, TaskSet, TaskSetError,
    Workload, deciding_rank, service_of,
};
