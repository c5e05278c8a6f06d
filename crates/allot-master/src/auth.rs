//! Who is calling, and what they may do.
//!
//! After each commit the engine copies the tokens to the `keyring`, so that no call waits for the engine to be
//! authenticated.

pub(crate) mod caller;
pub(crate) mod keyring;
pub(crate) mod rules;
pub(crate) mod sessions;
mod token_files;
