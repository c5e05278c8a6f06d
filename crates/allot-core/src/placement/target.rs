//! The executors that a driver asks for.

use std::collections::BTreeMap;

use crate::ids::ResourceName;
use crate::resources::{Amount, Criteria, Mib, Request};

/// The executors of one profile that a driver asks for.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DrivenDemand {
    /// `spark.executor.cores`. Without it, an executor takes as many cores as it can get on its worker.
    pub executor_cores: Option<u32>,
    /// `spark.executor.memory`.
    pub executor_memory: Mib,
    /// `spark.executor.resource.*.amount`, or a share of one device.
    pub executor_resources: BTreeMap<ResourceName, Amount>,
    /// Which workers and devices will do.
    pub criteria: Criteria,
    /// `spark.cores.max`. The executors of every profile count against it.
    pub max_cores: Option<u32>,
    /// How many executors are wanted. Without it, as many as fit.
    pub max_executors: Option<u32>,
    /// While there are fewer than this many, the missing ones are placed at once or not at all.
    pub together: u32,
    /// What the application's service reserves on each worker that gets an executor, if it has services.
    pub service_memory: Option<Mib>,
}

impl DrivenDemand {
    /// The cores that are handed out at a time.
    pub(crate) fn step(&self) -> u32 {
        self.executor_cores.unwrap_or(1)
    }

    pub(crate) fn executor(&self, cores: u32) -> Request {
        let (resources, criteria) = (self.executor_resources.clone(), self.criteria.clone());
        Request { cores, memory: self.executor_memory, resources, criteria }
    }

    /// The least that one executor needs.
    pub fn smallest_executor(&self) -> Request {
        self.executor(self.step())
    }

    pub(crate) fn service(&self) -> Option<Request> {
        self.service_memory.map(|memory| Request { cores: 0, memory, ..Request::default() })
    }

    /// The least that a worker needs for its first executor.
    pub(crate) fn first_executor(&self) -> Request {
        let memory = self.executor_memory.0.saturating_add(self.service_memory.map_or(0, |it| it.0));
        Request { memory: Mib(memory), ..self.smallest_executor() }
    }

    /// A share is asked for to leave room for others, which one that takes all it can get would otherwise not do.
    pub(crate) fn takes_one_share_of_each_device(&self) -> bool {
        self.max_executors.or(self.max_cores).is_none()
            && self.executor_resources.values().any(|amount| !matches!(amount, Amount::Whole(_)))
    }
}

/// What is left under a cap, which may not be set.
pub(crate) fn left_under(cap: Option<u32>, held: u64) -> u64 {
    cap.map_or(u64::MAX, |cap| u64::from(cap).saturating_sub(held))
}
