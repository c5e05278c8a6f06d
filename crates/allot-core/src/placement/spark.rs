//! Where a driven application's executors go: the same workers, in the same order and with the same cores as Spark's
//! standalone master would choose. Where connections are known, executors with several devices first take the sets that
//! are best connected, on whichever workers have them.

use std::collections::BTreeSet;

use crate::ids::WorkerId;
use crate::placement::{Avoid, DrivenDemand};
use crate::policy::{Policy, SelectionPolicy};
use crate::resources::{Distance, Ledger, Packing, Request};
use crate::workers::{Availability, Measure, Ranked, Rankings, WorkerIndex};

/// What an application may still be given.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Allowance {
    pub(crate) cores: u64,
    pub(crate) executors: u64,
}

impl Allowance {
    /// Whether there may be one more executor.
    pub(crate) fn allows(&self, demand: &DrivenDemand) -> bool {
        self.executors > 0 && self.cores >= demand.step().into()
    }

    /// How many more executors there may be.
    pub(crate) fn most(&self, demand: &DrivenDemand) -> u64 {
        self.executors.min(self.cores / u64::from(demand.step().max(1)))
    }
}

/// One worker's part in the plan so far.
struct Offer<'a> {
    worker: &'a WorkerId,
    avoid: &'a Avoid,
    free_cores: u32,
    /// A scratch copy of the worker's ledger, made when the first executor is tried.
    ledger: Option<Ledger>,
    /// The application's service, while that has yet to find room here.
    service: Option<Request>,
    /// The cores of each executor planned here.
    executors: Vec<u32>,
}

impl Offer<'_> {
    /// Gives the application one more step of cores here, if it can have one with its devices within `reach`.
    fn step(
        &mut self,
        workers: &WorkerIndex,
        demand: &DrivenDemand,
        reach: Distance,
        allowance: &mut Allowance,
    ) -> bool {
        let step = demand.step();
        if allowance.cores < step.into() || self.free_cores < step {
            return false;
        }
        match self.executors.first_mut() {
            Some(cores) if demand.executor_cores.is_none() => *cores += step,
            _ if allowance.executors == 0 => return false,
            _ => {
                let (worker, request) = (workers.known(self.worker), demand.executor(step));
                if self.ledger.is_none() {
                    self.ledger = self.avoid.mask(self.worker, worker.ledger.clone());
                }
                let Some(ledger) = &mut self.ledger else { return false };
                if reach < Distance::Apart && ledger.free().picks(&request).any(|pick| pick.worst > reach) {
                    return false;
                }
                if self.service.as_ref().is_some_and(|service| ledger.allocate(service).is_err()) {
                    return false;
                }
                self.service = None;
                let Ok(grant) = ledger.allocate_by(&request, Packing::Spark) else { return false };
                if demand.takes_one_share_of_each_device() {
                    let mut taken = Avoid::default();
                    taken.add_devices(self.worker, &grant);
                    self.ledger = taken.mask(self.worker, ledger.clone());
                }
                self.executors.push(step);
                allowance.executors -= 1;
            }
        }
        self.free_cores -= step;
        allowance.cores -= u64::from(step);
        true
    }
}

/// The order in which workers get their first executor of one kind.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Preference {
    least: Request,
    selection: SelectionPolicy,
    spares_accelerators: bool,
}

impl Preference {
    fn takes_several(&self) -> bool {
        self.least.resources.values().any(|amount| amount.count() > 1)
    }

    fn is_descending(&self) -> bool {
        matches!(self.selection, SelectionPolicy::CoresFreeDesc | SelectionPolicy::MemoryFreeDesc)
    }

    fn is_last_resort(&self, availability: &Availability) -> bool {
        self.spares_accelerators && availability.total.whole_devices().next().is_some()
    }

    fn amount(&self, availability: &Availability) -> u32 {
        match self.selection {
            SelectionPolicy::CoresFreeAsc | SelectionPolicy::CoresFreeDesc => availability.free.cores,
            SelectionPolicy::MemoryFreeAsc | SelectionPolicy::MemoryFreeDesc => availability.free.memory.0,
            SelectionPolicy::WorkerId => 0,
        }
    }

    /// In the policy's order. It has at least the first `count` that would get an executor, or all.
    fn usable<'a>(
        &self,
        workers: &'a WorkerIndex,
        rankings: &Rankings<Self>,
        count: usize,
    ) -> Vec<(&'a Availability, WorkerId)> {
        let firsts = |ranked: &Ranked<Self>| -> Vec<_> {
            match self.is_descending() {
                true => ranked.values().flat_map(|tied| tied.iter().rev()).take(count).cloned().collect(),
                false => ranked.values().flatten().take(count).cloned().collect(),
            }
        };
        let all = workers.group_count(true);
        let ids = (count < all).then(|| rankings.read(workers, (self, all), firsts)).flatten().unwrap_or_else(|| {
            let groups = workers.groups(&self.least).filter(|equals| equals.availability().takes(&self.least));
            groups.flat_map(|equals| equals.iter()).map(|(_, id)| id.clone()).collect()
        });
        let mut usable: Vec<_> = ids.into_iter().map(|id| (workers.availability(&id), id)).collect();
        usable.sort_by(|(a, a_id), (b, b_id)| (self.amount(a), a_id).cmp(&(self.amount(b), b_id)));
        if self.is_descending() {
            usable.reverse();
        }
        usable
    }
}

impl Measure for Preference {
    type Score = (bool, Option<Distance>, u32);

    fn is_same_for_equals(&self) -> bool {
        false
    }

    fn score(&self, availability: &Availability) -> Option<Self::Score> {
        availability.takes(&self.least).then(|| {
            let worst = self.takes_several().then(|| availability.free.picks(&self.least).map(|pick| pick.worst).max());
            let amount = if self.is_descending() { !self.amount(availability) } else { self.amount(availability) };
            (self.is_last_resort(availability), worst.map(|worst| worst.unwrap_or(Distance::NONE)), amount)
        })
    }
}

/// The worker and cores of each new executor, in launch order. The workers in `served` have the application's service.
pub(super) fn spread(
    workers: &WorkerIndex,
    rankings: &Rankings<Preference>,
    demand: &DrivenDemand,
    policy: &Policy,
    mut allowance: Allowance,
    avoid: &Avoid,
    served: &BTreeSet<&WorkerId>,
) -> Vec<(WorkerId, u32)> {
    if !allowance.allows(demand) {
        return Vec::new();
    }
    let least = demand.smallest_executor();
    let spares_accelerators = policy.spare_accelerators && least.amounts().next().is_none();
    let preference = Preference { least, selection: policy.selection, spares_accelerators };
    // Each worker that is offered takes an executor, unless it has something to avoid or no room for the service.
    let most = if demand.service_memory.is_some() { u64::MAX } else { allowance.most(demand) };
    let count = usize::try_from(most).unwrap_or(usize::MAX).saturating_add(avoid.places.len());
    let usable = preference.usable(workers, rankings, count);
    let usable = usable.iter().filter(|(_, worker)| !avoid.covers_all_of(worker));
    let (last_resort, first_choice): (Vec<_>, Vec<_>) =
        usable.partition(|(availability, _)| preference.is_last_resort(availability));

    let reaches = if preference.takes_several() { &Distance::ALL[..] } else { &[Distance::Apart] };
    let mut planned = Vec::new();
    for tier in [first_choice, last_resort] {
        let mut offers: Vec<_> = (tier.into_iter())
            .map(|(availability, worker)| Offer {
                worker,
                avoid,
                free_cores: availability.free.cores,
                ledger: None,
                service: demand.service().filter(|_| !served.contains(worker)),
                executors: Vec::new(),
            })
            .collect();
        for &reach in reaches {
            let mut open: Vec<_> = offers.iter_mut().collect();
            while !open.is_empty() {
                open.retain_mut(|offer| {
                    while !policy.spread_out && offer.step(workers, demand, reach, &mut allowance) {}
                    offer.step(workers, demand, reach, &mut allowance)
                });
            }
        }
        for offer in offers {
            planned.extend(offer.executors.into_iter().map(|cores| (offer.worker.clone(), cores)));
        }
    }
    planned
}
