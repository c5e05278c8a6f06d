//! Planning the reservations anew, from a view of the cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::{Plan, REVIEW_EVERY, Reservation, Reservations};
use crate::WorkerId;
use crate::app::AppState;
use crate::scheduler::{Bucket, BucketKey, Queue, View, order_each_users_own};
use crate::time::Uptime;
use crate::workload::Want;

#[derive(Clone, Copy)]
pub(crate) struct Planner<'a>(pub(crate) View<'a>);

/// A bucket that workers are chosen for, and what its head wants.
#[derive(Clone, Copy)]
pub(super) struct Claimant<'a> {
    pub(super) key: &'a BucketKey,
    pub(super) want: &'a Want,
}

impl<'a> Planner<'a> {
    pub(super) fn queue(self) -> &'a Queue {
        self.0.turns.queue
    }

    pub(super) fn present(self) -> &'a Reservations {
        self.0.turns.reservations
    }

    pub(super) fn now(self) -> Uptime {
        self.0.now.awake
    }

    /// The bucket's reservation of this kind, if it has yet to use it.
    pub(super) fn unspent(self, key: &BucketKey, is_exclusive: bool) -> Option<&'a Reservation> {
        self.present().of_bucket(key).filter(|it| !it.is_spent && it.is_exclusive == is_exclusive)
    }

    /// A user who has just had a reservation waits anew, so that many buckets do not mean many turns.
    pub(super) fn overdue_at(self, key: &BucketKey, bucket: &Bucket) -> Option<Uptime> {
        if self.0.apps[bucket.head()].state != AppState::Waiting {
            return None;
        }
        let sharing = self.0.turns.sharing;
        let takes_turns = self.queue().has_several_users() && !sharing.is_fifo;
        let last_turn = self.present().last_turns.get(&key.user).copied().filter(|_| takes_turns);
        let since = bucket.waiting_since().max(last_turn.unwrap_or_default());
        Some(since.saturating_add(sharing.reserve_after).max(bucket.cooldown_until()))
    }

    /// The blocked buckets that have room on their reserved workers, and so reasons of their own not to take it.
    pub(crate) fn passed_up(self) -> Vec<BucketKey> {
        let passes_up = |(key, reservation): &(&BucketKey, &Reservation)| {
            let want = self.queue().buckets().get(key).and_then(|bucket| self.0.want(&self.0.apps[bucket.head()]));
            want.is_some_and(|want| self.is_enough_without(&reservation.workers, &want, |_, _| false))
        };
        let unspent = self.present().plan.by_bucket.iter().filter(|(_, reservation)| !reservation.is_spent);
        unspent.filter(passes_up).map(|(key, _)| key.clone()).collect()
    }

    /// One that is not exclusive.
    pub(super) fn reservation(self, claimant: Claimant<'_>, workers: BTreeSet<WorkerId>, since: Uptime) -> Reservation {
        Reservation {
            workers,
            spare: BTreeSet::new(),
            is_exclusive: false,
            gathers_room: false,
            since,
            usable_at: None,
            idle_until: BTreeMap::new(),
            is_within_quota: self
                .0
                .turns
                .accounts
                .teams
                .has_quota_for(&claimant.key.user, &self.0.amount_of(claimant.want)),
            is_spent: false,
        }
    }

    pub(crate) fn plan(self) -> Plan {
        let mut plan = Plan::default();
        self.plan_exclusive(&mut plan);
        self.plan_making_way(&mut plan);
        plan
    }

    fn plan_exclusive(self, plan: &mut Plan) {
        let (now, mut overdue) = (self.now(), Vec::new());
        for (key, bucket) in self.queue().buckets() {
            let has_one = self.unspent(key, true).is_some();
            match self.overdue_at(key, bucket) {
                Some(at) if at <= now || (has_one && bucket.cooldown_until() <= now) => {
                    let is_gathering = self.unspent(key, true).is_some_and(|reservation| reservation.gathers_room);
                    let (rank, head) = self.0.turns.rank(key, bucket.head());
                    overdue.push(((rank.priority, !is_gathering, rank, at, head), key));
                }
                Some(at) => plan.review_by(at),
                None => {}
            }
        }
        overdue.sort_unstable();
        order_each_users_own(&mut overdue, |(_, key)| (key.user.clone(), key.priority));
        let teams = &self.0.turns.accounts.teams;
        for ((.., head), key) in overdue {
            let Some(want) = self.0.reservable_want(head) else { continue };
            // Each reservation leaves devices idle, so all borrowers together have one, as a cluster without teams has.
            let is_within_quota = teams.has_quota_for(&key.user, &self.0.amount_of(&want));
            let is_rival = |holder: &BucketKey| {
                !is_within_quota
                    || (teams.are_teammates(&holder.user, &key.user) && plan.by_bucket[holder].is_within_quota)
            };
            let mut rivals = plan.by_worker.iter().filter(|(_, holder)| is_rival(holder));
            if rivals.any(|(worker, _)| self.0.workers().availability(worker).total.fits(&want.request)) {
                continue;
            }
            let (claimant, present) = (Claimant { key, want: &want }, self.unspent(key, true));
            let since = present.map_or(now, |reservation| reservation.since);
            let (spare, widens_at) = self.widening(since, self.0.turns.sharing.reserve_after);
            let Some((workers, is_all)) = self.workers_to_reserve(claimant, present, spare, plan) else { continue };
            let gathers_room = present.is_some_and(|it| it.gathers_room)
                || !workers.iter().all(|id| self.is_any_departure_enough(id, &want));
            let clear_times: Vec<_> = workers.iter().map(|id| self.clear_at(id, claimant)).collect();
            let mut needed_together = clear_times.iter().filter(|_| want.least > 1);
            let usable_at = needed_together.try_fold(self.0.now.wall, |latest, time| Some((*time)?.max(latest)));
            let idle_until = workers
                .iter()
                .zip(clear_times)
                .filter_map(|(id, time)| Some((id.clone(), time.max(usable_at)?)))
                .collect();
            plan.insert(
                key,
                Reservation {
                    is_exclusive: true,
                    gathers_room,
                    usable_at,
                    idle_until,
                    ..self.reservation(claimant, workers, since)
                },
            );
            if !is_all {
                plan.review_by(widens_at);
            }
        }
    }

    /// What runs on a reserved worker may never end, so one more is reserved after `first`, and each time that the
    /// wait has grown fourfold. Returns how many more there are by now, and when the next one comes.
    pub(super) fn widening(self, since: Uptime, first: Uptime) -> (usize, Uptime) {
        let waits = std::iter::successors(Some(first.max(REVIEW_EVERY)), |wait| wait.checked_mul(4));
        let mut times = waits.map(|wait| since.saturating_add(wait)).enumerate();
        times.find(|(_, at)| self.now() < *at).unwrap_or((0, Uptime::MAX))
    }
}
