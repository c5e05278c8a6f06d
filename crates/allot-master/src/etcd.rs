//! Several masters on etcd: the connection, the election, and the leader's lease.

mod client;
pub(crate) mod election;
mod term;
pub(crate) mod wire;

pub(crate) use self::client::{Etcd, EtcdError};
pub(crate) use self::term::Term;
