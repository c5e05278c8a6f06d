//! Driven applications on the wire.

use allot_core::{DrivenDemand, Mib, Request};

use crate::{Invalid, v1};

impl v1::ExecutorTarget {
    /// The target for one profile.
    pub fn new(profile_id: u32, demand: &DrivenDemand) -> Self {
        let request = v1::Request { cores: demand.executor_cores.unwrap_or(0), ..(&demand.smallest_executor()).into() };
        Self { profile_id, request: Some(request), count: demand.max_executors, together: demand.together }
    }

    /// The profile's id and what is asked for. What holds for the whole application is as in `first`.
    pub fn read(self, first: &DrivenDemand) -> Result<(u32, DrivenDemand), Invalid> {
        let wire = self.request.unwrap_or_default();
        let executor_cores = Some(wire.cores).filter(|cores| *cores > 0);
        let Request { memory: executor_memory, resources: executor_resources, criteria, .. } = wire.try_into()?;
        let demand = DrivenDemand {
            executor_cores,
            executor_memory,
            executor_resources,
            criteria,
            max_executors: self.count,
            together: self.together,
            max_cores: first.max_cores,
            service_memory: first.service_memory,
        };
        Ok((self.profile_id, demand))
    }
}

impl From<&DrivenDemand> for v1::Driven {
    fn from(first: &DrivenDemand) -> Self {
        let v1::ExecutorTarget { request, count, .. } = v1::ExecutorTarget::new(0, first);
        let service_memory_mib = first.service_memory.map_or(0, |memory| memory.0);
        Self { request, count, max_cores: first.max_cores, service_memory_mib, ..Self::default() }
    }
}

impl TryFrom<&v1::Driven> for DrivenDemand {
    type Error = Invalid;

    fn try_from(driven: &v1::Driven) -> Result<Self, Invalid> {
        let service_memory = (driven.service_memory_mib > 0).then_some(Mib(driven.service_memory_mib));
        let first = v1::ExecutorTarget { request: driven.request.clone(), count: driven.count, ..Default::default() };
        Ok(first.read(&Self { max_cores: driven.max_cores, service_memory, ..Self::default() })?.1)
    }
}

impl v1::Executor {
    /// Whether this executor of a driven application is a service. No other is without cores.
    pub fn is_service(&self) -> bool {
        self.grant.as_ref().is_some_and(|grant| grant.cores == 0)
    }
}
