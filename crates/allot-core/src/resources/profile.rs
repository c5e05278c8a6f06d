//! Resource profiles: what one executor needs, and what one task needs.

mod builder;
mod sizing;
mod slots;

use std::collections::BTreeMap;
use std::fmt;

pub use self::builder::ProfileBuilder;
pub use self::slots::{Limit, Slots};
use crate::ids::ResourceName;
use crate::resources::{Amount, Cpus, Criteria, Mib};
use crate::text::counted;

/// What an executor asks for of one resource.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ExecutorResource {
    /// Whole addresses, or that much of a plain quantity.
    pub amount: u64,
    /// Kept for other cluster managers. Here the workers find the addresses.
    pub discovery_script: Option<String>,
    /// Kept for other cluster managers too.
    pub vendor: Option<String>,
}

impl From<u64> for ExecutorResource {
    fn from(amount: u64) -> Self {
        Self { amount, ..Self::default() }
    }
}

/// The executor's side of a profile. For tasks that Allot runs, what is left out is sized to the tasks.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ExecutorRequests {
    /// Cores.
    pub cores: Option<u32>,
    /// Memory.
    pub memory: Option<Mib>,
    /// Memory reserved on top of that.
    pub memory_overhead: Option<Mib>,
    /// No amount is 0.
    pub resources: BTreeMap<ResourceName, ExecutorResource>,
}

/// The task's side of a profile.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TaskRequests {
    /// One core if left out.
    pub cpus: Option<Cpus>,
    /// None is reserved if left out.
    pub memory: Option<Mib>,
    /// No amount is 0.
    pub resources: BTreeMap<ResourceName, Amount>,
    /// Which workers and devices will do. They hold for an executor's own devices too.
    pub criteria: Criteria,
}

/// What one executor needs and what one task needs. Make one with [`ResourceProfile::builder`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ResourceProfile {
    executor: ExecutorRequests,
    task: TaskRequests,
}

/// An application's default profile, and its settings that bear on the others.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ProfileDefaults {
    /// From `spark.executor.*` and `spark.task.*`.
    pub profile: ResourceProfile,
    /// `spark.dynamicAllocation.enabled`: whether executors of other shapes can be asked for.
    pub dynamic_allocation: bool,
    /// `spark.scheduler.resource.profileMergeConflicts`.
    pub merge_conflicts: bool,
}

/// Why a profile cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ProfileError {
    /// The executor's cores are set to 0.
    #[error("an executor needs at least 1 core; raise its cores or leave them out")]
    NoCores,
    /// What a task needs, and what the executor has.
    #[error("a task needs {0} cores, but the executor has {1}; give the executor more or ask for fewer")]
    CpusExceedCores(Cpus, u32),
    /// What a task needs, and what the executor has.
    #[error("a task needs {0}, but the executor has {1}; give the executor more or ask for less")]
    TaskExceedsExecutor(String, String),
    /// The resource that only the task asks for.
    #[error("tasks ask for {0}, but the executor has none; set spark.executor.resource.{0}.amount")]
    ExecutorLacksResource(ResourceName),
    /// How many tasks such an executor runs would depend on the devices that it gets.
    #[error(
        "tasks ask for {0} by memory, but the executor has a fixed number of {0}; leave that out, or give the tasks a \
         share"
    )]
    MemoryOfFixedDevices(ResourceName),
    /// The profile has an executor side, and executors are fixed.
    #[error(
        "a profile with its own executors needs spark.dynamicAllocation.enabled=true; set that, or use a task-only \
         profile"
    )]
    NeedsDynamicAllocation,
    /// Different profiles meet, and may not be merged.
    #[error(
        "one stage has different profiles; use one, or set spark.scheduler.resource.profileMergeConflicts=true to \
         take the largest of each amount"
    )]
    Conflict,
}

impl ResourceProfile {
    /// Starts from a profile that asks for nothing.
    pub fn builder() -> ProfileBuilder {
        ProfileBuilder::default()
    }

    /// What one executor needs.
    pub fn executor(&self) -> &ExecutorRequests {
        &self.executor
    }

    /// What one task needs.
    pub fn task(&self) -> &TaskRequests {
        &self.task
    }

    /// Whether it says nothing about executors, and so runs on those of the default profile.
    pub fn is_task_only(&self) -> bool {
        self.executor == ExecutorRequests::default()
    }

    pub(crate) fn cpus(&self) -> Cpus {
        self.task.cpus.unwrap_or_default()
    }

    fn widen(mut self, other: &Self) -> Self {
        let (executor, task) = (&mut self.executor, &mut self.task);
        executor.cores = executor.cores.max(other.executor.cores);
        executor.memory = executor.memory.max(other.executor.memory);
        executor.memory_overhead = executor.memory_overhead.max(other.executor.memory_overhead);
        for (name, theirs) in &other.executor.resources {
            if executor.resources.get(name).is_none_or(|ours| ours.amount < theirs.amount) {
                executor.resources.insert(name.clone(), theirs.clone());
            }
        }
        (task.cpus, task.memory) = (task.cpus.max(other.task.cpus), task.memory.max(other.task.memory));
        for (name, theirs) in &other.task.resources {
            if task.resources.get(name).is_none_or(|ours| ours.size() < theirs.size()) {
                task.resources.insert(name.clone(), *theirs);
            }
        }
        task.criteria = std::mem::take(&mut task.criteria).and(&other.task.criteria);
        self
    }
}

impl ProfileDefaults {
    /// Fills in a profile's cores, memory, cpus and criteria. Only a task-only profile gets the default executor's resources,
    /// and none gets the default task's.
    pub fn complete(&self, profile: &ResourceProfile) -> Result<ResourceProfile, ProfileError> {
        let (mut whole, default) = (profile.clone(), &self.profile);
        if profile.is_task_only() {
            whole.executor.resources.clone_from(&default.executor.resources);
        } else if !self.dynamic_allocation {
            return Err(ProfileError::NeedsDynamicAllocation);
        }
        let (executor, task) = (&mut whole.executor, &mut whole.task);
        executor.cores = executor.cores.or(default.executor.cores);
        executor.memory = executor.memory.or(default.executor.memory);
        executor.memory_overhead = executor.memory_overhead.or(default.executor.memory_overhead);
        (task.cpus, task.memory) = (task.cpus.or(default.task.cpus), task.memory.or(default.task.memory));
        task.criteria = std::mem::take(&mut task.criteria).and(&default.task.criteria);
        whole.validate().map(|()| whole)
    }

    /// The profile of a stage in which several meet: the largest of each amount, with no defaults filled in.
    pub fn merge(&self, profiles: &[ResourceProfile]) -> Result<ResourceProfile, ProfileError> {
        if !self.merge_conflicts && profiles.windows(2).any(|pair| pair[0] != pair[1]) {
            return Err(ProfileError::Conflict);
        }
        let merged = profiles.iter().fold(ResourceProfile::default(), ResourceProfile::widen);
        merged.validate().map(|()| merged)
    }
}

/// Such as `0.25 gpu, 1 core, 2 GiB of memory`.
impl fmt::Display for TaskRequests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.resources.iter().try_for_each(|(name, amount)| write!(f, "{}, ", amount.of(name)))?;
        let cpus = self.cpus.unwrap_or_default();
        write!(f, "{cpus} core{}", if cpus == Cpus::ONE { "" } else { "s" })?;
        self.memory.iter().try_for_each(|memory| write!(f, ", {memory} of memory"))?;
        self.criteria.fmt(f)
    }
}

/// Only what is set, so this may be empty.
impl fmt::Display for ExecutorRequests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = (self.resources.iter().map(|(name, resource)| format!("{} {name}", resource.amount)))
            .chain(self.cores.map(|cores| counted(cores, "core")))
            .chain(self.memory.map(|memory| format!("{memory} of memory")))
            .chain(self.memory_overhead.map(|overhead| format!("{overhead} of overhead")));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}
