//! Calls to a master: connecting, credentials, failing over and retrying. Clients and workers share this.

mod client;
mod connection;
mod drive;
mod error;
mod exec;
mod forward;
mod retry;
mod streams;
mod teams;
mod tokens;
mod trust;
mod upload;

pub use self::client::Client;
pub use self::connection::{Channel, Connection};
pub use self::drive::Driver;
pub use self::error::ClientError;
pub use self::exec::Exec;
pub use self::retry::Backoff;
pub(crate) use self::streams::TaskLogReader;
pub use self::streams::{AppWatch, LogReader};
pub use self::trust::Bearer;
