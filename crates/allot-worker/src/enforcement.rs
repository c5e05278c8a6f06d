//! `spark.allot.worker.enforce`: finds the cgroup controllers, and tries them before any work depends on them.

pub(crate) mod trial;

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use allot_config::{Demand, WorkerSettings};
use allot_proto::executor::v1::{Controller, Spec};

use crate::error::WorkerError;
use crate::os::cgroup::{self, Cgroup};

const SUBTREE: &str = "cgroup.subtree_control";
/// The unit whose only job is to have a delegated cgroup that may pass the memory controller on. The worker's own may
/// not, or systemd could not start a new worker in it while work lives.
const WORK_UNIT: &str = "system.slice/allot-work.service";
/// Where that unit's own process goes.
const WORK_UNIT_LEAF: &str = "idle";

/// Where a controller is.
#[derive(Debug, Clone, PartialEq, Eq)]
enum Hierarchy {
    /// With the worker's own cgroup there.
    Version1(PathBuf),
    Version2,
}

impl Hierarchy {
    fn of(controller: &str) -> Self {
        cgroup::mounted(Some(controller)).into_iter().next().map_or(Self::Version2, Self::Version1)
    }

    /// For the executor whose cgroups have this name.
    fn controller(&self, name: &str) -> Controller {
        match self {
            Self::Version1(own) => Controller { cgroup: own.join(name).as_os_str().as_bytes().into() },
            Self::Version2 => Controller::default(),
        }
    }
}

pub(crate) struct Enforcement {
    devices: Option<Hierarchy>,
    memory: Option<Hierarchy>,
    /// The version 2 cgroup below which executors go, if there is one.
    pub(crate) parent: Option<PathBuf>,
    /// Whether devices are to be enforced if that works, and it has not been tried.
    is_undecided: bool,
    /// Why they are not, with the way out.
    pub(crate) shortfall: Option<String>,
    /// Whether a shortfall goes unsaid.
    pub(crate) is_quiet: bool,
}

fn make_parent(path: &Path) -> Result<PathBuf, String> {
    let (above, name) = (Cgroup(path.parent().unwrap_or(path).into()), path.file_name().unwrap_or_default());
    match [path, &above.0].map(|it| it.join(SUBTREE).exists()) {
        [true, _] => Ok(path.into()),
        [false, true] => above.child(&name.to_string_lossy()).map(|it| it.0).map_err(|error| error.to_string()),
        [false, false] => Err(format!("{} is no version 2 cgroup", above.0.display())),
    }
}

/// The cgroup of the unit for work, with no process of its own left in it, if that unit runs.
fn emptied_work_unit() -> Option<PathBuf> {
    let unit = Cgroup(cgroup::version_2_root()?.join(WORK_UNIT));
    unit.hand_processes_to(&unit.child(WORK_UNIT_LEAF).ok()?).ok().map(|()| unit.0)
}

impl Enforcement {
    /// Fails if the settings demand what cannot be done.
    pub(crate) fn prepare(settings: &WorkerSettings) -> Result<Self, WorkerError> {
        let named = settings.cgroup_parent.as_deref().filter(|_| settings.cgroups).map(make_parent).transpose();
        let mut parent = named.map_err(|problem| {
            WorkerError::Cgroups(format!(
                "cannot use spark.allot.worker.cgroupParent: {problem}; name one that is delegated to this worker"
            ))
        })?;
        let memory = settings.enforce.memory.then(|| Hierarchy::of("memory"));
        if settings.cgroups && memory == Some(Hierarchy::Version2) {
            parent = parent.or_else(emptied_work_unit);
            if let Some(parent) = &parent {
                let _ = Cgroup(parent.clone()).write(SUBTREE, "+memory");
            }
        }
        let found = Self {
            devices: (settings.enforce.devices == Demand::Yes).then(|| Hierarchy::of("devices")),
            memory,
            parent: parent.or_else(|| settings.cgroups.then(cgroup::own).flatten()),
            is_undecided: settings.enforce.devices == Demand::IfPossible,
            shortfall: None,
            is_quiet: false,
        };
        if found.devices.is_some() || found.memory.is_some() {
            found.try_out(&BTreeSet::new()).map_err(|problem| {
                WorkerError::Cgroups(format!("cannot do what spark.allot.worker.enforce asks: {problem}"))
            })?;
        }
        Ok(found)
    }

    /// Decides whether to enforce devices, once there are device files to try that on. Returns the shortfall if it is new.
    pub(crate) fn decide(&mut self, nodes: &BTreeSet<String>) -> Option<&str> {
        if !self.is_undecided || nodes.is_empty() {
            return None;
        }
        self.is_undecided = false;
        self.devices = Some(Hierarchy::of("devices"));
        let problem = self.try_out(nodes).err()?;
        self.devices = None;
        let shortfall = format!(
            "work can open devices that it was not given, because {problem}, or set spark.allot.worker.enforce=none"
        );
        self.shortfall = (!self.is_quiet).then_some(shortfall);
        self.shortfall.as_deref()
    }

    /// Fails with the cause and the way out.
    fn try_out(&self, nodes: &BTreeSet<String>) -> Result<(), String> {
        if self.devices.is_some() && !rustix::process::geteuid().is_root() {
            return Err("the worker is not root; run it as root".into());
        }
        let needs_parent = [&self.devices, &self.memory].contains(&&Some(Hierarchy::Version2));
        let name = format!("allot-trial-{}", uuid::Uuid::new_v4().simple());
        let own = match self.parent.clone().map(Cgroup) {
            None if needs_parent => {
                return Err(
                    "the worker has no cgroup that it may divide; run it as root, with the cgroup file system \
                            writable and spark.allot.worker.cgroups on"
                        .into(),
                );
            }
            Some(parent) if self.memory == Some(Hierarchy::Version2) && !parent.read(SUBTREE).contains("memory") => {
                return Err(format!(
                    "{} does not pass the memory controller on; start allot-work.service, or set \
                     spark.allot.worker.cgroupParent to a cgroup that has the controller and no processes",
                    parent.0.display()
                ));
            }
            parent => parent.filter(|_| needs_parent).map(|parent| parent.0.join(&name)),
        };
        let [device_controller, memory_controller] = self.controllers(&name);
        let spec = Spec {
            device_controller,
            memory_controller,
            cgroup: own.map(|own| own.as_os_str().as_bytes().into()).unwrap_or_default(),
            guarded_nodes: nodes.iter().cloned().collect(),
            ..Spec::default()
        };
        trial::run_apart(&spec)
            .map_err(|problem| format!("{problem}; run the worker as root, with the cgroup file system writable"))
    }

    /// Those for devices and for memory, for the executor whose cgroups have this name.
    pub(crate) fn controllers(&self, name: &str) -> [Option<Controller>; 2] {
        [&self.devices, &self.memory].map(|hierarchy| hierarchy.as_ref().map(|it| it.controller(name)))
    }

    /// Such as `devices and memory`; empty if nothing is enforced.
    pub(crate) fn summary(&self) -> String {
        let enforced = [(&self.devices, "devices"), (&self.memory, "memory")];
        enforced.iter().filter(|(it, _)| it.is_some()).map(|(_, name)| *name).collect::<Vec<_>>().join(" and ")
    }
}
