//! Whose turn it is: the queue, the reservations, and the limits that follow from them. Deciding only reads the
//! cluster, through a [`View`].

mod entitlement;
mod queue;
mod reservations;
mod view;

pub(crate) use self::entitlement::Turns;
pub(crate) use self::queue::{Bucket, BucketKey, Queue, Search};
pub(crate) use self::reservations::{Planner, QuotaReservation, Reservations, Review};
pub(crate) use self::view::View;
