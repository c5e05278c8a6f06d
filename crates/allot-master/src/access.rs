//! Who may do what.
//!
//! The store has the cluster's identity and its tokens (`tokens`). After each commit the engine copies them to the
//! `keyring`, so that no call waits for the engine to be let in. Every call passes the `gate`, which knows the `rules`.

pub(crate) mod caller;
mod files;
pub(crate) mod gate;
pub(crate) mod handshakes;
pub(crate) mod identity;
pub(crate) mod keyring;
pub(crate) mod passes;
pub(crate) mod rules;
pub(crate) mod tokens;
pub(crate) mod transport;
