//! What an application asks for, from its settings.

use std::collections::BTreeMap;

use allot_core::{Amount, DrivenDemand, Mib, Request, ResourceName};

use crate::sources::Origin;
use crate::{ConfigError, Located, Settings, keys};

/// What a command is submitted with.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct CommandSettings {
    /// What it needs.
    pub request: Request,
    /// Whether to queue it even if no known worker could hold it.
    pub wait_for_workers: bool,
    /// Settings that came to nothing.
    pub warnings: Vec<String>,
}

impl Settings {
    /// A command's view. The `spark.executor.*` and `spark.task.*` keys in properties files are meant for Spark
    /// applications, and are left out.
    pub fn command(&self) -> Result<CommandSettings, ConfigError> {
        let own = self.filtered(|entry| !matches!(entry.origin, Origin::File(..) | Origin::Options(_)));
        own.require_suffixes(&keys::TASK_AMOUNT.spec)?;
        let mut warnings = Vec::new();
        let mut overridden = |executor: String, task: &str| {
            warnings.push(format!("{executor}, which has no effect: a command gets what its task asks for ({task})"));
        };
        let cores = match (own.located(&keys::TASK_CPUS)?, own.located(&keys::EXECUTOR_CORES)?) {
            (Some(task), Some(executor)) if task.value != executor.value => {
                overridden(executor.place, &task.place);
                task.value
            }
            (task, executor) => task.or(executor).map_or(1, |cores| cores.value),
        };
        let mut amounts = own.executor_amounts()?;
        for (name, task) in own.by_resource(&keys::TASK_AMOUNT)? {
            if let Some(executor) = amounts.insert(name, task.clone()).filter(|it| it.value != task.value) {
                overridden(executor.place, &task.place);
            }
        }
        let memory = own.located(&keys::EXECUTOR_MEMORY)?;
        if let Some(Located { value: Mib(0), place }) = &memory {
            warnings.push(format!("{place}, which reserves nothing: sizes are rounded down to MiB"));
        }
        let memory = memory.map(|memory| memory.value).unwrap_or_default();
        let request = Request { cores, memory, resources: wanted(amounts) };
        Ok(CommandSettings { request, wait_for_workers: self.value(&keys::WAIT_FOR_WORKERS)?, warnings })
    }

    /// A Spark application's view.
    pub fn driven(&self) -> Result<DrivenDemand, ConfigError> {
        Ok(DrivenDemand {
            executor_cores: self.optional(&keys::EXECUTOR_CORES)?,
            executor_memory: self.optional(&keys::EXECUTOR_MEMORY)?.unwrap_or(Mib(1024)),
            executor_resources: wanted(self.executor_amounts()?),
            max_cores: self.optional(&keys::MAX_CORES)?,
            max_executors: self.optional(&keys::INSTANCES)?,
        })
    }

    fn executor_amounts(&self) -> Result<BTreeMap<ResourceName, Located<Amount>>, ConfigError> {
        self.require_suffixes(&keys::EXECUTOR_AMOUNT.spec)?;
        let whole = |Located { value, place }| Located { value: Amount::Whole(value), place };
        Ok(self.by_resource(&keys::EXECUTOR_AMOUNT)?.into_iter().map(|(name, count)| (name, whole(count))).collect())
    }
}

fn wanted(amounts: BTreeMap<ResourceName, Located<Amount>>) -> BTreeMap<ResourceName, Amount> {
    let amounts = amounts.into_iter().map(|(name, amount)| (name, amount.value));
    amounts.filter(|(_, amount)| *amount != Amount::Whole(0)).collect()
}
