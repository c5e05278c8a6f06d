//! Copies a store to a file and back, whichever kind of store it is.

use std::path::Path;

use allot_config::{MasterSettings, Recovery};
use allot_core::Policy;

use crate::store::etcd::{Etcd, EtcdError, Term};
use crate::store::sqlite::{self, Sqlite};
use crate::store::{Records, Store, StoreError, as_changes, records};

/// Why a backup was not made or not restored. Nothing was changed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BackupError(String);

impl From<StoreError> for BackupError {
    fn from(error: StoreError) -> Self {
        Self(error.to_string())
    }
}

impl From<EtcdError> for BackupError {
    fn from(error: EtcdError) -> Self {
        Self(error.to_string())
    }
}

fn no_store() -> BackupError {
    BackupError("spark.deploy.recoveryMode is NONE, so there is no store; give the master's own settings".into())
}

fn unreadable(path: &Path) -> impl Fn(StoreError) -> BackupError {
    move |error| BackupError(format!("cannot read {}: {error}", path.display()))
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("a store does not panic")
}

/// Checks every record, and says what they hold.
fn describe(records: &Records, policy: &Policy) -> Result<String, StoreError> {
    let cluster = records::restore(records.clone(), policy.clone())?.0.cluster;
    Ok(format!("workers: {}, applications: {}", cluster.workers("").count(), cluster.applications(0).count()))
}

/// Writes the store as of one moment to a new file, whether or not a master is running. Returns what it holds.
pub async fn back_up(settings: &MasterSettings, file: &Path) -> Result<String, BackupError> {
    if file == Path::new("-") {
        return Err(BackupError("a backup cannot go to stdout; name a file".into()));
    }
    let (records, place) = match &settings.recovery {
        Recovery::Directory(folder) if !sqlite::is_in(folder) => (Records::new(), folder.display().to_string()),
        Recovery::Directory(folder) => {
            let path = folder.join(sqlite::FILE_NAME);
            (Sqlite::read(&path).map_err(unreadable(&path))?, folder.display().to_string())
        }
        Recovery::Etcd(etcd) => {
            let client = Etcd::new(etcd)?;
            client.leader().await?;
            let mut log = client.reader();
            (blocking(move || log.read_with_blobs()).await?, format!("{} in etcd", etcd.prefix))
        }
        _ => return Err(no_store()),
    };
    if records.is_empty() {
        return Err(BackupError(format!("there is no store at {place}; give the master's own settings")));
    }
    let contents = describe(&records, &settings.policy)?;
    sqlite::create(file, &as_changes(records)).map_err(|error| {
        BackupError(format!("cannot write {}: {error}; name a new file in a folder that has room", file.display()))
    })?;
    Ok(contents)
}

/// Fills a store that does not exist yet from a backup. Returns what it holds.
pub async fn restore(settings: &MasterSettings, file: &Path) -> Result<String, BackupError> {
    let no_backup = |problem: String| {
        BackupError(format!("cannot read {}: {problem}; name a file that --backup wrote, unpacked", file.display()))
    };
    let records = match file.metadata() {
        Ok(found) if found.is_file() => Sqlite::read(file).map_err(|error| match error {
            StoreError::TooNew(_) => unreadable(file)(error),
            error => no_backup(error.to_string()),
        })?,
        Ok(_) => return Err(no_backup("it is not a plain file".into())),
        Err(error) => return Err(no_backup(error.to_string())),
    };
    let contents = describe(&records, &settings.policy).map_err(unreadable(file))?;
    let changes = as_changes(records::renew(records, settings.policy.clone())?);
    match &settings.recovery {
        Recovery::Directory(folder) => {
            let _lock = sqlite::lock(folder)?;
            if sqlite::is_in(folder) {
                return Err(BackupError(format!(
                    "{} has a store already; move that folder away first",
                    folder.display()
                )));
            }
            sqlite::create(&folder.join(sqlite::FILE_NAME), &changes)
                .map_err(|error| StoreError::Folder(folder.clone(), error))?;
        }
        Recovery::Etcd(etcd) => {
            let (client, mut lease) = (Etcd::new(etcd)?, None);
            let occupied = BackupError(format!(
                "{} in etcd has a store or a master already; stop the masters, and give them all a new \
                 spark.allot.etcd.prefix to restore to",
                etcd.prefix
            ));
            client.leader().await?;
            let fill = async {
                let Some(term) = Term::acquire(&client, "", &mut lease).await? else { return Err(occupied) };
                let mut log = term.log();
                let write = move || if log.load()?.is_empty() { Ok(log.commit(&changes)?) } else { Err(occupied) };
                tokio::select! {
                    written = blocking(write) => written,
                    reason = term.keep_alive() => Err(BackupError(reason)),
                }
            };
            let filled = fill.await;
            Term::resign(&client, &mut lease).await;
            filled?;
        }
        _ => return Err(no_store()),
    }
    Ok(contents)
}
