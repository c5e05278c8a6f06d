//! The Allot master: the gRPC services, the engine that owns the cluster's state, and its store.

mod access;
mod backup;
mod clock;
mod cluster_service;
mod controls;
mod deadlines;
mod desired;
mod drive_service;
mod drivers;
mod engine;
mod etcd;
mod gang;
mod inbox;
mod links;
mod loads;
mod meters;
mod paging;
mod ports;
mod records;
mod rejection;
mod relay;
mod rest;
mod server;
#[doc(hidden)]
pub mod simulation;
mod state;
mod store;
mod submission;
mod submissions;
mod usage;
mod views;
mod watchers;
mod web;
mod worker_service;

pub use backup::{BackupError, back_up, restore};
pub use controls::Controls;
pub use server::{Master, MasterError};
pub use store::StoreError;
