//! Allot's three programs. They share a package so that one `cargo install` gives them all.

mod attach;
mod commands;
mod daemon;
mod exit;
mod out_of_line;
mod output;
mod settings;
mod signals;

use std::path::Path;
use std::process::ExitCode;

/// Runs `allot`.
pub fn client_main() -> ExitCode {
    allot_worker::become_executor_if_asked().unwrap_or_else(commands::main)
}

/// Runs `allot-master`.
pub fn master_main() -> ExitCode {
    daemon::master::main()
}

/// Runs `allot-worker`.
pub fn worker_main() -> ExitCode {
    // A Spark driver on a worker reaches the worker's own program through a link of this name.
    if std::env::args_os().next().is_some_and(|name| Path::new(&name).ends_with("allot")) {
        return commands::driver_main();
    }
    allot_worker::become_executor_if_asked().unwrap_or_else(daemon::worker::main)
}
