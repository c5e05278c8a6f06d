//! The cgroups that hold one task to its devices and its memory.
//!
//! Each task has its own, below its executor's. The process that starts it steps in for that moment only, so the task
//! is inside from its first instruction, `posix_spawn` still serves, and nothing of ours falls under the limit.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use allot_core::{Grant, Inventory, Mib, attribute};
use allot_proto::executor::v1::{Controller, Spec};
use rustix::fs::{Access, access, major, minor};

use crate::os::cgroup::Cgroup;
use crate::os::device_filter::{self, Node};

/// Where an executor's own processes are if its version 2 cgroup has a controller, and so may have none itself.
const OURS: &str = "executor";
/// Beside that, the one that has its tasks.
const TASKS: &str = "tasks";

/// None for a file that is not there, or is no device.
fn node(path: &str) -> Option<Node> {
    let file = std::fs::metadata(path).ok()?;
    let (is_block, is_char) = (file.file_type().is_block_device(), file.file_type().is_char_device());
    (is_block || is_char).then(|| Node { is_block, major: major(file.rdev()), minor: minor(file.rdev()) })
}

fn is_v2(controller: Option<&Controller>) -> bool {
    controller.is_some_and(|it| it.cgroup.is_empty())
}

fn executors_own(spec: &Spec) -> io::Result<Cgroup> {
    Cgroup::at(&spec.cgroup).ok_or_else(|| io::Error::other("its executor could not make a cgroup"))
}

/// Swap would let it use more, and slowly.
fn limit(cgroup: &Cgroup, is_v2: bool, memory: Mib) -> io::Result<()> {
    let bytes = (u64::from(memory.0) << 20).to_string();
    cgroup.write(if is_v2 { "memory.max" } else { "memory.limit_in_bytes" }, &bytes)?;
    let _ =
        if is_v2 { cgroup.write("memory.swap.max", "0") } else { cgroup.write("memory.memsw.limit_in_bytes", &bytes) };
    Ok(())
}

/// A task's cgroup in one hierarchy, and where the process that starts it belongs.
struct TaskCgroup {
    inside: Cgroup,
    home: Cgroup,
}

impl TaskCgroup {
    /// Also returns the cgroup of all the executor's tasks.
    fn new(spec: &Spec, controller: &Controller, name: &str) -> io::Result<(Self, Cgroup)> {
        let (above, home) = match Cgroup::at(&controller.cgroup) {
            Some(Cgroup(path)) => {
                let workers = Cgroup(path.parent().unwrap_or(&path).into());
                (workers.child(&path.file_name().unwrap_or_default().to_string_lossy())?, workers)
            }
            None if is_v2(spec.memory_controller.as_ref()) => {
                (executors_own(spec)?.child(TASKS)?, executors_own(spec)?.child(OURS)?)
            }
            None => (executors_own(spec)?, executors_own(spec)?),
        };
        Ok((Self { inside: above.child(name)?, home }, above))
    }
}

/// Its cgroups go with it, if they are empty by then.
#[derive(Default)]
pub(crate) struct TaskCgroups {
    cgroups: Vec<TaskCgroup>,
    closed: Vec<String>,
    /// The limit, and the cgroup that counts what has been killed for it.
    memory: Option<(Mib, Cgroup)>,
}

impl TaskCgroups {
    /// Makes the executor's cgroup ready for those of its tasks. No process may be in it.
    pub(crate) fn divide(spec: &Spec) -> io::Result<()> {
        if is_v2(spec.memory_controller.as_ref()) {
            let (own, pass_on) =
                (executors_own(spec)?, |cgroup: &Cgroup| cgroup.write("cgroup.subtree_control", "+memory"));
            pass_on(&own).and_then(|()| pass_on(&own.child(TASKS)?))
        } else {
            Ok(())
        }
    }

    /// For the executor process, before it starts anything. A failure shows when the first task is confined.
    pub(crate) fn prepare_executor(spec: &Spec) {
        if is_v2(spec.memory_controller.as_ref()) {
            let _ = executors_own(spec).and_then(|own| own.child(OURS)?.enter()).and_then(|()| Self::divide(spec));
        }
    }

    /// Removes the executor's version 1 cgroups, if they are empty.
    pub(crate) fn remove_all(spec: &Spec) {
        let controllers = spec.device_controller.iter().chain(&spec.memory_controller);
        for cgroup in controllers.filter_map(|it| Cgroup::at(&it.cgroup)) {
            cgroup.remove();
        }
    }

    /// `known` describes the task's devices, and without it none is closed. A task without memory of its own shares its
    /// executor's with the others.
    pub(crate) fn build(
        spec: &Spec,
        name: impl Fn() -> String,
        known: Option<&Inventory>,
        task: &Grant,
    ) -> io::Result<Self> {
        let mut cgroups = Self::default();
        if let Some((controller, known)) = spec.device_controller.as_ref().zip(known) {
            let own = task.devices().filter_map(|(resource, address, _)| known.device(resource, address));
            let own: Vec<_> =
                own.flat_map(|device| device.list(attribute::NODES)).filter_map(|path| node(&path)).collect();
            let others = spec
                .guarded_nodes
                .iter()
                .filter_map(|path| Some((node(path).filter(|it| !own.contains(it))?, path.clone())));
            let denied: BTreeSet<_>;
            (denied, cgroups.closed) = others.unzip();
            cgroups.cgroups.push(TaskCgroup::new(spec, controller, &name())?.0);
            let inside = &cgroups.cgroups[0].inside;
            if is_v2(Some(controller)) {
                device_filter::deny(&inside.0, &denied)
                    .map_err(|error| io::Error::other(format!("cannot attach a device filter: {error}")))?;
            }
            for Node { is_block, major, minor } in denied.into_iter().filter(|_| !is_v2(Some(controller))) {
                inside.write("devices.deny", &format!("{} {major}:{minor} rwm", if is_block { 'b' } else { 'c' }))?;
            }
        }
        // A JVM needs more than its heap, which is all that Spark reserves.
        let is_spark = spec.spark.is_some();
        let shared = Mib(spec.grant.as_ref().map_or(0, |grant| grant.memory_mib));
        if let Some(controller) =
            spec.memory_controller.as_ref().filter(|_| task.memory.max(shared) > Mib(0) && !is_spark)
        {
            let (cgroup, above) = TaskCgroup::new(spec, controller, &name())?;
            let inside = cgroup.inside.clone();
            cgroups.cgroups.extend(cgroups.cgroups.iter().all(|it| it.inside.0 != inside.0).then_some(cgroup));
            let (cgroup, memory) = if task.memory > Mib(0) { (&inside, task.memory) } else { (&above, shared) };
            limit(cgroup, is_v2(Some(controller)), memory)?;
            cgroups.memory = Some((memory, inside));
        }
        Ok(cgroups)
    }

    /// Runs `start` inside. Nothing is started unless the rules hold, which a wider rule above them can prevent.
    pub(crate) fn around<T>(&self, start: impl FnOnce() -> T) -> io::Result<T> {
        let started = self.cgroups.iter().try_for_each(|cgroup| cgroup.inside.enter()).and_then(|()| {
            match self.closed.iter().find(|path| access(path.as_str(), Access::READ_OK).is_ok()) {
                Some(path) => {
                    Err(io::Error::other(format!("{path} stays open, since a cgroup above allows a whole range")))
                }
                None => Ok(start()),
            }
        });
        for cgroup in &self.cgroups {
            let _ = cgroup.home.enter();
        }
        started
    }

    /// The limit on memory, if the kernel has killed a process for it.
    pub(crate) fn was_exceeded(&self) -> Option<Mib> {
        let (memory, cgroup) = self.memory.as_ref()?;
        let counts = cgroup.read("memory.events") + &cgroup.read("memory.oom_control");
        counts.lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0")).then_some(*memory)
    }
}

impl Drop for TaskCgroups {
    fn drop(&mut self) {
        for cgroup in &self.cgroups {
            cgroup.inside.remove();
        }
    }
}
