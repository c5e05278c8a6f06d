//! The Allot master: the gRPC services, the engine that owns the cluster's state, and its store.

mod api;
mod archive;
mod auth;
mod backup;
mod clock;
mod connections;
mod deadlines;
mod engine;
mod key_replacement;
mod offline;
mod rejection;
mod server;
mod snapshots;
mod state;
mod store;
mod submissions;
mod text_search;
mod transport;
mod views;
mod web;

pub use backup::{back_up, restore};
#[doc(hidden)]
pub use engine::simulation;
pub use key_replacement::replace_key;
pub use offline::OfflineError;
pub use server::controls::Controls;
pub use server::{Master, MasterError};
pub use store::StoreError;
