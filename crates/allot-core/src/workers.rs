//! The workers that the master knows, and the indexes that keep placement fast.

mod index;
mod rankings;
mod totals;
mod worker;

pub(crate) use self::index::{Availability, EquivalentWorkers, WorkerIndex};
pub(crate) use self::rankings::{Measure, Ranked, Rankings};
pub use self::totals::Totals;
pub use self::worker::{Condition, Conditions, Presence, Worker};
