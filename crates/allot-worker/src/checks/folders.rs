//! The work directory and the folder of device locks. A starting worker finds the same out by opening them.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use allot_config::WorkerSettings;
use rustix::fs::{Access, access};

use super::Diagnosis;
use crate::devices::locks;
use crate::disk::work_dir::{self, ENDED, HOMES, LIVE, SPARE, WorkDir};
use crate::error::WorkerError;
use crate::os::machine::host_name;

/// Fails unless the folder can be written to, or can be made.
fn check_writable(folder: &Path) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    match folder.ancestors().find(|it| it.exists()) {
        Some(nearest) if nearest.is_dir() => Ok(access(nearest, Access::WRITE_OK)?),
        _ => Err(io::ErrorKind::NotADirectory.into()),
    }
}

/// A root worker acts on what it finds there, so whoever could write there could become root.
pub(crate) fn check_owner(work_dir: &Path, settings: &WorkerSettings) -> io::Result<()> {
    if !rustix::process::geteuid().is_root() || settings.allow_root {
        return Ok(());
    }
    let is_foreign = |folder: &PathBuf| folder.metadata().is_ok_and(|it| it.uid() != 0);
    match ["", LIVE, ENDED, SPARE, HOMES].map(|name| work_dir.join(name)).into_iter().find(is_foreign) {
        Some(folder) => Err(io::Error::other(format!(
            "{} is not root's, and its owner could become root through this worker; give root's worker a new folder",
            folder.display()
        ))),
        None => Ok(()),
    }
}

pub(super) fn can_be_used(settings: &WorkerSettings) -> Diagnosis {
    const SUBJECT: &str = "folders";
    let host = settings.host.clone().unwrap_or_else(host_name);
    let path = settings.work_dir.clone().unwrap_or_else(work_dir::default_path);
    let lock_dir = settings.lock_dir.clone().unwrap_or_else(locks::default_dir);
    let is_safe = check_writable(&path).and_then(|()| check_owner(&path, settings));
    if let Err(error) = is_safe.and_then(|()| WorkDir::check_identity(&path, &host, &lock_dir)) {
        return Diagnosis::problem(SUBJECT, WorkerError::WorkDir(path, error));
    }
    match check_writable(&lock_dir) {
        Ok(()) => Diagnosis::ok(SUBJECT, format_args!("{} and {} can be used", path.display(), lock_dir.display())),
        Err(error) => Diagnosis::problem(SUBJECT, WorkerError::LockDir(lock_dir, error)),
    }
}
