//! Carrying out what a review of the claims has decided, and keeping claims in the ledgers and the accounts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Cluster, Milestone, Preemption};
use crate::accounts::ResourceVector;
use crate::scheduler::{Decision, Grounds, Preemptor, Victim};
use crate::workload::Part;
use crate::{AppId, Blocked, Claim, Grant, Need, Presence, WorkerId};

/// An array that was expected to make way soon may turn out to be slow, and another victim may then be better.
const PENDING_REVIEW: Duration = Duration::from_secs(5);

/// The parts of other claims that are open for one claimant's turn.
#[derive(Default)]
struct Overlaps {
    ledgers: Vec<(WorkerId, Vec<Grant>)>,
    accounts: Vec<(AppId, ResourceVector)>,
}

impl Cluster {
    /// The application's claim, once its victims have been told to stop. Until then there is nothing to store.
    pub fn stored_claim(&self, id: &AppId) -> Option<&Claim> {
        self.claims.get(id).filter(|claim| claim.pending.is_none())
    }

    /// Puts back a stored claim. Claims come after applications.
    pub fn restore_claim(&mut self, id: &AppId, mut claim: Claim) {
        let is_there =
            |(worker, _): &(WorkerId, _)| self.workers.get(worker).is_some_and(|it| it.presence != Presence::Lost);
        claim.yielding.retain(|executor| self.apps.executor(executor).is_some());
        if self.apps.get(id.number()).is_some_and(|app| !app.state.has_ended()) && claim.grants.iter().all(is_there) {
            self.set_claim(id, Some(claim));
        } else {
            self.outcome.claims.insert(id.clone());
        }
    }

    fn set_aside(&mut self, id: &AppId, claim: &Claim) {
        self.accounts.charge(&self.apps[id].spec, &claim.amount());
        for (worker, grant) in &claim.grants {
            self.workers.update(worker, |worker| worker.ledger.claim(grant.clone()));
        }
    }

    fn open_up(&mut self, id: &AppId, claim: &Claim) {
        self.accounts.refund(&self.apps[id].spec, &claim.amount());
        for (worker, grant) in &claim.grants {
            self.workers.update(worker, |worker| worker.ledger.drop_claim(grant));
        }
    }

    /// Returns whether that changes what anyone can have.
    fn set_claim(&mut self, id: &AppId, claim: Option<Claim>) -> bool {
        let was_stored = self.stored_claim(id).is_some();
        let former = self.claims.replace(id, claim.clone());
        if was_stored || self.stored_claim(id).is_some() {
            self.outcome.claims.insert(id.clone());
        }
        if former.as_ref().map(|it| (&it.grants, &it.yielding)) == claim.as_ref().map(|it| (&it.grants, &it.yielding)) {
            return false;
        }
        if let Some(former) = &former {
            self.open_up(id, former);
            self.wake_restricted(&self.apps[id].spec.user.clone());
        }
        if let Some(claim) = &claim {
            self.set_aside(id, claim);
        }
        for changed in former.iter().chain(&claim) {
            for (worker, _) in &changed.grants {
                self.queue.note_room(worker);
            }
            for executor in &changed.yielding {
                self.agenda.add(&executor.app);
            }
        }
        self.moving_in_queue(id, |cluster| cluster.apps.get_mut(id).has_claim = claim.is_some());
        true
    }

    /// A driver's claim waits with it for a while, as after a failover.
    pub(super) fn drop_needless_claim(&mut self, id: &AppId) {
        let app = &self.apps[id];
        if app.has_claim && !matches!(app.need, Need::Executors | Need::Blocked(Blocked::DriverAway)) {
            self.set_claim(id, None);
        }
    }

    pub(super) fn drop_claims_on(&mut self, worker: &WorkerId) {
        for id in self.claims.on(worker).cloned().collect::<Vec<_>>() {
            self.set_claim(&id, None);
        }
    }

    /// Opens the room of the application's claim for as long as `take_turn` lasts, which returns whether it launched
    /// anything. What was free of the claim has then been used, or is of no use.
    pub(super) fn with_claim_open(&mut self, id: &AppId, take_turn: impl FnOnce(&mut Self) -> bool) -> bool {
        let Some(claim) = self.claims.get(id).cloned() else { return take_turn(self) };
        self.open_up(id, &claim);
        let overlaps = if claim.pending.is_none() { self.open_overlaps(id, &claim) } else { Overlaps::default() };
        let is_allowed = self.view().turns.of(&self.apps[id]).restriction(&claim.amount()).is_none();
        let is_usable = |((worker, _), is_free): (&(WorkerId, _), bool)| {
            is_free && self.workers.availability(worker).is_in_service()
        };
        let free = claim.free_grants(|worker| self.workers.known(worker).ledger.clone());
        let usable: Vec<_> = claim.grants.iter().zip(free).map(is_usable).collect();
        let has_launched = take_turn(self);
        self.close_overlaps(overlaps);
        self.set_aside(id, &claim);

        if has_launched {
            let goes_on = claim.pending.is_none() && self.apps[id].gang().is_none();
            let rest = claim.grants.iter().zip(usable).filter(|(_, is_usable)| goes_on && !is_usable);
            let grants: Vec<_> = rest.map(|(grant, _)| grant.clone()).collect();
            self.set_claim(id, (!grants.is_empty()).then_some(Claim { grants, ..claim }));
        } else if is_allowed && !usable.contains(&false) {
            self.claims.begin_cooldown(self.now.awake, id);
            self.claims.review_soon();
            self.set_claim(id, None);
        }
        has_launched
    }

    /// Until its victims have gone, another claim counts twice what it shares with them, such as cores. That must not hold up
    /// this claim, whose own victims may have gone already.
    fn open_overlaps(&mut self, id: &AppId, claim: &Claim) -> Overlaps {
        let mut overlaps = Overlaps::default();
        for (worker, grant) in &claim.grants {
            let mut ledger = self.workers.known(worker).ledger.clone();
            let was_free = ledger.has_room_for(grant);
            ledger.keep_only_devices_claimed();
            if !was_free && ledger.has_room_for(grant) {
                let claimed = self.workers.update(worker, |worker| worker.ledger.keep_only_devices_claimed());
                overlaps.ledgers.push((worker.clone(), claimed));
            }
        }
        let app = &self.apps[id];
        if self.view().turns.of(app).restriction(&claim.amount()).is_some() {
            for (other, theirs) in self.claims.iter().filter(|(other, _)| *other != id) {
                let spec = &self.apps[other].spec;
                if self.accounts.teams.are_teammates(&spec.user, &app.spec.user) {
                    self.accounts.refund(spec, &theirs.amount());
                    overlaps.accounts.push((other.clone(), theirs.amount()));
                }
            }
        }
        overlaps
    }

    fn close_overlaps(&mut self, overlaps: Overlaps) {
        for (worker, claimed) in overlaps.ledgers {
            self.workers.update(&worker, |worker| worker.ledger.restore_claims(claimed));
        }
        for (id, amount) in overlaps.accounts {
            self.accounts.charge(&self.apps[&id].spec, &amount);
        }
    }

    /// To be called when every bucket is blocked. Returns whether that may have changed.
    pub(super) fn review_claims(&mut self) -> bool {
        let now = self.now.awake;
        if !self.may_have_claims() || !self.claims.begin_review(now) {
            return false;
        }
        let review = Preemptor::review(self.view());
        self.claims.end_review(now, review.looks, review.backlog);
        if !review.void.is_empty() {
            self.claims.review_soon();
        }
        let renewed: BTreeSet<_> = review.decisions.iter().map(|decision| &decision.app).collect();
        let lapsed = self.claims.iter().filter(|(id, claim)| claim.pending.is_some() && !renewed.contains(id));
        let mut has_changed = false;
        for id in lapsed.map(|(id, _)| id.clone()).chain(review.void.iter().cloned()).collect::<Vec<_>>() {
            has_changed |= self.set_claim(&id, None);
        }
        for Decision { app, claim, stops } in review.decisions {
            if let Some(pending) = &claim.pending {
                self.claims.review_by(pending.end.min(now + PENDING_REVIEW));
            }
            has_changed |= self.set_claim(&app, Some(claim)) || !stops.is_empty();
            self.preempt(&app, stops);
        }
        has_changed
    }

    pub(super) fn may_have_claims(&self) -> bool {
        self.claims.iter().len() > 0
            || (self.queue.len() > 0 && (self.apps.preemptible().len() > 0 || !self.accounts.teams.is_empty()))
    }

    fn preempt(&mut self, claimant: &AppId, stops: Vec<(Victim, Grounds)>) {
        let mut preemptions = BTreeMap::new();
        for (Victim { app, part, .. }, grounds) in stops.into_iter().filter(|(victim, _)| !victim.is_vacant()) {
            self.notify(&app, |workload, step| workload.preempt(step, part));
            let new = Preemption {
                victim: app.clone(),
                claimant: claimant.clone(),
                grounds,
                executors: Vec::new(),
                tasks: Vec::new(),
            };
            let preemption = preemptions.entry(app).or_insert(new);
            match part {
                Part::Gang => {}
                Part::Executor(index) => preemption.executors.push(index),
                Part::Slot { task, .. } => preemption.tasks.extend(task),
            }
            self.outcome.applications.insert(claimant.clone());
        }
        self.outcome
            .milestones
            .extend(preemptions.into_values().map(|preemption| Milestone::Preempted(preemption.into())));
    }
}
