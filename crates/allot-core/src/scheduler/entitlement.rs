//! What quotas, reservations and fair sharing allow one application.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{BucketKey, Claims, Priority, Queue, QuotaReservation, Reservations};
use crate::accounts::{Accounts, ResourceVector, Restriction, Standing};
use crate::workload::Entitlement;
use crate::{AppId, Application, Executor, ExecutorId, Request, Sharing, Timestamp, User, WorkerId};

/// All that decides whose turn it is, apart from the applications themselves.
#[derive(Clone, Copy)]
pub(crate) struct Turns<'a> {
    pub(crate) now: Timestamp,
    pub(crate) sharing: &'a Sharing,
    pub(crate) accounts: &'a Accounts,
    pub(crate) queue: &'a Queue,
    pub(crate) reservations: &'a Reservations,
    pub(crate) claims: &'a Claims,
}

/// The order among the work of different users. Lower is earlier, and earlier fields count first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub(crate) has_reached_quota: bool,
    pub(crate) priority: Reverse<i32>,
    pub(crate) standing: Standing,
}

impl Rank {
    pub(crate) fn of(accounts: &Accounts, sharing: &Sharing, user: &str, shared_priority: i32) -> Self {
        let (has_reached_quota, standing) = (!accounts.is_below_quota(user), accounts.standing(sharing, user));
        Self { has_reached_quota, priority: Reverse(shared_priority), standing }
    }
}

/// Within the places that one user's items have in the list, puts them in the order of that user's own priorities.
pub(crate) fn order_each_users_own<T: Clone>(items: &mut [T], describe: impl Fn(&T) -> (User, Priority)) {
    let mut by_user = BTreeMap::<_, Vec<_>>::new();
    for (place, item) in items.iter().enumerate() {
        let (user, priority) = describe(item);
        by_user.entry(user).or_default().push((place, priority, item.clone()));
    }
    for mut own in by_user.into_values() {
        let places: Vec<_> = own.iter().map(|(place, ..)| *place).collect();
        own.sort_by_key(|(_, priority, _)| Reverse(*priority));
        for (place, (.., item)) in places.into_iter().zip(own) {
            items[place] = item;
        }
    }
}

impl<'a> Turns<'a> {
    pub(crate) fn standing(self, user: &str) -> Standing {
        self.accounts.standing(self.sharing, user)
    }

    /// Lower is earlier.
    pub(crate) fn rank<'h>(self, key: &BucketKey, head: &'h AppId) -> (Rank, &'h AppId) {
        (Rank::of(self.accounts, self.sharing, &key.user, key.priority.shared), head)
    }

    /// The application that a worker is reserved for, and whether exclusively.
    pub(crate) fn reserved_for(self, worker: &WorkerId) -> Option<(&'a AppId, bool)> {
        let key = self.reservations.bucket_on(worker)?;
        Some((self.queue.buckets().get(key)?.head(), self.reservations.of_bucket(key)?.is_exclusive))
    }

    pub(crate) fn of(self, app: &Application) -> AppEntitlement<'a> {
        AppEntitlement {
            turns: self,
            id: app.id.clone(),
            has_claim: app.has_claim,
            key: self.queue.key(app),
            tasks_end_by: app.spec.task_time_limit.map(|limit| self.now.after(limit)),
            crowds_quota: OnceCell::new(),
        }
    }
}

pub(crate) struct AppEntitlement<'a> {
    turns: Turns<'a>,
    id: AppId,
    has_claim: bool,
    key: BucketKey,
    /// For a job, when a task that starts now has ended at the latest.
    tasks_end_by: Option<Timestamp>,
    crowds_quota: OnceCell<bool>,
}

impl<'a> AppEntitlement<'a> {
    /// What keeps it from having this as well, going by what is held alone.
    pub(crate) fn restriction(&self, more: &ResourceVector) -> Option<Restriction> {
        self.turns.accounts.restriction(self.turns.sharing, &self.key.user, more, self.key.is_preemptible)
    }

    /// What it has claimed is its own already.
    fn binding_quota_reservations(&self) -> impl Iterator<Item = &'a QuotaReservation> {
        self.turns
            .reservations
            .quotas()
            .filter(|reservation| !self.has_claim && self.key.is_bound_by(&reservation.bucket))
    }

    /// The reservation that keeps it from having this as well, if one does.
    pub(crate) fn quota_reservation(&self, more: &ResourceVector) -> Option<&'a QuotaReservation> {
        self.binding_quota_reservations().find(|reservation| reservation.excludes(self.turns, &self.key, more))
    }

    /// How many of `room` slots it takes if the rival takes the rest. At least one.
    fn slots_until_level(&self, rival: &str, slot: &Request, room: u64) -> u64 {
        let (Turns { accounts, sharing, .. }, user) = (self.turns, &*self.key.user);
        // A standing says nothing of how far a team is below its quota, and such a team comes first.
        if !accounts.teams.are_teammates(user, rival)
            && (accounts.is_below_quota(user) || accounts.is_below_quota(rival))
        {
            return 1;
        }
        let (ours, theirs, slot) =
            (accounts.party(sharing, user, rival), accounts.party(sharing, rival, user), accounts.vector_of(slot));
        let lead = (theirs.standing() + theirs.step(&slot) * u128::from(room)).saturating_sub(ours.standing());
        u64::try_from(lead / (ours.step(&slot) + theirs.step(&slot)).max(1)).unwrap_or(u64::MAX).max(1)
    }

    /// Whether a reservation of the executor's worker takes slots from it.
    fn yields_to_reservation(&self, executor: &Executor) -> bool {
        let Turns { accounts, reservations, .. } = self.turns;
        let Some(holder) = reservations.bucket_on(&executor.worker).filter(|holder| self.key.is_bound_by(holder))
        else {
            return false;
        };
        let reservation = reservations.of_bucket(holder).expect("a reserved worker has a reservation");
        let is_guaranteed = !reservation.is_within_quota
            && !accounts.teams.are_teammates(&self.key.user, &holder.user)
            && accounts.teams.guarantees(&self.key.user, &(&executor.grant).into());
        !is_guaranteed && !reservation.has_time_until(&executor.worker, self.tasks_end_by)
    }
}

impl Entitlement for AppEntitlement<'_> {
    fn must_leave(&self, index: u32, executor: &Executor) -> bool {
        let crowds_quota =
            || self.binding_quota_reservations().any(|reservation| reservation.is_crowded_by(self.turns, &self.key));
        self.yields_to_reservation(executor)
            || self.turns.claims.waiting_for(&ExecutorId { app: self.id.clone(), index }).next().is_some()
            || *self.crowds_quota.get_or_init(crowds_quota)
    }

    fn is_reserved_for_other(&self, worker: &WorkerId) -> bool {
        self.turns.reservations.bucket_on(worker).is_some_and(|holder| self.key.is_bound_by(holder))
    }

    fn allows(&self, more: &ResourceVector) -> bool {
        self.restriction(more).is_none() && self.quota_reservation(more).is_none()
    }

    /// So many that it ends level with the next user of its team in the queue, and its team with the next team.
    fn fair_slots(&self, slot: &Request, room: u64) -> Option<u64> {
        let (Turns { accounts, sharing, queue, .. }, BucketKey { user, priority, .. }) = (self.turns, &self.key);
        let rivals = queue
            .contenders()
            .filter(|(rival, theirs)| *rival != user && *theirs == priority.shared && !sharing.is_fifo);
        let (teammates, others): (Vec<_>, Vec<_>) =
            rivals.map(|(rival, _)| rival).partition(|rival| accounts.teams.are_teammates(user, rival));
        let room = room.div_ceil((teammates.len() + others.len()).max(1) as u64);
        let next_rivals = [teammates, others]
            .into_iter()
            .filter_map(|rivals| rivals.into_iter().min_by_key(|rival| self.turns.standing(rival)));
        next_rivals.map(|rival| self.slots_until_level(rival, slot, room)).min()
    }
}
