//! Who may use a worker although it is held.

use crate::application::{Application, Demand, Timestamp};
use crate::cluster::Cluster;
use crate::ids::{AppId, WorkerId};
use crate::queue::BucketKey;
use crate::resources::Request;

impl Cluster {
    /// Whether a hold for this line applies to the application at all.
    pub(crate) fn is_bound(&self, app: &Application, key: &BucketKey) -> bool {
        self.queue.priority(app) <= key.priority && self.queue.key(app) != *key
    }

    /// Whether a job is to give up its slots on this worker.
    pub(crate) fn must_leave(&self, job: &Application, worker: &WorkerId) -> bool {
        self.holds.by_worker.get(worker).is_some_and(|key| self.is_bound(job, key)) || self.crowds_a_claim(job)
    }

    fn may_pass(&self, now: Timestamp, app: &Application, worker: &WorkerId, key: &BucketKey) -> bool {
        let hold = &self.holds.by_line[key];
        let Some(head) = self.queue.lines().get(key).map(|line| &self.apps[line.head()]) else { return false };
        if !self.is_bound(app, key) {
            // A reservation is for one start.
            return !(hold.is_spent && hold.reserved_at.is_some()) || self.queue.priority(app) > key.priority;
        }
        let (Demand::Command(request) | Demand::Gang(request, _)) = &app.demand else { return false };
        let free = &self.fleet.availability(worker).free;
        let Some(want) = free.fits(request).then(|| self.want(head)).flatten() else { return false };
        if hold.reserved_at.is_none() && self.rank(&self.queue.key(app), &app.id) < self.rank(key, &head.id) {
            return true;
        }
        let (Request { cores, memory, .. }, count) = (&want.request, self.capacity_for(worker, (key, &want)));
        let is_harmless = matches!(app.demand, Demand::Command(_))
            && request.amounts().all(|(name, _)| want.request.amounts().all(|(wanted, _)| wanted != name))
            && u64::from(free.cores - request.cores) >= count * u64::from(*cores)
            && (request.memory.0 == 0 || u64::from(free.memory.0 - request.memory.0) >= count * u64::from(memory.0));
        let ends_at = app.time_limit.map(|limit| Timestamp(now.0.saturating_add(limit.as_millis() as u64)));
        let clear_at = || self.clear_at(now, worker, (key, &want)).max(hold.usable_at);
        is_harmless || ends_at.is_some_and(|end| Some(end) <= clear_at())
    }

    /// Opens the held workers that the application may use for as long as its turn lasts.
    pub(in crate::cluster) fn passing_holds(&mut self, now: Timestamp, id: &AppId, turn: impl FnOnce(&mut Self)) {
        let app = &self.apps[id];
        let requests: Vec<_> = match (&app.demand, &app.driving) {
            _ if self.holds.by_worker.is_empty() => return turn(self),
            (Demand::Staged(job), _) => job.stages().iter().map(|stage| stage.profile.smallest_executor()).collect(),
            (_, Some(driving)) => driving.targets.values().map(|it| it.smallest_executor()).collect(),
            (demand, None) => vec![demand.request()],
        };
        let has_room = |worker| requests.iter().any(|request| self.fleet.availability(worker).free.fits(request));
        let open = self.holds.by_worker.iter().filter(|(it, key)| has_room(it) && self.may_pass(now, app, it, key));
        let open: Vec<_> = open.map(|(worker, _)| worker.clone()).collect();
        open.iter().for_each(|worker| self.fleet.update(worker, |worker| worker.is_reserved = false));
        turn(self);
        open.iter().for_each(|worker| self.fleet.update(worker, |worker| worker.is_reserved = true));
    }
}
