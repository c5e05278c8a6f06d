//! Allot's three programs. They share a package so that one `cargo install` gives them all.

mod args;
mod attach;
mod commands;
mod daemon;
mod executor_logs;
mod exit;
mod following;
mod job_file;
mod lines;
mod output;
mod signals;
mod stage;
mod task_logs;

pub use commands::client_main;
pub use daemon::{master_main, worker_main};
