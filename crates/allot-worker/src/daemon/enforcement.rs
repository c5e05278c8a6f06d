//! `spark.allot.worker.enforce`: finds the cgroup controllers, and tries them before any work depends on them.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use allot_config::WorkerSettings;
use allot_core::{Grant, Mib};
use allot_proto::executor::v1::{Controller, Spec};

use crate::error::WorkerError;
use crate::executor::launch::task_cgroup::TaskCgroups;
use crate::os::cgroup::{self, Cgroup};

const SUBTREE: &str = "cgroup.subtree_control";

/// For devices and for memory, if they are enforced: the worker's version 1 cgroup, or none for version 2.
pub(crate) struct Enforcement([Option<Option<PathBuf>>; 2]);

fn make_parent(path: &Path) -> Result<PathBuf, String> {
    let (above, name) = (Cgroup(path.parent().unwrap_or(path).into()), path.file_name().unwrap_or_default());
    match [path, &above.0].map(|it| it.join(SUBTREE).exists()) {
        [true, _] => Ok(path.into()),
        [false, true] => above.child(&name.to_string_lossy()).map(|it| it.0).map_err(|error| error.to_string()),
        [false, false] => Err(format!("{} is no version 2 cgroup", above.0.display())),
    }
}

impl Enforcement {
    /// Also returns the version 2 cgroup below which executors go, if there is one.
    pub(crate) fn prepare(settings: &WorkerSettings) -> Result<(Self, Option<PathBuf>), WorkerError> {
        let parent = settings.cgroup_parent.as_deref().filter(|_| settings.cgroups).map(make_parent).transpose();
        let parent = parent.map_err(|problem| {
            WorkerError::Cgroups(format!(
                "cannot use spark.allot.worker.cgroupParent: {problem}; name one such as /sys/fs/cgroup/allot"
            ))
        })?;
        let wanted = [(settings.enforce_devices, "devices"), (settings.enforce_memory, "memory")];
        let found = Self(wanted.map(|(is_on, name)| is_on.then(|| cgroup::mounted(Some(name)).into_iter().next())));
        // The worker's own has processes in it, and so cannot pass a controller on unless it is the root.
        if let (Some(parent), Some(None)) = (&parent, &found.0[1]) {
            let _ = Cgroup(parent.clone()).write(SUBTREE, "+memory");
        }
        let parent = parent.or_else(|| settings.cgroups.then(cgroup::own).flatten());
        found.try_out(parent.as_deref()).map_err(|problem| {
            WorkerError::Cgroups(format!("cannot do what spark.allot.worker.enforce asks: {problem}"))
        })?;
        Ok((found, parent))
    }

    fn try_out(&self, parent: Option<&Path>) -> Result<(), String> {
        let (name, parent) = (format!("allot-trial-{}", std::process::id()), parent.map(|it| Cgroup(it.into())));
        let own = match parent.filter(|_| self.0.contains(&Some(None))) {
            None if self.0.contains(&Some(None)) => {
                return Err(
                    "the worker has no cgroup that it may divide; run it as root, with spark.allot.worker.cgroups on"
                        .into(),
                );
            }
            Some(parent) if self.0[1] == Some(None) && !parent.read(SUBTREE).contains("memory") => {
                return Err(format!(
                    "{} does not pass the memory controller on; set spark.allot.worker.cgroupParent to a cgroup that \
                     has it and has no processes, such as /sys/fs/cgroup/allot",
                    parent.0.display()
                ));
            }
            parent => parent.map(|parent| parent.child(&name)).transpose(),
        };
        let tried = own.and_then(|own| {
            let [device_controller, memory_controller] = self.controllers(&name);
            let cgroup = own.as_ref().map(|own| own.0.as_os_str().as_bytes().into()).unwrap_or_default();
            let spec = Spec { device_controller, memory_controller, cgroup, ..Spec::default() };
            let tried = TaskCgroups::divide(&spec).and_then(|()| {
                TaskCgroups::build(
                    &spec,
                    || "trial".into(),
                    Some(&Default::default()),
                    &Grant { memory: Mib(64), ..Grant::default() },
                )
                .map(drop)
            });
            TaskCgroups::remove_all(&spec);
            if let Some(own) = own {
                own.remove();
            }
            tried
        });
        tried.map_err(|error| format!("{error}; run the worker as root, with the cgroup file system writable"))
    }

    /// Those for devices and for memory, for the executor whose cgroups have this name.
    pub(crate) fn controllers(&self, name: &str) -> [Option<Controller>; 2] {
        let below = |own: &PathBuf| own.join(name).as_os_str().as_bytes().into();
        self.0
            .each_ref()
            .map(|it| it.as_ref().map(|own| Controller { cgroup: own.as_ref().map(below).unwrap_or_default() }))
    }
}
