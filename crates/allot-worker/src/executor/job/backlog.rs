//! The tasks that an executor has been granted and has not started.

use std::collections::{BTreeMap, BTreeSet};

use allot_core::{Address, ResourceName, TaskSet};
use allot_proto::v1::RunOrder;
use allot_proto::{Invalid, addresses_from_wire};

#[derive(Clone)]
pub(crate) struct Waiting {
    pub(crate) entry: Option<Vec<u8>>,
    pub(crate) failures: u32,
    pub(crate) attempt: u32,
    pub(crate) avoid: BTreeSet<(ResourceName, Address)>,
}

/// Retries come first, since they were granted for a slot that is free now. Then the lowest number.
#[derive(Default)]
pub(crate) struct Backlog(BTreeMap<(bool, u32), Waiting>);

impl Backlog {
    pub(crate) fn add(&mut self, order: RunOrder) -> Result<(), Invalid> {
        let (tasks, avoid) = (order.tasks.parse::<TaskSet>()?, addresses_from_wire(&order.avoid)?);
        let mut entries = order.entries.into_iter();
        for task in tasks.iter() {
            let waiting = Waiting {
                entry: entries.next(),
                failures: order.failures,
                attempt: order.attempt,
                avoid: avoid.clone(),
            };
            self.0.insert((avoid.is_empty(), task), waiting);
        }
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn first(&self) -> Option<&Waiting> {
        self.0.values().next()
    }

    pub(crate) fn pop(&mut self) -> Option<(u32, Waiting)> {
        self.0.pop_first().map(|((_, task), waiting)| (task, waiting))
    }

    /// Gives up those of the tasks that are still here.
    pub(crate) fn recall(&mut self, tasks: &TaskSet) -> TaskSet {
        tasks.iter().filter(|task| [true, false].iter().any(|it| self.0.remove(&(*it, *task)).is_some())).collect()
    }
}
