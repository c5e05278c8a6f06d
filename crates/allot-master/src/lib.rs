//! The Allot master: the gRPC services, the engine that owns the cluster's state, and its store.

mod cluster_service;
mod deadlines;
mod desired;
mod drive_service;
mod drivers;
mod engine;
mod links;
mod paging;
mod records;
mod rejection;
mod relay;
mod rest;
mod server;
mod state;
mod store;
mod submission;
mod views;
mod watchers;
mod worker_service;

pub use server::{Master, MasterError};
pub use store::StoreError;
