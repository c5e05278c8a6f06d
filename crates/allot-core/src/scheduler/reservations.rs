//! Workers that are reserved for a bucket of the queue. Others get nothing new there, and jobs give up each slot there
//! as its task ends. Nothing is ever stopped for it.
//!
//! A bucket that jobs must make way for gets workers at once. Of buckets that compete for workers, one at a time gets
//! an *exclusive* reservation, which can bind everyone but higher priorities, once it has not moved for `reserve_after`.
//! Each team has one more for work within its quota. None of this is stored.

mod backfill;
mod choosing;
mod making_way;
mod planner;
mod quota;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(crate) use self::planner::Planner;
pub(crate) use self::quota::QuotaReservation;
use crate::ids::{User, WorkerId};
use crate::scheduler::{BucketKey, Queue};
use crate::time::{Timestamp, Uptime};

/// While things happen but the queue stays as it is, reservations are looked at this often.
const REVIEW_EVERY: Duration = Duration::from_secs(1);
/// A review looks at every bucket. Beyond the first so many, each `BUCKETS_PER_MS` keep reviews a millisecond apart.
const FEW_BUCKETS: usize = 256;
const BUCKETS_PER_MS: usize = 20;

#[derive(Debug, Clone)]
pub(crate) struct Reservation {
    pub(crate) workers: BTreeSet<WorkerId>,
    /// Those of them that it has only in case they are clear first. They yield to other buckets.
    spare: BTreeSet<WorkerId>,
    pub(crate) is_exclusive: bool,
    /// For an exclusive reservation, whether room has to be gathered from several executors. If not, the bucket is at no
    /// disadvantage against smaller work, and the fair share still decides who is next.
    gathers_room: bool,
    since: Uptime,
    /// For a gang's exclusive reservation, when time limits say that all its workers are clear.
    usable_at: Option<Timestamp>,
    /// For an exclusive reservation, until when time limits say that each worker is of no use to it.
    idle_until: BTreeMap<WorkerId, Timestamp>,
    /// Whether its team has quota left for the bucket.
    pub(crate) is_within_quota: bool,
    /// Whether the bucket has started something since.
    is_spent: bool,
}

impl Reservation {
    /// Whether work that is known to end by this time would be out of the way on the worker.
    pub(crate) fn has_time_until(&self, worker: &WorkerId, end: Option<Timestamp>) -> bool {
        end.is_some() && end <= self.idle_until.get(worker).copied()
    }
}

/// Which workers are reserved for which buckets.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    by_bucket: BTreeMap<BucketKey, Reservation>,
    by_worker: BTreeMap<WorkerId, BucketKey>,
    /// When it has to be looked at again although nothing happens.
    review_at: Option<Uptime>,
}

impl Plan {
    fn review_by(&mut self, time: Uptime) {
        self.review_at = Some(self.review_at.map_or(time, |at| at.min(time)));
    }

    fn insert(&mut self, key: &BucketKey, reservation: Reservation) {
        self.by_worker.extend(reservation.workers.iter().map(|id| (id.clone(), key.clone())));
        self.by_bucket.insert(key.clone(), reservation);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Reservations {
    plan: Plan,
    quotas: BTreeMap<User, QuotaReservation>,
    /// When each waiting user's last exclusive reservation ended.
    last_turns: BTreeMap<User, Uptime>,
    reviewed_at: Uptime,
}

/// How much of a review is due.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Review {
    None,
    /// A whole one would cost too much just now, so only reservations that have become void are dropped.
    DropVoid,
    Whole,
}

impl Reservations {
    pub(crate) fn of_bucket(&self, key: &BucketKey) -> Option<&Reservation> {
        self.plan.by_bucket.get(key)
    }

    pub(crate) fn bucket_on(&self, worker: &WorkerId) -> Option<&BucketKey> {
        self.plan.by_worker.get(worker)
    }

    pub(crate) fn of_quota(&self, user: &User) -> Option<&QuotaReservation> {
        self.quotas.get(user)
    }

    pub(crate) fn quotas(&self) -> impl Iterator<Item = &QuotaReservation> {
        self.quotas.values()
    }

    pub(crate) fn workers(&self) -> impl Iterator<Item = &WorkerId> {
        self.plan.by_worker.keys()
    }

    pub(crate) fn review_at(&self) -> Option<Uptime> {
        self.plan.review_at
    }

    /// Something has happened that may change what is to be reserved.
    pub(crate) fn review_soon(&mut self) {
        self.plan.review_by(self.reviewed_at + REVIEW_EVERY);
    }

    pub(crate) fn forget_worker(&mut self, worker: &WorkerId) {
        if let Some(reservation) = self.plan.by_worker.remove(worker).and_then(|key| self.plan.by_bucket.get_mut(&key))
        {
            reservation.workers.remove(worker);
        }
    }

    /// The bucket has been given an executor, or has lost its last. Returns whether that freed a part of a quota.
    pub(crate) fn note_move(&mut self, now: Uptime, key: &BucketKey) -> bool {
        if let Some(reservation) = self.plan.by_bucket.get_mut(key) {
            reservation.is_spent = true;
            if reservation.is_exclusive {
                self.last_turns.insert(key.user.clone(), now);
            }
            self.plan.review_by(now);
        }
        let had_quota = self.quotas.get(&key.user).is_some_and(|it| it.bucket == *key);
        if had_quota {
            self.quotas.remove(&key.user);
            self.plan.review_by(now);
        }
        had_quota
    }

    /// To be called when every bucket is blocked.
    pub(crate) fn begin_review(&mut self, now: Uptime, queue: &mut Queue) -> Review {
        if !(queue.take_has_other_buckets() || self.plan.review_at.is_some_and(|at| at <= now)) {
            return Review::None;
        }
        let pause_ms = queue.buckets().len().saturating_sub(FEW_BUCKETS) / BUCKETS_PER_MS;
        let earliest = self.reviewed_at + Duration::from_millis(pause_ms as u64);
        if now < earliest {
            self.plan.review_at = Some(earliest);
            return Review::DropVoid;
        }
        self.reviewed_at = now;
        self.last_turns.retain(|user, _| queue.len_of(user) > 0);
        Review::Whole
    }

    /// The plan, less the reservations whose bucket has moved or gone.
    pub(crate) fn plan_without_void(&self, queue: &Queue) -> Plan {
        let mut plan = Plan { review_at: self.plan.review_at, ..Plan::default() };
        for (key, reservation) in &self.plan.by_bucket {
            if !reservation.is_spent && queue.buckets().contains_key(key) {
                plan.insert(key, reservation.clone());
            }
        }
        plan
    }

    pub(crate) fn has_void(&self, queue: &Queue) -> bool {
        self.plan.by_bucket.iter().any(|(key, reservation)| reservation.is_spent || !queue.buckets().contains_key(key))
    }

    pub(crate) fn quotas_without_void(&self, queue: &Queue) -> BTreeMap<User, QuotaReservation> {
        let mut quotas = self.quotas.clone();
        quotas.retain(|_, reservation| queue.buckets().contains_key(&reservation.bucket));
        quotas
    }

    /// Returns the workers for which anything has changed.
    pub(crate) fn adopt(&mut self, plan: Plan) -> BTreeSet<WorkerId> {
        let (before, after) = (std::mem::replace(&mut self.plan, plan), &self.plan);
        let is_changed = |id: &&WorkerId| before.by_worker.get(*id) != after.by_worker.get(*id);
        before.by_worker.keys().chain(after.by_worker.keys()).filter(is_changed).cloned().collect()
    }

    /// Returns the users for whom anything has changed.
    pub(crate) fn adopt_quotas(&mut self, quotas: BTreeMap<User, QuotaReservation>) -> BTreeSet<User> {
        let (before, after) = (std::mem::replace(&mut self.quotas, quotas), &self.quotas);
        let is_changed = |user: &&User| before.get(*user) != after.get(*user);
        before.keys().chain(after.keys()).filter(is_changed).cloned().collect()
    }
}
