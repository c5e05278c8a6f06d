//! Control groups. Each executor has a version 2 one where that is permitted, which says which processes are its own.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use procfs::ProcessCGroups;
use procfs::process::MountInfos;
use rustix::fs::{Access, access};

use super::proc_file;

const PROCESSES: &str = "cgroup.procs";

/// Undoes the kernel's escapes in a path of `mountinfo`, which `procfs` leaves in.
fn unescaped(path: &str) -> PathBuf {
    path.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", r"\").into()
}

/// This process's cgroup, by each mount that shows it: that of a version 1 controller, or with none that of version 2.
pub(crate) fn mounted(controller: Option<&str>) -> Vec<PathBuf> {
    let groups = proc_file::read::<ProcessCGroups>("self", "cgroup");
    let own = groups.into_iter().flatten().find(|group| match controller {
        Some(controller) => group.controllers.iter().any(|it| it == controller),
        None => group.controllers.is_empty(),
    });
    let Some(own) = own else { return Vec::new() };
    let mut paths = Vec::new();
    for mount in proc_file::read::<MountInfos>("self", "mountinfo").into_iter().flatten() {
        let has_hierarchy = match controller {
            Some(controller) => mount.fs_type == "cgroup" && mount.super_options.contains_key(controller),
            None => mount.fs_type == "cgroup2",
        };
        // A mount may show only a part of the hierarchy.
        if has_hierarchy && let Ok(below) = Path::new(&own.pathname).strip_prefix(unescaped(&mount.root)) {
            paths.push(unescaped(&mount.mount_point.to_string_lossy()).join(below));
        }
    }
    paths
}

/// This process's version 2 cgroup, if it may make others below it.
pub(crate) fn own() -> Option<PathBuf> {
    let is_open =
        |path: &PathBuf| [path.clone(), path.join(PROCESSES)].iter().all(|it| access(it, Access::WRITE_OK).is_ok());
    mounted(None).into_iter().find(is_open)
}

/// Where the version 2 hierarchy is mounted.
pub(crate) fn version_2_root() -> Option<PathBuf> {
    let mounts = proc_file::read::<MountInfos>("self", "mountinfo")?;
    mounts.into_iter().find(|it| it.fs_type == "cgroup2").map(|it| unescaped(&it.mount_point.to_string_lossy()))
}

/// The least limit on memory, in bytes, of this process's cgroup and those above it.
pub(crate) fn memory_limit() -> Option<u64> {
    let hierarchies = [(mounted(Some("memory")), "memory.limit_in_bytes"), (mounted(None), "memory.max")];
    let files = hierarchies
        .iter()
        .flat_map(|(own, file)| own.iter().flat_map(|it| it.ancestors()).map(move |it| it.join(file)));
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[derive(Debug, Clone)]
pub(crate) struct Cgroup(pub(crate) PathBuf);

impl Cgroup {
    /// None for an empty path.
    pub(crate) fn at(path: &[u8]) -> Option<Self> {
        (!path.is_empty()).then(|| Self(OsStr::from_bytes(path).into()))
    }

    fn explained(&self, name: &str) -> impl FnOnce(io::Error) -> io::Error {
        move |error| io::Error::new(error.kind(), format!("{}: {error}", self.0.join(name).display()))
    }

    /// Makes a cgroup below this one, unless it is there.
    pub(crate) fn child(&self, name: &str) -> io::Result<Self> {
        match fs::create_dir(self.0.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(self.explained(name)(error)),
            _ => Ok(Self(self.0.join(name))),
        }
    }

    pub(crate) fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).unwrap_or_default()
    }

    pub(crate) fn write(&self, file: &str, text: &str) -> io::Result<()> {
        let opened = fs::File::options().write(true).open(self.0.join(file));
        opened.and_then(|mut it| io::Write::write_all(&mut it, text.as_bytes())).map_err(self.explained(file))
    }

    /// Moves this process in.
    pub(crate) fn enter(&self) -> io::Result<()> {
        self.write(PROCESSES, "0")
    }

    /// Makes it, and moves this process in.
    pub(crate) fn join(&self) -> io::Result<()> {
        fs::create_dir(&self.0).map_err(self.explained(""))?;
        self.enter().inspect_err(|_| self.remove())
    }

    /// Moves those that are in it, and not below it.
    pub(crate) fn hand_processes_to(&self, other: &Self) -> io::Result<()> {
        self.read(PROCESSES).lines().try_for_each(|pid| other.write(PROCESSES, pid))
    }

    /// Those that the work has made for itself.
    fn children(&self) -> impl Iterator<Item = Self> + use<> {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir())).map(|entry| Self(entry.path()))
    }

    pub(crate) fn pids(&self) -> Vec<i32> {
        let own = self.read(PROCESSES);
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
        let _ = self.write("cgroup.kill", "1");
    }

    /// Does nothing while it has a process.
    pub(crate) fn remove(&self) {
        for child in self.children() {
            child.remove();
        }
        let _ = fs::remove_dir(&self.0);
    }
}
