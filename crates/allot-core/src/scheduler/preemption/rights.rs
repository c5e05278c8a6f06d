//! Who may preempt whom.
//!
//! Within a team, a higher priority does, and firm work within the quota takes the place of what the team has borrowed.
//! Between teams, only what is above the victim's quota can be taken. A victim that lies partly within its quota yields
//! only to work that is within its own, and so cannot be preempted back by the victim's team. That is why preemption never
//! goes round in a circle.

use super::outlook::Outlook;
use super::victims::Victim;
use crate::accounts::{Accounts, ResourceVector};
use crate::scheduler::{BucketKey, Priority};
use crate::workload::Want;
use crate::{Application, TeamName};

/// Why work was preempted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Grounds {
    /// The waiting work is within this team's quota.
    Quota(TeamName),
    Priority,
}

impl Grounds {
    /// As events and metrics name it.
    pub fn word(&self) -> &'static str {
        match self {
            Self::Quota(_) => "quota",
            Self::Priority => "priority",
        }
    }
}

/// Waiting work that room is sought for.
pub(super) struct Claimant<'a> {
    pub(super) app: &'a Application,
    pub(super) key: BucketKey,
    pub(super) want: Want,
    /// What it can preempt by.
    pub(super) priority: Priority,
    /// Whether it still counts on short tasks to end by themselves.
    pub(super) awaits_short_tasks: bool,
    /// Whether its team has quota left for the executors that are being sought.
    pub(super) is_within_quota: bool,
    /// Whether it is firm, and only its team's preemptible work keeps it from being within the quota.
    pub(super) replaces_borrowing: bool,
}

impl Claimant<'_> {
    /// Works out what its team's quota does for `amount` more.
    pub(super) fn weigh(&mut self, accounts: &Accounts, amount: &ResourceVector) {
        self.is_within_quota = accounts.teams.has_quota_for(&self.key.user, amount);
        self.replaces_borrowing = !self.is_within_quota
            && !self.key.is_preemptible
            && accounts.teams.has_quota_for_firm(&self.key.user, amount);
    }
}

impl Outlook<'_> {
    /// Whether the claimant may have the victim's room. `besides` is what the victim's team is to lose as well.
    pub(super) fn permits(&self, claimant: &Claimant<'_>, victim: &Victim, besides: &ResourceVector) -> bool {
        let (teams, key) = (&self.accounts.teams, &claimant.key);
        let outranks = claimant.priority.is_above(victim.priority, key.user == victim.user);
        let Some(theirs) = teams.of(&victim.user) else { return outranks };
        let excess = |dimension| {
            let running = theirs.held.get(dimension).saturating_sub(self.claimed_by_team(&victim.user, dimension));
            running.saturating_sub(besides.get(dimension) + theirs.quota_of(dimension))
        };
        let parts = || teams.counted(theirs, &victim.amount);
        let is_above_quota = parts().next().is_none() || parts().any(|(dimension, size)| size <= excess(dimension));
        // It is safe for as long as giving up smaller work would bring its team down to the quota.
        let is_partly_above =
            || parts().any(|(dimension, size)| excess(dimension) > self.held_by_smaller(&victim.user, dimension, size));
        if teams.are_teammates(&key.user, &victim.user) {
            let is_outranked = victim.priority.is_above(key.priority, key.user == victim.user);
            return outranks || (claimant.replaces_borrowing && !is_outranked && (is_above_quota || is_partly_above()));
        }
        (outranks && is_above_quota) || (claimant.is_within_quota && (is_above_quota || is_partly_above()))
    }

    /// Whether the claimant may have the room of all of them, one after another.
    pub(super) fn permits_all<'v>(&self, claimant: &Claimant<'_>, victims: impl Iterator<Item = &'v Victim>) -> bool {
        let mut losses = std::collections::BTreeMap::<_, ResourceVector>::new();
        victims.into_iter().all(|victim| {
            let loss = losses.entry(self.accounts.teams.position(&victim.user)).or_default();
            let is_permitted = self.permits(claimant, victim, loss);
            loss.add(&victim.amount);
            is_permitted
        })
    }
}
