//! The Allot worker, and the executor processes that it starts and that outlive it.

mod device_locks;
mod error;
mod executor;
mod executors;
mod folder;
mod frames;
mod journal;
mod link;
mod machine;
mod orphans;
mod processes;
mod records;
mod recovery;
mod relay;
mod results;
mod supervisor;
mod work_dir;
mod worker;

pub use error::WorkerError;
pub use executor::{become_executor_if_asked, is_reserved_variable};
pub use machine::{Survey, machine_cores, raise_open_files_limit, survey};
pub use worker::{Worker, WorkerOptions};
