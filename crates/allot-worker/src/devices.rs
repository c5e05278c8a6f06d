//! Finds, claims and monitors the devices that a worker offers.

pub(crate) mod addresses;
pub(crate) mod discovery;
pub(crate) mod foreign_processes;
mod health;
pub(crate) mod inventory;
pub(crate) mod locks;
pub(crate) mod monitor;
