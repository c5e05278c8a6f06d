//! Deletes the folders of ended executors when they are too old, too many or too large, or when the disk runs short, and
//! likewise the copies of snapshots. It has a thread of its own.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use allot_config::Cleanup;

use crate::disk::executor_dir::ExecutorDir;
use crate::disk::private_copy::PrivateCopy;
use crate::disk::space::Space;
use crate::disk::work_dir::ENDED;
use crate::executor::launch::steps;

/// When this many folders wait for the thread, it is told of no more, and lists them all again instead.
const QUEUE: usize = 1024;
const DEFAULT_MAX_BYTES: u64 = 20 << 30;
const DISK_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A folder is not deleted for its size this soon, since a client may be about to read its logs.
const YOUNG: Duration = Duration::from_secs(3);
/// Nor this soon if the history has yet to get its output, unless the disk is full.
const PATIENCE_WITH_MASTER: Duration = Duration::from_secs(3600);

/// A copy that has gone unused for this long makes way well before the disk is full.
const STALE: Duration = Duration::from_secs(24 * 3600);

struct Folder {
    /// When it was put away.
    since: SystemTime,
    key: String,
    log_bytes: u64,
}

/// Oldest first.
#[derive(Default)]
struct Folders {
    list: VecDeque<Folder>,
    log_bytes: u64,
}

impl Folders {
    fn add(&mut self, work_dir: &Path, since: SystemTime, key: String) {
        let log_bytes = ExecutorDir::new(work_dir, key.clone()).log_bytes();
        self.log_bytes += log_bytes;
        self.list.push_back(Folder { since, key, log_bytes });
    }

    /// Takes out the oldest, if it has to go.
    fn take_excess(&mut self, work_dir: &Path, rules: &Cleanup, checks_age: bool) -> Option<String> {
        let oldest = self.list.front()?;
        let age = oldest.since.elapsed().ok();
        let is_awaited = || {
            age.is_some_and(|age| age < PATIENCE_WITH_MASTER)
                && ExecutorDir::new(work_dir, oldest.key.clone()).unsent_name().is_some()
                && Space::check(work_dir).is_ok()
        };
        let takes_too_much = || {
            let space = Space::of(work_dir);
            let default =
                space.as_ref().map_or(DEFAULT_MAX_BYTES, |space| DEFAULT_MAX_BYTES.min(space.total_bytes / 4));
            self.log_bytes > rules.max_bytes.unwrap_or(default) || space.is_some_and(|space| space.is_short())
        };
        let is_excess = self.list.len() > rules.retained
            || (checks_age && age.is_some_and(|age| age >= rules.lifetime))
            || (age.is_none_or(|age| age >= YOUNG) && takes_too_much() && !is_awaited());
        let oldest = is_excess.then(|| self.list.pop_front())??;
        self.log_bytes -= oldest.log_bytes;
        Some(oldest.key)
    }
}

/// Its thread ends when this is dropped.
pub(crate) struct Cleaner {
    added: mpsc::SyncSender<String>,
    has_overflowed: Arc<AtomicBool>,
}

/// A folder was last changed at about the time when it was put away.
fn list(work_dir: &Path) -> io::Result<Folders> {
    let folder = |entry: fs::DirEntry| {
        Some((
            entry.metadata().ok().filter(fs::Metadata::is_dir)?.modified().ok()?,
            entry.file_name().into_string().ok()?,
        ))
    };
    let mut found: Vec<_> = fs::read_dir(work_dir.join(ENDED))?.flatten().filter_map(folder).collect();
    found.sort();
    let mut folders = Folders::default();
    for (since, key) in found {
        folders.add(work_dir, since, key);
    }
    Ok(folders)
}

/// Work may leave folders that not even their owner can write to, as Go's module cache does.
fn open_up(folder: &Path) {
    let _ = fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())) {
        open_up(&entry.path());
    }
}

fn clean_up(dir: &ExecutorDir) {
    if let Err(error) = steps::clean_up_retired(dir) {
        tracing::warn!("cannot clean up after {}: {error}", dir.key);
    }
}

/// Undoes the launch steps of a retired executor that has not done so itself.
pub(crate) fn clean_up_in_background(dir: ExecutorDir) {
    if steps::has_leftovers(&dir)
        && let Err(error) = std::thread::Builder::new().spawn(move || clean_up(&dir))
    {
        tracing::warn!("cannot start a thread to clean up after an executor: {error}");
    }
}

fn remove_folder(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            open_up(folder);
            fs::remove_dir_all(folder)
        }
        result => result,
    }
}

/// Copies of snapshots hold results that nothing else has, so they go only for their age or when the disk runs short.
/// Then those go that are older than `before`, which are the oldest logs.
fn delete_excess_copies(work_dir: &Path, rules: &Cleanup, checks_age: bool, before: Option<SystemTime>) {
    let is_short = || Space::of(work_dir).is_some_and(|space| space.is_short());
    if !checks_age && !is_short() {
        return;
    }
    for (last_use, copy) in PrivateCopy::unused(work_dir).into_iter().rev() {
        let age = last_use.elapsed().unwrap_or_default();
        let makes_room = (age >= YOUNG && before.is_none_or(|before| last_use <= before) && is_short())
            || (age >= STALE && Space::of(work_dir).is_some_and(|space| space.is_getting_short()));
        if age < rules.lifetime && !makes_room {
            break;
        }
        let Some(_lock) = copy.lock_for_deletion() else { continue };
        // Renamed first, so that half a copy is never taken for a whole one.
        let _ = fs::rename(copy.files(), copy.draft());
        match remove_folder(&copy.draft()).and_then(|()| remove_folder(&copy.0)) {
            Ok(()) if age < rules.lifetime => {
                tracing::warn!("deleted {}, because the disk runs short", copy.0.display())
            }
            Ok(()) => {}
            Err(error) => tracing::warn!("cannot delete {}: {error}", copy.0.display()),
        }
    }
}

fn delete(dir: &ExecutorDir) -> io::Result<()> {
    clean_up(dir);
    // This follows no link, whatever the work has put there.
    let _ = fs::remove_dir_all(&dir.home);
    remove_folder(&dir.ended)
}

fn run(
    work_dir: PathBuf,
    mut folders: Folders,
    rules: Cleanup,
    added: mpsc::Receiver<String>,
    has_overflowed: &AtomicBool,
) {
    let mut age_check_at = Instant::now();
    loop {
        if has_overflowed.swap(false, Ordering::Relaxed) {
            // These are among those that are listed next.
            while added.try_recv().is_ok() {}
            folders = list(&work_dir).unwrap_or(folders);
        }
        let checks_age = age_check_at <= Instant::now();
        if checks_age {
            age_check_at = Instant::now() + rules.interval;
        }
        let oldest_logs = |folders: &Folders| folders.list.front().map(|folder| folder.since);
        delete_excess_copies(&work_dir, &rules, checks_age, oldest_logs(&folders));
        while let Some(key) = folders.take_excess(&work_dir, &rules, checks_age) {
            let dir = ExecutorDir::new(&work_dir, key);
            if let Err(error) = delete(&dir) {
                tracing::warn!("cannot delete {}: {error}", dir.ended.display());
            }
            delete_excess_copies(&work_dir, &rules, false, oldest_logs(&folders));
        }
        match added.recv_timeout(rules.interval.min(DISK_CHECK_INTERVAL)) {
            Ok(key) => folders.add(&work_dir, SystemTime::now(), key),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

impl Cleaner {
    pub(crate) fn start(work_dir: &Path, rules: Cleanup) -> io::Result<Self> {
        let (sender, added) = mpsc::sync_channel(QUEUE);
        let cleaner = Self { added: sender, has_overflowed: Arc::default() };
        let has_overflowed = cleaner.has_overflowed.clone();
        let (folders, work_dir) = (list(work_dir)?, work_dir.to_owned());
        std::thread::Builder::new()
            .name("cleaner".into())
            .spawn(move || run(work_dir, folders, rules, added, &has_overflowed))?;
        Ok(cleaner)
    }

    /// This executor's folder has just been put away.
    pub(crate) fn add(&self, key: &str) {
        if self.added.try_send(key.into()).is_err() {
            self.has_overflowed.store(true, Ordering::Relaxed);
        }
    }
}
