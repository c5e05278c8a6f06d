//! An executor's folder, which is all that it and its worker share.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use allot_core::Used;
use allot_proto::executor::v1::Spec;
use allot_proto::v1::{self, ExecutorName};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use prost::Message;

use super::journal::History;
use super::work_dir::{ENDED, HOMES, LIVE, SPARE};

/// What to run; written once, before the folder is among the live ones.
pub(crate) const SPEC: &str = "spec";
pub(crate) const JOURNAL: &str = "journal";
/// Locked before the executor starts, and inherited by it and by everything that it runs.
pub(crate) const ALIVE: &str = "alive";
pub(crate) const SOCKET: &str = "socket";
/// The executor's own stderr.
pub(crate) const EXECUTOR_LOG: &str = "executor.log";
pub(crate) const STDOUT: &str = "stdout";
pub(crate) const STDERR: &str = "stderr";
/// In place of those two, the output of all of a job's tasks that ran here: `TaskOutput` records.
pub(crate) const TASK_LOG: &str = "tasks.log";
/// Exists once that log is long: `Stretch` entries, so that it can be read backwards, and one task found in it.
pub(crate) const TASK_LOG_INDEX: &str = "tasks.index";
/// Exists once an attempt at a task has failed or was stopped: `TaskAttempt` records. It stays with the output.
pub(crate) const FAILED_ATTEMPTS: &str = "attempts.failed";
/// What has become of those tasks: `TaskReport` records.
pub(crate) const RESULTS: &str = "results";
/// Exists if the task's input was closed because its client had gone. It stays with the output.
pub(crate) const ABANDONED: &str = "stdin.abandoned";
/// Exists if output was dropped. A full disk usually still takes an empty file. It stays with the output.
pub(crate) const INCOMPLETE: &str = "output.incomplete";
/// What its workers have sampled of its use: a `Used`.
const USED: &str = "used";
/// Its use over time: a `UsageSeries`, which stays with the output. Brief work without GPUs has none.
pub(crate) const USAGE_SERIES: &str = "usage";
/// Exists from its end until the master has the end of its output, and has its `ExecutorName`. It stays with the output,
/// and so do the results for as long.
const UNSENT: &str = "output.unsent";
/// Where a command starts if it names no directory.
pub(crate) const SCRATCH: &str = "work";

const MAX_FILE_NAME_BYTES: usize = 255;

/// One file name for any texts, which cannot lead out of its folder.
pub(crate) fn file_name(parts: &[&str]) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
    let mut name =
        parts.iter().map(|part| utf8_percent_encode(part, ESCAPED).to_string()).collect::<Vec<_>>().join("_");
    if name.len() > MAX_FILE_NAME_BYTES {
        let digest = uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, name.as_bytes()).to_string();
        name.replace_range(MAX_FILE_NAME_BYTES - digest.len().., &digest);
    }
    name
}

/// Unique across clusters. It names the executor's folder and marks its processes.
pub fn key(name: &ExecutorName) -> String {
    file_name(&[&name.cluster_id, &name.app_id, &name.index.to_string()])
}

/// For an executor process, which runs in its own folder.
pub(crate) fn own_work_dir() -> io::Result<PathBuf> {
    Path::new("../..").canonicalize()
}

pub(crate) fn read_spec(folder: &Path) -> io::Result<Spec> {
    Ok(Spec::decode(&*fs::read(folder.join(SPEC))?)?)
}

#[derive(Debug, Clone)]
pub(crate) struct ExecutorDir {
    pub(crate) key: String,
    pub(crate) live: PathBuf,
    pub(crate) ended: PathBuf,
    /// Where work that runs under another account than the worker's may write.
    pub(crate) home: PathBuf,
}

impl ExecutorDir {
    pub(crate) fn new(work_dir: &Path, key: String) -> Self {
        Self {
            live: work_dir.join(LIVE).join(&key),
            ended: work_dir.join(ENDED).join(&key),
            home: work_dir.join(HOMES).join(&key),
            key,
        }
    }

    /// That of a process which has no work yet.
    pub(crate) fn of_spare(work_dir: &Path, name: String) -> Self {
        Self { live: work_dir.join(SPARE).join(&name), ..Self::new(work_dir, name) }
    }

    pub(crate) fn work_dir(&self) -> &Path {
        self.live.ancestors().nth(2).expect("it is two levels down")
    }

    /// After a restore from a backup, the same name may have been another user's.
    pub(crate) fn clear_home(&self) {
        let _ = fs::remove_dir_all(&self.home);
    }

    /// Makes the folder with empty outputs, so that readers can open them from the first moment.
    pub(crate) fn create(&self, runs_tasks: bool) -> io::Result<()> {
        fs::DirBuilder::new().mode(0o700).create(&self.live)?;
        self.clear_home();
        let names = if runs_tasks { [TASK_LOG, RESULTS] } else { [STDOUT, STDERR] };
        names.iter().try_for_each(|name| File::create(self.live.join(name)).map(drop))
    }

    /// A path to the socket that is good while the returned handle is open. The real one may exceed the 107 bytes that
    /// a socket's address can hold.
    pub(crate) fn socket(&self) -> io::Result<(PathBuf, File)> {
        self.socket_named(SOCKET)
    }

    /// The same for another socket in the folder.
    pub(crate) fn socket_named(&self, name: &str) -> io::Result<(PathBuf, File)> {
        let handle = File::open(&self.live)?;
        Ok((format!("/proc/self/fd/{}/{name}", handle.as_raw_fd()).into(), handle))
    }

    /// Tried in the order in which the folder moves, so a move in between does no harm.
    pub(crate) fn open_output(&self, name: &str) -> io::Result<File> {
        File::open(self.live.join(name)).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => File::open(self.ended.join(name)),
            _ => Err(error),
        })
    }

    pub(crate) fn results_bytes(&self) -> u64 {
        fs::metadata(self.live.join(RESULTS)).map_or(0, |file| file.len())
    }

    pub(crate) fn has_output(&self) -> bool {
        [STDOUT, STDERR, TASK_LOG]
            .iter()
            .any(|name| fs::metadata(self.live.join(name)).is_ok_and(|file| file.len() > 0))
    }

    /// Whether it has written nothing, rather than lost what it wrote.
    pub(crate) fn has_no_output(&self) -> bool {
        !self.has_output() && !self.live.join(INCOMPLETE).exists()
    }

    /// Whether the history would keep anything of it.
    pub(crate) fn has_anything_to_keep(&self) -> bool {
        !self.has_no_output() || [FAILED_ATTEMPTS, USAGE_SERIES].iter().any(|name| self.live.join(name).exists())
    }

    /// What the logs of an ended executor take on the disk.
    pub(crate) fn log_bytes(&self) -> u64 {
        let logs = [STDOUT, STDERR, TASK_LOG, FAILED_ATTEMPTS]
            .into_iter()
            .filter_map(|name| fs::metadata(self.ended.join(name)).ok());
        logs.map(|log| log.blocks() * 512).sum()
    }

    /// If that fails, only a worker's restart loses something.
    pub(crate) fn write_used(&self, used: Used) {
        let _ = fs::write(self.live.join(USED), v1::Used::from(used).encode_to_vec());
    }

    pub(crate) fn read_used(&self) -> Option<Used> {
        v1::Used::decode(&*fs::read(self.live.join(USED)).ok()?).ok().map(Into::into)
    }

    /// Likewise.
    pub(crate) fn mark_unsent(&self, name: &ExecutorName) {
        let _ = fs::write(self.live.join(UNSENT), name.encode_to_vec());
    }

    pub(crate) fn unsent_name(&self) -> Option<ExecutorName> {
        ExecutorName::decode(&*fs::read(self.ended.join(UNSENT)).ok()?).ok()
    }

    pub(crate) fn mark_sent(&self) {
        for path in [self.live.join(UNSENT), self.ended.join(UNSENT), self.ended.join(RESULTS)] {
            let _ = fs::remove_file(path);
        }
    }

    /// Drops the executor's record and keeps its output.
    pub(crate) fn retire(&self) -> io::Result<()> {
        // The executor process sees to this too, unless it was killed at the very end.
        if let Some(cgroup) = History::read(&self.live).ok().and_then(|history| history.cgroup) {
            cgroup.remove();
        }
        let results = (!self.live.join(UNSENT).exists()).then_some(RESULTS);
        for name in [SPEC, JOURNAL, ALIVE, SOCKET, EXECUTOR_LOG, USED].into_iter().chain(results) {
            let _ = fs::remove_file(self.live.join(name));
        }
        // A master that was restored from a backup may have asked for this executor a second time.
        fs::rename(&self.live, &self.ended).or_else(|error| match error.kind() {
            io::ErrorKind::DirectoryNotEmpty => {
                fs::remove_dir_all(&self.ended).and_then(|()| fs::rename(&self.live, &self.ended))
            }
            _ => Err(error),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::file_name;

    #[test]
    fn file_names_stay_in_their_folder_and_apart() {
        assert_eq!(file_name(&["../gpu", "MIG-ab/1"]), "%2E%2E%2Fgpu_MIG-ab%2F1");
        assert_ne!(file_name(&["a_b", "c"]), file_name(&["a", "b_c"]));
        let long = "/".repeat(199);
        let [first, second] = ["a", "b"].map(|end| file_name(&["gpu", &format!("{long}{end}")]));
        assert!(first.len() == 255 && first != second);
    }
}
