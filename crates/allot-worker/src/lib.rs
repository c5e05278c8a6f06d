//! The Allot worker, and the executor processes that it starts and that outlive it.

mod account;
mod brand;
mod capped;
mod cgroup;
mod device_filter;
mod device_locks;
mod enforcement;
mod error;
mod executor;
mod executors;
mod folder;
mod frames;
mod hardware;
mod host;
mod janitor;
mod journal;
mod link;
mod machine;
mod orphans;
mod processes;
mod records;
mod recovery;
mod relay;
mod results;
mod roster;
mod spare;
mod supervisor;
mod surveyor;
mod work_dir;
mod worker;

/// The logic of workers and executors without their processes and files, for `allot-sim`. No part of this is kept from
/// release to release.
#[doc(hidden)]
pub mod simulation {
    pub use crate::executor::crew::Crew;
    pub use crate::folder::key;
    pub use crate::journal::History;
    pub use crate::results::sum;
    pub use crate::roster::{Host, Roster};
    pub use crate::work_dir::Obeyed;
}

pub use error::WorkerError;
pub use executor::{become_executor_if_asked, is_reserved_variable};
pub use machine::{Survey, machine_cores, raise_open_files_limit, survey};
pub use worker::{Worker, WorkerOptions};
