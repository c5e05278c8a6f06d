//! How many tasks an executor of a profile runs at once, what limits that, and what is left over.

use super::{ProfileError, ResourceProfile};
use crate::resources::{Amount, Share};
use crate::text::counted;

/// How many tasks one part of an executor has room for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limit {
    /// `cpus`, `memory` or the name of a resource.
    pub name: String,
    /// The tasks that fit.
    pub tasks: u64,
    /// What the executor has of it, such as `4 cores`.
    has: String,
}

/// The tasks that one executor runs at once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slots {
    /// The smallest limit. With no limit at all it is 1, as in Spark.
    pub max_tasks: u64,
    /// The name of that limit, or empty. `cpus` wins a tie.
    pub limiting: String,
    /// Whether the executor's cores are set, and so give a limit.
    pub cores_known: bool,
    /// Every limit, cores first.
    pub limits: Vec<Limit>,
    /// What would sit idle, a sentence each.
    pub idle: Vec<String>,
}

impl ResourceProfile {
    fn limits(&self) -> Vec<Limit> {
        let limit = |name: &str, tasks, has| Limit { name: name.into(), tasks, has };
        let cores = self.executor.cores.map(|cores| limit("cpus", self.cpus().tasks_in(cores), counted(cores, "core")));
        let resources = self.task.resources.iter().filter_map(|(name, wanted)| {
            let count = self.executor.resources.get(name)?.amount;
            let has = match (name.as_str(), count) {
                ("gpu" | "fpga", 1) => format!("the {}", name.as_str().to_uppercase()),
                ("gpu" | "fpga", _) => format!("{count} {}s", name.as_str().to_uppercase()),
                _ => format!("{count} {name}"),
            };
            Some(limit(name.as_str(), wanted.times_in(count), has))
        });
        let memory = (self.executor.memory.zip(self.task.memory))
            .map(|(has, wanted)| limit("memory", (has.0 / wanted.0).into(), format!("{has} of memory")));
        cores.into_iter().chain(resources).chain(memory).collect()
    }

    /// The most tasks that the executor's own requests allow, if they set a limit.
    pub(crate) fn most_slots(&self) -> Option<u64> {
        self.limits().iter().map(|limit| limit.tasks).min()
    }

    pub(super) fn validate(&self) -> Result<(), ProfileError> {
        let (executor, task) = (&self.executor, &self.task);
        match executor.cores {
            Some(0) => return Err(ProfileError::NoCores),
            Some(cores) if self.cpus().tasks_in(cores) == 0 => {
                return Err(ProfileError::CpusExceedCores(self.cpus(), cores));
            }
            _ => {}
        }
        for (name, wanted) in &task.resources {
            if matches!(wanted, Amount::Memory(_)) && executor.resources.contains_key(name) {
                return Err(ProfileError::MemoryOfFixedDevices(name.clone()));
            }
            if let Some(has) = executor.resources.get(name).filter(|has| wanted.times_in(has.amount) == 0) {
                return Err(ProfileError::TaskExceedsExecutor(format!("{wanted} {name}"), has.amount.to_string()));
            }
        }
        match executor.memory.zip(task.memory).filter(|(has, wanted)| has < wanted) {
            Some((has, wanted)) => {
                Err(ProfileError::TaskExceedsExecutor(format!("{wanted} of memory"), has.to_string()))
            }
            None => Ok(()),
        }
    }

    /// The slots of a Spark executor, which must itself ask for every resource that its tasks use.
    pub fn slots(&self) -> Result<Slots, ProfileError> {
        match self.task.resources.keys().find(|name| !self.executor.resources.contains_key(*name)) {
            Some(name) => Err(ProfileError::ExecutorLacksResource(name.clone())),
            None => Ok(self.sized_slots()),
        }
    }

    /// The slots of an executor that Allot sizes, where only what the profile sets can be a limit.
    pub fn sized_slots(&self) -> Slots {
        let limits = self.limits();
        let tightest = limits.iter().min_by_key(|limit| limit.tasks);
        Slots {
            max_tasks: tightest.map_or(1, |limit| limit.tasks),
            limiting: tightest.map(|limit| limit.name.clone()).unwrap_or_default(),
            cores_known: self.executor.cores.is_some(),
            idle: tightest.iter().flat_map(|it| outdone(it, &limits)).chain(self.unusable()).collect(),
            limits,
        }
    }

    /// What no number of tasks could use.
    fn unusable(&self) -> impl Iterator<Item = String> {
        self.executor.resources.iter().filter_map(|(name, has)| match self.task.resources.get(name) {
            None => Some(format!("the executor holds {} {name}, which no task asks for", has.amount)),
            Some(Amount::Whole(each)) => (has.amount % each > 0)
                .then(|| format!("{} of {} {name} are left over at {each} a task", has.amount % each, has.amount)),
            Some(Amount::Memory(_)) => None,
            Some(Amount::Share(each)) => {
                // What rounding leaves of three thirds is not worth a word.
                let rest = Share::from_units(Share::WHOLE.units() % each.units()).filter(|it| it.to_f64() >= 0.001)?;
                Some(format!("{} of each {name} is left over at {each} a task", rest.roughly()))
            }
        })
    }
}

fn outdone<'a>(tightest: &'a Limit, limits: &'a [Limit]) -> impl Iterator<Item = String> + 'a {
    let verb = if tightest.has.ends_with('s') { "allow" } else { "allows" };
    limits.iter().filter(|limit| limit.tasks > tightest.tasks).map(move |roomy| {
        let tasks = counted(tightest.tasks, "task");
        format!("{} {verb} {tasks}, but {} could hold {}", tightest.has, roomy.has, roomy.tasks)
    })
}
