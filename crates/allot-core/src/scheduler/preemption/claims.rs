//! The claims that waiting applications have, and when they are reviewed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::effort::Backlog;
use crate::accounts::ResourceVector;
use crate::{AppId, ExecutorId, Grant, Ledger, Uptime, WorkerId};

/// An application that has left the room of its claim unused gets no other for this long.
const COOLDOWN: Duration = Duration::from_secs(60);
/// A review's cost is counted in the buckets and victims that it looks at. Beyond the first so many, each `LOOKS_PER_MS`
/// keep reviews a millisecond apart.
const FEW_LOOKS: usize = 256;
const LOOKS_PER_MS: usize = 100;
const POSTPONEMENT: Duration = Duration::from_millis(100);

/// Room that is being cleared for one application.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Claim {
    /// One for each executor that it is to get.
    pub grants: Vec<(WorkerId, Grant)>,
    /// The executors of jobs that give up their slots for it, as their tasks end.
    pub yielding: BTreeSet<ExecutorId>,
    /// Whose room it is.
    pub victims: BTreeSet<AppId>,
    /// While it is pending: from when it has been, to when its victims are to be stopped.
    pub pending: Option<std::ops::Range<Uptime>>,
}

impl Claim {
    pub(crate) fn amount(&self) -> ResourceVector {
        self.grants.iter().map(|(_, grant)| grant).collect()
    }

    /// Whether each of its grants is free, beside those before it, in ledgers that lack the claim itself.
    pub(crate) fn free_grants(&self, ledger_of: impl Fn(&WorkerId) -> Ledger) -> impl Iterator<Item = bool> {
        let mut ledgers = BTreeMap::new();
        self.grants.iter().map(move |(worker, grant)| {
            let ledger = ledgers.entry(worker).or_insert_with(|| ledger_of(worker));
            let is_free = ledger.has_room_for(grant);
            if is_free {
                ledger.hold(grant);
            }
            is_free
        })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Claims {
    by_app: BTreeMap<AppId, Claim>,
    /// For whom each executor yields.
    yielding: BTreeMap<ExecutorId, BTreeSet<AppId>>,
    cooldowns: BTreeMap<AppId, Uptime>,
    review_at: Option<Uptime>,
    earliest_review: Uptime,
    pub(super) backlog: Backlog,
}

impl Claims {
    pub(crate) fn get(&self, id: &AppId) -> Option<&Claim> {
        self.by_app.get(id)
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (&AppId, &Claim)> {
        self.by_app.iter()
    }

    /// The applications that the executor gives up its slots for.
    pub(crate) fn waiting_for(&self, executor: &ExecutorId) -> impl Iterator<Item = &AppId> + use<'_> {
        self.yielding.get(executor).into_iter().flatten()
    }

    /// The applications that have claimed room on the worker.
    pub(crate) fn on<'a>(&'a self, worker: &'a WorkerId) -> impl Iterator<Item = &'a AppId> {
        self.iter().filter(move |(_, claim)| claim.grants.iter().any(|(id, _)| id == worker)).map(|(id, _)| id)
    }

    /// Returns the claim that it had.
    pub(crate) fn replace(&mut self, id: &AppId, claim: Option<Claim>) -> Option<Claim> {
        let former = self.by_app.remove(id);
        for executor in former.iter().flat_map(|claim| &claim.yielding) {
            if self.yielding.get_mut(executor).is_some_and(|apps| apps.remove(id) && apps.is_empty()) {
                self.yielding.remove(executor);
            }
        }
        for executor in claim.iter().flat_map(|claim| &claim.yielding) {
            self.yielding.entry(executor.clone()).or_default().insert(id.clone());
        }
        self.by_app.extend(claim.map(|claim| (id.clone(), claim)));
        former
    }

    pub(crate) fn begin_cooldown(&mut self, now: Uptime, id: &AppId) {
        self.cooldowns.insert(id.clone(), now + COOLDOWN);
    }

    pub(super) fn is_cooling_down(&self, id: &AppId) -> bool {
        self.cooldowns.contains_key(id)
    }

    pub(crate) fn review_at(&self) -> Option<Uptime> {
        self.review_at.map(|time| time.max(self.earliest_review))
    }

    pub(crate) fn review_by(&mut self, time: Uptime) {
        self.review_at = Some(self.review_at.map_or(time, |at| at.min(time)));
    }

    /// Something has happened that may change who has a claim to what.
    pub(crate) fn review_soon(&mut self) {
        self.review_by(Uptime::ZERO);
    }

    /// Returns whether one is due.
    pub(crate) fn begin_review(&mut self, now: Uptime) -> bool {
        let is_due = self.review_at().is_some_and(|time| time <= now);
        if is_due {
            self.cooldowns.retain(|_, until| now < *until);
            self.review_at = self.cooldowns.values().min().copied();
        }
        is_due
    }

    pub(crate) fn postpone_review(&mut self, now: Uptime) {
        self.earliest_review = self.earliest_review.max(now + POSTPONEMENT);
    }

    pub(crate) fn end_review(&mut self, now: Uptime, looks: usize, backlog: Backlog) {
        if !backlog.is_empty() {
            self.review_by(now + POSTPONEMENT);
        }
        self.backlog = backlog;
        self.earliest_review = now + Duration::from_millis((looks.saturating_sub(FEW_LOOKS) / LOOKS_PER_MS) as u64);
    }
}
