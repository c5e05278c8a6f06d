//! The worker daemon: its connection to the master, and the executors that it starts and supervises.

mod cleanup;
mod connection;
pub(crate) mod executor_table;
mod metering;
mod orphans;
mod output_upload;
mod preparation;
mod process_runtime;
mod recovery;
mod relay;
mod service;
mod spare;
mod state;
mod supervisor;
pub(crate) mod worker;
