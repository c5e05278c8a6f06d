//! Whose turn it is: the queue, the reservations, preemption, and the limits that follow from them. Deciding only reads the
//! cluster, through a [`View`].

mod entitlement;
mod preemption;
mod queue;
mod reservations;
mod view;

pub(crate) use self::entitlement::{Rank, Turns, order_each_users_own};
pub use self::preemption::{Claim, Grounds};
pub(crate) use self::preemption::{Claims, Decision, Preemptor, Victim};
pub(crate) use self::queue::{Bucket, BucketKey, Priority, Queue, Search};
pub(crate) use self::reservations::{Planner, QuotaReservation, Reservations, Review};
pub(crate) use self::view::View;
