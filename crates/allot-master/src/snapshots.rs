//! The master's snapshots. Each user has a store of their own, so that naming a hash neither gets at another user's
//! file nor puts one in its place. None of their bytes passes through the engine.

pub(crate) mod replication;
mod usage;

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use allot_config::SnapshotSettings;
use allot_proto::store::v1::SnapshotList;
use allot_proto::v1::SnapshotPart;
use allot_snapshot::{Durability, Manifest, Receiver, Retention, Store, blocking, is_id, read_part};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tempfile::TempDir;

use self::usage::{Reservation, Usage};
use crate::engine::Handle;
use crate::rejection::Rejection;
use crate::state::identity::hash;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(3600);

/// The name of the folder with this user's store.
pub(crate) fn folder_of(user: &str) -> String {
    hex::encode(hash(user))
}

/// By the name of their folder, the ids of the snapshots that must stay.
pub(crate) type Pins = HashMap<String, HashSet<String>>;

struct Shared {
    settings: SnapshotSettings,
    /// For a master that keeps nothing; made when it is first needed.
    temporary: Mutex<Option<TempDir>>,
    /// By folder.
    usage: Mutex<HashMap<String, Usage>>,
    /// Changes whenever a snapshot comes or goes.
    version: AtomicU64,
}

#[derive(Clone)]
pub(crate) struct Snapshots(Arc<Shared>);

/// For an error of a store's.
pub(crate) fn rejection(error: io::Error) -> Rejection {
    match error.kind() {
        io::ErrorKind::InvalidInput | io::ErrorKind::UnexpectedEof => Rejection::Invalid(error.to_string()),
        io::ErrorKind::InvalidData => Rejection::WrongHash(error.to_string()),
        io::ErrorKind::QuotaExceeded => Rejection::SnapshotsFull(error.to_string()),
        _ => Rejection::SnapshotNotStored(error.to_string()),
    }
}

fn reading_rejection(error: io::Error) -> Rejection {
    match error.kind() {
        io::ErrorKind::NotFound => Rejection::NoSuchSnapshot,
        io::ErrorKind::InvalidInput => Rejection::Invalid(error.to_string()),
        _ => Rejection::Unreadable(error.to_string()),
    }
}

impl Snapshots {
    pub(crate) fn new(settings: SnapshotSettings) -> Self {
        let version = AtomicU64::new(fastrand::u64(1..u64::MAX / 2));
        Self(Arc::new(Shared { settings, temporary: Mutex::default(), usage: Mutex::default(), version }))
    }

    pub(crate) fn max_bytes(&self) -> u64 {
        self.0.settings.max_bytes
    }

    pub(crate) fn version(&self) -> u64 {
        self.0.version.load(Ordering::Relaxed)
    }

    pub(crate) fn note_change(&self) {
        self.0.version.fetch_add(1, Ordering::Relaxed);
    }

    fn usage(&self) -> MutexGuard<'_, HashMap<String, Usage>> {
        self.0.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn root(&self) -> io::Result<PathBuf> {
        if let Some(folder) = &self.0.settings.folder {
            return Ok(folder.clone());
        }
        let mut temporary = self.0.temporary.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = temporary.take().map_or_else(|| TempDir::with_prefix("allot-snapshots-"), Ok)?;
        Ok(temporary.insert(folder).path().into())
    }

    fn store(&self, folder: &str) -> io::Result<Store> {
        let durability = if self.0.settings.folder.is_some() { Durability::Synced } else { Durability::UntilReboot };
        is_id(folder).then(|| Ok(Store::at(self.root()?.join(folder), durability))).ok_or(io::ErrorKind::NotFound)?
    }

    fn retention(&self, pinned: HashSet<String>) -> Retention {
        Retention { max_bytes: self.0.settings.max_bytes_per_user, max_age: self.0.settings.max_age, pinned }
    }

    /// Counts the snapshot against its user, unless there is no room for it.
    fn reserve(&self, folder: &str, store: &Store, manifest: &Manifest) -> io::Result<Option<Reservation>> {
        let (_lock, growth) = (store.lock_shared()?, store.growth(manifest));
        let limit = self.0.settings.max_bytes_per_user;
        let reserve =
            |stored| self.usage().entry(folder.into()).or_default().reserve(stored, manifest.id(), growth, limit);
        reserve(None).map_or_else(|| Ok(reserve(Some(store.usage()?))), |reservation| Ok(Some(reservation)))
    }

    /// Makes room for the snapshot if it can. It may block.
    fn make_room(&self, folder: &str, manifest: &Manifest, pinned: HashSet<String>) -> io::Result<Option<Reservation>> {
        let store = self.store(folder)?;
        if let Some(reservation) = self.reserve(folder, &store, manifest)? {
            return Ok(Some(reservation));
        }
        if store.sweep(&self.retention(pinned), Some(manifest))? {
            self.note_change();
        }
        self.reserve(folder, &store, manifest)
    }

    /// Begins to take a user's snapshot. `pinned` are those of the user's work that has not ended. It may block.
    pub(crate) fn receive(
        &self,
        user: &str,
        encoded: Vec<u8>,
        pinned: HashSet<String>,
    ) -> io::Result<(Receiver, Reservation)> {
        let (manifest, folder, settings) = (Manifest::decode(encoded)?, folder_of(user), &self.0.settings);
        if manifest.bytes() > settings.max_bytes {
            let problem = format!(
                "a snapshot may take {} MiB (spark.allot.snapshot.maxSize); send less",
                settings.max_bytes >> 20
            );
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        let is_full =
            || io::Error::new(io::ErrorKind::QuotaExceeded, format!("{} MiB", settings.max_bytes_per_user >> 20));
        let reservation = self.make_room(&folder, &manifest, pinned)?.ok_or_else(is_full)?;
        Ok((Receiver::new(self.store(&folder)?, manifest)?, reservation))
    }

    /// Fails unless the user has the snapshot, which is then safe from deletion for a while.
    pub(crate) async fn claim(&self, user: &str, id: &str) -> Result<(), Rejection> {
        let (snapshots, folder, id) = (self.clone(), folder_of(user), id.to_owned());
        let touch = move || {
            let store = snapshots.store(&folder)?;
            store.lock_shared().and_then(|_lock| store.touch(&id))
        };
        blocking(touch).await.map_err(reading_rejection)
    }

    pub(crate) async fn read(
        &self,
        folder: String,
        part: SnapshotPart,
    ) -> Result<BoxStream<'static, Result<Vec<u8>, Rejection>>, Rejection> {
        let snapshots = self.clone();
        let sender = blocking(move || read_part(&snapshots.store(&folder)?, &part)).await.map_err(reading_rejection)?;
        Ok(sender.into_stream().map_err(|error| Rejection::Unreadable(error.to_string())).boxed())
    }

    fn stores(&self) -> Vec<(String, Store)> {
        let temporary =
            self.0.temporary.lock().unwrap_or_else(PoisonError::into_inner).as_ref().map(|it| it.path().into());
        let entries =
            self.0.settings.folder.clone().or(temporary).into_iter().flat_map(std::fs::read_dir).flatten().flatten();
        let folders = entries.filter_map(|entry| entry.file_name().into_string().ok());
        folders.filter_map(|folder| self.store(&folder).ok().map(|store| (folder, store))).collect()
    }

    /// It may block.
    pub(crate) fn list(&self) -> Vec<SnapshotList> {
        let ids = |store: &Store| store.list().unwrap_or_default().into_iter().map(|(_, id)| id).collect();
        self.stores().into_iter().map(|(folder, store)| SnapshotList { folder, ids: ids(&store) }).collect()
    }

    /// Deletes old ones from time to time, while this master leads.
    pub(crate) async fn keep_expiring(&self, engine: Handle) -> Infallible {
        loop {
            tokio::time::sleep(EXPIRY_INTERVAL).await;
            if let Ok(pins) = engine.query(|state| Ok(state.submissions.snapshot_pins())).await {
                self.touch(pins.clone()).await;
                self.expire(pins).await;
            }
        }
    }

    /// A snapshot is in use for as long as its work waits or runs.
    async fn touch(&self, pins: Pins) {
        let snapshots = self.clone();
        let touch_all = move || {
            for (folder, id) in pins.iter().flat_map(|(folder, ids)| ids.iter().map(move |id| (folder, id))) {
                let _ = snapshots.store(folder).and_then(|store| store.touch(id));
            }
        };
        let _ = tokio::task::spawn_blocking(touch_all).await;
    }

    async fn expire(&self, mut pins: Pins) {
        let snapshots = self.clone();
        let expire_all = move || {
            for (folder, store) in snapshots.stores() {
                match store.expire(&snapshots.retention(pins.remove(&folder).unwrap_or_default())) {
                    Ok(true) => snapshots.note_change(),
                    Ok(false) => {}
                    Err(error) => {
                        tracing::warn!("cannot delete old snapshots in {}: {error}", store.folder().display())
                    }
                }
            }
        };
        let _ = tokio::task::spawn_blocking(expire_all).await;
    }
}
