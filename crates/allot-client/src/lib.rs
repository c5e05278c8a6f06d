//! Talking to a master: connecting, credentials, failing over and retrying, written once for the CLI and the worker.

mod client;
mod connection;
mod drive;
mod environment;
mod error;
mod retry;
mod streams;
mod tokens;
mod trust;

pub use client::Client;
pub use connection::{Channel, Connection};
pub use drive::Driver;
pub use environment::is_reserved_variable;
pub use error::ClientError;
pub use retry::Backoff;
pub use streams::{AppWatch, LogReader, TaskLogReader};
pub use trust::Bearer;
