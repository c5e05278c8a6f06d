//! Whose turn it is: the books of who holds what, and the comparisons that rest on them.

use std::cmp::Reverse;

use super::Cluster;
use crate::application::{Application, Demand};
use crate::ids::{AppId, WorkerId};
use crate::queue::BucketKey;
use crate::resources::{Grant, Request};
use crate::sharing::{ResourceVector, User};
use crate::workers::Presence;

/// What an application in the queue waits for.
pub(crate) struct Want {
    /// One executor.
    pub(crate) request: Request,
    /// How many must fit at once.
    pub(crate) least: u32,
    /// How many it could use.
    pub(crate) most: u64,
}

impl Cluster {
    fn is_counted(&self, worker: &WorkerId) -> bool {
        self.fleet.get(worker).is_some_and(|worker| worker.presence != Presence::Lost)
    }

    /// Holds the grant in the worker's ledger, and against the user.
    pub(super) fn take(&mut self, user: &User, worker: &WorkerId, grant: &Grant) {
        self.fleet.update(worker, |worker| worker.ledger.hold(grant));
        if self.is_counted(worker) {
            self.shares.charge(user, grant);
        }
    }

    /// Gives back all of the grant but `kept`.
    pub(super) fn give_back(&mut self, user: &User, worker: &WorkerId, grant: &Grant, kept: &Grant) {
        self.fleet.update(worker, |worker| {
            worker.ledger.release(grant);
            worker.ledger.hold(kept);
        });
        if self.is_counted(worker) {
            self.shares.charge(user, kept);
            self.refund(user, grant);
        }
        self.queue.note_room(worker);
    }

    fn refund(&mut self, user: &User, grant: &Grant) {
        self.shares.refund(user, grant);
        if self.policy.sharing.max_devices.is_some() && grant.devices().next().is_some() {
            self.queue.wake_user(user);
        }
    }

    /// Every change to what a worker offers, or to whether it is lost, goes through this. What is on a lost worker
    /// counts against nobody, or the cap would keep its work from running elsewhere.
    pub(super) fn recount(&mut self, id: &WorkerId, change: impl FnOnce(&mut Self)) {
        let entries = |cluster: &Self| {
            let worker = cluster.fleet.get(id).filter(|_| cluster.is_counted(id))?;
            let held =
                cluster.executors_on(worker).map(|(id, it)| (cluster.apps[&id.app].user.clone(), it.grant.clone()));
            Some((ResourceVector::from(worker.ledger.inventory()), held.collect::<Vec<_>>()))
        };
        if let Some((offered, held)) = entries(self) {
            self.shares.capacity.subtract(&offered);
            held.iter().for_each(|(user, grant)| self.refund(user, grant));
        }
        change(self);
        self.fleet.get(id).inspect(|worker| self.shares.note_cards(worker.ledger.inventory()));
        if let Some((offered, held)) = entries(self) {
            self.shares.capacity.add(&offered);
            held.iter().for_each(|(user, grant)| self.shares.charge(user, grant));
        }
    }

    pub(crate) fn standing(&self, user: &str) -> u128 {
        self.shares.standing(&self.policy.sharing, user)
    }

    /// Lower is earlier.
    pub(crate) fn rank<'a>(&self, key: &BucketKey, head: &'a AppId) -> (Reverse<i32>, u128, &'a AppId) {
        (Reverse(key.priority), self.standing(&key.user), head)
    }

    /// What another of its user's applications has claimed counts as held.
    pub(crate) fn is_under_cap(&self, app: &Application, more: &ResourceVector) -> bool {
        let mut all = more.clone();
        self.claim_against(app).filter(|_| more.has_devices()).inspect(|claim| all.add(&claim.load));
        self.shares.allows(&self.policy.sharing, &app.user, &all)
    }

    /// What its user would hold more if it started.
    pub(crate) fn load_of(&self, want: &Want) -> ResourceVector {
        self.shares.load_for(&want.request).times(want.least)
    }

    pub(crate) fn want(&self, app: &Application) -> Option<Want> {
        let (request, least, most) = match &app.demand {
            Demand::Command(request) => (request.clone(), 1, 1),
            Demand::Gang(request, size) => (request.clone(), *size, u64::from(*size)),
            Demand::Staged(job) => {
                let (stage, slots) = app.progress.as_ref()?.wanted?;
                (job.stages()[stage].profile.smallest_executor(), 1, slots)
            }
            Demand::Driven(_) => app.driving.as_ref()?.targets.iter().find_map(|(profile, demand)| {
                let allowance = self.allowance(app, *profile, demand);
                let most = allowance.executors.min(allowance.cores / u64::from(demand.step().max(1)));
                allowance.allows(demand).then(|| (demand.smallest_executor(), 1, most))
            })?,
        };
        Some(Want { request, least, most })
    }

    /// Whether a job is to give devices up, as its tasks end, for a line that would take this much.
    ///
    /// A user who holds something must still be the poorer one afterwards, or two would take turns for ever.
    pub(super) fn must_make_way(&self, job: &Application, key: &BucketKey, more: &ResourceVector) -> bool {
        let (priority, sharing) = (self.queue.priority(job), &self.policy.sharing);
        if priority != key.priority || job.user == key.user {
            return priority < key.priority;
        }
        let (theirs, mut ours) = (self.standing(&job.user), self.shares.held(&key.user));
        let has_nothing = self.shares.dominant(&ours) == 0;
        ours.add(more);
        theirs > 0 && (has_nothing || self.shares.weighted(sharing, &key.user, &ours) < theirs)
    }

    /// How many of `room` slots a job may take in one go, so that it ends level with the next user in the queue.
    pub(super) fn fair_slots(&self, job: &Application, slot: &Request, room: u64) -> Option<u64> {
        let (sharing, priority) = (&self.policy.sharing, self.queue.priority(job));
        let rivals = self.queue.contenders().filter(|(user, theirs)| **user != job.user && *theirs == priority);
        let (rival, _) = rivals.filter(|_| !sharing.is_fifo).min_by_key(|(user, _)| self.standing(user))?;
        let load = self.shares.load_for(slot);
        let [our_step, their_step] = [&job.user, rival].map(|user| self.shares.weighted(sharing, user, &load));
        let lead = (self.standing(rival) + their_step * u128::from(room)).saturating_sub(self.standing(&job.user));
        Some(u64::try_from(lead / (our_step + their_step).max(1)).unwrap_or(u64::MAX).max(1))
    }
}
