//! The mix of requests for devices that the cluster has seen lately. It is not stored: a master that starts learns it from
//! the applications that it has.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::{Demand, Mib, Request};

/// How many of the latest requests are remembered.
const WINDOW: usize = 4096;
/// Placement considers only the commonest shapes, since each costs time.
const SHAPES: usize = 48;
/// The commonest are worked out again after this many requests.
const REFRESH_EVERY: u64 = 64;
/// One array or gang counts as at most this many requests, so that it does not push out all others.
const MOST_COPIES: u64 = 32;

/// The shapes that ask for the same devices.
#[derive(Debug)]
pub(super) struct Shapes {
    /// Without cores and memory.
    pub(super) devices: Request,
    /// The cores and the memory of each, with how often it was seen.
    pub(super) sizes: Vec<(u32, Mib, u64)>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Frequency {
    count: u64,
    /// Among shapes that are equally common, the latest count.
    last_seen: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Mix {
    latest: VecDeque<Arc<Request>>,
    frequencies: BTreeMap<Arc<Request>, Frequency>,
    seen: u64,
    commonest: Vec<Shapes>,
}

impl Mix {
    pub(super) fn shapes(&self) -> &[Shapes] {
        &self.commonest
    }

    pub(crate) fn note(&mut self, demand: &Demand) {
        match demand {
            Demand::Gang { request, size } => self.add(request.clone(), (*size).into()),
            Demand::Driven(driven) => self.add(driven.smallest_executor().into(), 1),
            Demand::Job(job) => {
                for stage in job.stages() {
                    self.add(stage.profile.smallest_executor().into(), stage.tasks.len());
                }
            }
        }
    }

    /// A request for one particular machine or card says nothing about the next.
    fn add(&mut self, request: Arc<Request>, copies: u64) {
        if request.amounts().next().is_none() || request.criteria.is_particular() {
            return;
        }
        let shape = self.frequencies.get_key_value(&request).map_or(request, |(known, _)| known.clone());
        for _ in 0..copies.min(MOST_COPIES) {
            let frequency = self.frequencies.entry(shape.clone()).or_default();
            *frequency = Frequency { count: frequency.count + 1, last_seen: self.seen };
            self.latest.push_back(shape.clone());
            if self.latest.len() > WINDOW {
                self.forget_oldest();
            }
            self.seen += 1;
            if self.seen < REFRESH_EVERY || self.seen.is_multiple_of(REFRESH_EVERY) {
                self.refresh();
            }
        }
    }

    fn forget_oldest(&mut self) {
        let Some(oldest) = self.latest.pop_front() else { return };
        match self.frequencies.get_mut(&oldest) {
            Some(frequency) if frequency.count > 1 => frequency.count -= 1,
            _ => drop(self.frequencies.remove(&oldest)),
        }
    }

    fn refresh(&mut self) {
        let mut all: Vec<_> = self.frequencies.iter().collect();
        if all.len() > SHAPES {
            all.select_nth_unstable_by_key(SHAPES, |(_, frequency)| Reverse(**frequency));
        }
        let mut by_devices = BTreeMap::<_, Vec<_>>::new();
        for (shape, frequency) in all.into_iter().take(SHAPES) {
            by_devices.entry(shape.devices_only()).or_default().push((shape.cores, shape.memory, frequency.count));
        }
        self.commonest = by_devices.into_iter().map(|(devices, sizes)| Shapes { devices, sizes }).collect();
    }
}
