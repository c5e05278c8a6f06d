//! An application's private copy of its snapshot on this worker. All its attempts, tasks and members here share it.
//!
//! ```text
//! in-use       locked by each process that starts work in the copy; it was last used when this was last modified
//! unpacking    locked by the one that makes the copy
//! manifest     what the snapshot had
//! boot         the boot in which the copy was made or last checked, since nothing here is synced
//! draft/       the copy while it is being made
//! files/       the copy, which is all that belongs to the work's account
//! ```

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use allot_config::{LockFile, write_private};

use super::executor_dir::file_name;
use super::work_dir::COPIES;
use crate::os::machine::boot_id;

const IN_USE: &str = "in-use";
const BOOT: &str = "boot";

#[derive(Debug, Clone)]
pub(crate) struct PrivateCopy(pub(crate) PathBuf);

/// While this lives, the copy is not deleted.
pub(crate) struct Use(File);

impl Drop for Use {
    fn drop(&mut self) {
        let _ = self.0.set_modified(SystemTime::now());
    }
}

fn open_lock(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

impl PrivateCopy {
    pub(crate) fn of(work_dir: &Path, cluster_id: &str, app_id: &str) -> Self {
        Self(work_dir.join(COPIES).join(file_name(&[cluster_id, app_id])))
    }

    pub(crate) fn files(&self) -> PathBuf {
        self.0.join("files")
    }

    pub(crate) fn draft(&self) -> PathBuf {
        self.0.join("draft")
    }

    pub(crate) fn manifest(&self) -> PathBuf {
        self.0.join("manifest")
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.files().exists() && fs::read_to_string(self.0.join(BOOT)).is_ok_and(|boot| boot == boot_id())
    }

    pub(crate) fn note_whole(&self) -> io::Result<()> {
        write_private(&self.0.join(BOOT), boot_id())
    }

    /// Makes its folder if need be. It blocks while the copy is being deleted.
    pub(crate) fn begin_use(&self) -> io::Result<Use> {
        loop {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            // The work's account must be able to pass through, whatever the worker's umask is.
            self.0.ancestors().take(2).try_for_each(|it| fs::set_permissions(it, Permissions::from_mode(0o711)))?;
            let lock = open_lock(&self.0.join(IN_USE))?;
            lock.lock_shared()?;
            if lock.metadata()?.nlink() > 0 {
                return lock.set_modified(SystemTime::now()).map(|()| Use(lock));
            }
        }
    }

    /// None while another process is making the copy.
    pub(crate) fn try_begin_unpacking(&self) -> io::Result<Option<LockFile>> {
        Ok(LockFile::try_lock(open_lock(&self.0.join("unpacking"))?).ok())
    }

    /// Keeps work from beginning to use it. None if some does.
    pub(crate) fn lock_for_deletion(&self) -> Option<LockFile> {
        LockFile::try_lock(open_lock(&self.0.join(IN_USE)).ok()?).ok()
    }

    /// None if it is in use, which is then noted in case its users die without doing so.
    fn last_use(&self) -> Option<SystemTime> {
        let Some(lock) = self.lock_for_deletion() else {
            let _ = File::open(self.0.join(IN_USE)).and_then(|lock| lock.set_modified(SystemTime::now()));
            return None;
        };
        lock.metadata().ok()?.modified().ok()
    }

    /// The copies that nothing uses, each with its last use, the latest first.
    pub(crate) fn unused(work_dir: &Path) -> Vec<(SystemTime, Self)> {
        let all = fs::read_dir(work_dir.join(COPIES)).into_iter().flatten().flatten().map(|entry| Self(entry.path()));
        let mut unused: Vec<_> = all.filter_map(|copy| Some((copy.last_use()?, copy))).collect();
        unused.sort_by_key(|(last_use, _)| std::cmp::Reverse(*last_use));
        unused
    }
}
