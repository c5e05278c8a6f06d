//! Deletes the folders of ended executors when they are too old or too many, on a thread of its own.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::SystemTime;
use std::{fs, io};

use allot_config::Cleanup;

use crate::disk::executor_dir::ExecutorDir;
use crate::disk::work_dir::ENDED;
use crate::executor::launch::steps;

/// When this many folders wait for the thread, it is told of no more, and lists them all again instead.
const QUEUE: usize = 1024;

/// Its thread ends when this is dropped.
pub(crate) struct Cleaner {
    added: mpsc::SyncSender<String>,
    has_overflowed: Arc<AtomicBool>,
}

/// Oldest first. A folder was last changed when it was put away.
fn list(ended: &Path) -> io::Result<VecDeque<(SystemTime, String)>> {
    let folder = |entry: fs::DirEntry| {
        Some((
            entry.metadata().ok().filter(fs::Metadata::is_dir)?.modified().ok()?,
            entry.file_name().into_string().ok()?,
        ))
    };
    let mut folders: Vec<_> = fs::read_dir(ended)?.flatten().filter_map(folder).collect();
    folders.sort();
    Ok(folders.into())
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

fn delete(dir: &ExecutorDir) -> io::Result<()> {
    clean_up(dir);
    // This follows no link, whatever the work has put there.
    let _ = fs::remove_dir_all(&dir.home);
    let folder = &dir.ended;
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            open_up(folder);
            fs::remove_dir_all(folder)
        }
        result => result,
    }
}

fn run(
    work_dir: PathBuf,
    mut folders: VecDeque<(SystemTime, String)>,
    rules: Cleanup,
    added: mpsc::Receiver<String>,
    has_overflowed: &AtomicBool,
) {
    loop {
        if has_overflowed.swap(false, Ordering::Relaxed) {
            // These are among those that are listed next.
            while added.try_recv().is_ok() {}
            folders = list(&work_dir.join(ENDED)).unwrap_or(folders);
        }
        while let Some((since, key)) = folders.front()
            && (folders.len() > rules.retained || since.elapsed().is_ok_and(|age| age >= rules.lifetime))
        {
            let dir = ExecutorDir::new(&work_dir, key.clone());
            if let Err(error) = delete(&dir) {
                tracing::warn!("cannot delete {}: {error}", dir.ended.display());
            }
            folders.pop_front();
        }
        match added.recv_timeout(rules.interval) {
            Ok(key) => folders.push_back((SystemTime::now(), key)),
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
        let (folders, work_dir) = (list(&work_dir.join(ENDED))?, work_dir.to_owned());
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
