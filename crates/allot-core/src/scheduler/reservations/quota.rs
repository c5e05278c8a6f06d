//! Under the cap on devices, what a user waits for is their own work. So a bucket may reserve a part of its user's
//! quota: their jobs give slots up until it fits, and nothing else of theirs takes that part.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::accounts::{Accounts, ResourceVector};
use crate::ids::User;
use crate::scheduler::{BucketKey, Planner, Turns};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct QuotaReservation {
    pub(crate) bucket: BucketKey,
    pub(crate) amount: ResourceVector,
}

impl Planner<'_> {
    pub(crate) fn plan_quotas(self) -> BTreeMap<User, QuotaReservation> {
        let users = self.queue().users().filter(|_| self.0.turns.sharing.max_devices.is_some());
        users.filter_map(|user| Some((user.clone(), self.plan_quota(user)?))).collect()
    }

    /// That of the user's first bucket that the cap blocks, and that is overdue or outranks a job of theirs.
    fn plan_quota(self, user: &User) -> Option<QuotaReservation> {
        let Turns { accounts, sharing, .. } = self.0.turns;
        let jobs = self.0.apps.running_jobs().filter(|job| job.spec.user == *user);
        let lowest = jobs.map(|job| self.queue().priority(job)).min();
        let mut candidates = Vec::new();
        for (key, bucket) in self.queue().buckets_of(user) {
            let Some(want) = self.0.want(&self.0.apps[bucket.head()]) else { continue };
            let (amount, due_at) = (self.0.amount_of(&want), self.overdue_at(key, bucket));
            let has_it = self.present().of_quota(user).is_some_and(|it| it.bucket == *key);
            let is_due =
                due_at.is_some_and(|at| at <= self.now()) || lowest.is_some_and(|lowest| lowest < key.priority);
            let is_capped = !accounts.allows(sharing, user, &amount) && Accounts::could_ever_allow(sharing, &amount);
            if (has_it || (is_due && is_capped)) && self.0.could_ever_serve(&want) {
                let rank = (Reverse(key.priority), !has_it, due_at, bucket.head());
                candidates.push((rank, QuotaReservation { bucket: key.clone(), amount }));
            }
        }
        candidates.into_iter().min_by_key(|(rank, _)| *rank).map(|(_, reservation)| reservation)
    }
}
