//! What an executor has whatever its work is: its locks, its process tree and its journal.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use allot_core::{Exit, Grant, Inventory};
use allot_proto::executor::v1::journal_entry::Event;
use allot_proto::executor::v1::{Began, Spec};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

use super::process_tree::ProcessTree;
use crate::devices::locks;
use crate::disk::journal::Journal;

/// Inherited locks sit above the descriptors that shell scripts reuse.
const FIRST_INHERITED_FD: i32 = 100;

/// A copy that the task and its descendants will inherit, so that the lock lasts for as long as any of them.
pub(crate) fn inheritable_copy(lock: impl AsFd) -> io::Result<OwnedFd> {
    let copy = fcntl_dupfd_cloexec(lock, FIRST_INHERITED_FD)?;
    fcntl_setfd(&copy, FdFlags::empty())?;
    Ok(copy)
}

pub(crate) fn join_device_locks(spec: &Spec) -> Result<Vec<OwnedFd>, String> {
    let known = Inventory::try_from(spec.devices.clone().unwrap_or_default()).map_err(|error| error.to_string())?;
    let grant = Grant::try_from(spec.grant.clone().unwrap_or_default()).map_err(|error| error.to_string())?;
    let own = grant.devices().filter_map(|(name, address, _)| Some((name, known.device(name, address)?)));
    let dir = Path::new(OsStr::from_bytes(&spec.lock_dir));
    let joined = locks::join(dir, &spec.worker_id, own).and_then(|files| files.iter().map(inheritable_copy).collect());
    joined.map_err(|error| format!("cannot claim its devices in {}: {error}; restart the worker", dir.display()))
}

/// How an executor ends that is sent TERM, as when its machine shuts down.
pub(crate) fn terminated(worker: &str) -> Exit {
    Exit::Lost(format!("its executor on worker {worker} was told to end"))
}

pub(crate) struct Base {
    pub(crate) tree: ProcessTree,
    pub(crate) journal: Journal,
    pub(crate) began: Began,
}

impl Base {
    /// From here on nothing may end this process early.
    pub(crate) fn begin(&mut self) -> io::Result<()> {
        self.journal.append(Event::Began(self.began.clone()))
    }
}
