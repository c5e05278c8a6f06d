//! What comes before any service: accepting a connection, TLS, and checking the credential of each call.

pub(crate) mod acceptor;
pub(crate) mod authoriser;
mod handshakes;
mod spark_rpc;
