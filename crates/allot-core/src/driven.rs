//! Applications whose executors are asked for by a driver: Spark's, or any other client.

use std::collections::{BTreeMap, BTreeSet};

use crate::application::{Application, Executor, Exit};
use crate::ids::{ResourceName, WorkerId};
use crate::job::Strikes;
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

    /// A share is asked for to leave room for others, which one that takes all it can get would otherwise not do.
    pub(crate) fn takes_one_share_of_each_device(&self) -> bool {
        self.max_executors.or(self.max_cores).is_none()
            && self.executor_resources.values().any(|amount| !matches!(amount, Amount::Whole(_)))
    }
}

/// Why an executor of a driven application is to go, when that is not its own doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dismissal {
    /// Its driver asked for that, or its application is ending.
    Unwanted,
    /// Its worker was lost.
    WorkerLost,
    /// Its worker is being drained, or a device of its is faulty. It runs until it exits or its driver has it stopped.
    Drain,
}

/// What a driver says. Saying it again changes nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Directions {
    /// By profile id. A profile that is left out keeps its target.
    pub targets: BTreeMap<u32, DrivenDemand>,
    /// Executors that have come up and can take work.
    pub ready: Vec<u32>,
    /// Executors to end.
    pub stop: Vec<u32>,
    /// The application's result, if it is over.
    pub end: Option<Exit>,
}

/// The state of a driven application, besides its executors.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Driving {
    /// By profile id; 0 is the one that it was submitted with.
    pub targets: BTreeMap<u32, DrivenDemand>,
    /// The executors that have come up and are meant to go on.
    pub ready: BTreeSet<u32>,
    /// Executors that have failed since one was last up.
    pub failures: u32,
    /// Workers on which executors end before they come up.
    pub strikes: BTreeMap<WorkerId, Strikes>,
    /// The result that it will have once its executors are gone.
    pub ending: Option<Exit>,
    /// Whether it is in the queue. Not stored: a restored application is tended anew.
    pub wants_executor: bool,
}

impl Executor {
    /// Whether it counts towards its driver's target.
    pub(crate) fn is_serving(&self) -> bool {
        self.is_wanted() && self.dismissal.is_none()
    }
}

impl Application {
    pub(crate) fn serving(&self) -> impl Iterator<Item = &Executor> {
        self.executors.iter().filter(|executor| executor.is_serving())
    }

    /// The executor that last ended by itself, with its index and how.
    pub(crate) fn last_failure(&self) -> Option<(usize, &Executor, &Exit)> {
        self.executors.iter().enumerate().rev().find_map(|(index, executor)| match &executor.state {
            crate::ExecutorState::Ended(exit) if executor.dismissal.is_none() => Some((index, executor, exit)),
            _ => None,
        })
    }
}
