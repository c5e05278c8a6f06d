//! Under a user's cap, or a team's quota or limit, what a bucket waits for is other work under the same bound. So it may
//! reserve a part of that bound: jobs give slots up until it fits, and nothing else takes that part.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::Planner;
use crate::User;
use crate::accounts::{Accounts, ResourceVector, Restriction};
use crate::scheduler::{BucketKey, Turns};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct QuotaReservation {
    pub(crate) bucket: BucketKey,
    amount: ResourceVector,
    /// Whether it is a part of what the team may have, and so binds the user's teammates too.
    is_for_team: bool,
}

impl QuotaReservation {
    /// Whether the other bucket would take the reserved part if it got `more`.
    pub(crate) fn excludes(&self, turns: Turns<'_>, other: &BucketKey, more: &ResourceVector) -> bool {
        let (Turns { accounts, sharing, reservations, .. }, holder) = (turns, &self.bucket);
        let is_either_preemptible = other.is_preemptible || holder.is_preemptible;
        if !accounts.teams.are_teammates(&other.user, &holder.user) {
            // Two teams' reservations must not wait for each other.
            let has_its_own = reservations.of_quota(&other.user).is_some_and(|own| own.bucket == *other);
            return self.is_for_team
                && !is_either_preemptible
                && !has_its_own
                && accounts.teams.takes_open_capacity((&other.user, more), (&holder.user, &self.amount));
        }
        let mut both = self.amount.clone();
        both.add(more);
        if other.user == holder.user
            && more.has_devices()
            && accounts.exceeded_cap(sharing, &other.user, &both).is_some()
        {
            return true;
        }
        both.0.retain(|dimension, _| self.amount.get(dimension) > 0 && more.get(dimension) > 0);
        self.is_for_team && accounts.teams.restriction(&other.user, &both, is_either_preemptible).is_some()
    }

    /// Whether the slots of the job with this key stand between the bucket and its part.
    pub(crate) fn is_crowded_by(&self, turns: Turns<'_>, job: &BucketKey) -> bool {
        let (accounts, holder) = (turns.accounts, &self.bucket);
        let is_teammate = accounts.teams.are_teammates(&job.user, &holder.user);
        match accounts.restriction(turns.sharing, &holder.user, &self.amount, holder.is_preemptible) {
            None => false,
            Some(Restriction::UserCap(_)) => job.user == holder.user,
            Some(Restriction::TeamLimit(_)) => self.is_for_team && is_teammate,
            Some(Restriction::Quota(dimension)) => {
                self.is_for_team
                    && !job.is_preemptible
                    && (is_teammate || accounts.teams.uses_open_capacity(&job.user, &dimension))
            }
        }
    }
}

impl Planner<'_> {
    /// At most one for each user, and of those that bind a team, one for each team.
    pub(crate) fn plan_quotas(self) -> BTreeMap<User, QuotaReservation> {
        let Turns { accounts, sharing, .. } = self.0.turns;
        let users = self.queue().users().filter(|_| sharing.max_devices.is_some() || !accounts.teams.is_empty());
        let mut firsts: Vec<_> = users.filter_map(|user| self.first_restricted(user)).collect();
        firsts.sort_by_cached_key(|it| {
            let (key, bucket) = (&it.bucket, &self.queue().buckets()[&it.bucket]);
            (Reverse(key.priority.shared), !self.has_quota_reservation(key), self.0.turns.rank(key, bucket.head()))
        });
        let mut teams = BTreeSet::new();
        firsts.retain(|it| !it.is_for_team || teams.insert(accounts.teams.position(&it.bucket.user)));
        firsts.into_iter().map(|reservation| (reservation.bucket.user.clone(), reservation)).collect()
    }

    fn has_quota_reservation(self, key: &BucketKey) -> bool {
        self.present().of_quota(&key.user).is_some_and(|it| it.bucket == *key)
    }

    /// That of the user's first bucket which a bound blocks, and which is overdue or which a job must make way for.
    fn first_restricted(self, user: &User) -> Option<QuotaReservation> {
        let Turns { accounts, sharing, .. } = self.0.turns;
        let mut candidates = Vec::new();
        for (key, bucket) in self.queue().buckets_of(user) {
            let head = &self.0.apps[bucket.head()];
            let Some(want) = self.0.want(head).filter(|_| !head.has_claim) else { continue };
            let (amount, due_at) = (self.0.amount_of(&want), self.overdue_at(key, bucket));
            let has_it = self.has_quota_reservation(key);
            let is_for_team = match accounts.restriction(sharing, user, &amount, key.is_preemptible) {
                Some(restriction) => !matches!(restriction, Restriction::UserCap(_)),
                None if has_it => self.present().of_quota(user).is_some_and(|it| it.is_for_team),
                None => continue,
            };
            let reservation = QuotaReservation { bucket: key.clone(), amount, is_for_team };
            let is_in_the_way = |job| {
                reservation.is_crowded_by(self.0.turns, &self.queue().key(job))
                    && self.must_make_way(job, key, &reservation.amount)
            };
            let is_due =
                has_it || due_at.is_some_and(|at| at <= self.now()) || self.0.apps.running_jobs().any(is_in_the_way);
            let could_ever_fit = Accounts::could_ever_allow(sharing, &reservation.amount)
                && accounts.teams.could_allow(user, &reservation.amount, key.is_preemptible);
            if is_due && could_ever_fit && self.0.could_ever_serve(&want) {
                candidates.push(((Reverse(key.priority), !has_it, due_at, bucket.head()), reservation));
            }
        }
        candidates.into_iter().min_by_key(|(rank, _)| *rank).map(|(_, reservation)| reservation)
    }
}
