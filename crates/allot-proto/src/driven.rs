//! Driven applications on the wire and in the store.

use allot_core::{Dismissal, DrivenDemand, Driving, Request, Strikes};

use crate::store::v1::{DrivingRecord, StrikesRecord};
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

impl From<Option<Dismissal>> for v1::Dismissal {
    fn from(dismissal: Option<Dismissal>) -> Self {
        match dismissal {
            None => Self::Unspecified,
            Some(Dismissal::Unwanted) => Self::Unwanted,
            Some(Dismissal::WorkerLost) => Self::WorkerLost,
            Some(Dismissal::Drain) => Self::Drain,
        }
    }
}

impl From<v1::Dismissal> for Option<Dismissal> {
    fn from(dismissal: v1::Dismissal) -> Self {
        match dismissal {
            v1::Dismissal::Unspecified => None,
            v1::Dismissal::Unwanted => Some(Dismissal::Unwanted),
            v1::Dismissal::WorkerLost => Some(Dismissal::WorkerLost),
            v1::Dismissal::Drain => Some(Dismissal::Drain),
        }
    }
}

impl From<&Driving> for DrivingRecord {
    fn from(driving: &Driving) -> Self {
        let strikes = |it: &Strikes| StrikesRecord { count: it.count, reason: it.reason.clone() };
        Self {
            targets: driving.targets.iter().map(|(id, demand)| v1::ExecutorTarget::new(*id, demand)).collect(),
            max_cores: driving.targets.values().find_map(|demand| demand.max_cores),
            ready: driving.ready.iter().copied().collect(),
            failures: driving.failures,
            strikes: driving.strikes.iter().map(|(worker, it)| (worker.to_string(), strikes(it))).collect(),
            ending: driving.ending.clone().map(Into::into),
        }
    }
}

impl TryFrom<DrivingRecord> for Driving {
    type Error = Invalid;

    fn try_from(record: DrivingRecord) -> Result<Self, Invalid> {
        Ok(Self {
            targets: record.targets.into_iter().map(|it| it.read(record.max_cores)).collect::<Result<_, _>>()?,
            ready: record.ready.into_iter().collect(),
            failures: record.failures,
            strikes: crate::progress::read_strikes(record.strikes)?,
            ending: record.ending.map(Into::into),
            wants_executor: false,
        })
    }
}
