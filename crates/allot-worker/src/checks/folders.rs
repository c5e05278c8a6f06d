//! The work directory and the folder of device locks. A starting worker finds the same out by opening them.

use std::io;
use std::path::Path;

use allot_config::WorkerSettings;
use rustix::fs::{Access, access};

use super::Diagnosis;
use crate::devices::locks;
use crate::disk::work_dir::{self, WorkDir};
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

pub(super) fn can_be_used(settings: &WorkerSettings) -> Diagnosis {
    const SUBJECT: &str = "folders";
    let host = settings.host.clone().unwrap_or_else(host_name);
    let path = settings.work_dir.clone().unwrap_or_else(work_dir::default_path);
    let lock_dir = settings.lock_dir.clone().unwrap_or_else(locks::default_dir);
    if let Err(error) = check_writable(&path).and_then(|()| WorkDir::check_identity(&path, &host, &lock_dir)) {
        return Diagnosis::problem(SUBJECT, WorkerError::WorkDir(path, error));
    }
    match check_writable(&lock_dir) {
        Ok(()) => Diagnosis::ok(SUBJECT, format_args!("{} and {} can be used", path.display(), lock_dir.display())),
        Err(error) => Diagnosis::problem(SUBJECT, WorkerError::LockDir(lock_dir, error)),
    }
}
