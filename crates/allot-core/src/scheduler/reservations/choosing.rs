//! Which workers to reserve for a bucket that has waited long.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::planner::Claimant;
use super::{Plan, Reservation};
use crate::app::Application;
use crate::attempt::Executor;
use crate::ids::WorkerId;
use crate::scheduler::{BucketKey, Planner};
use crate::time::Timestamp;
use crate::workload::Want;

/// Of workers that are equivalent, this many more than are needed are compared.
const EQUALS_COMPARED: usize = 8;

impl Planner<'_> {
    /// Whether the application is a job that gives its slots up for this bucket.
    pub(super) fn leaves_for(self, app: &Application, key: &BucketKey) -> bool {
        app.can_make_way() && self.queue().key(app).is_bound_by(key)
    }

    /// How many of the bucket's executors, up to those that it needs at once, the worker can come to hold. Jobs with a
    /// higher priority never leave.
    pub(super) fn capacity_for(self, id: &WorkerId, Claimant { key, want }: Claimant<'_>) -> u64 {
        self.room_without(id, want, want.least.into(), |app, _| !app.can_make_way() || self.leaves_for(app, key))
    }

    /// How many of the executors, up to `most`, would fit on the worker once those that `leave` are gone.
    pub(super) fn room_without(
        self,
        id: &WorkerId,
        want: &Want,
        most: u64,
        leaves: impl Fn(&Application, &Executor) -> bool,
    ) -> u64 {
        let (workers, apps) = (self.0.workers(), self.0.apps);
        let Some(worker) = workers.get(id).filter(|_| workers.availability(id).is_in_service()) else { return 0 };
        let mut ledger = worker.ledger.clone();
        for (id, executor) in apps.executors_on(worker) {
            if leaves(&apps[&id.app], executor) {
                ledger.release(&executor.grant);
            }
        }
        want.closed.mask(id, ledger).map_or(0, |ledger| want.kinds.mask(ledger).times(&want.request, most))
    }

    pub(super) fn is_enough_without<'w>(
        self,
        workers: impl IntoIterator<Item = &'w WorkerId>,
        want: &Want,
        leaves: impl Fn(&Application, &Executor) -> bool,
    ) -> bool {
        let (least, mut sum) = (u64::from(want.least), 0);
        workers.into_iter().any(|id| {
            sum += self.room_without(id, want, least, &leaves);
            sum >= least
        })
    }

    /// Whether it would fit on the worker as soon as any one executor there has gone, and takes no room that is free now.
    pub(super) fn is_any_departure_enough(self, id: &WorkerId, want: &Want) -> bool {
        let worker = self.0.workers().known(id);
        let is_in_the_way = |executor: &&Executor| {
            want.request.amounts().next().is_none()
                || want.request.amounts().any(|(name, _)| executor.grant.resources.contains_key(name))
        };
        let is_enough = |executor: &Executor| {
            let mut ledger = worker.ledger.clone();
            ledger.release(&executor.grant);
            ledger.free().fits(&want.request)
        };
        let mut in_the_way =
            self.0.apps.executors_on(worker).map(|(_, executor)| executor).filter(is_in_the_way).peekable();
        let is_any_device_free =
            worker.ledger.usage().any(|(name, it)| it.used < it.total && want.request.resources.contains_key(name));
        want.least == 1 && !is_any_device_free && in_the_way.peek().is_some() && in_the_way.all(is_enough)
    }

    /// When the worker has all the room that it can have for the bucket, if the time limits of what runs there tell.
    /// Jobs and what is being stopped are taken to leave at once.
    pub(super) fn clear_at(self, id: &WorkerId, claimant: Claimant<'_>) -> Option<Timestamp> {
        let (now, apps) = (self.0.now.wall, self.0.apps);
        let end = |app: &Application, executor: &Executor| match app.spec.time_limit {
            _ if self.leaves_for(app, claimant.key) || !executor.is_wanted() => Some(now),
            limit => Some(executor.running_since().after(limit?).max(now)),
        };
        let needed = self.capacity_for(id, claimant);
        let ends = apps.executors_on(self.0.workers().get(id)?).filter_map(|(id, it)| end(&apps[&id.app], it));
        ends.chain([now]).collect::<BTreeSet<_>>().into_iter().find(|time| {
            self.room_without(id, claimant.want, needed, |app, it| end(app, it).is_some_and(|end| end <= *time))
                >= needed
        })
    }

    /// Workers that could serve: first those that are known to be clear soonest, then those with the least in the way.
    fn candidates(self, claimant: Claimant<'_>, spare: usize, plan: &Plan) -> Vec<WorkerId> {
        let (workers, want) = (self.0.workers(), claimant.want);
        let mut candidates = Vec::new();
        for equals in workers.groups(&want.request) {
            if equals.availability().is_in_service() && equals.availability().total.fits(&want.request) {
                let open = equals
                    .iter()
                    .map(|(_, id)| id)
                    .filter(|id| !want.closed.covers_all_of(id) && !plan.by_worker.contains_key(*id));
                candidates.extend(open.take(want.least as usize + spare + EQUALS_COMPARED).cloned());
            }
        }
        candidates.sort_by_cached_key(|id| {
            let executors = self.0.apps.executors_on(workers.known(id));
            let staying = executors.filter(|(id, _)| !self.0.apps[&id.app].can_make_way()).count();
            let clear_at = self.clear_at(id, claimant).unwrap_or(Timestamp(u64::MAX));
            (clear_at, Reverse(self.capacity_for(id, claimant)), staying, id.clone())
        });
        candidates
    }

    /// Enough workers for the bucket, and `spare` more, with whether those are all that could serve. Those that it
    /// has already come first.
    pub(super) fn workers_to_reserve(
        self,
        claimant: Claimant<'_>,
        present: Option<&Reservation>,
        spare: usize,
        plan: &Plan,
    ) -> Option<(BTreeSet<WorkerId>, bool)> {
        let mut kept = present.map(|reservation| reservation.workers.clone()).unwrap_or_default();
        kept.retain(|id| !plan.by_worker.contains_key(id));
        let others =
            std::iter::once_with(|| self.candidates(claimant, spare, plan)).flatten().filter(|id| !kept.contains(id));
        let all = kept.iter().cloned().chain(others).map(|id| (self.capacity_for(&id, claimant), id));
        let mut able = all.filter(|(room, _)| *room > 0);
        let (mut workers, mut room) = (BTreeSet::new(), 0);
        while room < claimant.want.least.into() {
            let (more, id) = able.next()?;
            room += more;
            workers.insert(id);
        }
        let needed = workers.len();
        workers.extend(able.take(spare).map(|(_, id)| id));
        let is_all = workers.len() < needed + spare;
        // Room that it has just been offered in vain is of no use to it.
        let was_offered =
            |id: &&WorkerId| self.present().bucket_on(id).is_none_or(|holder| claimant.key.outranks(holder));
        let is_useless = self.is_enough_without(workers.iter().filter(was_offered), claimant.want, |_, _| false);
        (!is_useless).then_some((workers, is_all))
    }
}
