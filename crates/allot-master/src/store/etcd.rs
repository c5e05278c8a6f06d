//! The store of several masters: the connection to etcd, the leader's lease, and the log of commits.

mod client;
pub(crate) mod log;
mod maintenance;
mod metrics;
mod term;
pub(crate) mod wire;

pub(crate) use self::client::{Etcd, EtcdError};
pub(crate) use self::term::Term;
