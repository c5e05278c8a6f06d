//! A worker's own folder: its identity, and a folder for each executor.
//!
//! ```text
//! lock           held by the one worker that uses the folder; it also has the latest generation seen
//! worker.json    format version, id, the machine that it is on, and the latest epoch seen
//! same-machine   made by an administrator to say that this is no copy; the next worker deletes it
//! key            a secret by which the master tells this worker from others with the same token
//! faults.json    why devices take no work, if any has had a fault
//! spare/NAME/    an executor process that has no work yet; a starting worker deletes these
//! live/NAME/     an executor whose end the master has not yet acknowledged
//! ended/NAME/    the output of one whose end it has
//! homes/NAME/    for a root worker, the one folder that an executor's work may write in
//! cache/         snapshots by hash, and the socket on which executors ask for them
//! copies/NAME/   an application's private copy of its snapshot, with what it has written there
//! ```

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use allot_config::{LockFile, state_dir};
use allot_core::WorkerId;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::fingerprint::{self, Fingerprint};
use crate::os::machine::{boot_id, host_name};

const FORMAT_VERSION: u32 = 1;
const IDENTITY: &str = "worker.json";
pub(crate) const FAULTS: &str = "faults.json";
pub(crate) const SPARE: &str = "spare";
pub(crate) const LIVE: &str = "live";
pub(crate) const ENDED: &str = "ended";
pub(crate) const HOMES: &str = "homes";
pub(crate) const CACHE: &str = "cache";
pub(crate) const COPIES: &str = "copies";
const KEY: &str = "key";
const SAME_MACHINE: &str = "same-machine";

/// The cluster that a worker last followed, and the latest epoch seen from it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SeenEpoch {
    /// Empty at first.
    pub cluster_id: String,
    /// It never falls within one cluster.
    pub epoch: u64,
    /// The latest within that epoch, or 0. It changes too often to be synced, and is kept in `lock`.
    #[serde(skip)]
    pub generation: u64,
}

impl SeenEpoch {
    /// Notes a master's epoch, and returns whether its epoch is news. Fails with the latest epoch seen if it is older.
    pub fn accept(&mut self, cluster_id: &str, epoch: u64, generation: u64) -> Result<bool, u64> {
        match (self.cluster_id == cluster_id, self.epoch) {
            (true, latest) if epoch < latest => Err(latest),
            (true, latest) if epoch == latest => {
                self.generation = generation;
                Ok(false)
            }
            _ => {
                *self = Self { cluster_id: cluster_id.into(), epoch, generation };
                Ok(true)
            }
        }
    }

    /// What goes in the file, of a fixed length so that it can be overwritten.
    fn line(&self) -> String {
        format!("{:020} {:020} {:<64.64}\n", self.generation, self.epoch, self.cluster_id)
    }

    /// Takes the generation from the file, if that is of this epoch.
    fn read_line(&mut self, line: &str) {
        self.generation = line.split(' ').next().and_then(|word| word.parse().ok()).unwrap_or(0);
        if self.line() != line {
            self.generation = 0;
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct Identity {
    format: u32,
    id: String,
    /// Where the folder was made, which gives a copy away.
    path: String,
    /// Absent in a folder that only the first release has used.
    machine: Option<Fingerprint>,
    #[serde(flatten)]
    seen: SeenEpoch,
}

#[derive(Debug)]
pub(crate) struct WorkDir {
    pub(crate) path: PathBuf,
    pub(crate) id: WorkerId,
    pub(crate) key: String,
    identity: Identity,
    lock: LockFile,
}

fn read_identity(path: &Path) -> io::Result<Option<Identity>> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let bytes = match fs::read(path.join(IDENTITY)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    let damaged = |error| io::Error::other(format!("its {IDENTITY} is damaged ({error})"));
    let Version { format } = serde_json::from_slice(&bytes).map_err(damaged)?;
    if format > FORMAT_VERSION {
        return Err(io::Error::other(format!("a later release wrote it, in format {format}")));
    }
    let identity: Identity = serde_json::from_slice(&bytes).map_err(damaged)?;
    if identity.path != path.to_string_lossy() {
        let Identity { id, path, .. } = identity;
        return Err(io::Error::other(format!(
            "it is a copy of {path}, the work directory of {id}, or was moved from there; \
             move it back, or delete it so that the worker gets an id of its own"
        )));
    }
    Ok(Some(identity))
}

/// The file appears whole or not at all, and outlasts a power cut.
fn replace(folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(folder.join(name))?;
    File::open(folder)?.sync_all()
}

fn own_key(path: &Path) -> io::Result<String> {
    match fs::read_to_string(path.join(KEY)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let key = uuid::Uuid::new_v4().simple().to_string();
            replace(path, KEY, key.as_bytes()).map(|()| key)
        }
        key => key,
    }
}

/// Hosts often share their home folders, so it has the host's name in it.
pub(crate) fn default_path() -> PathBuf {
    state_dir().join(format!("worker-{}", host_name()))
}

/// What the id of a worker on this host begins with. Six random digits follow.
fn id_prefix(host: &str) -> String {
    format!("{:.60}-", host.trim())
}

impl Identity {
    /// Fails if the folder is a copy of the one that this identity was made for, or is on another machine.
    fn check_machine(&self, here: &Fingerprint, host: &str, lock: &File) -> io::Result<()> {
        let signs = match &self.machine {
            Some(then) => here.signs_of_copy(then),
            None => {
                let is_same_host = self.id.strip_prefix(&id_prefix(host)).is_some_and(|rest| !rest.contains('-'));
                fingerprint::signs_of_copy_in_lock(&lock.metadata()?, !is_same_host)
            }
        };
        let Some(signs) = signs else { return Ok(()) };
        let Self { id, path, .. } = self;
        Err(io::Error::other(format!(
            "it is a copy of the work directory of {id}, or is from another machine ({signs}); \
             on a new machine delete it, and the worker gets an id of its own; \
             only if this is that worker's own machine, run `touch {path}/{SAME_MACHINE}`"
        )))
    }
}

impl WorkDir {
    /// Fails if [`Self::open`] would refuse the folder as a copy, or as damaged. Changes nothing and takes no lock.
    pub(crate) fn check_identity(path: &Path, host: &str, lock_dir: &Path) -> io::Result<()> {
        let Ok(path) = path.canonicalize() else { return Ok(()) };
        match read_identity(&path)? {
            Some(identity) if !path.join(SAME_MACHINE).exists() => {
                let here = Fingerprint::take(&path.join(KEY), host, lock_dir)?;
                identity.check_machine(&here, host, &File::open(path.join("lock"))?)
            }
            _ => Ok(()),
        }
    }

    /// Fails for a copy, before anything of its executors is read.
    pub(crate) fn open(path: &Path, host: &str, lock_dir: &Path) -> io::Result<Self> {
        if rustix::process::geteuid().is_root() {
            // Other accounts must be able to pass through to their own folders.
            DirBuilder::new().recursive(true).mode(0o711).create(path.join(HOMES))?;
            for folder in [path, &path.join(HOMES)] {
                let mode = fs::metadata(folder)?.mode();
                let _ = fs::set_permissions(folder, PermissionsExt::from_mode(mode | 0o011));
            }
        }
        for part in [LIVE, ENDED, CACHE] {
            // Executors' records hold users' environments.
            DirBuilder::new().recursive(true).mode(0o700).create(path.join(part))?;
        }
        let live = fs::symlink_metadata(path.join(LIVE))?;
        if live.is_symlink() || live.dev() != fs::metadata(path.join(ENDED))?.dev() {
            return Err(io::Error::other(format!(
                "folders move in and out of its {LIVE}/, which must not be a link or a disk of its own; \
                 link or mount the whole work directory instead"
            )));
        }
        let path = path.canonicalize()?;
        let lock = File::options().read(true).write(true).create(true).truncate(false).open(path.join("lock"))?;
        // Whoever can open it can keep the next worker from starting.
        let _ = lock.set_permissions(PermissionsExt::from_mode(0o600));
        let lock = LockFile::try_lock(lock).map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another worker is using it"),
            TryLockError::Error(error) => error,
        })?;
        let known = read_identity(&path)?;
        let is_new = known.is_none();
        let key = own_key(&path)?;
        let here = Fingerprint::take(&path.join(KEY), host, lock_dir)?;
        let is_vouched_for = path.join(SAME_MACHINE).exists();
        if let Some(identity) = known.as_ref().filter(|_| !is_vouched_for) {
            identity.check_machine(&here, host, &lock)?;
        }
        let mut identity = known.unwrap_or_else(|| Identity {
            format: FORMAT_VERSION,
            id: format!("{}{:.6}", id_prefix(host), uuid::Uuid::new_v4().simple().to_string()),
            path: path.to_string_lossy().into(),
            machine: None,
            seen: SeenEpoch::default(),
        });
        identity.seen.read_line(&io::read_to_string(&*lock).unwrap_or_default());
        let recorded = identity.machine.replace(here);
        let work_dir = Self { id: identity.id.parse().map_err(io::Error::other)?, key, path, identity, lock };
        if recorded != work_dir.identity.machine {
            match work_dir.save() {
                Ok(()) => {}
                Err(error) if is_new => return Err(error),
                // A worker on a full disk must still start, to report its executors.
                Err(error) => tracing::warn!("cannot write {}: {error}", work_dir.path.join(IDENTITY).display()),
            }
        }
        if is_vouched_for {
            fs::remove_file(work_dir.path.join(SAME_MACHINE))?;
        }
        Ok(work_dir)
    }

    fn save(&self) -> io::Result<()> {
        replace(&self.path, IDENTITY, &serde_json::to_vec_pretty(&self.identity)?)
    }

    /// The same for every worker that uses this very folder until the next boot, and for no other.
    pub(crate) fn seat(&self) -> String {
        let inode = self.lock.metadata().map(|file| (file.dev(), file.ino())).unwrap_or_default();
        format!("{}/{}/{}", boot_id(), inode.0, inode.1)
    }

    pub(crate) fn seen_epoch(&self) -> SeenEpoch {
        self.identity.seen.clone()
    }

    /// Notes a master's epoch. Fails with the latest epoch seen if this one is older.
    pub(crate) fn accept_epoch(&mut self, cluster_id: &str, epoch: u64, generation: u64) -> Result<(), u64> {
        if self.identity.seen.accept(cluster_id, epoch, generation)?
            && let Err(error) = self.save()
        {
            tracing::warn!("cannot write {}: {error}", self.path.join(IDENTITY).display());
        }
        let _ = self.lock.write_all_at(self.identity.seen.line().as_bytes(), 0);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_older_epoch_of_the_same_cluster_is_refused_even_after_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(WorkDir::open(folder.path(), "h", folder.path()).unwrap().accept_epoch("a", 5, 70), Ok(()));
        let mut work_dir = WorkDir::open(folder.path(), "h", folder.path()).unwrap();
        assert_eq!(work_dir.seen_epoch().generation, 70);
        assert_eq!(work_dir.accept_epoch("a", 4, 80), Err(5));
        assert_eq!(work_dir.accept_epoch("b", 1, 1), Ok(()));
    }

    #[test]
    fn a_folder_is_free_at_once_though_a_starting_child_has_a_copy_of_its_lock() {
        let folder = tempfile::tempdir().unwrap();
        let open = || WorkDir::open(folder.path(), "h", folder.path()).map_err(|error| error.to_string());
        let first = open().unwrap();
        let _inherited = first.lock.try_clone().unwrap();
        assert_eq!(open().unwrap_err(), "another worker is using it");
        drop(first);
        open().unwrap();
    }
}
