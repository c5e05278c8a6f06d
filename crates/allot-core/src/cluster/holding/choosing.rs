//! Which workers to hold for a line.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{Hold, Holds};
use crate::application::{Application, Executor, Timestamp};
use crate::cluster::{Cluster, Want};
use crate::ids::{AppId, WorkerId};
use crate::queue::{Bucket, BucketKey};
use crate::sharing::ResourceVector;

/// Of workers that are alike and equally full, this many more than are needed are compared for a reservation.
const PEERS_COMPARED: usize = 8;
/// Jobs make way for one line on this many workers at a time, since each of its turns costs a look at them all.
const MOST_CLEARED: usize = 256;

impl Cluster {
    /// Nothing is held for one that could not use it.
    pub(crate) fn holdable_want(&self, head: &AppId) -> Option<Want> {
        let app = &self.apps[head];
        self.want(app).filter(|want| self.is_under_cap(app, &self.load_of(want)))
    }

    /// Whether the workers that are in service would hold it when idle.
    pub(crate) fn could_ever_serve(&self, Want { request, least, .. }: &Want) -> bool {
        let able = self
            .fleet
            .groups(request)
            .filter(|it| it.availability().is_in_service() && it.availability().total.fits(request));
        let mut sum = 0;
        able.into_iter().any(|equals| {
            let ledger = &self.fleet.known(equals.first().1).ledger;
            sum += if *least > 1 { ledger.emptied().times(request, (*least).into()) * equals.count as u64 } else { 1 };
            sum >= u64::from(*least)
        })
    }

    /// How many of the line's executors, up to those that it needs at once, the worker can come to hold. Jobs with a
    /// higher priority never leave.
    pub(super) fn capacity_for(&self, id: &WorkerId, (key, want): (&BucketKey, &Want)) -> u64 {
        self.room_without(id, (want, want.least.into()), |app, _| app.progress.is_none() || self.is_bound(app, key))
    }

    /// How many of the executors, up to `most`, would fit on the worker once those that `leave` are gone.
    fn room_without(
        &self,
        id: &WorkerId,
        (want, most): (&Want, u64),
        leaves: impl Fn(&Application, &Executor) -> bool,
    ) -> u64 {
        let Some(worker) = self.fleet.get(id).filter(|_| self.fleet.availability(id).is_in_service()) else { return 0 };
        let mut ledger = worker.ledger.clone();
        let leaving = self.executors_on(worker).filter(|(id, executor)| leaves(&self.apps[&id.app], executor));
        leaving.for_each(|(_, executor)| ledger.release(&executor.grant));
        ledger.times(&want.request, most)
    }

    fn is_enough_without<'a>(
        &self,
        workers: impl IntoIterator<Item = &'a WorkerId>,
        want: &Want,
        leaves: impl Fn(&Application, &Executor) -> bool,
    ) -> bool {
        let (least, mut sum) = (u64::from(want.least), 0);
        workers.into_iter().any(|id| {
            sum += self.room_without(id, (want, least), &leaves);
            sum >= least
        })
    }

    /// Whether a blocked line has room on these workers, which it must then have reasons of its own not to take.
    pub(super) fn passes_up(&self, key: &BucketKey, workers: &BTreeSet<WorkerId>) -> bool {
        let want = self.queue.lines().get(key).and_then(|line| self.want(&self.apps[line.head()]));
        want.is_some_and(|want| self.is_enough_without(workers, &want, |_, _| false))
    }

    /// When the worker has all the room that it can have for the line, if the time limits of what runs there tell.
    /// Jobs and what is being stopped are taken to leave at once.
    pub(super) fn clear_at(
        &self,
        now: Timestamp,
        id: &WorkerId,
        (key, want): (&BucketKey, &Want),
    ) -> Option<Timestamp> {
        let end = |app: &Application, executor: &Executor| match app.time_limit {
            _ if (app.progress.is_some() && self.is_bound(app, key)) || !executor.is_wanted() => Some(now),
            limit => Some(Timestamp(executor.placed_at.0.saturating_add(limit?.as_millis() as u64)).max(now)),
        };
        let needed = self.capacity_for(id, (key, want));
        let ends = self.executors_on(self.fleet.get(id)?).filter_map(|(id, it)| end(&self.apps[&id.app], it));
        ends.chain([now]).collect::<BTreeSet<_>>().into_iter().find(|time| {
            self.room_without(id, (want, needed), |app, it| end(app, it).is_some_and(|end| end <= *time)) >= needed
        })
    }

    /// Enough workers for the line, and `spare` more, with whether those are all that could serve. Those that it
    /// holds come first, then those that are known to be clear soonest, then those with the least in the way.
    pub(super) fn workers_to_reserve(
        &self,
        now: Timestamp,
        (key, want): (&BucketKey, &Want),
        held: Option<&Hold>,
        spare: usize,
    ) -> Option<(BTreeSet<WorkerId>, bool)> {
        let least = u64::from(want.least);
        let capacity = |id| self.capacity_for(id, (key, want));
        let is_able = |id: &&WorkerId| self.fleet.get(id).is_some();
        let held: BTreeSet<_> = held.iter().flat_map(|hold| &hold.workers).filter(is_able).collect();
        let others = std::iter::once(()).flat_map(|()| {
            let groups = self.fleet.groups(&want.request);
            let groups =
                groups.filter(|it| it.availability().is_in_service() && it.availability().total.fits(&want.request));
            let some = groups.flat_map(|it| it.iter().take(want.least as usize + spare + PEERS_COMPARED));
            let mut others: Vec<_> = some.map(|(_, id)| id).filter(|id| !held.contains(id)).collect();
            others.sort_by_cached_key(|id| {
                let executors = self.executors_on(self.fleet.known(id));
                let staying = executors.filter(|(id, _)| self.apps[&id.app].progress.is_none()).count();
                (
                    self.clear_at(now, id, (key, want)).unwrap_or(Timestamp(u64::MAX)),
                    Reverse(capacity(*id)),
                    staying,
                    *id,
                )
            });
            others
        });
        let mut able = held.iter().copied().chain(others).map(|id| (id, capacity(id))).filter(|(_, room)| *room > 0);
        let (mut workers, mut room) = (BTreeSet::new(), 0);
        while room < least {
            let (id, more) = able.next()?;
            room += more;
            workers.insert(id.clone());
        }
        let needed = workers.len();
        workers.extend(able.take(spare).map(|(id, _)| id.clone()));
        let is_all = workers.len() < needed + spare;
        // Capacity that it has just been offered in vain is of no use to it.
        let was_offered = |id: &&WorkerId| self.holds.by_worker.get(*id).is_none_or(|it| it.priority < key.priority);
        let is_useless = self.is_enough_without(workers.iter().filter(was_offered), want, |_, _| false);
        (!is_useless).then_some((workers, is_all))
    }

    pub(super) fn are_still_worth_holding(
        &self,
        key: &BucketKey,
        want: &Want,
        workers: &BTreeSet<WorkerId>,
        plan: &Holds,
    ) -> bool {
        let leaves = |app: &Application, _: &Executor| app.progress.is_some() && self.is_bound(app, key);
        workers.iter().all(|id| !plan.by_worker.contains_key(id)) && self.is_enough_without(workers, want, leaves)
    }

    /// The workers on which jobs are to make way for the line: as many as it can use, or as bring its user level.
    pub(super) fn workers_to_clear(
        &self,
        (key, line): (&BucketKey, &Bucket),
        want: &Want,
        plan: &Holds,
    ) -> BTreeSet<WorkerId> {
        let (least, sharing) = (self.load_of(want), &self.policy.sharing);
        let jobs = self.running_jobs.iter().map(|id| &self.apps[id]).filter(|job| self.must_make_way(job, key, &least));
        let mut jobs: Vec<_> = jobs.collect();
        jobs.sort_by_cached_key(|job| (self.queue.priority(job), Reverse(self.standing(&job.user))));
        let giving: BTreeSet<_> = jobs.iter().map(|job| &job.id).collect();
        let most = want.most.saturating_mul(line.len() as u64);
        let (mut workers, mut room) = (BTreeSet::new(), 0);
        // A gang needs the room that is free already as well.
        for (_, id) in
            self.fleet.groups(&want.request).filter(|_| want.least > 1 && !jobs.is_empty()).flat_map(|equals| {
                let has_room = equals.availability().is_in_service() && equals.availability().free.fits(&want.request);
                equals.iter().take(if has_room { want.least as usize } else { 0 })
            })
        {
            if !plan.by_worker.contains_key(id) && room < want.least.into() {
                room += self.room_without(id, (want, most), |app, _| giving.contains(&app.id));
                workers.insert(id.clone());
            }
        }
        let (mut ours, mut theirs) = (self.shares.held(&key.user), BTreeMap::<_, ResourceVector>::new());
        for job in jobs {
            let serving = job.progress.iter().flat_map(|progress| progress.assignments.keys());
            for Executor { worker: id, grant, .. } in serving.map(|index| &job.executors[*index as usize]) {
                let theirs = theirs.entry(&job.user).or_insert_with(|| self.shares.held(&job.user));
                let is_level = self.queue.priority(job) == key.priority
                    && self.shares.weighted(sharing, &key.user, &ours)
                        >= self.shares.weighted(sharing, &job.user, theirs);
                if room >= most || (room >= want.least.into() && (is_level || workers.len() >= MOST_CLEARED)) {
                    break;
                } else if workers.contains(id) || plan.by_worker.contains_key(id) {
                    continue;
                }
                let more = self.room_without(id, (want, most - room), |app, _| giving.contains(&app.id));
                if more > 0 && (want.least > 1 || !self.fleet.availability(id).takes(&want.request)) {
                    room += more;
                    workers.insert(id.clone());
                    ours.add(&grant.into());
                    theirs.subtract(&grant.into());
                }
            }
        }
        if room >= want.least.into() { workers } else { BTreeSet::new() }
    }
}
