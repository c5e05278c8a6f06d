//! A version 2 cgroup for each executor. It has no controllers: it only says which processes are the executor's.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Access, access};

const PROCESSES: &str = "cgroup.procs";

/// This process's cgroup, if it may make others below it.
pub(crate) fn own() -> Option<PathBuf> {
    let (groups, mounts) =
        (fs::read_to_string("/proc/self/cgroup").ok()?, fs::read_to_string("/proc/self/mountinfo").ok()?);
    let group = Path::new(groups.lines().find_map(|line| line.strip_prefix("0::"))?);
    let within = |mount: &str| {
        // The fourth field is the part of the hierarchy that is mounted, and the fifth is where.
        let mut fields = mount.split(' ').skip(3);
        let below = group.strip_prefix(fields.next()?).ok()?;
        Some(Path::new(fields.next()?).join(below))
    };
    let mut paths = mounts.lines().filter(|mount| mount.contains(" - cgroup2 ")).filter_map(within);
    paths.find(|path| [path.clone(), path.join(PROCESSES)].iter().all(|it| access(it, Access::WRITE_OK).is_ok()))
}

#[derive(Debug, Clone)]
pub(crate) struct Cgroup(PathBuf);

impl Cgroup {
    /// None for an empty path.
    pub(crate) fn at(path: &[u8]) -> Option<Self> {
        (!path.is_empty()).then(|| Self(OsStr::from_bytes(path).into()))
    }

    /// Makes it, and moves this process in.
    pub(crate) fn join(&self) -> io::Result<()> {
        fs::create_dir(&self.0)?;
        fs::write(self.0.join(PROCESSES), "0").inspect_err(|_| self.remove())
    }

    /// Moves this process back, and removes it.
    pub(crate) fn leave(&self) {
        let _ = fs::write(self.0.with_file_name(PROCESSES), "0");
        self.remove();
    }

    /// Those that the work has made for itself.
    fn children(&self) -> impl Iterator<Item = Self> + use<> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())).map(|entry| Self(entry.path()))
    }

    pub(crate) fn pids(&self) -> Vec<i32> {
        let own = fs::read_to_string(self.0.join(PROCESSES)).unwrap_or_default();
        own.lines().filter_map(|pid| pid.parse().ok()).chain(self.children().flat_map(|it| it.pids())).collect()
    }

    /// Unlike a list of processes, this cannot be outrun by forking.
    pub(crate) fn is_populated(&self) -> bool {
        match fs::read_to_string(self.0.join("cgroup.events")) {
            Ok(events) => events.contains("populated 1"),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }

    /// Does nothing before Linux 5.14.
    pub(crate) fn kill(&self) {
        let _ = fs::write(self.0.join("cgroup.kill"), "1");
    }

    /// Does nothing while it has a process.
    pub(crate) fn remove(&self) {
        self.children().for_each(|child| child.remove());
        let _ = fs::remove_dir(&self.0);
    }
}
