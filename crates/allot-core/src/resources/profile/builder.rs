//! Making a profile.

use super::{ExecutorResource, ProfileError, ResourceProfile};
use crate::ids::ResourceName;
use crate::resources::{Amount, Cpus, Criteria, Mib};

/// Collects a profile's requests. A later one replaces an earlier one, and `None` or an amount of 0 takes it back.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct ProfileBuilder(ResourceProfile);

impl From<ResourceProfile> for ProfileBuilder {
    fn from(profile: ResourceProfile) -> Self {
        Self(profile)
    }
}

impl ProfileBuilder {
    /// Cores for each executor.
    pub fn executor_cores(mut self, cores: impl Into<Option<u32>>) -> Self {
        self.0.executor.cores = cores.into();
        self
    }

    /// Memory for each executor.
    pub fn executor_memory(mut self, memory: impl Into<Option<Mib>>) -> Self {
        self.0.executor.memory = memory.into();
        self
    }

    /// Memory that each executor reserves on top of that.
    pub fn executor_memory_overhead(mut self, overhead: impl Into<Option<Mib>>) -> Self {
        self.0.executor.memory_overhead = overhead.into();
        self
    }

    /// A resource for each executor: a plain number, or an [`ExecutorResource`].
    pub fn executor_resource(mut self, name: ResourceName, resource: impl Into<ExecutorResource>) -> Self {
        self.0.executor.resources.insert(name, resource.into());
        self.0.executor.resources.retain(|_, resource| resource.amount > 0);
        self
    }

    /// Cores for each task.
    pub fn task_cpus(mut self, cpus: impl Into<Option<Cpus>>) -> Self {
        self.0.task.cpus = cpus.into();
        self
    }

    /// Memory for each task.
    pub fn task_memory(mut self, memory: impl Into<Option<Mib>>) -> Self {
        self.0.task.memory = memory.into().filter(|memory| *memory > Mib(0));
        self
    }

    /// A resource for each task.
    pub fn task_resource(mut self, name: ResourceName, amount: Amount) -> Self {
        match amount {
            Amount::Whole(0) => self.0.task.resources.remove(&name),
            _ => self.0.task.resources.insert(name, amount),
        };
        self
    }

    /// Which workers and devices will do.
    pub fn criteria(mut self, criteria: Criteria) -> Self {
        self.0.task.criteria = criteria;
        self
    }

    /// Fails if the executor is too small for one task.
    pub fn build(self) -> Result<ResourceProfile, ProfileError> {
        self.0.validate().map(|()| self.0)
    }
}
