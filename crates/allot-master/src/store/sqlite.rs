//! The store of a single master, which is also the form of a backup: one SQLite table.
//!
//! Its columns are `key`, `value` and a checksum of both, since SQLite has none of its own.
//!
//! SQLite passes over a write-ahead log from its first bad frame on, in silence. So the file `lock` holds the number of
//! the latest commit. It is not synced, and may lag.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use allot_config::LockFile;
use rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
use rusqlite::{Connection, OpenFlags, OptionalExtension};

use super::{BLOB, Change, Records, Store, StoreError};

pub(crate) const FILE_NAME: &str = "master.db";
const FORMAT_VERSION: u32 = 3;
/// It differs only in the revision of its records, which are converted as they are read.
const OLDEST_FORMAT: u32 = 2;
const TABLE: &str = "CREATE TABLE records (key TEXT PRIMARY KEY NOT NULL, value BLOB NOT NULL, checksum INTEGER)";
/// NFS, SMB, CIFS, SMB2, Ceph, Lustre, GPFS, BeeGFS and FUSE, as `statfs` names them.
const NETWORK_FILE_SYSTEMS: [u32; 9] =
    [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x00c3_6400, 0x0bd0_0bd0, 0x4750_4653, 0x1983_0326, 0x6573_5546];
/// What `PRAGMA auto_vacuum` calls the mode in which free pages can be given back.
const INCREMENTAL: u32 = 2;
/// Queries wait for the commit that runs a checkpoint, so checkpoints are smaller than SQLite's default of 1,000 pages.
const CHECKPOINT_PAGES: u32 = 400;
/// Enough for the pages that a large commit touches when work ends in random order.
const CACHE_KIB: i32 = 8000;
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.to_string())
    }
}

fn checksum(key: &str, value: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key.as_bytes());
    hasher.update(value);
    hasher.finalize()
}

/// `file` is one in the folder.
pub(crate) fn warn_unless_local(file: &File, folder: &Path) {
    if rustix::fs::fstatfs(file).is_ok_and(|it| NETWORK_FILE_SYSTEMS.contains(&(it.f_type as u32))) {
        tracing::warn!(
            "{} is on a network or FUSE file system, where SQLite is not safe; \
             set spark.deploy.recoveryDirectory to a local folder",
            folder.display()
        );
    }
}

/// Takes the folder for one master, for as long as the result is kept.
pub(crate) fn lock(folder: &Path) -> Result<LockFile, StoreError> {
    let unusable = |error| StoreError::Folder(folder.into(), error);
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(unusable)?;
    let lock = OpenOptions::new()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(folder.join("lock"))
        .map_err(unusable)?;
    let lock = LockFile::try_lock(lock).map_err(|error| match error {
        TryLockError::WouldBlock => StoreError::InUse(folder.into()),
        TryLockError::Error(error) => unusable(error),
    })?;
    warn_unless_local(&lock, folder);
    if !is_in(folder) {
        lock.set_len(0).map_err(unusable)?;
    }
    Ok(lock)
}

/// Whether the folder has a store, or what is left of one.
pub(crate) fn is_in(folder: &Path) -> bool {
    [FILE_NAME, "master.db-wal"].iter().any(|name| folder.join(name).symlink_metadata().is_ok())
}

/// Makes a new file that appears whole or not at all. So one that is empty is known to be damaged.
pub(crate) fn create(path: &Path, fill: impl FnOnce(&mut Sqlite) -> Result<(), StoreError>) -> io::Result<()> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // Only its owner can read it, as the records hold users' environments. SQLite's side files get the same mode.
    let draft = tempfile::Builder::new().prefix(".allot-draft-").tempfile_in(folder).map_err(|error| error.kind())?;
    let fill = || fill(&mut Sqlite::blank(Connection::open(draft.path())?)?);
    fill().map_err(io::Error::other)?;
    draft.persist_noclobber(path)?;
    File::open(folder)?.sync_all()
}

pub(crate) fn release_free_pages(connection: &Connection) -> rusqlite::Result<()> {
    // It gives a row for each page, and stops where it is no longer read.
    connection.pragma_query(None, "incremental_vacuum", |_| Ok(()))
}

/// Empties the write-ahead log, which has earlier versions of pages. Returns false at once if a reader still needs it.
pub(crate) fn truncate_log(connection: &Connection) -> rusqlite::Result<bool> {
    connection.busy_timeout(Duration::ZERO)?;
    let is_busy = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
    connection.busy_timeout(BUSY_TIMEOUT)?;
    Ok(!is_busy?)
}

pub(crate) struct Sqlite {
    connection: Connection,
    /// Until the first commit nothing is written, so that a store which is refused is left as it is.
    is_prepared: bool,
    folder_lock: Option<LockFile>,
}

impl Sqlite {
    pub(crate) fn open(folder: &Path) -> Result<Self, StoreError> {
        let (lock, path) = (lock(folder)?, folder.join(FILE_NAME));
        if !is_in(folder) {
            create(&path, |_| Ok(())).map_err(|error| StoreError::Folder(folder.into(), error))?;
        }
        Ok(Self { folder_lock: Some(lock), ..Self::open_file(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)? })
    }

    /// Opens a backup, or a store that a master may be using.
    pub(crate) fn open_to_read(path: &Path) -> Result<Self, StoreError> {
        Self::open_file(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
    }

    /// Checks every record, and returns the values of those that are wanted.
    pub(crate) fn read_all(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Records, StoreError> {
        let (mut query, mut records) = (self.connection.prepare("SELECT * FROM records")?, Records::new());
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            let (key, value): (String, Vec<u8>) = (row.get(0)?, row.get(1)?);
            if row.get(2).ok() != Some(checksum(&key, &value)) {
                return Err(StoreError::Damaged(key, "its checksum is wrong".into()));
            }
            let value = if is_wanted(&key) { value } else { Vec::new() };
            records.insert(key, value);
        }
        Ok(records)
    }

    pub(crate) fn in_memory() -> Result<Self, StoreError> {
        Self::blank(Connection::open_in_memory()?)
    }

    fn blank(connection: Connection) -> Result<Self, StoreError> {
        connection.execute_batch(&format!(
            "PRAGMA auto_vacuum = {INCREMENTAL}; {TABLE}; PRAGMA user_version = {FORMAT_VERSION};"
        ))?;
        Ok(Self { connection, is_prepared: true, folder_lock: None })
    }

    fn open_file(path: &Path, flags: OpenFlags) -> Result<Self, StoreError> {
        // SQLite would take it for a new database, and delete the write-ahead log beside it.
        if path.metadata().is_ok_and(|file| file.len() == 0) {
            return Err(StoreError::Database("the file is empty".into()));
        }
        let connection = Connection::open_with_flags(path, flags)?;
        connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
            OLDEST_FORMAT..=FORMAT_VERSION => {}
            ..OLDEST_FORMAT => return Err(StoreError::Database("the file is not a store of Allot".into())),
            later => return Err(StoreError::TooNew(later)),
        }
        match connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get::<_, String>(0))? {
            verdict if verdict == "ok" => Ok(Self { connection, is_prepared: false, folder_lock: None }),
            fault => Err(StoreError::Database(format!("the file is damaged ({})", fault.replace('\n', " ")))),
        }
    }

    fn prepare(&mut self) -> Result<(), StoreError> {
        self.connection.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        self.connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608;
             PRAGMA secure_delete = ON;",
        )?;
        self.connection.pragma_update(None, "wal_autocheckpoint", CHECKPOINT_PAGES)?;
        self.connection.pragma_update(None, "cache_size", -CACHE_KIB)?;
        Ok(())
    }

    /// A file of format 2 is written anew, since its free pages hold what was deleted and cannot be given back.
    fn rewrite_if_old(&self) {
        if self.connection.pragma_query_value(None, "auto_vacuum", |row| row.get(0)) != Ok(INCREMENTAL)
            && let Err(error) = self.connection.execute_batch(&format!("PRAGMA auto_vacuum = {INCREMENTAL}; VACUUM;"))
        {
            tracing::warn!(
                "cannot rewrite the store ({error}), so it keeps its size and what was deleted until the next start"
            );
        }
    }

    fn write(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        const PUT: &str =
            "INSERT INTO records VALUES (?1, ?2, ?3) ON CONFLICT (key) DO UPDATE SET value = ?2, checksum = ?3";
        let transaction = self.connection.transaction()?;
        if !self.is_prepared {
            // In the commit that converts the records, so that a store has either format whole.
            transaction.pragma_update(None, "user_version", FORMAT_VERSION)?;
        }
        for (key, value) in changes {
            match value {
                Some(value) => transaction.prepare_cached(PUT)?.execute((key, value, checksum(key, value)))?,
                None => transaction.prepare_cached("DELETE FROM records WHERE key = ?1")?.execute([key])?,
            };
        }
        Ok(transaction.commit()?)
    }
}

impl Store for Sqlite {
    fn load(&mut self) -> Result<Records, StoreError> {
        self.read_all(|key| !key.starts_with(BLOB))
    }

    fn read_blob(&mut self, key: &str) -> Result<Option<Vec<u8>>, StoreError> {
        let mut query = self.connection.prepare_cached("SELECT value FROM records WHERE key = ?1")?;
        Ok(query.query_row([key], |row| row.get(0)).optional()?)
    }

    fn commit(&mut self, changes: &[Change]) -> Result<(), StoreError> {
        if !self.is_prepared {
            self.prepare()?;
        }
        self.write(changes)?;
        if !std::mem::replace(&mut self.is_prepared, true) {
            self.rewrite_if_old();
        }
        Ok(())
    }

    fn wipe_deleted(&mut self) -> bool {
        // Free pages have been overwritten already, so this is only for the file's size.
        let _ = release_free_pages(&self.connection);
        truncate_log(&self.connection) == Ok(true)
    }

    fn witness(&mut self, generation: u64) {
        if let Some(file) = &self.folder_lock {
            let _ = file.write_all_at(&generation.to_be_bytes(), 0);
        }
    }

    fn witnessed(&self) -> u64 {
        let mut bytes = [0; 8];
        self.folder_lock
            .as_ref()
            .and_then(|file| file.read_exact_at(&mut bytes, 0).ok())
            .map_or(0, |()| u64::from_be_bytes(bytes))
    }
}
