//! Where a driven application's executors go: the same workers, in the same order and with the same cores as Spark's
//! standalone master would choose. Where connections are known, executors with several devices first take the sets that
//! are best connected, on whichever workers have them.

use crate::fleet::{Fleet, Shape};
use crate::topology::Distance;
use crate::{Avoid, DrivenDemand, Ledger, Policy, WorkerId};

/// The order in which workers are offered to a driven application: `spark.deploy.workerSelectionPolicy`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SelectionPolicy {
    /// Fewest free cores first, then lowest id.
    CoresFreeAsc,
    /// Most free cores first, then highest id.
    #[default]
    CoresFreeDesc,
    /// Least free memory first, then lowest id.
    MemoryFreeAsc,
    /// Most free memory first, then highest id.
    MemoryFreeDesc,
    /// Lowest id first.
    WorkerId,
}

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
}

/// One worker's part in the plan so far.
struct Offer<'a> {
    worker: &'a WorkerId,
    avoid: &'a Avoid,
    free_cores: u32,
    /// A scratch copy of the worker's ledger, made when the first executor is tried.
    ledger: Option<Ledger>,
    /// The cores of each executor planned here.
    executors: Vec<u32>,
}

impl Offer<'_> {
    /// Gives the application one more step of cores here, if it can have one with its devices within `reach`.
    fn step(&mut self, fleet: &Fleet, demand: &DrivenDemand, reach: Distance, allowance: &mut Allowance) -> bool {
        let step = demand.step();
        if allowance.cores < step.into() || self.free_cores < step {
            return false;
        }
        match self.executors.first_mut() {
            Some(cores) if demand.executor_cores.is_none() => *cores += step,
            _ if allowance.executors == 0 => return false,
            _ => {
                let (worker, request) = (fleet.known(self.worker), demand.executor(step));
                let ledger = self.ledger.get_or_insert_with(|| self.avoid.masked(self.worker, &worker.ledger));
                if reach < Distance::Apart && ledger.free().picks(&request).any(|pick| pick.worst > reach) {
                    return false;
                }
                let Ok(grant) = ledger.allocate(&request) else { return false };
                if demand.takes_one_share_of_each_device() {
                    let mut taken = Avoid::default();
                    taken.add_devices(self.worker, &grant);
                    *ledger = taken.masked(self.worker, ledger);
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

fn in_policy_order<'a>(fleet: &'a Fleet, demand: &DrivenDemand, policy: &Policy) -> Vec<(&'a Shape, &'a WorkerId)> {
    use SelectionPolicy as By;
    let least = demand.smallest_executor();
    let mut usable: Vec<_> =
        fleet.groups(&least).filter(|peers| peers.shape().takes(&least)).flat_map(|peers| peers.iter()).collect();
    usable.sort_by_key(|(shape, id)| match policy.selection {
        By::CoresFreeAsc | By::CoresFreeDesc => (shape.free.cores, *id),
        By::MemoryFreeAsc | By::MemoryFreeDesc => (shape.free.memory.0, *id),
        By::WorkerId => (0, *id),
    });
    if matches!(policy.selection, By::CoresFreeDesc | By::MemoryFreeDesc) {
        usable.reverse();
    }
    usable
}

/// The worker and cores of each new executor, in launch order.
pub(crate) fn spread(
    fleet: &Fleet,
    demand: &DrivenDemand,
    policy: &Policy,
    mut allowance: Allowance,
    avoid: &Avoid,
) -> Vec<(WorkerId, u32)> {
    if !allowance.allows(demand) {
        return Vec::new();
    }
    let mut usable = in_policy_order(fleet, demand, policy);
    usable.retain(|(_, worker)| !avoid.covers_all_of(worker));
    let spare = policy.spare_accelerators && demand.executor(0).amounts().next().is_none();
    let (first_choice, last_resort): (Vec<_>, Vec<_>) =
        usable.into_iter().partition(|(shape, _)| !spare || shape.total.whole_devices().next().is_none());

    let takes_several = demand.executor_resources.values().any(|amount| amount.count() > 1);
    let reaches = if takes_several { &Distance::ALL[..] } else { &[Distance::Apart] };
    let mut planned = Vec::new();
    for tier in [first_choice, last_resort] {
        let mut offers: Vec<_> = (tier.into_iter())
            .map(|(shape, worker)| Offer {
                worker,
                avoid,
                free_cores: shape.free.cores,
                ledger: None,
                executors: Vec::new(),
            })
            .collect();
        for &reach in reaches {
            let mut open: Vec<_> = offers.iter_mut().collect();
            while !open.is_empty() {
                open.retain_mut(|offer| {
                    while !policy.spread_out && offer.step(fleet, demand, reach, &mut allowance) {}
                    offer.step(fleet, demand, reach, &mut allowance)
                });
            }
        }
        for offer in offers {
            planned.extend(offer.executors.into_iter().map(|cores| (offer.worker.clone(), cores)));
        }
    }
    planned
}
