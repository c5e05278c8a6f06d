//! On which workers jobs give up slots, as their tasks end, for work whose turn it is.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::planner::Claimant;
use super::{Plan, Reservation};
use crate::User;
use crate::accounts::ResourceVector;
use crate::app::Application;
use crate::attempt::Executor;
use crate::ids::WorkerId;
use crate::resources::Mib;
use crate::scheduler::{Bucket, BucketKey, Planner, Turns, order_each_users_own};
use crate::workload::{Assignment, Want};

/// For how many of one user's buckets jobs are asked to make way at one time.
const BUCKETS_SERVED: usize = 8;
/// Jobs make way for one bucket on this many workers at a time, since each of its turns costs a look at them all.
const MOST_CLEARED: usize = 256;
/// Where several tasks must end, their slots lie idle one by one, so more workers are cleared only after this long.
const FIRST_WIDENING: Duration = Duration::from_secs(4);

impl<'a> Planner<'a> {
    pub(super) fn plan_making_way(self, plan: &mut Plan) {
        if self.0.apps.running_jobs().next().is_none() && self.present().plan.by_bucket.is_empty() {
            return;
        }
        let open = self.queue().buckets().iter().filter(|(_, bucket)| bucket.cooldown_until() <= self.now());
        let mut buckets: Vec<_> = open.filter(|(key, _)| !plan.by_bucket.contains_key(*key)).collect();
        // Those that have workers come first, or a job that has just made way would rank first and take them over.
        buckets.sort_by_cached_key(|(key, bucket)| {
            (Reverse(key.priority.shared), self.unspent(key, false).is_none(), self.0.turns.rank(key, bucket.head()))
        });
        order_each_users_own(&mut buckets, |(key, _)| (key.user.clone(), key.priority));
        let (mut tried, mut served) = (BTreeMap::<_, usize>::new(), Vec::new());
        for (key, bucket) in buckets {
            let tried = tried.entry(&key.user).or_default();
            let want = (*tried < BUCKETS_SERVED).then(|| self.0.reservable_want(bucket.head())).flatten();
            let Some(want) = want.filter(|want| self.0.could_ever_serve(want)) else { continue };
            *tried += 1;
            let (claimant, present) = (Claimant { key, want: &want }, self.unspent(key, false));
            let kept = present.map(|it| self.workers_to_keep(claimant, it, plan)).filter(|it| !it.is_empty());
            let workers = kept.unwrap_or_else(|| self.workers_to_clear(claimant, bucket, plan));
            if !workers.is_empty() {
                let since = present.map_or(self.now(), |reservation| reservation.since);
                plan.insert(key, self.reservation(claimant, workers, since));
                served.push((key, want));
            }
        }
        for (key, want) in served {
            self.add_spare_workers(Claimant { key, want: &want }, plan);
        }
    }

    /// Those that it has, less the spare ones, if they are still enough and still its own.
    fn workers_to_keep(self, claimant: Claimant<'_>, present: &Reservation, plan: &Plan) -> BTreeSet<WorkerId> {
        let are_worth_keeping = |workers: &BTreeSet<WorkerId>| {
            workers.iter().all(|id| !plan.by_worker.contains_key(id))
                && self.is_enough_without(workers, claimant.want, |app, _| self.leaves_for(app, claimant.key))
        };
        Some(&present.workers - &present.spare).filter(are_worth_keeping).unwrap_or_default()
    }

    /// Whether a job is to give devices up for a bucket that would take this much.
    ///
    /// Whoever holds something must still be the poorer one afterwards, or two would take turns for ever.
    pub(super) fn must_make_way(self, job: &Application, key: &BucketKey, more: &ResourceVector) -> bool {
        let (Turns { accounts, sharing, .. }, jobs_key, user) = (self.0.turns, self.queue().key(job), &job.spec.user);
        if !accounts.teams.are_teammates(user, &key.user) {
            let held = job.executors_with_tasks().next().map(|(executor, _)| ResourceVector::from(&executor.grant));
            if held.is_some_and(|held| accounts.teams.guarantees(user, &held)) {
                return false;
            } else if accounts.teams.has_quota_for(&key.user, more) {
                return !jobs_key.outranks(key);
            }
        }
        if key.outranks(&jobs_key) || jobs_key.outranks(key) || *user == key.user {
            return key.outranks(&jobs_key);
        }
        let (theirs, mut ours) = (accounts.party(sharing, user, &key.user), accounts.party(sharing, &key.user, user));
        let has_nothing = accounts.dominant(&ours.held) == 0;
        ours.held.add(more);
        !sharing.is_fifo && theirs.standing() > 0 && (has_nothing || ours.standing() < theirs.standing())
    }

    /// The jobs that must make way for the bucket, the first to do so first.
    fn giving_jobs(self, claimant: Claimant<'_>) -> Vec<&'a Application> {
        let least = self.0.amount_of(claimant.want);
        let mut jobs: Vec<_> =
            self.0.apps.running_jobs().filter(|job| self.must_make_way(job, claimant.key, &least)).collect();
        jobs.sort_by_cached_key(|job| {
            (self.queue().priority(job).shared, Reverse(self.0.turns.standing(&job.spec.user)))
        });
        jobs
    }

    /// The workers on which jobs are to make way for the bucket: as many as it can use, or as bring its user level.
    fn workers_to_clear(self, claimant: Claimant<'_>, bucket: &Bucket, plan: &Plan) -> BTreeSet<WorkerId> {
        let (Claimant { key, want }, Turns { accounts, sharing, .. }) = (claimant, self.0.turns);
        let jobs = self.giving_jobs(claimant);
        let giving: BTreeSet<_> = jobs.iter().map(|job| &job.id).collect();
        let (least, most) = (u64::from(want.least), want.most.saturating_mul(bucket.len() as u64));
        let room_on = |id: &WorkerId, most| self.room_without(id, want, most, |app, _| giving.contains(&app.id));
        let (mut workers, mut room) = (BTreeSet::new(), 0);

        // A gang needs the room that is free already as well.
        let groups = self.0.workers().groups(&want.request).filter(|_| least > 1 && !jobs.is_empty());
        for equals in
            groups.filter(|it| it.availability().is_in_service() && it.availability().free.fits(&want.request))
        {
            for (_, id) in equals.iter().take(want.least as usize) {
                if !plan.by_worker.contains_key(id) && room < least {
                    room += room_on(id, most);
                    workers.insert(id.clone());
                }
            }
        }

        // What each user has been asked to give up so far.
        let mut given = BTreeMap::<&User, ResourceVector>::new();
        for job in jobs {
            let user = &job.spec.user;
            let (mut ours, mut theirs) =
                (accounts.party(sharing, &key.user, user), accounts.party(sharing, user, &key.user));
            let is_team_against_team = !accounts.teams.are_teammates(user, &key.user);
            for (giver, amount) in &given {
                ours.held.add(amount);
                if *giver == user || (is_team_against_team && accounts.teams.are_teammates(giver, user)) {
                    theirs.held.subtract(amount);
                }
            }
            for (Executor { worker: id, grant, .. }, _) in job.executors_with_tasks() {
                let is_level = !key.outranks(&self.queue().key(job)) && ours.standing() >= theirs.standing();
                if room >= most || (room >= least && (is_level || workers.len() >= MOST_CLEARED)) {
                    break;
                } else if workers.contains(id) || plan.by_worker.contains_key(id) {
                    continue;
                }
                let more = room_on(id, most - room);
                if more > 0 && (least > 1 || !self.0.workers().availability(id).takes(&want.request)) {
                    room += more;
                    workers.insert(id.clone());
                    ours.held.add(&grant.into());
                    theirs.held.subtract(&grant.into());
                    given.entry(user).or_default().add(&grant.into());
                }
            }
        }
        if room >= least { workers } else { BTreeSet::new() }
    }

    /// Nobody knows which task ends first, and those on the chosen workers may be the longest. So where the end of one
    /// task is enough, the next to end anywhere makes way. Otherwise more workers are cleared as the wait grows.
    fn add_spare_workers(self, claimant: Claimant<'_>, plan: &mut Plan) {
        let (Claimant { key, want }, jobs) = (claimant, self.giving_jobs(claimant));
        let giving: BTreeSet<_> = jobs.iter().map(|job| &job.id).collect();
        let (mut allowed, widens_at) = self.widening(plan.by_bucket[key].since, FIRST_WIDENING);
        let mut reservation = plan.by_bucket[key].clone();
        // Jobs that come later in that order keep their slots, or one could lose a slot that it is due.
        let rank = |job: &Application| (self.queue().priority(job), job.spec.user.clone());
        let first = jobs.first().map(|job| rank(job));
        for job in jobs.iter().filter(|job| Some(rank(job)) == first) {
            for (executor, assignment) in job.executors_with_tasks() {
                let id = &executor.worker;
                if reservation.workers.len() >= MOST_CLEARED {
                    break;
                } else if reservation.workers.contains(id)
                    || plan.by_worker.contains_key(id)
                    || self.0.workers().availability(id).takes(&want.request)
                    || self.room_without(id, want, 1, |app, _| giving.contains(&app.id)) == 0
                {
                    continue;
                }
                if want.least > 1 || !self.is_one_task_enough(executor, assignment, want) {
                    let Some(rest) = allowed.checked_sub(1) else {
                        plan.review_by(widens_at);
                        continue;
                    };
                    allowed = rest;
                }
                reservation.workers.insert(id.clone());
                reservation.spare.insert(id.clone());
            }
        }
        plan.insert(key, reservation);
    }

    /// Whether the bucket would fit on the executor's worker with what one of its slots holds.
    fn is_one_task_enough(self, executor: &Executor, assignment: &Assignment, want: &Want) -> bool {
        let (slots, mut ledger) = (assignment.slots.max(1), self.0.workers().known(&executor.worker).ledger.clone());
        let mut slot = assignment.running.values().next().unwrap_or(&executor.grant).clone();
        (slot.cores, slot.memory) = (executor.grant.cores.div_ceil(slots), Mib(executor.grant.memory.0 / slots));
        if !executor.grant.includes(&slot) {
            return false;
        }
        ledger.release(&slot);
        ledger.free().fits(&want.request)
    }
}
