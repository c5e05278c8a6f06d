//! The entry to placement: the workers, with the rankings that make asking about them cheap.

use std::collections::BTreeSet;

use super::Mix;
use super::best_fit::{Tightness, best_fit};
use super::spark::{Preference, spread};
use crate::ids::WorkerId;
use crate::placement::{Allowance, Avoid, DrivenDemand};
use crate::policy::Policy;
use crate::resources::{Ledger, Request};
use crate::workers::{Rankings, WorkerIndex};

/// Caches, which change no answer.
#[derive(Debug, Default)]
pub(crate) struct PlacementCaches {
    pub(super) by_tightness: Rankings<Tightness>,
    by_preference: Rankings<Preference>,
}

#[derive(Clone, Copy)]
pub(crate) struct Placer<'a> {
    pub(crate) workers: &'a WorkerIndex,
    pub(crate) caches: &'a PlacementCaches,
    pub(crate) mix: &'a Mix,
}

impl Placer<'_> {
    /// The best worker that has room without what is to be avoided. Other workers come before other devices of a
    /// listed one.
    pub(crate) fn best_avoiding(self, request: &Request, avoid: &Avoid) -> Option<WorkerId> {
        let is_unlisted = |id: &WorkerId| !avoid.places.contains_key(id);
        let best = self.best(request, None)?;
        if is_unlisted(&best) {
            return Some(best);
        }
        let unlisted = self.workers.groups(request).filter_map(|equals| equals.iter().find(|(_, id)| is_unlisted(id)));
        let has_room = |id: &&WorkerId| {
            self.workers.get(id).is_some()
                && self.workers.availability(id).is_open()
                && self.ledger_without(id, avoid).is_some_and(|ledger| ledger.free().fits(request))
        };
        best_fit(unlisted, request).or_else(|| avoid.places.keys().find(has_room).cloned())
    }

    pub(crate) fn ledger_without(self, worker: &WorkerId, avoid: &Avoid) -> Option<Ledger> {
        avoid.mask(worker, self.workers.known(worker).ledger.clone())
    }

    /// The worker and cores of each new executor of a driver's, in launch order.
    pub(crate) fn spread(
        self,
        demand: &DrivenDemand,
        policy: &Policy,
        allowance: Allowance,
        avoid: &Avoid,
        served: &BTreeSet<&WorkerId>,
    ) -> Vec<(WorkerId, u32)> {
        spread(self.workers, &self.caches.by_preference, demand, policy, allowance, avoid, served)
    }
}
