//! The worker's cache of snapshots, and the socket beside it. Only the worker's own account can reach either.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use allot_snapshot::{Durability, Store};

use super::work_dir::CACHE;
use crate::os::machine::boot_id;

const SOCKET: &str = "socket";

/// It is never synced, so each boot has one of its own.
pub(crate) fn store(work_dir: &Path) -> Store {
    Store::at(work_dir.join(CACHE).join(format!("boot-{}", boot_id())), Durability::UntilReboot)
}

pub(crate) fn remove_stores_of_earlier_boots(work_dir: &Path) {
    let current = store(work_dir);
    for entry in fs::read_dir(work_dir.join(CACHE)).into_iter().flatten().flatten() {
        if entry.path() != current.folder() && entry.file_name() != SOCKET {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// A path to the socket that is short enough for its address, and is good while the returned handle is open.
pub(crate) fn socket(work_dir: &Path) -> io::Result<(PathBuf, File)> {
    let handle = File::open(work_dir.join(CACHE))?;
    Ok((format!("/proc/self/fd/{}/{SOCKET}", handle.as_raw_fd()).into(), handle))
}
