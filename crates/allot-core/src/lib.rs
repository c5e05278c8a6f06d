//! Allot's allocation logic, shared by the master, the worker and `allot plan`.
//!
//! Nothing here reads a clock, a file or a socket, and nothing depends on hash order: the same events always give the
//! same placements.

mod amount;
mod application;
mod cluster;
mod explanation;
mod fleet;
mod ids;
mod inventory;
mod ledger;
mod placement;
mod queue;
mod quoted;
mod request;
mod room;

pub use amount::{Amount, AmountError, Mib, Share};
pub use application::{
    AppState, Application, Demand, DrivenDemand, Executor, ExecutorState, Exit, OnWorkerLost, Timestamp,
};
pub use cluster::{Cluster, Effect, Event, Goal, Observation, Outcome, Phase, Policy, Refusal, Registration};
pub use explanation::Explanation;
pub use fleet::{Presence, Worker};
pub use ids::{Address, AppId, ExecutorId, NameError, ResourceName, WorkerId};
pub use inventory::{Attribute, Device, Inventory, InventoryError, Quantity, Resource};
pub use ledger::Ledger;
pub use placement::SelectionPolicy;
pub use quoted::quoted;
pub use request::{Grant, Holding, Request};
pub use room::Misfit;
