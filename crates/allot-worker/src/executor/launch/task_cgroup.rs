//! The cgroups that hold one task to its devices and its memory.
//!
//! They are below its executor's. The process that starts it steps in for that, so the task is inside from its first
//! instruction. It steps out again, so that nothing of ours falls under a limit on memory.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use allot_core::Mib;
use allot_proto::executor::v1::{Controller, Spec};
use rustix::fs::{Access, access};

use crate::os::cgroup::Cgroup;
use crate::os::device_filter::{self, Node};

/// Where an executor's own processes are if its version 2 cgroup has a controller, and so may have none itself.
const OURS: &str = "executor";
/// Beside that, the one that has its tasks.
const TASKS: &str = "tasks";

fn is_v2(controller: Option<&Controller>) -> bool {
    controller.is_some_and(|it| it.cgroup.is_empty())
}

fn executors_own(spec: &Spec) -> io::Result<Cgroup> {
    Cgroup::at(&spec.cgroup).ok_or_else(|| io::Error::other("its executor could not make a cgroup"))
}

fn close(cgroup: &Cgroup, is_v2: bool, nodes: BTreeSet<Node>) -> io::Result<()> {
    if is_v2 {
        let attached = device_filter::deny(&cgroup.0, &nodes);
        return attached.map_err(|error| io::Error::other(format!("cannot attach a device filter: {error}")));
    }
    // Making such a file is left open, since runc insists on that and the file could not be opened.
    for Node { is_block, major, minor } in nodes {
        cgroup.write("devices.deny", &format!("{} {major}:{minor} rw", if is_block { 'b' } else { 'c' }))?;
    }
    Ok(())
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

/// What one task is held to.
#[derive(Debug, Default)]
pub(crate) struct Rules {
    /// The devices that it may not open, each with a file that stands for it.
    closed: BTreeMap<Node, String>,
    /// What it has reserved. With none, it shares its executor's memory with the other tasks.
    memory: Mib,
}

impl Rules {
    /// `open` are the device files that it needs, and without them none is closed.
    pub(crate) fn new(spec: &Spec, open: Option<&[String]>, memory: Mib) -> Self {
        let Some(open) = open.filter(|_| spec.device_controller.is_some()) else {
            return Self { closed: BTreeMap::new(), memory };
        };
        let open: Vec<_> = open.iter().filter_map(|path| Node::at(path)).collect();
        let guarded = spec.guarded_nodes.iter().filter_map(|path| Some((Node::at(path)?, path.clone())));
        Self { closed: guarded.filter(|(node, _)| !open.contains(node)).collect(), memory }
    }

    /// Rules that need every controller of the spec, even on a machine without devices.
    pub(crate) fn for_trial(spec: &Spec) -> Self {
        let mut rules = Self::new(spec, Some(&[]), Mib(64));
        rules.closed.insert(Node { is_block: false, major: 0, minor: 0 }, String::new());
        rules
    }
}

/// Its cgroups go with it, if they are empty by then.
#[derive(Default)]
pub(crate) struct TaskCgroups {
    cgroups: Vec<TaskCgroup>,
    closed: BTreeMap<Node, String>,
    /// The limit, and the cgroup that counts what has been killed for it.
    memory: Option<(Mib, Cgroup)>,
}

impl TaskCgroups {
    /// For the executor process, before it starts anything: makes its cgroup ready for those of its tasks.
    pub(crate) fn prepare_executor(spec: &Spec) -> io::Result<()> {
        if is_v2(spec.memory_controller.as_ref()) {
            let own = executors_own(spec)?;
            own.child(OURS)?.enter()?;
            own.write("cgroup.subtree_control", "+memory")?;
            own.child(TASKS)?.write("cgroup.subtree_control", "+memory")?;
        }
        Ok(())
    }

    /// Removes the executor's version 1 cgroups, if they are empty.
    pub(crate) fn remove_all(spec: &Spec) {
        let controllers = spec.device_controller.iter().chain(&spec.memory_controller);
        for cgroup in controllers.filter_map(|it| Cgroup::at(&it.cgroup)) {
            cgroup.remove();
        }
    }

    /// Makes none that the rules do not need.
    pub(crate) fn build(spec: &Spec, name: &str, rules: &Rules) -> io::Result<Self> {
        let mut cgroups = Self::default();
        if let Some(controller) = spec.device_controller.as_ref().filter(|_| !rules.closed.is_empty()) {
            cgroups.closed.clone_from(&rules.closed);
            cgroups.cgroups.push(TaskCgroup::new(spec, controller, name)?.0);
            close(&cgroups.cgroups[0].inside, is_v2(Some(controller)), rules.closed.keys().copied().collect())?;
        }
        // A JVM needs more than its heap, which is all that Spark reserves.
        let is_spark = spec.spark.is_some();
        let shared = Mib(spec.grant.as_ref().map_or(0, |grant| grant.memory_mib));
        if let Some(controller) =
            spec.memory_controller.as_ref().filter(|_| rules.memory.max(shared) > Mib(0) && !is_spark)
        {
            let (cgroup, above) = TaskCgroup::new(spec, controller, name)?;
            let inside = cgroup.inside.clone();
            cgroups.cgroups.extend(cgroups.cgroups.iter().all(|it| it.inside.0 != inside.0).then_some(cgroup));
            let (cgroup, memory) = if rules.memory > Mib(0) { (&inside, rules.memory) } else { (&above, shared) };
            limit(cgroup, is_v2(Some(controller)), memory)?;
            cgroups.memory = Some((memory, inside));
        }
        Ok(cgroups)
    }

    /// Moves this process in, provided that the rules hold there. A wider rule above them can prevent that.
    pub(crate) fn enter(&self) -> io::Result<()> {
        let entered = self.cgroups.iter().try_for_each(|cgroup| cgroup.inside.enter()).and_then(|()| {
            match self.closed.values().find(|path| access(path.as_str(), Access::READ_OK).is_ok()) {
                Some(path) => {
                    Err(io::Error::other(format!("{path} stays open, since a cgroup above allows a whole range")))
                }
                None => Ok(()),
            }
        });
        entered.inspect_err(|_| self.leave())
    }

    pub(super) fn leave(&self) {
        for cgroup in &self.cgroups {
            let _ = cgroup.home.enter();
        }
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

/// Starts one task after another in its cgroups.
///
/// A move between cgroups takes several times as long as starting a task. So where only devices are enforced, a slot
/// process stays inside for as long as its tasks have the same ones.
pub(crate) struct Confinement {
    may_stay: bool,
    stayed_in: RefCell<TaskCgroups>,
}

impl Confinement {
    pub(crate) fn new(is_slot_process: bool) -> Self {
        Self { may_stay: is_slot_process, stayed_in: RefCell::default() }
    }

    /// Runs `start` under the rules, or not at all. The cgroups that are returned are to be kept until the task ends.
    pub(crate) fn around<T>(
        &self,
        spec: &Spec,
        rules: &Rules,
        task: u32,
        start: impl FnOnce() -> T,
    ) -> io::Result<(T, TaskCgroups)> {
        let entered = || {
            let cgroups = TaskCgroups::build(spec, &format!("task-{}-{task}", std::process::id()), rules)?;
            cgroups.enter().map(|()| cgroups)
        };
        if !self.may_stay || spec.memory_controller.is_some() {
            let cgroups = entered()?;
            let started = start();
            cgroups.leave();
            return Ok((started, cgroups));
        }
        if self.stayed_in.borrow().closed != rules.closed {
            self.stayed_in.take().leave();
            self.stayed_in.replace(entered()?);
        }
        Ok((start(), TaskCgroups::default()))
    }
}

impl Drop for Confinement {
    fn drop(&mut self) {
        self.stayed_in.get_mut().leave();
    }
}
