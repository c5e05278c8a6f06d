//! The Allot worker, and the executor processes that it starts and that outlive it.

mod checks;
mod daemon;
mod devices;
mod disk;
mod enforcement;
mod error;
mod executor;
mod os;
mod roles;

/// The logic of workers and executors without their processes and files, for `allot-sim`. No part of this is kept from
/// release to release.
#[doc(hidden)]
pub mod simulation {
    pub use crate::daemon::executor_table::{ExecutorRuntime, ExecutorTable, Work};
    pub use crate::disk::executor_dir::key;
    pub use crate::disk::journal::{ExecutorEnd, History};
    pub use crate::disk::results::sum;
    pub use crate::disk::work_dir::SeenEpoch;
    pub use crate::executor::job::dispatcher::TaskDispatcher;
}

pub use checks::{Diagnosis, Examination, Severity, examine, examine_network};
pub use daemon::worker::{Worker, WorkerOptions};
pub use devices::inventory::{Survey, survey};
pub use error::WorkerError;
pub use os::machine::{machine_cores, raise_open_files_limit};
pub use roles::become_executor_if_asked;
