//! Allot's three programs. They share a package so that one `cargo install` gives them all.

mod args;
mod attached;
mod check;
mod commands;
mod daemons;
mod failure;
mod following;
mod input;
mod json;
mod local;
mod plan;
mod run;
mod signals;
mod tables;
mod terminal;

pub use commands::client_main;
pub use daemons::{master_main, worker_main};
