//! The victims to take on one worker: as few as possible, and of those the ones that lose the least work.

use std::cmp::Reverse;

use super::outlook::Outlook;
use super::rights::Claimant;
use super::victims::{Victim, Victims};
use crate::accounts::ResourceVector;
use crate::scheduler::View;
use crate::workload::Activity;
use crate::{Ledger, Uptime, WorkerId};

/// What one victim counts as, so that a gang's victims can be divided among its members.
const ONE_VICTIM: u64 = 1 << 20;

/// Lower is better, and earlier fields count first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cost {
    /// When the room can be had. Zero if at once.
    pub(super) available_at: Uptime,
    overrides_reservation: bool,
    /// A team takes back what it has lent before it stops work of its own.
    hits_own_team: bool,
    /// For each executor that gets room. An array that makes way by itself does not count.
    victims: u64,
    highest_priority: i32,
    lost_work: u128,
}

impl Cost {
    pub(super) const NONE: Self = Self {
        available_at: Uptime::ZERO,
        overrides_reservation: false,
        hits_own_team: false,
        victims: 0,
        highest_priority: i32::MIN,
        lost_work: 0,
    };
}

pub(super) struct Choice {
    pub(super) cost: Cost,
    pub(super) victims: Vec<usize>,
    /// How many of the claimant's executors then have room.
    pub(super) executors: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Chooser<'a, 'v> {
    pub(super) view: View<'v>,
    pub(super) victims: &'a Victims,
    pub(super) outlook: &'a Outlook<'v>,
    pub(super) claimant: &'a Claimant<'v>,
}

impl<'a> Chooser<'a, '_> {
    fn victim(self, position: usize) -> &'a Victim {
        &self.victims.all[position]
    }

    pub(super) fn is_eligible(self, position: usize) -> bool {
        !self.outlook.taken.contains(&position)
            && self.outlook.permits(self.claimant, self.victim(position), &ResourceVector::default())
    }

    fn eligible_on(self, worker: &WorkerId) -> impl Iterator<Item = usize> {
        self.victims
            .by_worker
            .get(worker)
            .into_iter()
            .flatten()
            .copied()
            .filter(move |position| self.is_eligible(*position))
    }

    pub(super) fn cost_of(self, victims: &[usize]) -> Cost {
        let (mut cost, teams) = (Cost::NONE, &self.outlook.accounts.teams);
        for victim in victims.iter().map(|position| self.victim(*position)) {
            cost.hits_own_team |=
                self.claimant.is_within_quota && teams.are_teammates(&victim.user, &self.claimant.key.user);
            let has_short_tasks = victim.activity == Activity::TurningOver && self.claimant.awaits_short_tasks;
            if !has_short_tasks && !victim.is_vacant() {
                cost.available_at = cost.available_at.max(victim.stoppable_at);
                cost.victims += ONE_VICTIM;
            }
            cost.highest_priority = cost.highest_priority.max(victim.priority.shared);
            cost.lost_work += victim.lost_work;
        }
        cost
    }

    /// No choice on the worker that needs a victim costs less.
    pub(super) fn least_cost_on(self, worker: &WorkerId) -> Option<Cost> {
        let least = self.eligible_on(worker).map(|position| self.cost_of(&[position])).min()?;
        Some(Cost { victims: least.victims / u64::from(self.claimant.want.least), ..least })
    }

    /// The worker's ledger as the claimant may use it, if it may.
    pub(super) fn ledger(self, worker: &WorkerId) -> Option<Ledger> {
        let (want, availability) = (&self.claimant.want, self.view.workers().availability(worker));
        let is_able = availability.is_in_service() && availability.total.fits(&want.request);
        Some(want.kinds.mask(want.closed.mask(worker, is_able.then(|| self.outlook.ledger(worker))?)?))
    }

    /// The cheapest way to room for one executor, which may leave room for up to `most`.
    pub(super) fn cheapest_on(self, worker: &WorkerId, most: u64) -> Option<Choice> {
        let (ledger, request) = (self.ledger(worker)?, &self.claimant.want.request);
        let room_without = |victims: &[usize], most| {
            let mut ledger = ledger.clone();
            for grant in victims.iter().flat_map(|position| self.victim(*position).grants_on(worker)) {
                ledger.release_if_held(grant);
            }
            ledger.times(request, most)
        };
        let choices = self.sufficient_sets(worker, |victims| room_without(victims, 1) > 0).into_iter().map(|victims| {
            let (mut cost, executors) = (self.cost_of(&victims), room_without(&victims, most));
            cost.victims /= executors.max(1);
            Choice { cost, victims, executors }
        });
        let mut best = choices.min_by_key(|choice| choice.cost)?;
        best.cost.available_at =
            best.cost.available_at.max(self.outlook.cleared_at.get(worker).copied().unwrap_or_default());
        best.cost.overrides_reservation = self.overrides_reservation(worker, &best)?;
        Some(best)
    }

    /// None if a reservation of the worker stands in the way. Only work within its quota can override one, and it does not
    /// take free room from other such work.
    fn overrides_reservation(self, worker: &WorkerId, choice: &Choice) -> Option<bool> {
        let (turns, Claimant { app, key, is_within_quota, .. }) = (self.view.turns, self.claimant);
        let came_first = turns.claims.get(&app.id).is_some_and(|claim| claim.grants.iter().any(|(id, _)| id == worker));
        match turns.reservations.bucket_on(worker).filter(|holder| key.is_bound_by(holder) && !came_first) {
            None => Some(false),
            Some(holder) => {
                let is_guaranteed = turns.reservations.of_bucket(holder)?.is_within_quota;
                (*is_within_quota && !(is_guaranteed && choice.victims.is_empty())).then_some(true)
            }
        }
    }

    /// A few sets of victims that are enough, of which none has one too many. Trying all sets would take too long.
    fn sufficient_sets(self, worker: &WorkerId, is_enough: impl Fn(&[usize]) -> bool + Copy) -> Vec<Vec<usize>> {
        if is_enough(&[]) {
            return vec![Vec::new()];
        }
        let mut cheapest_first: Vec<_> = self.eligible_on(worker).collect();
        if !is_enough(&cheapest_first) {
            return Vec::new();
        }
        cheapest_first.sort_by_cached_key(|position| self.cost_of(&[*position]));
        let mut largest_first = cheapest_first.clone();
        largest_first.sort_by_cached_key(|position| {
            let size = self.outlook.accounts.dominant(&self.victim(*position).amount);
            (self.cost_of(&[*position]).available_at, Reverse(size))
        });
        let is_permitted =
            |set: &[usize]| self.outlook.permits_all(self.claimant, set.iter().map(|position| self.victim(*position)));
        let mut sets = Vec::from_iter(cheapest_first.iter().map(|position| vec![*position]).find(|set| is_enough(set)));
        for order in [&cheapest_first, &largest_first] {
            // A victim that turns out to be needless must not use up what its team is above its quota.
            let freely = minimal_set(order, is_enough, |_| true).filter(|set| is_permitted(set));
            sets.extend(freely.or_else(|| minimal_set(order, is_enough, is_permitted)));
        }
        sets
    }
}

/// Takes those that are permitted, in order, until they are enough. Then lets go of each that can be spared, the last first.
fn minimal_set(
    order: &[usize],
    is_enough: impl Fn(&[usize]) -> bool,
    is_permitted: impl Fn(&[usize]) -> bool,
) -> Option<Vec<usize>> {
    let (mut set, mut rest) = (Vec::new(), order.iter());
    while !is_enough(&set) {
        set.push(*rest.next()?);
        if !is_permitted(&set) {
            set.pop();
        }
    }
    for at in (0..set.len()).rev() {
        let spared = set.remove(at);
        if !is_enough(&set) {
            set.insert(at, spared);
        }
    }
    Some(set)
}
