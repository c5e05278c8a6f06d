//! What `--json` prints, and what Python is given. Scripts depend on these fields, so they are only ever added to. An `Option` is `null`
//! unless its field says that it is skipped.

mod application;
mod cluster;
mod queue;
mod resources;
mod teams;
mod tokens;
mod usage;

pub use self::application::{Application, Why};
pub use self::cluster::{Device, Status, Worker};
pub use self::queue::{Changed, QueueEntry};
pub use self::resources::{Grant, Inventory, Profile};
pub use self::teams::Team;
pub use self::tokens::{Token, has_expired};
pub use self::usage::{UsageReport, Used};

/// The wire has empty text where JSON has `null`.
pub fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

pub fn list<'a, T: 'a, J: From<&'a T>>(items: impl IntoIterator<Item = &'a T>) -> Vec<J> {
    items.into_iter().map(J::from).collect()
}
