//! `allot._native`: `allot-client` for the Python package, which is in `python/allot`.
//!
//! Options arrive as the flags of `allot-options`, and answers leave as the JSON of `--json`. No function here waits
//! for the master. Each returns a [`call::Call`], which Python waits for in a thread or in an event loop.

mod administration;
mod applications;
mod call;
mod connection;
mod entering;
mod error;
mod flags;
mod following;
mod messages;
mod runtime;
mod submitting;

#[pyo3::pymodule(name = "_native")]
mod native {
    #[pymodule_export]
    use crate::administration::{
        cordon, create_token, devices, drain, forget, remove_team, revoke_token, set_team, status, teams, tokens,
        uncordon, usage, web_link, workers,
    };
    #[pymodule_export]
    use crate::applications::{application, applications, change, download, queue};
    #[pymodule_export]
    use crate::call::{Call, Waker};
    #[pymodule_export]
    use crate::connection::Connection;
    #[pymodule_export]
    use crate::entering::{Forwarder, exec, forwarder, keep_input_open, tunnel};
    #[pymodule_export]
    use crate::following::{OutputStream, StateStream, output, wait};
    #[pymodule_export]
    use crate::messages::take_log_lines;
    #[pymodule_export]
    use crate::submitting::{Work, rerun};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
