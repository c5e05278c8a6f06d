//! Allot's three programs. They share a package so that one `cargo install` gives them all.

mod args;
mod attached;
mod check;
mod commands;
mod daemons;
mod draining;
mod executor_logs;
mod failure;
mod following;
mod input;
mod job_file;
mod json;
mod launch;
mod lines;
mod local;
mod logs;
mod plan;
mod profile;
mod progress;
mod run;
mod signals;
mod spark;
mod stage;
mod submit;
mod summary;
mod tables;
mod task_logs;
mod terminal;
mod tokens;
mod yarn;

pub use commands::client_main;
pub use daemons::{master_main, worker_main};
