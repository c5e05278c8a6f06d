//! Where the master's records are kept: keys and opaque values, changed all at once or not at all.

pub(crate) mod blobs;
pub(crate) mod etcd;
pub(crate) mod records;
pub(crate) mod sqlite;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

/// A store that cannot be used. It is left as it is.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// The folder cannot be made or opened.
    #[error("cannot use {}: {}; set spark.deploy.recoveryDirectory to a folder that this account can write", .0.display(), .1)]
    Folder(PathBuf, std::io::Error),
    /// Another master has it.
    #[error("another master is using {}; stop it, or give this one its own spark.deploy.recoveryDirectory", .0.display())]
    InUse(PathBuf),
    /// A later release wrote it.
    #[error("the store has format {0}, which is later than this release; run the release that wrote it")]
    TooNew(u32),
    /// The database failed.
    #[error("{0}")]
    Database(String),
    /// A record makes no sense.
    #[error("the record {0:?} is damaged: {1}")]
    Damaged(String, String),
    /// The archive of ended applications cannot be used.
    #[error(
        "cannot open the history in {}: {}; it is left as it is. If the disk is full, free some space. To go on without \
         that history, move the file away, with its -wal file if it has one", .0.display(), .1
    )]
    Archive(PathBuf, String),
    /// One of an earlier release cannot be converted.
    #[error(
        "{0}, and converting the store to this release takes {1} MiB more; it is left as it is. Compact etcd, or raise its \
         --quota-backend-bytes"
    )]
    NoRoomToConvert(String, u64),
    /// It lacks commits that were made.
    #[error(
        "the store lacks its latest commits, so its write-ahead log is damaged or it is an old copy; it is left as it \
         is. To go on from what it has, save it with --backup, move the folder away, and use --restore"
    )]
    Behind,
    /// This master no longer leads, or cannot be sure that it does.
    #[error("{0}")]
    Deposed(String),
}

/// Every key with its value.
pub type Records = BTreeMap<String, Vec<u8>>;
/// A key with its new value, or with none to delete it.
pub type Change = (String, Option<Vec<u8>>);

/// What the key of a blob begins with. Its value never changes, and is read only when it is needed.
pub(crate) const BLOB: &str = "blob/";

/// What a store knows of its own room.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StoreHealth {
    /// None if it has no quota, or if that is not known.
    pub(crate) space: Option<Space>,
    pub(crate) is_compaction_refused: bool,
}

impl StoreHealth {
    pub(crate) const COMPACTION_REFUSED: &str = "etcd does not let this master compact it, so it will fill up; give \
        spark.allot.etcd.user the role root, or give etcd --auto-compaction-retention and set spark.allot.etcd.compact=false";

    /// What an operator should see to.
    pub(crate) fn warnings(self) -> impl Iterator<Item = String> {
        let full = self
            .space
            .filter(|space| !space.has_room_for(space.quota_bytes / 16))
            .map(|space| format!("{space}, so submissions may be refused"));
        full.into_iter().chain(self.is_compaction_refused.then(|| Self::COMPACTION_REFUSED.into()))
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "etcd is nearly full: {} MiB of its quota of {} MiB are taken",
            self.needed_bytes >> 20,
            self.quota_bytes >> 20
        )
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Space {
    pub(crate) quota_bytes: u64,
    /// What is in use, and what the records that it has may come to need.
    pub(crate) needed_bytes: u64,
}

impl Space {
    /// The last quarter of the quota is left for running, ending and killing what has been accepted.
    pub(crate) fn has_room_for(self, bytes: u64) -> bool {
        self.needed_bytes.saturating_add(bytes) <= self.quota_bytes / 4 * 3
    }
}

/// What an engine needs of a store.
pub trait Store: Send {
    /// What has been committed. The value of each blob is left empty.
    fn load(&mut self) -> Result<Records, StoreError>;

    /// The value of a blob.
    fn read_blob(&mut self, key: &str) -> Result<Option<Vec<u8>>, StoreError>;

    /// Returns once the changes would survive a power cut. After an error they may or may not have been made.
    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError>;

    /// Wipes what is left of deleted values from the store's files. Returns false if it must be tried again.
    fn wipe_deleted(&mut self) -> bool {
        true
    }

    /// Read from memory.
    fn health(&self) -> StoreHealth {
        StoreHealth::default()
    }

    /// Notes, apart from the records and at next to no cost, that a commit with this number has been made.
    fn witness(&mut self, _generation: u64) {}

    /// That number as it was when the store was opened, or a lower one.
    fn witnessed(&self) -> u64 {
        0
    }

    /// Fails if another master may have written since. It must cost next to nothing.
    fn check(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

pub(crate) fn apply(records: &mut Records, changes: impl IntoIterator<Item = Change>) {
    for (key, value) in changes {
        match value {
            Some(value) => records.insert(key, value),
            None => records.remove(&key),
        };
    }
}

/// The changes that fill an empty store.
pub(crate) fn as_changes(records: Records) -> Vec<Change> {
    records.into_iter().map(|(key, value)| (key, Some(value))).collect()
}
