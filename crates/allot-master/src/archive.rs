//! The archive: ended applications and the end of their output, in a SQLite file of each master's own.
//!
//! Nothing in it ever changes, and adding something twice does no harm. So an application is archived before it leaves
//! the store without a commit that spans both, and masters copy from each other without agreeing on an order.
//!
//! Every call that is not `async` blocks. Only the point lookups in `read` that say so are made on the engine's thread.

mod files;
mod output_queue;
mod prune;
mod read;
mod search;
mod selection;
mod transfer;
mod write;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use allot_config::HistorySettings;
use allot_core::AppState;
use allot_proto::v1::ApplicationState;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::watch;

pub(crate) use self::files::Archives;
use self::output_queue::OutputQueue;
use self::prune::Pruning;
pub(crate) use self::selection::{Listed, Selection};
pub(crate) use self::transfer::Marks;
pub(crate) use self::write::Additions;
use crate::rejection::Rejection;
use crate::store::StoreError;
use crate::submissions::Digest;

const FORMAT_VERSION: u32 = 1;
pub(crate) const ENDED_STATES: [AppState; 3] = [AppState::Finished, AppState::Failed, AppState::Killed];

#[derive(Debug, thiserror::Error)]
pub(crate) enum ArchiveError {
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
    #[error(transparent)]
    File(#[from] std::io::Error),
    #[error("a record is damaged: {0}")]
    Damaged(String),
    #[error("it has format {0}, which is later than this release")]
    TooNew(u32),
}

impl ArchiveError {
    pub(crate) fn at(self, path: &Path) -> StoreError {
        StoreError::Archive(path.into(), self.to_string())
    }
}

impl From<ArchiveError> for Rejection {
    fn from(error: ArchiveError) -> Self {
        Self::Unreadable(format!("in the history, {error}"))
    }
}

#[derive(Clone)]
struct Shared(Arc<Mutex<Connection>>);

impl Shared {
    fn new(connection: Connection) -> Self {
        Self(Arc::new(Mutex::new(connection)))
    }

    fn lock(&self) -> MutexGuard<'_, Connection> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) struct Archive {
    /// Of what this master writes. It is new for each run, so that a file which was copied or rolled back does no harm.
    origin: i64,
    pruning: Mutex<Pruning>,
    output_queue: OutputQueue,
    /// None if it is in memory.
    path: Option<PathBuf>,
    settings: watch::Receiver<HistorySettings>,
    reader: Shared,
    /// For the engine, which must not wait for a long query.
    lookups: Shared,
    /// For queries that go through a whole index.
    searches: Shared,
    /// It is closed last, so that it can fold the write-ahead log into the file.
    writer: Shared,
}

fn state_code(state: AppState) -> i32 {
    ApplicationState::from(state).into()
}

/// What an idempotency key is indexed by.
fn key_hash(key: &str) -> i64 {
    let digest = Digest::of(key.as_bytes());
    i64::from_be_bytes(std::array::from_fn(|at| digest.0[at]))
}

/// SQLite's integers are signed. No count or time of ours comes near the limit, but a caller's may.
fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// Returns whether it has its tables yet.
fn check_format(connection: &Connection) -> Result<bool, ArchiveError> {
    match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 => Ok(false),
        FORMAT_VERSION => Ok(true),
        later => Err(ArchiveError::TooNew(later)),
    }
}

fn create_tables(connection: &Connection) -> Result<(), ArchiveError> {
    let schema = include_str!("archive/schema.sql");
    Ok(connection.execute_batch(&format!("BEGIN; {schema} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"))?)
}

impl Archive {
    /// The file must exist, and may be empty.
    fn open(path: &Path, settings: watch::Receiver<HistorySettings>) -> Result<Self, ArchiveError> {
        let writer = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let has_tables = check_format(&writer)?;
        if !has_tables {
            writer.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;")?;
        }
        writer.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608; PRAGMA secure_delete = ON;",
        )?;
        // The triggers make SQLite keep a journal for each statement, which would otherwise go to a temporary file.
        writer.pragma_update(None, "temp_store", "MEMORY")?;
        if !has_tables {
            create_tables(&writer)?;
        }
        let reader = |cache_kib: i32| {
            let reader = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            reader.pragma_update(None, "cache_size", -cache_kib).map(|()| Shared::new(reader))
        };
        Self::with([Shared::new(writer), reader(1024)?, reader(256)?, reader(256)?], Some(path), settings)
    }

    fn in_memory(settings: watch::Receiver<HistorySettings>) -> Result<Self, ArchiveError> {
        let connection = Connection::open_in_memory()?;
        create_tables(&connection)?;
        let shared = Shared::new(connection);
        Self::with(std::array::from_fn(|_| shared.clone()), None, settings)
    }

    /// One that a master may be using. None if that has only just made the file.
    fn open_to_read(path: &Path, settings: watch::Receiver<HistorySettings>) -> Result<Option<Self>, ArchiveError> {
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        if !check_format(&connection)? {
            return Ok(None);
        }
        let shared = Shared::new(connection);
        Self::with(std::array::from_fn(|_| shared.clone()), Some(path), settings).map(Some)
    }

    fn with(
        [writer, reader, lookups, searches]: [Shared; 4],
        path: Option<&Path>,
        settings: watch::Receiver<HistorySettings>,
    ) -> Result<Self, ArchiveError> {
        let origin = writer.lock().query_row("SELECT random()", [], |row| row.get(0))?;
        let pruning = Mutex::new(Pruning::new(&writer.lock())?);
        let (output_queue, path) = (OutputQueue::default(), path.map(Into::into));
        Ok(Self { origin, pruning, output_queue, path, settings, writer, reader, lookups, searches })
    }

    pub(crate) fn settings(&self) -> HistorySettings {
        self.settings.borrow().clone()
    }

    pub(crate) fn path(&self) -> &Path {
        self.path.as_deref().unwrap_or(Path::new("memory"))
    }

    /// The path for a file that goes with this archive. None if it is in memory.
    pub(crate) fn file_beside(&self, extension: &str) -> Option<PathBuf> {
        Some(self.path.as_ref()?.with_extension(extension))
    }

    /// Does the work on a thread that may block.
    pub(crate) async fn run<T: Send + 'static>(self: &Arc<Self>, work: impl FnOnce(&Self) -> T + Send + 'static) -> T {
        let archive = self.clone();
        match tokio::task::spawn_blocking(move || work(&archive)).await {
            Ok(result) => result,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The process is ending.
            Err(_) => std::future::pending().await,
        }
    }
}
