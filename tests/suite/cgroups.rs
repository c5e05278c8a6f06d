//! Finds the cgroups that the tests' workers make, and removes those that killed executors leave.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::sandbox::wait_for;

/// Where the hierarchies of version 1 are mounted that have this option, or with `None` that of version 2.
pub(crate) fn mounts(controller: Option<&str>) -> Vec<String> {
    let is_it = |it: &Vec<&str>| {
        controller.map_or(it[2] == "cgroup2", |name| it[2] == "cgroup" && it[3].split(',').any(|it| it == name))
    };
    let all = fs::read_to_string("/proc/mounts").unwrap();
    all.lines().map(|line| line.split(' ').collect()).filter(is_it).map(|fields| fields[1].to_owned()).collect()
}

/// The process's cgroups by controller, which is empty for version 2. There are none if it has gone.
pub(crate) fn cgroups_of(pid: i32) -> BTreeMap<String, PathBuf> {
    let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
    let entry = |line: &str| {
        let (controller, group) = line.split_once(':')?.1.split_once(":/")?;
        let mount = mounts(Some(controller).filter(|it| !it.is_empty())).into_iter().next()?;
        Some((controller.to_owned(), Path::new(&mount).join(group)))
    };
    groups.lines().filter_map(entry).collect()
}

/// The process's version 2 cgroup.
pub(crate) fn cgroup_of(pid: i32) -> Option<PathBuf> {
    cgroups_of(pid).remove("")
}

/// Of the cgroups that workers make directly below the tests' own, those that have this process.
pub(crate) fn executor_cgroups(pid: i32) -> BTreeMap<String, PathBuf> {
    let own = cgroups_of(std::process::id() as i32);
    let of_executor = |(controller, cgroup): (String, PathBuf)| {
        let executors = cgroup.ancestors().find(|it| it.parent() == own.get(&controller).map(PathBuf::as_path))?;
        executors.file_name()?.to_string_lossy().starts_with("allot-").then(|| (controller, executors.to_owned()))
    };
    cgroups_of(pid).into_iter().filter_map(of_executor).collect()
}

/// The one of those that is of version 2.
pub(crate) fn executor_cgroup(pid: i32) -> Option<PathBuf> {
    executor_cgroups(pid).remove("")
}

/// Ends what is in a cgroup of an executor, and removes it with those of its tasks.
pub(crate) fn remove_cgroup(cgroup: &Path) {
    let _ = fs::write(cgroup.join("cgroup.kill"), "1");
    for task in fs::read_dir(cgroup).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir()) {
        remove_cgroup(&task.path());
    }
    wait_for("a cgroup to empty", || (fs::remove_dir(cgroup).is_ok() || !cgroup.exists()).then_some(()));
}
