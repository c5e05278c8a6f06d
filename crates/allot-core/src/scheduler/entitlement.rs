//! What the quota, the reservations and fair sharing allow one application.

use std::cell::OnceCell;
use std::cmp::Reverse;

use crate::accounts::{Accounts, ResourceVector};
use crate::app::Application;
use crate::ids::{AppId, WorkerId};
use crate::policy::Sharing;
use crate::resources::Request;
use crate::scheduler::{BucketKey, Queue, QuotaReservation, Reservations};
use crate::workload::Entitlement;

/// All that decides whose turn it is, apart from the applications themselves.
#[derive(Clone, Copy)]
pub(crate) struct Turns<'a> {
    pub(crate) sharing: &'a Sharing,
    pub(crate) accounts: &'a Accounts,
    pub(crate) queue: &'a Queue,
    pub(crate) reservations: &'a Reservations,
}

impl<'a> Turns<'a> {
    /// The lower it is, the earlier the user's turn.
    pub(crate) fn standing(self, user: &str) -> u128 {
        self.accounts.standing(self.sharing, user)
    }

    /// Lower is earlier.
    pub(crate) fn rank<'h>(self, key: &BucketKey, head: &'h AppId) -> (Reverse<i32>, u128, &'h AppId) {
        (Reverse(key.priority), self.standing(&key.user), head)
    }

    /// The application that a worker is reserved for, and whether exclusively.
    pub(crate) fn reserved_for(self, worker: &WorkerId) -> Option<(&'a AppId, bool)> {
        let key = self.reservations.bucket_on(worker)?;
        Some((self.queue.buckets().get(key)?.head(), self.reservations.of_bucket(key)?.is_exclusive))
    }

    pub(crate) fn of(self, app: &Application) -> AppEntitlement<'a> {
        AppEntitlement { turns: self, key: self.queue.key(app), crowds_quota: OnceCell::new() }
    }
}

pub(crate) struct AppEntitlement<'a> {
    turns: Turns<'a>,
    key: BucketKey,
    crowds_quota: OnceCell<bool>,
}

impl AppEntitlement<'_> {
    /// The part of its user's quota that is kept for another of their applications.
    pub(crate) fn quota_reservation(&self) -> Option<&QuotaReservation> {
        self.turns.reservations.of_quota(&self.key.user).filter(|it| self.key.is_bound_by(&it.bucket))
    }
}

impl Entitlement for AppEntitlement<'_> {
    fn must_leave(&self, worker: &WorkerId) -> bool {
        let Turns { sharing, accounts, reservations, .. } = self.turns;
        let crowds_quota =
            || self.quota_reservation().is_some_and(|it| !accounts.allows(sharing, &self.key.user, &it.amount));
        reservations.bucket_on(worker).is_some_and(|holder| self.key.is_bound_by(holder))
            || *self.crowds_quota.get_or_init(crowds_quota)
    }

    fn allows(&self, more: &ResourceVector) -> bool {
        let mut all = more.clone();
        if let Some(reserved) = self.quota_reservation().filter(|_| more.has_devices()) {
            all.add(&reserved.amount);
        }
        self.turns.accounts.allows(self.turns.sharing, &self.key.user, &all)
    }

    /// So many that it ends level with the next user in the queue.
    fn fair_slots(&self, slot: &Request, room: u64) -> Option<u64> {
        let (turns, BucketKey { user, priority, .. }) = (self.turns, &self.key);
        let rivals = turns.queue.contenders().filter(|(rival, theirs)| *rival != user && theirs == priority);
        let (rival, _) = rivals.filter(|_| !turns.sharing.is_fifo).min_by_key(|(rival, _)| turns.standing(rival))?;
        let slot = turns.accounts.vector_of(slot);
        let [our_step, their_step] = [user, rival].map(|user| turns.accounts.weighted(turns.sharing, user, &slot));
        let lead = (turns.standing(rival) + their_step * u128::from(room)).saturating_sub(turns.standing(user));
        Some(u64::try_from(lead / (our_step + their_step).max(1)).unwrap_or(u64::MAX).max(1))
    }
}
