//! Attempts, lost workers and bad workers, for every kind of work.

mod bad_workers;
mod endings;
mod events;
mod lost_workers;
mod machines;
mod requeue;
mod scenario;
mod table;
