//! Where the master's records are kept: keys and opaque values, changed all at once or not at all.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rusqlite::Connection;

const FORMAT_VERSION: u32 = 1;
/// NFS, SMB, CIFS, SMB2, Ceph and Lustre, as `statfs` names them.
const NETWORK_FILE_SYSTEMS: [u32; 6] = [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x00c3_6400, 0x0bd0_0bd0];

/// A store that cannot be used. It is left as it is.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The folder cannot be made or opened.
    #[error("cannot use {}: {}; set spark.deploy.recoveryDirectory to a folder that this account can write", .0.display(), .1)]
    Folder(PathBuf, std::io::Error),
    /// Another master has it.
    #[error("another master is using {}; stop it, or give this one its own spark.deploy.recoveryDirectory", .0.display())]
    InUse(PathBuf),
    /// A later release wrote it.
    #[error("the store has format {0}, and this release reads up to {FORMAT_VERSION}; run the release that wrote it")]
    TooNew(u32),
    /// The database failed.
    #[error("{0}")]
    Database(String),
    /// A record makes no sense.
    #[error("the record {0:?} is damaged: {1}")]
    Damaged(String, String),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.to_string())
    }
}

/// A key with its new value, or with none to delete it.
pub(crate) type Change = (String, Option<Vec<u8>>);

pub(crate) trait Store: Send {
    fn load(&mut self) -> Result<Vec<(String, Vec<u8>)>, StoreError>;

    /// Returns once the changes would survive a power cut. After an error they may or may not have been made.
    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError>;
}

pub(crate) struct Sqlite {
    connection: Connection,
    _folder_lock: Option<File>,
}

impl Sqlite {
    pub(crate) fn open(folder: &Path) -> Result<Self, StoreError> {
        let unusable = |error| StoreError::Folder(folder.into(), error);
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(unusable)?;
        // The records hold users' environments. SQLite gives its side files the mode of the main one.
        let create = |name| OpenOptions::new().append(true).create(true).mode(0o600).open(folder.join(name));
        let lock = create("lock").map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse(folder.into()),
            TryLockError::Error(error) => unusable(error),
        })?;
        if rustix::fs::fstatfs(&lock).is_ok_and(|it| NETWORK_FILE_SYSTEMS.contains(&(it.f_type as u32))) {
            tracing::warn!(
                "{} is on a network file system, where the store is not safe; \
                 set spark.deploy.recoveryDirectory to a local folder",
                folder.display()
            );
        }
        create("master.db").map_err(unusable)?;
        Self::prepare(Connection::open(folder.join("master.db"))?, Some(lock))
    }

    pub(crate) fn in_memory() -> Result<Self, StoreError> {
        Self::prepare(Connection::open_in_memory()?, None)
    }

    fn prepare(connection: Connection, folder_lock: Option<File>) -> Result<Self, StoreError> {
        let version = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version > FORMAT_VERSION {
            return Err(StoreError::TooNew(version));
        }
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")?;
        if version == 0 {
            connection.execute_batch(&format!(
                "BEGIN;
                 CREATE TABLE records (key TEXT PRIMARY KEY NOT NULL, value BLOB NOT NULL);
                 PRAGMA user_version = {FORMAT_VERSION};
                 COMMIT;"
            ))?;
        }
        Ok(Self { connection, _folder_lock: folder_lock })
    }
}

impl Store for Sqlite {
    fn load(&mut self) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        let mut query = self.connection.prepare("SELECT key, value FROM records")?;
        let rows = query.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        const PUT: &str = "INSERT INTO records VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2";
        let transaction = self.connection.transaction()?;
        for (key, value) in changes {
            match value {
                Some(value) => transaction.prepare_cached(PUT)?.execute((key, value))?,
                None => transaction.prepare_cached("DELETE FROM records WHERE key = ?1")?.execute([key])?,
            };
        }
        Ok(transaction.commit()?)
    }
}
