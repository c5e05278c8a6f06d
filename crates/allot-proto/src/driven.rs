//! Driven applications on the wire.

use allot_core::{DrivenDemand, Request};

use crate::{Invalid, v1};

impl v1::ExecutorTarget {
    /// The target for one profile.
    pub fn new(profile_id: u32, demand: &DrivenDemand) -> Self {
        let request = v1::Request { cores: demand.executor_cores.unwrap_or(0), ..(&demand.smallest_executor()).into() };
        Self { profile_id, request: Some(request), count: demand.max_executors }
    }

    /// The profile's id and what is asked for, under the application's cap on cores.
    pub fn read(self, max_cores: Option<u32>) -> Result<(u32, DrivenDemand), Invalid> {
        let wire = self.request.unwrap_or_default();
        let executor_cores = Some(wire.cores).filter(|cores| *cores > 0);
        let Request { memory: executor_memory, resources: executor_resources, criteria, .. } = wire.try_into()?;
        let max_executors = self.count;
        Ok((
            self.profile_id,
            DrivenDemand { executor_cores, executor_memory, executor_resources, criteria, max_cores, max_executors },
        ))
    }
}

impl TryFrom<&v1::Driven> for DrivenDemand {
    type Error = Invalid;

    fn try_from(driven: &v1::Driven) -> Result<Self, Invalid> {
        let first = v1::ExecutorTarget { profile_id: 0, request: driven.request.clone(), count: driven.count };
        Ok(first.read(driven.max_cores)?.1)
    }
}
