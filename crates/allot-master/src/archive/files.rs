//! Where a master's archive is: `CLUSTER-N.db` in the folder `history`.
//!
//! A cluster that is new or restored gives out numbers again, so each cluster id has files of its own. Masters on etcd may
//! share a folder on one machine, and then each takes the first N that it can lock.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use allot_config::{HistorySettings, LockFile};
use tokio::sync::watch;

use super::{Archive, ArchiveError};
use crate::store::StoreError;
use crate::store::sqlite::warn_unless_local;

struct Opened {
    cluster_id: String,
    archive: Arc<Archive>,
    _lock: Option<LockFile>,
}

/// Keeps a master's archive open, whether it leads or stands by. Clones share it.
#[derive(Clone)]
pub(crate) struct Archives {
    settings: watch::Sender<HistorySettings>,
    opened: Arc<Mutex<Option<Opened>>>,
}

fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
}

/// Returns the path of an archive that exists and that no other master has, with its lock.
fn claim(folder: &Path, cluster_id: &str) -> io::Result<(PathBuf, LockFile)> {
    create_private(folder)?;
    let mut number = 1;
    loop {
        let lock = open_private(&folder.join(format!("{cluster_id}-{number}.lock")))?;
        match LockFile::try_lock(lock) {
            Ok(lock) => {
                let path = folder.join(format!("{cluster_id}-{number}.db"));
                warn_unless_local(&open_private(&path)?, folder);
                return Ok((path, lock));
            }
            Err(TryLockError::WouldBlock) => number += 1,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

/// The archives in the folder, of any cluster.
fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let paths = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries?.map(|entry| entry.map(|entry| entry.path())).collect::<Result<_, _>>()?,
    };
    Ok(paths.into_iter().filter(|path| path.extension().is_some_and(|it| it == "db")).collect())
}

fn is_of(path: &Path, cluster_id: &str) -> bool {
    path.file_name().and_then(|name| name.to_str()?.strip_prefix(cluster_id)).is_some_and(|rest| rest.starts_with('-'))
}

impl Archives {
    pub(crate) fn new(settings: HistorySettings) -> Self {
        Self { settings: watch::Sender::new(settings), opened: Arc::default() }
    }

    /// Takes all but the folder, and the size of output, which workers have been told.
    pub(crate) fn reconfigure(&self, settings: HistorySettings) {
        self.settings.send_modify(|old| {
            *old = HistorySettings { folder: old.folder.take(), output_bytes: old.output_bytes, ..settings }
        });
    }

    /// So that a master does not find out only once it has won an election.
    pub(crate) fn check_folder(&self) -> Result<(), StoreError> {
        let Some(folder) = self.settings.borrow().folder.clone() else { return Ok(()) };
        let try_writing = || create_private(&folder).and_then(|()| tempfile::tempfile_in(&folder).map(drop));
        try_writing().map_err(|error| StoreError::Folder(folder.clone(), error))
    }

    /// That of this cluster, which is made if there is none.
    pub(crate) fn open(&self, cluster_id: &str) -> Result<Arc<Archive>, StoreError> {
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(opened) = opened.as_ref().filter(|opened| opened.cluster_id == cluster_id) {
            return Ok(opened.archive.clone());
        }
        let (folder, settings) = (self.settings.borrow().folder.clone(), self.settings.subscribe());
        let (archive, lock) = match folder {
            None => (Archive::in_memory(settings).map_err(|error| error.at(Path::new("memory")))?, None),
            Some(folder) => {
                let (path, lock) =
                    claim(&folder, cluster_id).map_err(|error| StoreError::Folder(folder.clone(), error))?;
                for other in list(&folder).unwrap_or_default().iter().filter(|path| !is_of(path, cluster_id)) {
                    tracing::warn!(
                        "{} is the history of another cluster id; delete it if that is gone",
                        other.display()
                    );
                }
                (Archive::open(&path, settings).map_err(|error| error.at(&path))?, Some(lock))
            }
        };
        let new = Opened { cluster_id: cluster_id.into(), archive: archive.into(), _lock: lock };
        Ok(opened.insert(new).archive.clone())
    }

    /// Every one of this cluster in the folder, whether or not a master is using it.
    pub(crate) fn open_all_to_read(&self, cluster_id: &str) -> Result<Vec<Archive>, StoreError> {
        let Some(folder) = self.settings.borrow().folder.clone() else { return Ok(Vec::new()) };
        let paths = list(&folder).map_err(|error| ArchiveError::from(error).at(&folder))?;
        let mut archives = Vec::new();
        for path in paths.iter().filter(|path| is_of(path, cluster_id)) {
            archives.extend(Archive::open_to_read(path, self.settings.subscribe()).map_err(|error| error.at(path))?);
        }
        Ok(archives)
    }
}
