//! Copies a store and its archive to a file and back, whichever kind of store it is.
//!
//! A backup is a store in which the batches of the archive are further records.

use std::path::Path;

use allot_config::{MasterSettings, Recovery};
use allot_proto::store::v1::ArchiveBatch;
use prost::Message;

use crate::archive::{Archive, ArchiveError, Archives, Marks};
use crate::offline::{OfflineError, blocking, with_lead};
use crate::state::State;
use crate::store::etcd::Etcd;
use crate::store::sqlite::{self, Sqlite};
use crate::store::{Records, Store, StoreError, as_changes, records};

const ARCHIVE: &str = "archive/";

fn no_store() -> OfflineError {
    OfflineError("spark.deploy.recoveryMode is NONE, so there is no store; give the master's own settings".into())
}

fn unreadable(path: &Path) -> impl Fn(StoreError) -> OfflineError {
    move |error| OfflineError(format!("cannot read {}: {error}", path.display()))
}

/// Says what the store holds, with the fullest of these archives.
fn describe<'a>(state: &State, archives: impl IntoIterator<Item = &'a Archive>) -> Result<String, StoreError> {
    let only_archived = |archive: &Archive| {
        let mut count: u64 = archive.totals()?.applications.values().sum();
        for app in state.cluster.applications(0) {
            count = count.saturating_sub(archive.has(app.id.number())?.into());
        }
        Ok(count)
    };
    let mut archived = 0;
    for archive in archives {
        archived = only_archived(archive).map_err(|error: ArchiveError| error.at(archive.path()))?.max(archived);
    }
    let (workers, stored) = (state.cluster.workers("").count(), state.cluster.applications(0).count() as u64);
    Ok(format!("workers: {workers}, applications: {}", stored + archived))
}

fn save_archives(archives: &[Archive], backup: &mut Sqlite) -> Result<(), StoreError> {
    let (mut saved, mut position) = (Marks::new(), 0_u64);
    for archive in archives {
        // Not what a running master adds meanwhile, which might never end.
        let goal = archive.marks().map_err(|error| error.at(archive.path()))?;
        let mut marks: Marks = saved.clone();
        while let Some(batch) = archive.export(&marks).map_err(|error| error.at(archive.path()))? {
            backup.commit(&[(format!("{ARCHIVE}{position:016x}"), Some(batch.encode_to_vec()))])?;
            saved.insert(batch.origin, batch.until);
            let is_done = goal.get(&batch.origin) <= Some(&batch.until);
            marks.insert(batch.origin, if is_done { i64::MAX } else { batch.until });
            position += 1;
        }
    }
    Ok(())
}

fn load_archive(archive: &Archive, backup: &mut Sqlite, keys: &[String], state: &State) -> Result<(), StoreError> {
    for key in keys {
        let batch = ArchiveBatch::decode(&*backup.read_blob(key)?.unwrap_or_default());
        let batch = batch.map_err(|error| StoreError::Damaged(key.clone(), error.to_string()))?;
        archive.import(batch).map_err(|error| error.at(archive.path()))?;
    }
    let rolled_back = archive.roll_back_to(state.cluster.applications(0), state.header.next_app_number);
    rolled_back.map_err(|error| error.at(archive.path()))
}

/// Writes the store as of one moment to a new file, whether or not a master is running. Returns what it holds.
pub async fn back_up(settings: &MasterSettings, file: &Path) -> Result<String, OfflineError> {
    if file == Path::new("-") {
        return Err(OfflineError("a backup cannot go to stdout; name a file".into()));
    }
    let (records, place) = match &settings.recovery {
        Recovery::Directory(folder) if !sqlite::is_in(folder) => (Records::new(), folder.display().to_string()),
        Recovery::Directory(folder) => {
            let path = folder.join(sqlite::FILE_NAME);
            (
                Sqlite::open_to_read(&path).and_then(|store| store.read_all(|_| true)).map_err(unreadable(&path))?,
                folder.display().to_string(),
            )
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
        return Err(OfflineError(format!("there is no store at {place}; give the master's own settings")));
    }
    let (state, _) = records::restore(records.clone(), settings.policy.clone())?;
    let archives = Archives::new(settings.history.clone()).open_all_to_read(&state.header.cluster_id)?;
    let contents = describe(&state, &archives)?;
    let lacks_history = archives.is_empty() && state.moved_to_history() > 0;
    let fill =
        |backup: &mut Sqlite| backup.commit(&as_changes(records)).and_then(|()| save_archives(&archives, backup));
    sqlite::create(file, fill).map_err(|error| {
        OfflineError(format!(
            "cannot write {}: {error}; name a new file in a folder that exists and has room",
            file.display()
        ))
    })?;
    Ok(match &settings.history.folder {
        Some(folder) if lacks_history => format!(
            "{contents}; WITHOUT THE HISTORY, since {} has none of this cluster: take it on a master's machine",
            folder.display()
        ),
        _ => contents,
    })
}

/// Fills a store that does not exist yet from a backup. Returns what it holds.
pub async fn restore(settings: &MasterSettings, file: &Path) -> Result<String, OfflineError> {
    let no_backup = |problem: String| {
        OfflineError(format!(
            "cannot read {}: {problem}; name a file that --backup wrote, whole and unpacked",
            file.display()
        ))
    };
    let read = || {
        let backup = Sqlite::open_to_read(file)?;
        backup.read_all(|key| !key.starts_with(ARCHIVE)).map(|records| (records, backup))
    };
    let (mut records, mut backup) = match file.metadata() {
        Ok(found) if found.is_file() => read().map_err(|error| match error {
            StoreError::TooNew(_) => unreadable(file)(error),
            error => no_backup(error.to_string()),
        })?,
        Ok(_) => return Err(no_backup("it is not a plain file".into())),
        Err(error) => return Err(no_backup(error.to_string())),
    };
    let batches: Vec<_> = records::take_under(&mut records, ARCHIVE).into_keys().collect();
    let (records, state) = records::renew(records, settings.policy.clone()).map_err(unreadable(file))?;
    let (changes, archives) = (as_changes(records), Archives::new(settings.history.clone()));
    // It comes first, so that no store is ever without it. Under the new cluster id it is in nobody's way.
    let mut restore_archive = move || {
        let archive = archives.open(&state.header.cluster_id)?;
        load_archive(&archive, &mut backup, &batches, &state)?;
        describe(&state, [&*archive])
    };
    match &settings.recovery {
        Recovery::Directory(folder) => {
            let _lock = sqlite::lock(folder)?;
            if sqlite::is_in(folder) {
                return Err(OfflineError(format!(
                    "{} has a store already; move that folder away first",
                    folder.display()
                )));
            }
            let contents = restore_archive()?;
            sqlite::create(&folder.join(sqlite::FILE_NAME), |store| store.commit(&changes))
                .map_err(|error| StoreError::Folder(folder.clone(), error))?;
            Ok(contents)
        }
        Recovery::Etcd(etcd) => {
            let occupied = OfflineError(format!(
                "{} in etcd has a store or a master already; stop the masters, and give them all a new \
                 spark.allot.etcd.prefix to restore to",
                etcd.prefix
            ));
            let fill = move |log: &mut dyn Store| {
                if !log.load()?.is_empty() {
                    return Ok(None);
                }
                let contents = restore_archive()?;
                log.commit(&changes)?;
                Ok(Some(contents))
            };
            with_lead(etcd, fill).await?.flatten().ok_or(occupied)
        }
        _ => Err(no_store()),
    }
}
