//! The cluster as it will be once all that is leaving has left, and without the pending claims. A review tries its
//! decisions out on this.

use std::collections::{BTreeMap, BTreeSet};

use super::victims::{Victim, Victims};
use crate::accounts::{Accounts, Dimension, ResourceVector};
use crate::scheduler::View;
use crate::{AppSpec, Executor, ExecutorId, Grant, Ledger, Presence, Uptime, WorkerId};

/// Whether a job's executor is giving slots up for a claim that is no longer pending.
pub(super) fn is_yielding(view: View<'_>, id: &ExecutorId) -> bool {
    let claims = view.turns.claims;
    let has_preempted_tasks =
        view.apps[&id.app].job().is_some_and(|(_, it)| !it.assignments[&id.index].preempted.is_empty());
    has_preempted_tasks
        || claims.waiting_for(id).any(|app| claims.get(app).is_some_and(|claim| claim.pending.is_none()))
}

/// What a live executor keeps, if it is giving anything up.
fn kept_by(view: View<'_>, id: &ExecutorId, executor: &Executor) -> Option<Grant> {
    let app = &view.apps[&id.app];
    match &app.workload {
        _ if view.workers().presence(&executor.worker) == Presence::Lost => None,
        _ if executor.is_leaving() => Some(Grant::default()),
        crate::Workload::Job(run) if is_yielding(view, id) => {
            Some(view.ask(app, |own| run.view(own).grant_after_yielding(id.index)))
        }
        _ => None,
    }
}

#[derive(Clone)]
pub(super) struct Outlook<'a> {
    view: View<'a>,
    pub(super) accounts: Accounts,
    /// Of the workers on which preemption or a claim changes anything.
    ledgers: BTreeMap<WorkerId, Ledger>,
    /// Those workers, once more for each change.
    pub(super) changed: Vec<WorkerId>,
    /// For a worker with victims that are yet to be stopped, when they will be.
    pub(super) cleared_at: BTreeMap<WorkerId, Uptime>,
    /// The victims that have been chosen.
    pub(super) taken: BTreeSet<usize>,
    /// What the other victims hold in all, by their team's position and their size.
    by_size: BTreeMap<(usize, Dimension), BTreeMap<u128, u128>>,
    /// The part of each team's account that is claims, by the team's position.
    claimed: BTreeMap<usize, ResourceVector>,
}

impl<'a> Outlook<'a> {
    pub(super) fn new(view: View<'a>, victims: &Victims) -> Self {
        let (ledgers, changed, cleared_at, taken, by_size, claimed) = Default::default();
        let mut outlook =
            Self { view, accounts: view.turns.accounts.clone(), ledgers, changed, cleared_at, taken, by_size, claimed };
        for (id, claim) in view.turns.claims.iter() {
            outlook.claimed_mut(&view.apps[id].spec.user).add(&claim.amount());
        }
        for app in view.apps.preemptible() {
            for (id, executor) in app.live_executors() {
                if let Some(kept) = kept_by(view, &id, executor) {
                    outlook.accounts.charge(&app.spec, &(&kept).into());
                    outlook.accounts.refund(&app.spec, &(&executor.grant).into());
                    outlook.ledger_mut(&executor.worker);
                }
            }
        }
        for (id, claim) in view.turns.claims.iter().filter(|(_, claim)| claim.pending.is_some()) {
            outlook.drop_claim(&view.apps[id].spec, &claim.grants);
        }
        for victim in victims.all.iter().filter(|_| !view.turns.accounts.teams.is_empty()) {
            outlook.tally(victim, |sum, size| sum + size);
        }
        outlook
    }

    fn tally(&mut self, victim: &Victim, change: fn(u128, u128) -> u128) {
        let team = self.accounts.teams.position(&victim.user);
        for (dimension, size) in &victim.amount.0 {
            let sum = self.by_size.entry((team, dimension.clone())).or_default().entry(*size).or_default();
            *sum = change(*sum, *size);
        }
    }

    /// What those victims in the user's team hold of this that each hold less than `size`.
    pub(super) fn held_by_smaller(&self, user: &str, dimension: &Dimension, size: u128) -> u128 {
        let sizes = self.by_size.get(&(self.accounts.teams.position(user), dimension.clone()));
        sizes.into_iter().flat_map(|sizes| sizes.range(..size)).map(|(_, sum)| sum).sum()
    }

    pub(super) fn claimed_by_team(&self, user: &str, dimension: &Dimension) -> u128 {
        self.claimed.get(&self.accounts.teams.position(user)).map_or(0, |claimed| claimed.get(dimension))
    }

    fn claimed_mut(&mut self, user: &str) -> &mut ResourceVector {
        self.claimed.entry(self.accounts.teams.position(user)).or_default()
    }

    pub(super) fn ledger(&self, id: &WorkerId) -> Ledger {
        if let Some(ledger) = self.ledgers.get(id) {
            return ledger.clone();
        }
        let worker = self.view.workers().known(id);
        let mut ledger = worker.ledger.clone();
        for (id, executor) in self.view.apps.executors_on(worker) {
            if let Some(kept) = kept_by(self.view, id, executor) {
                ledger.release(&executor.grant);
                ledger.hold(&kept);
            }
        }
        ledger
    }

    fn ledger_mut(&mut self, id: &WorkerId) -> &mut Ledger {
        self.changed.push(id.clone());
        let ledger = self.ledger(id);
        self.ledgers.entry(id.clone()).or_insert(ledger)
    }

    pub(super) fn remove(&mut self, position: usize, victim: &Victim) {
        self.taken.insert(position);
        self.tally(victim, u128::saturating_sub);
        self.accounts.refund(&self.view.apps[&victim.app].spec, &victim.amount);
        for (worker, grant) in &victim.grants {
            self.ledger_mut(worker).release_if_held(grant);
        }
    }

    pub(super) fn claim(&mut self, spec: &AppSpec, worker: &WorkerId, grant: Grant) {
        self.accounts.charge(spec, &(&grant).into());
        self.claimed_mut(&spec.user).add(&(&grant).into());
        self.ledger_mut(worker).claim(grant);
    }

    pub(super) fn drop_claim(&mut self, spec: &AppSpec, grants: &[(WorkerId, Grant)]) {
        for (worker, grant) in grants {
            self.accounts.refund(spec, &grant.into());
            self.claimed_mut(&spec.user).subtract(&grant.into());
            self.ledger_mut(worker).drop_claim(grant);
        }
    }
}
