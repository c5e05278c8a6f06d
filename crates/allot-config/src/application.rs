//! What an application asks for, from its settings.

use std::collections::BTreeMap;

use allot_core::{
    Amount, Criteria, ExecutorResource, Mib, ProfileBuilder, ProfileDefaults, Request, ResourceName, ResourceProfile,
};

use crate::sources::Origin;
use crate::{ConfigError, Located, Problem, Settings, keys};

/// What a single command is submitted with.
#[derive(Debug, Clone)]
pub struct CommandSettings {
    /// What it needs.
    pub request: Request,
    /// Whether to queue it even if no known worker could hold it.
    pub wait_for_workers: bool,
    /// How often to run it again if it fails.
    pub retries: u32,
    /// Settings that came to nothing.
    pub warnings: Vec<String>,
}

/// What the stages of a job have unless they say otherwise.
#[derive(Debug, Clone)]
pub struct JobSettings {
    /// What a task and an executor need.
    pub profile: ResourceProfile,
    /// Whether to queue it even if no known worker could hold it.
    pub wait_for_workers: bool,
    /// How often to run a failed task again.
    pub retries: u32,
    /// The most executors at one time.
    pub max_executors: Option<u32>,
    /// The most cores at one time.
    pub max_cores: Option<u32>,
    /// Settings that came to nothing.
    pub warnings: Vec<String>,
}

impl Settings {
    /// The `spark.executor.*` and `spark.task.*` keys in properties files are meant for Spark applications.
    fn typed(&self) -> Self {
        self.filtered(|entry| !matches!(entry.origin, Origin::File(..) | Origin::Options(_)))
    }

    /// The application's priority.
    pub fn priority(&self) -> Result<i32, ConfigError> {
        self.value(&keys::PRIORITY)
    }

    /// Whether the application may be preempted.
    pub fn preemptible(&self) -> Result<bool, ConfigError> {
        self.value(&keys::PREEMPTIBLE)
    }

    pub(crate) fn criteria(&self) -> Result<Criteria, ConfigError> {
        let mut criteria = Criteria::default();
        criteria.constraints.extend(self.optional(&keys::WHERE)?.unwrap_or_default());
        criteria.preferences = self.optional(&keys::PREFER)?.unwrap_or_default();
        (criteria.alike, criteria.link) = (self.value(&keys::ALIKE)?, self.value(&keys::LINK)?);
        Ok(criteria)
    }

    /// Refuses a constraint that would say nothing, since its author expects a device that would not come.
    pub(crate) fn require_resources_for(&self, request: &Request) -> Result<(), ConfigError> {
        let Some((constraint, name)) = request.criteria.idle(|name| request.resources.contains_key(name)) else {
            return Ok(());
        };
        let message = format!(
            "the constraint {constraint} is about {name}, but no {name} is asked for; ask for one, or check the name"
        );
        Err(ConfigError::new(Problem::BadValue(keys::WHERE.spec.name), message))
    }

    fn task_amounts(&self) -> Result<BTreeMap<ResourceName, Located<Amount>>, ConfigError> {
        self.require_suffixes(&keys::TASK_AMOUNT.spec)?;
        let mut amounts = self.by_resource(&keys::TASK_AMOUNT)?;
        if let Some(size) = self.located(&keys::TASK_GPU_MEMORY)?
            && let Some(other) = amounts.insert(ResourceName::gpu(), size.clone().map(Amount::Memory))
        {
            let message = format!(
                "{}, which is a share of one card, but {}; keep one, or for whole cards of a size use \
                 --where 'gpu.memory>={}m'",
                size.place, other.place, size.value.0
            );
            return Err(ConfigError::new(Problem::BadValue(keys::TASK_GPU_MEMORY.spec.name), message));
        }
        Ok(amounts)
    }

    /// A single command's view, which leaves out what properties files say about executors and tasks.
    pub fn command(&self) -> Result<CommandSettings, ConfigError> {
        let own = self.typed();
        let mut warnings = own.empty_sizes()?;
        let cpus = own.located(&keys::TASK_CPUS)?.map(|cpus| cpus.map(|cpus| cpus.cores_for(1)));
        let cores = task_wins(cpus, own.located(&keys::EXECUTOR_CORES)?, &mut warnings).unwrap_or(1);
        let memory = task_wins(own.located(&keys::TASK_MEMORY)?, own.located(&keys::EXECUTOR_MEMORY)?, &mut warnings);
        let overhead = own.optional(&keys::EXECUTOR_OVERHEAD)?.unwrap_or_default();
        let (mut executor, mut resources) = (own.executor_amounts()?, BTreeMap::new());
        for (name, task) in own.task_amounts()? {
            let executor = executor.remove(&name).map(|count| count.map(Amount::Whole));
            resources.extend(task_wins(Some(task), executor, &mut warnings).map(|amount| (name, amount)));
        }
        resources.extend(executor.into_iter().map(|(name, count)| (name, Amount::Whole(count.value))));
        resources.retain(|_, amount| *amount != Amount::Whole(0));
        for limit in [own.located(&keys::INSTANCES)?, own.located(&keys::MAX_CORES)?].into_iter().flatten() {
            warnings.push(format!("{}, which has no effect: a single command has one executor", limit.place));
        }
        let memory = Mib(memory.unwrap_or_default().0.saturating_add(overhead.0));
        let request = Request { cores, memory, resources, criteria: own.criteria()? };
        self.require_resources_for(&request)?;
        Ok(CommandSettings {
            request,
            wait_for_workers: self.value(&keys::WAIT_FOR_WORKERS)?,
            retries: own.value(&keys::MAX_FAILURES)? - 1,
            warnings,
        })
    }

    /// A job's view, which leaves out the same.
    pub fn job(&self) -> Result<JobSettings, ConfigError> {
        let own = self.typed();
        Ok(JobSettings {
            profile: own.profile()?.build()?,
            wait_for_workers: self.value(&keys::WAIT_FOR_WORKERS)?,
            retries: own.value(&keys::MAX_FAILURES)? - 1,
            max_executors: own.optional(&keys::INSTANCES)?,
            max_cores: own.optional(&keys::MAX_CORES)?,
            warnings: own.empty_sizes()?,
        })
    }

    /// An array's view: a job's, in which a task gets all of a resource that only its executor asks for.
    pub fn array(&self) -> Result<JobSettings, ConfigError> {
        let (job, said) = (self.job()?, self.typed().task_amounts()?);
        let unsaid = job.profile.executor().resources.iter().filter(|(name, _)| !said.contains_key(*name));
        let profile = unsaid.fold(ProfileBuilder::from(job.profile.clone()), |profile, (name, resource)| {
            profile.task_resource(name.clone(), Amount::Whole(resource.amount))
        });
        let profile = profile.build()?;
        self.require_resources_for(&profile.smallest_executor())?;
        Ok(JobSettings { profile, ..job })
    }

    /// A Spark application's default profile, and the settings that bear on its other profiles.
    pub fn profile_defaults(&self) -> Result<ProfileDefaults, ConfigError> {
        let amount = &keys::TASK_AMOUNT.spec;
        let mut written =
            self.winners().filter(|entry| amount.matches(&entry.key) && !matches!(entry.origin, Origin::Flag(_)));
        if let Some(ratio) = written.find(|entry| entry.value.contains('/')) {
            return Err(ratio.reject(amount, "Spark reads only decimals here, such as 0.5 or 0.333"));
        }
        Ok(ProfileDefaults {
            profile: self.profile()?.build()?,
            dynamic_allocation: self.value(&keys::DYNAMIC_ALLOCATION)?,
            merge_conflicts: self.value(&keys::MERGE_CONFLICTS)?,
        })
    }

    fn profile(&self) -> Result<ProfileBuilder, ConfigError> {
        let amounts = self.task_amounts()?;
        let mut profile = (ResourceProfile::builder().executor_cores(self.optional(&keys::EXECUTOR_CORES)?))
            .executor_memory(self.optional(&keys::EXECUTOR_MEMORY)?)
            .executor_memory_overhead(self.optional(&keys::EXECUTOR_OVERHEAD)?)
            .criteria(self.criteria()?)
            .task_cpus(self.optional(&keys::TASK_CPUS)?)
            .task_memory(self.optional(&keys::TASK_MEMORY)?);
        let (mut scripts, mut vendors) = (self.by_resource(&keys::EXECUTOR_SCRIPT)?, self.by_resource(&keys::VENDOR)?);
        for (name, count) in self.executor_amounts()? {
            let [discovery_script, vendor] = [&mut scripts, &mut vendors].map(|it| Some(it.remove(&name)?.value));
            profile =
                profile.executor_resource(name, ExecutorResource { amount: count.value, discovery_script, vendor });
        }
        for (name, amount) in amounts {
            profile = profile.task_resource(name, amount.value);
        }
        Ok(profile)
    }

    /// Under Spark's own keys, or under those for YARN.
    pub(crate) fn executor_amounts(&self) -> Result<BTreeMap<ResourceName, Located<u64>>, ConfigError> {
        self.require_suffixes(&keys::EXECUTOR_AMOUNT.spec)?;
        let mut amounts = self.by_resource(&keys::EXECUTOR_AMOUNT)?;
        for (name, theirs) in self.yarn_executor_amounts()? {
            let ours = amounts.entry(name).or_insert_with(|| theirs.clone());
            if ours.value != theirs.value {
                let message = format!("{}, but {}; they ask for the same thing, so keep one", ours.place, theirs.place);
                return Err(ConfigError::new(Problem::BadValue(keys::YARN_EXECUTOR_AMOUNT.spec.name), message));
            }
        }
        Ok(amounts)
    }

    fn empty_sizes(&self) -> Result<Vec<String>, ConfigError> {
        let sizes = [self.located(&keys::TASK_MEMORY)?, self.located(&keys::EXECUTOR_MEMORY)?].into_iter().flatten();
        let empty = sizes.filter(|size| size.value == Mib(0));
        Ok(empty.map(|size| format!("{}, which reserves nothing: sizes are rounded down to MiB", size.place)).collect())
    }
}

fn task_wins<T: PartialEq>(
    task: Option<Located<T>>,
    executor: Option<Located<T>>,
    warnings: &mut Vec<String>,
) -> Option<T> {
    if let Some((task, executor)) =
        task.as_ref().zip(executor.as_ref()).filter(|(task, executor)| task.value != executor.value)
    {
        let (executor, task) = (&executor.place, &task.place);
        warnings.push(format!("{executor}, which has no effect: a command gets what its task asks for ({task})"));
    }
    task.or(executor).map(|chosen| chosen.value)
}
