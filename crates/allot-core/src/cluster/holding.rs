//! Workers that are held for a line of the queue. Others get nothing new there, and jobs give up each slot there as its
//! task ends. Nothing is ever stopped for it.
//!
//! A line that jobs must make way for gets a hold at once. Of lines that compete for workers, one at a time gets a
//! *reservation*, which is a hold against everyone but higher priorities, once it has not moved for `reserve_after`.
//! None of this is stored.

mod choosing;
mod claims;
mod passing;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use self::claims::Claim;
use super::Cluster;
use crate::application::{AppState, Application, Timestamp};
use crate::ids::{AppId, WorkerId};
use crate::queue::{Bucket, BucketKey};
use crate::sharing::User;

/// While things happen but the queue stays as it is, holds are looked at this often.
const REVIEW_EVERY_MS: u64 = 1000;
/// For how many of one user's lines jobs are asked to make way at one time.
const LINES_SERVED: usize = 8;
const SNUB_MS: u64 = 10_000;
/// A review looks at every line. Beyond the first so many, each `LINES_PER_MS` keep reviews a millisecond apart.
const FEW_LINES: usize = 256;
const LINES_PER_MS: usize = 20;

#[derive(Debug, Clone)]
pub(crate) struct Hold {
    pub(crate) workers: BTreeSet<WorkerId>,
    /// For a reservation, when it began.
    pub(crate) reserved_at: Option<Timestamp>,
    /// For a gang's reservation, when time limits say that all its workers are clear.
    usable_at: Option<Timestamp>,
    /// Whether the line has started something since.
    is_spent: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Holds {
    pub(crate) by_line: BTreeMap<BucketKey, Hold>,
    pub(crate) by_worker: BTreeMap<WorkerId, BucketKey>,
    claims: BTreeMap<User, Claim>,
    /// When each waiting user's last reservation ended.
    last_turns: BTreeMap<User, Timestamp>,
    reviewed_at: Timestamp,
    pub(super) review_at: Option<Timestamp>,
}

impl Holds {
    fn review_by(&mut self, time: Timestamp) {
        self.review_at = Some(self.review_at.map_or(time, |at| at.min(time)));
    }

    pub(super) fn forget_worker(&mut self, worker: &WorkerId) {
        if let Some(hold) = self.by_worker.remove(worker).and_then(|key| self.by_line.get_mut(&key)) {
            hold.workers.remove(worker);
        }
    }

    /// Something has happened that may change what is to be held.
    pub(super) fn review_soon(&mut self) {
        self.review_by(Timestamp(self.reviewed_at.0 + REVIEW_EVERY_MS));
    }
}

impl Cluster {
    pub(super) fn reserve_after_ms(&self) -> u64 {
        self.policy.sharing.reserve_after.as_millis().try_into().unwrap_or(u64::MAX)
    }

    /// The application has been given an executor, or has lost its last.
    pub(super) fn line_has_moved(&mut self, now: Timestamp, app: &Application) {
        let key = self.queue.key(app);
        if let Some(line) = self.queue.line_mut(&key) {
            line.since = now;
        }
        if self.holds.claims.get(&app.user).is_some_and(|claim| claim.line == key) {
            self.holds.claims.remove(&app.user);
            self.claim_has_changed(&app.user);
            self.holds.review_by(now);
        }
        if let Some(hold) = self.holds.by_line.get_mut(&key) {
            hold.is_spent = true;
            if hold.reserved_at.is_some() {
                self.holds.last_turns.insert(key.user, now);
            }
            self.holds.review_by(now);
        }
    }

    /// A user who has just had a reservation waits anew, so that many lines do not mean many turns.
    fn overdue_at(&self, key: &BucketKey, line: &Bucket) -> Option<Timestamp> {
        let head = Some(&self.apps[line.head()]).filter(|head| head.state == AppState::Waiting)?;
        let takes_turns = self.queue.has_several_users() && !self.policy.sharing.is_fifo;
        let last_turn = self.holds.last_turns.get(&key.user).copied().filter(|_| takes_turns);
        let since = line.since.max(head.submitted_at).max(last_turn.unwrap_or_default());
        Some(Timestamp(since.0.saturating_add(self.reserve_after_ms())).max(line.snubbed_until))
    }

    /// To be called when every line is blocked. Returns whether that may have changed.
    pub(super) fn review_holds(&mut self, now: Timestamp) -> bool {
        let was_set_back = now < self.holds.reviewed_at;
        let is_time = was_set_back || self.holds.review_at.is_some_and(|at| at <= now);
        if !(std::mem::take(&mut self.queue.has_other_lines) || is_time) {
            return false;
        }
        let pause = self.queue.lines().len().saturating_sub(FEW_LINES) / LINES_PER_MS;
        let earliest = Timestamp(self.holds.reviewed_at.0 + pause as u64);
        if now < earliest && !was_set_back {
            self.holds.review_at = Some(earliest);
            return self.drop_void_holds() | self.drop_void_claims();
        }
        (self.holds.reviewed_at, self.holds.review_at) = (now, None);
        self.holds.last_turns.retain(|user, at| self.queue.len_of(user) > 0 && *at <= now);
        let unused =
            self.holds.by_line.iter().filter(|(key, hold)| !hold.is_spent && self.passes_up(key, &hold.workers));
        for key in unused.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.queue.line_mut(&key).into_iter().for_each(|line| line.snubbed_until = Timestamp(now.0 + SNUB_MS));
        }
        for key in self.queue.lines().keys().filter(|_| was_set_back).cloned().collect::<Vec<_>>() {
            let line = self.queue.line_mut(&key).expect("it was just listed");
            (line.since, line.snubbed_until) = (line.since.min(now), line.snubbed_until.min(now));
        }
        let (have_claims_changed, mut holds) = (self.review_claims(now), Holds::default());
        self.plan_reservation(now, &mut holds);
        self.plan_making_way(now, &mut holds);
        self.holds.review_at = holds.review_at;
        self.holds.by_line = holds.by_line;
        self.hold_workers(holds.by_worker) | have_claims_changed
    }

    /// Those whose line has moved or gone need not wait for a review. Returns whether there were any.
    fn drop_void_holds(&mut self) -> bool {
        let Holds { by_line, by_worker, .. } = &mut self.holds;
        let before = by_line.len();
        by_line.retain(|key, hold| !hold.is_spent && self.queue.lines().contains_key(key));
        if by_line.len() == before {
            return false;
        }
        let kept = by_worker.clone().into_iter().filter(|(_, key)| by_line.contains_key(key)).collect();
        self.hold_workers(kept)
    }

    fn plan_reservation(&self, now: Timestamp, plan: &mut Holds) {
        let standing = |key| self.holds.by_line.get(key).filter(|hold| hold.reserved_at.is_some() && !hold.is_spent);
        let mut overdue = Vec::new();
        for (key, line) in self.queue.lines() {
            match self.overdue_at(key, line) {
                Some(at) if at <= now || (standing(key).is_some() && line.snubbed_until <= now) => {
                    overdue.push(((Reverse(key.priority), standing(key).is_none(), at, line.head()), key));
                }
                Some(at) => plan.review_by(at),
                None => {}
            }
        }
        overdue.sort_unstable();
        for ((.., head), key) in overdue {
            let Some(want) = self.holdable_want(head) else { continue };
            if plan.by_worker.keys().any(|worker| self.fleet.availability(worker).total.fits(&want.request)) {
                continue;
            }
            let (held, since) = (standing(key), standing(key).and_then(|it| it.reserved_at).unwrap_or(now).min(now));
            let (spare, widens_at) = self.widening(since, now);
            let Some((workers, is_all)) = self.workers_to_reserve(now, (key, &want), held, spare) else { continue };
            let mut times = workers.iter().filter(|_| want.least > 1).map(|id| self.clear_at(now, id, (key, &want)));
            let usable_at = times.try_fold(now, |latest, time| Some(time?.max(latest)));
            plan.enter(key, Hold { workers, reserved_at: Some(since), usable_at, is_spent: false });
            if !is_all {
                plan.review_by(widens_at);
            }
        }
    }

    /// What runs on a reserved worker may never end, so one more is reserved each time that the wait has grown
    /// fourfold. Returns how many more there are by now, and when the next one comes.
    fn widening(&self, since: Timestamp, now: Timestamp) -> (usize, Timestamp) {
        let first = self.reserve_after_ms().max(REVIEW_EVERY_MS);
        let times = std::iter::successors(Some(first), |wait| wait.checked_mul(4));
        let mut times = times.map(|wait| Timestamp(since.0.saturating_add(wait))).enumerate();
        times.find(|(_, at)| now < *at).unwrap_or((0, Timestamp(u64::MAX)))
    }

    fn plan_making_way(&self, now: Timestamp, plan: &mut Holds) {
        if self.running_jobs.is_empty() && self.holds.by_line.is_empty() {
            return;
        }
        let open = self.queue.lines().iter().filter(|(_, line)| line.snubbed_until <= now);
        let mut lines: Vec<_> = open.filter(|(key, _)| !plan.by_line.contains_key(*key)).collect();
        let standing = |key| self.holds.by_line.get(key).filter(|hold| !hold.is_spent && hold.reserved_at.is_none());
        // Or a job that has just made way would rank first, and take the workers over.
        lines.sort_by_cached_key(|(key, line)| {
            (Reverse(key.priority), standing(*key).is_none(), self.rank(key, line.head()))
        });
        let mut tried = BTreeMap::<_, usize>::new();
        for (key, line) in lines {
            let tried = tried.entry(&key.user).or_default();
            let want = (*tried < LINES_SERVED).then(|| self.holdable_want(line.head())).flatten();
            let Some(want) = want.filter(|want| self.could_ever_serve(want)) else { continue };
            *tried += 1;
            let standing = standing(key);
            let kept =
                standing.map(|hold| &hold.workers).filter(|it| self.are_still_worth_holding(key, &want, it, plan));
            let workers = kept.cloned().unwrap_or_else(|| self.workers_to_clear((key, line), &want, plan));
            if !workers.is_empty() {
                plan.enter(key, Hold { workers, reserved_at: None, usable_at: None, is_spent: false });
            }
        }
    }

    /// Returns whether anything has changed.
    fn hold_workers(&mut self, held: BTreeMap<WorkerId, BucketKey>) -> bool {
        let before = std::mem::replace(&mut self.holds.by_worker, held);
        let is_changed = |id: &&WorkerId| before.get(*id) != self.holds.by_worker.get(*id);
        let changed: BTreeSet<_> =
            before.keys().chain(self.holds.by_worker.keys()).filter(is_changed).cloned().collect();
        for id in &changed {
            if self.fleet.get(id).is_some() {
                let is_reserved = self.holds.by_worker.contains_key(id);
                self.fleet.update(id, |worker| worker.is_reserved = is_reserved);
                self.queue.note_room(id);
                self.live_executors(id).iter().for_each(|executor| self.touch_job(executor));
            }
        }
        !changed.is_empty()
    }

    /// The application that a worker is held for, and whether by a reservation.
    pub fn held_for(&self, worker: &WorkerId) -> Option<(&AppId, bool)> {
        let key = self.holds.by_worker.get(worker)?;
        Some((self.queue.lines().get(key)?.head(), self.holds.by_line[key].reserved_at.is_some()))
    }
}

impl Holds {
    fn enter(&mut self, key: &BucketKey, hold: Hold) {
        self.by_worker.extend(hold.workers.iter().map(|id| (id.clone(), key.clone())));
        self.by_line.insert(key.clone(), hold);
    }
}
