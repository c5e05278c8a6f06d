//! A folder of snapshots, in which equal files are one.
//!
//! ```text
//! lock               shared by those who count on files staying, and exclusive for deleting them
//! files/HASH-SIZE    the content of a file; it is whole, and has that SHA-256
//! manifests/ID       a snapshot, all of whose files are there; it was last used when this was last modified
//! incoming/          what is being received
//! ```

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use allot_proto::v1::FileEntry;
use tempfile::NamedTempFile;

use crate::manifest::{Manifest, content_name, is_id};

pub(crate) const FILES: &str = "files";
pub(crate) const MANIFESTS: &str = "manifests";
pub(crate) const INCOMING: &str = "incoming";
const LOCK: &str = "lock";

/// Whether what a store has taken outlasts a power cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// It does.
    Synced,
    /// It may be damaged by one, so the folder is not to be used after a reboot.
    UntilReboot,
}

/// A folder of snapshots. Everything here may block.
#[derive(Debug, Clone)]
pub struct Store {
    pub(crate) folder: PathBuf,
    pub(crate) durability: Durability,
}

/// While this lives, nobody else deletes anything from the store.
#[derive(Debug)]
pub struct StoreLock {
    _file: File,
}

impl Store {
    /// The folder is made when it is first locked.
    pub fn at(folder: PathBuf, durability: Durability) -> Self {
        Self { folder, durability }
    }

    /// Where it is.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn open_lock(&self) -> io::Result<File> {
        if !self.folder.join(LOCK).exists() {
            for part in [FILES, MANIFESTS, INCOMING] {
                DirBuilder::new().recursive(true).mode(0o700).create(self.folder.join(part))?;
            }
            self.folder.ancestors().take(3).try_for_each(|folder| self.sync(folder))?;
        }
        File::options().read(true).write(true).create(true).truncate(false).open(self.folder.join(LOCK))
    }

    /// Waits for a sweep to end, and keeps the next from beginning.
    pub fn lock_shared(&self) -> io::Result<StoreLock> {
        let file = self.open_lock()?;
        file.lock_shared().map(|()| StoreLock { _file: file })
    }

    pub(crate) fn try_lock_exclusive(&self) -> io::Result<Option<StoreLock>> {
        let file = self.open_lock()?;
        match file.try_lock() {
            Ok(()) => Ok(Some(StoreLock { _file: file })),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }

    pub(crate) fn sync(&self, path: &Path) -> io::Result<()> {
        if self.durability == Durability::Synced { File::open(path)?.sync_all() } else { Ok(()) }
    }

    /// Where the content of this file is, unless that is empty.
    pub fn content(&self, entry: &FileEntry) -> PathBuf {
        self.folder.join(FILES).join(content_name(entry))
    }

    pub(crate) fn manifest_path(&self, id: &str) -> io::Result<PathBuf> {
        is_id(id).then(|| self.folder.join(MANIFESTS).join(id)).ok_or(io::ErrorKind::NotFound.into())
    }

    /// Fails with `NotFound` if the store lacks the snapshot.
    pub fn manifest(&self, id: &str) -> io::Result<Manifest> {
        let manifest = Manifest::decode(fs::read(self.manifest_path(id)?)?).ok().filter(|it| it.id() == id);
        manifest.ok_or_else(|| io::Error::other(format!("the manifest {id} is damaged")))
    }

    /// Whether it has the snapshot.
    pub fn has(&self, id: &str) -> bool {
        self.manifest_path(id).is_ok_and(|path| path.exists())
    }

    /// Notes that the snapshot is used now. Fails with `NotFound` if the store lacks it.
    pub fn touch(&self, id: &str) -> io::Result<()> {
        File::open(self.manifest_path(id)?)?.set_modified(SystemTime::now())
    }

    /// Its snapshots with their last use, the latest first.
    pub fn list(&self) -> io::Result<Vec<(SystemTime, String)>> {
        let describe = |entry: fs::DirEntry| {
            Some((
                entry.metadata().ok()?.modified().ok()?,
                entry.file_name().into_string().ok().filter(|id| is_id(id))?,
            ))
        };
        let mut found: Vec<_> = fs::read_dir(self.folder.join(MANIFESTS))?.flatten().filter_map(describe).collect();
        found.sort_unstable_by(|one, other| other.cmp(one));
        Ok(found)
    }

    /// The position of one file for each content that the store lacks.
    pub fn missing(&self, manifest: &Manifest) -> Vec<u32> {
        let mut seen = HashSet::new();
        let is_missing = |entry: &FileEntry| !self.content(entry).exists();
        let missing = manifest.contents().filter(|(_, entry)| is_missing(entry) && seen.insert(content_name(entry)));
        missing.map(|(position, _)| position).collect()
    }

    /// Only once all its files are there.
    pub(crate) fn add_manifest(&self, manifest: &Manifest) -> io::Result<()> {
        let mut draft = NamedTempFile::new_in(self.folder.join(INCOMING))?;
        draft.write_all(manifest.encoded())?;
        self.sync(&self.folder.join(FILES))?;
        self.sync(draft.path())?;
        draft.persist(self.manifest_path(manifest.id())?)?;
        self.sync(&self.folder.join(MANIFESTS))
    }
}
