//! The scheduling pass: applications take turns in the order of the queue, and one that does not fit holds up nobody
//! until workers are reserved for it.

use std::collections::BTreeSet;

use crate::app::AppState;
use crate::cluster::Cluster;
use crate::ids::{AppId, User, WorkerId};
use crate::pauses::WorkKey;
use crate::resources::Mib;
use crate::scheduler::{BucketKey, Planner, Rank, Review, Search};
use crate::time::{Moment, Uptime};
use crate::workers::Availability;
use crate::workload::{Entitlement, Gang, Turn};

/// Reviews that change claims, in one pass. Each is followed by another, and a pass must end.
const MOST_CLAIM_REVIEWS: usize = 8;

impl Cluster {
    /// Tries up to `budget` waiting applications, of which a wide one counts once for each executor that it gets.
    /// Returns whether that was all; if not, call again soon.
    pub fn schedule(&mut self, now: Moment, mut budget: usize) -> bool {
        self.begin_change(now);
        let mut claim_reviews = 0;
        while budget > 0 {
            let effects_before = self.outcome.effects.len();
            match self.next_turn() {
                Some((id, search)) => self.take_turn(&id, search),
                None if self.review(&mut claim_reviews) => {}
                None => return true,
            }
            budget = budget.saturating_sub((self.outcome.effects.len() - effects_before).max(1));
        }
        self.next_turn().is_none() && !self.review(&mut claim_reviews)
    }

    /// To be called when every bucket is blocked. Returns whether that may have changed.
    fn review(&mut self, claim_reviews: &mut usize) -> bool {
        if *claim_reviews == MOST_CLAIM_REVIEWS {
            self.claims.postpone_review(self.now.awake);
        } else if self.review_claims() {
            *claim_reviews += 1;
            return true;
        }
        self.review_reservations()
    }

    /// When [`Self::schedule`] next has something to do although nothing happens.
    pub fn next_alarm(&self) -> Option<Uptime> {
        let is_contested = self.count(AppState::Waiting) > 0 || self.count(AppState::Running) > 1;
        let review = self.reservations.review_at().filter(|_| self.queue.len() > 0 && is_contested);
        [
            self.agenda.next_timer(),
            self.pauses.next_deadline(),
            review,
            self.claims.review_at().filter(|_| self.may_have_claims()),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Reconciles all that has changed first.
    fn next_turn(&mut self) -> Option<(AppId, Search)> {
        self.pauses.expire(self.now.awake);
        loop {
            for (worker, key) in self.pauses.take_changed() {
                if self.workers.get(&worker).is_some() {
                    self.queue.note_room(&worker);
                }
                if let WorkKey::Stage(number, _) = key
                    && let Some(app) = self.apps.get(number)
                {
                    self.agenda.add(&app.id);
                }
            }
            let Some(id) = self.agenda.take_next(self.now.awake) else { break };
            self.reconcile(&id);
        }
        self.queue.next(|user, priority| Rank::of(&self.accounts, &self.policy.sharing, user, priority))
    }

    fn take_turn(&mut self, id: &AppId, search: Search) {
        if self.with_claim_open(id, |cluster| cluster.place(id, search)) {
            self.reconcile(id);
        }
    }

    /// Returns whether it launched anything. The reserved workers that it may use are open for that long.
    fn place(&mut self, id: &AppId, mut search: Search) -> bool {
        let mut opened = Planner(self.view()).open_to(&self.apps[id]);
        if let Some(claim) = self.claims.get(id) {
            opened.extend(
                claim
                    .grants
                    .iter()
                    .map(|(worker, _)| worker)
                    .filter(|it| self.reservations.bucket_on(it).is_some())
                    .cloned(),
            );
            search = Search::Everywhere;
        }
        self.set_reserved(&opened, false);
        let (mut turn, mut has_launched) = (Turn::default(), false);
        loop {
            let (app, grown) = (&self.apps[id], (search == Search::Grown).then(|| self.queue.grown()));
            let Some(launch) = self.view().ask(app, |view| app.workload.plan(view, &mut turn, grown)) else { break };
            if self.launch(id, launch) {
                has_launched = true;
            } else {
                turn.skip();
            }
        }
        if has_launched {
            self.note_move(&self.queue.key(&self.apps[id]));
        } else {
            self.block(id);
        }
        self.set_reserved(&opened, true);
        has_launched
    }

    fn set_reserved(&mut self, workers: &[WorkerId], is_reserved: bool) {
        for id in workers {
            self.workers.update(id, |worker| worker.is_reserved = is_reserved);
        }
    }

    fn block(&mut self, id: &AppId) {
        let app = &self.apps[id];
        let view = self.view();
        let has_bounds = self.policy.sharing.max_devices.is_some() || !self.accounts.teams.is_empty();
        let want = has_bounds.then(|| view.want(app)).flatten();
        let is_restricted = want.as_ref().is_some_and(|want| !view.turns.of(app).allows(&view.amount_of(want)));
        let is_group_restricted = want.filter(|_| is_restricted).is_some_and(|mut want| {
            want.request.memory = Mib(0);
            view.turns.of(app).restriction(&view.amount_of(&want)).is_some()
        });
        if is_restricted {
            self.queue.note_restricted(&app.spec.user);
        }
        self.queue.block(app, |grown| {
            let Some(Gang { request, .. }) = app.gang().filter(|_| !is_group_restricted) else { return false };
            let has_room = |worker: &Availability| worker.is_in_service() && worker.free.fits_but_for_memory(request);
            match grown.filter(|grown| grown.len() <= self.workers.group_count(request.criteria.is_particular())) {
                Some(grown) => grown.iter().any(|worker| has_room(self.workers.availability(worker))),
                None => self.workers.groups(request).any(|equals| has_room(equals.availability())),
            }
        });
    }

    /// The bucket has been given an executor, or has lost its last.
    pub(super) fn note_move(&mut self, key: &BucketKey) {
        self.queue.note_move(self.now.awake, key);
        if self.reservations.note_move(self.now.awake, key) {
            self.note_quota_change(&key.user);
        }
    }

    fn note_quota_change(&mut self, user: &User) {
        let has_teams = !self.accounts.teams.is_empty();
        self.queue.wake_user(user);
        self.queue.wake_restricted(|_| has_teams);
        for job in self.apps.running_jobs().filter(|job| has_teams || job.spec.user == *user) {
            self.agenda.add(&job.id);
        }
    }

    /// To be called when every bucket is blocked. Returns whether that may have changed.
    fn review_reservations(&mut self) -> bool {
        let (users, workers) = match self.reservations.begin_review(self.now.awake, &mut self.queue) {
            Review::None => return false,
            Review::DropVoid => {
                let plan =
                    self.reservations.has_void(&self.queue).then(|| self.reservations.plan_without_void(&self.queue));
                let users = self.reservations.adopt_quotas(self.reservations.quotas_without_void(&self.queue));
                (users, plan.map_or_else(BTreeSet::new, |plan| self.reservations.adopt(plan)))
            }
            Review::Whole => {
                for key in Planner(self.view()).passed_up() {
                    self.queue.begin_cooldown(self.now.awake, &key);
                }
                let users = self.reservations.adopt_quotas(Planner(self.view()).plan_quotas());
                (users, self.reservations.adopt(Planner(self.view()).plan()))
            }
        };
        for user in &users {
            self.note_quota_change(user);
        }
        for id in &workers {
            let is_reserved = self.reservations.bucket_on(id).is_some();
            self.workers.update(id, |worker| worker.is_reserved = is_reserved);
            self.note_worker_change(id);
        }
        if !workers.is_empty() {
            self.claims.review_soon();
        }
        !(users.is_empty() && workers.is_empty())
    }
}
