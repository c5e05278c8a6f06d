//! Under the cap on devices, what a user waits for is their own work. So a line may claim a part of its user's cap:
//! their jobs give slots up until it fits, and nothing else of theirs takes that part.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::application::{Application, Timestamp};
use crate::cluster::Cluster;
use crate::queue::BucketKey;
use crate::sharing::{ResourceVector, User};

#[derive(Debug, Clone)]
pub(crate) struct Claim {
    pub(crate) line: BucketKey,
    pub(crate) load: ResourceVector,
}

impl Cluster {
    pub(crate) fn claim_against(&self, app: &Application) -> Option<&Claim> {
        self.holds.claims.get(&app.user).filter(|claim| self.is_bound(app, &claim.line))
    }

    /// Whether the job is to give slots up so that a claim fits under the cap.
    pub(super) fn crowds_a_claim(&self, job: &Application) -> bool {
        self.claim_against(job).is_some_and(|claim| !self.shares.allows(&self.policy.sharing, &job.user, &claim.load))
    }

    /// That of the user's first line that the cap blocks, and that is overdue or outranks a job of theirs.
    fn plan_claim(&self, now: Timestamp, user: &User) -> Option<Claim> {
        let jobs = self.running_jobs.iter().map(|id| &self.apps[id]).filter(|job| job.user == *user);
        let lowest = jobs.map(|job| self.queue.priority(job)).min();
        let claims = self.queue.lines_of(user).filter_map(|(key, line)| {
            let (want, due_at) = (self.want(&self.apps[line.head()])?, self.overdue_at(key, line));
            let (load, stands) = (self.load_of(&want), self.holds.claims.get(user).is_some_and(|it| it.line == *key));
            let is_due = due_at.is_some_and(|at| at <= now) || lowest.is_some_and(|lowest| lowest < key.priority);
            let is_capped =
                !self.shares.allows(&self.policy.sharing, user, &load) && self.policy.sharing.allows(0, &load);
            ((stands || (is_due && is_capped)) && self.could_ever_serve(&want))
                .then(|| ((Reverse(key.priority), !stands, due_at, line.head()), Claim { line: key.clone(), load }))
        });
        claims.min_by_key(|(rank, _)| *rank).map(|(_, claim)| claim)
    }

    /// Returns whether anything has changed.
    pub(super) fn review_claims(&mut self, now: Timestamp) -> bool {
        let users = self.queue.users().filter(|_| self.policy.sharing.max_devices.is_some());
        let claims: BTreeMap<_, _> =
            users.filter_map(|user| Some((user.clone(), self.plan_claim(now, user)?))).collect();
        let before = std::mem::replace(&mut self.holds.claims, claims);
        let is_changed =
            |user: &&User| before.get(*user).map(|it| &it.line) != self.holds.claims.get(*user).map(|it| &it.line);
        let changed: BTreeSet<_> = before.keys().chain(self.holds.claims.keys()).filter(is_changed).cloned().collect();
        changed.iter().for_each(|user| self.claim_has_changed(user));
        !changed.is_empty()
    }

    /// Drops those whose line has gone. Returns whether there were any.
    pub(super) fn drop_void_claims(&mut self) -> bool {
        let void = self.holds.claims.iter().filter(|(_, claim)| !self.queue.lines().contains_key(&claim.line));
        let users: Vec<_> = void.map(|(user, _)| user.clone()).collect();
        for user in &users {
            self.holds.claims.remove(user);
            self.claim_has_changed(user);
        }
        !users.is_empty()
    }

    pub(super) fn claim_has_changed(&mut self, user: &User) {
        self.queue.wake_user(user);
        let is_theirs = |id: &&crate::AppId| self.apps.get(*id).is_some_and(|job| job.user == *user);
        self.untended.extend(self.running_jobs.iter().filter(is_theirs).cloned());
    }
}
