//! The output of `--json`. Scripts depend on these fields, so they are only ever added to. An `Option` is `null`
//! unless its field says that it is skipped.

mod application;
mod cluster;
mod queue;
mod resources;
mod usage;

pub(crate) use self::application::{Application, Why};
pub(crate) use self::cluster::{Device, Status, Worker};
pub(crate) use self::queue::{Changed, QueueEntry};
pub(crate) use self::resources::{Grant, Inventory, Profile};
pub(crate) use self::usage::Used;

/// The wire has empty text where JSON has `null`.
pub(crate) fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

pub(crate) fn list<'a, T: 'a, J: From<&'a T>>(items: impl IntoIterator<Item = &'a T>) -> Vec<J> {
    items.into_iter().map(J::from).collect()
}
