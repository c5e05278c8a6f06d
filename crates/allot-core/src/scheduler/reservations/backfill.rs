//! Who may use a worker although it is reserved.

use super::planner::Claimant;
use crate::app::Application;
use crate::ids::WorkerId;
use crate::resources::Request;
use crate::scheduler::{BucketKey, Planner};
use crate::workload::Gang;

impl Planner<'_> {
    /// The reserved workers that have room for the application, and that it may use.
    pub(crate) fn open_to(self, app: &Application) -> Vec<WorkerId> {
        let reserved = &self.present().plan.by_worker;
        if reserved.is_empty() {
            return Vec::new();
        }
        let requests = app.workload.requests();
        let has_room = |worker| requests.iter().any(|request| self.0.workers().availability(worker).free.fits(request));
        let open = reserved.iter().filter(|(worker, key)| has_room(worker) && self.may_use(app, worker, key));
        open.map(|(worker, _)| worker.clone()).collect()
    }

    fn may_use(self, app: &Application, worker: &WorkerId, key: &BucketKey) -> bool {
        let (reservation, ours) = (&self.present().plan.by_bucket[key], self.queue().key(app));
        let Some(head) = self.queue().buckets().get(key).map(|bucket| &self.0.apps[bucket.head()]) else {
            return false;
        };
        if !ours.is_bound_by(key) {
            // An exclusive reservation is for one start.
            return !(reservation.is_spent && reservation.is_exclusive) || ours.outranks(key);
        }
        let Some(Gang { request, size, .. }) = app.gang() else {
            return reservation
                .has_time_until(worker, app.spec.task_time_limit.map(|limit| self.0.now.wall.after(limit)));
        };
        let Some(want) = self.0.want(head) else { return false };
        if !reservation.gathers_room && self.0.turns.rank(&ours, &app.id) < self.0.turns.rank(key, &head.id) {
            return true;
        }
        let (claimant, free) = (Claimant { key, want: &want }, &self.0.workers().availability(worker).free);
        let (Request { cores, memory, .. }, count) = (&want.request, self.capacity_for(worker, claimant));
        let is_harmless = *size == 1
            && request.amounts().all(|(name, _)| want.request.amounts().all(|(wanted, _)| wanted != name))
            && u64::from(free.cores - request.cores) >= count * u64::from(*cores)
            && (request.memory.0 == 0 || u64::from(free.memory.0 - request.memory.0) >= count * u64::from(memory.0));
        let ends_at = app.spec.time_limit.map(|limit| self.0.now.wall.after(limit));
        is_harmless
            || ends_at.is_some_and(|end| Some(end) <= self.clear_at(worker, claimant).max(reservation.usable_at))
    }
}
