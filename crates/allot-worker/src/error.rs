//! Why a worker could not start or had to stop.

use std::io;
use std::path::PathBuf;

use allot_core::InventoryError;
use allot_devices::DiscoveryError;

/// Why a worker could not start or had to stop. Its executors are not touched.
#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    /// Its resources could not be found as configured.
    #[error(transparent)]
    Discovery(#[from] DiscoveryError),
    /// Its resources are over a limit.
    #[error(transparent)]
    Inventory(#[from] InventoryError),
    /// It would run everyone's work as root.
    #[error(
        "this worker runs as root, and so would all work sent to it; start it under an ordinary account, \
         set spark.allot.worker.defaultAccount, or set spark.allot.worker.allowRoot=true"
    )]
    Root,
    /// Its default account will not do.
    #[error("spark.allot.worker.defaultAccount: {0}")]
    Account(String),
    /// The work directory cannot be used.
    #[error("cannot use the work directory {} (--work-dir chooses another): {}", .0.display(), .1)]
    WorkDir(PathBuf, io::Error),
    /// The folder of device locks cannot be used.
    #[error(
        "cannot use {} for device locks: {}; make it writable for every worker's account, \
         or set spark.allot.worker.lockDir to the same other folder for all of them", .0.display(), .1
    )]
    LockDir(PathBuf, io::Error),
    /// It cannot do what `spark.allot.worker.enforce` or `spark.allot.worker.cgroupParent` asks.
    #[error("{0}")]
    Cgroups(String),
    /// The account may start no more threads.
    #[error("cannot start a thread: {0}; raise the limit on processes")]
    Thread(io::Error),
    /// The master will never accept it.
    #[error("the master refused this worker: {0}")]
    Refused(String),
}
