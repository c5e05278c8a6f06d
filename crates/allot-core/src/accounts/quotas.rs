//! What each team holds, set against its quota and its limit.
//!
//! Work that is not preemptible is *firm*. A team's firm work fits in its quota and the *open capacity*, which is in no
//! quota. So whatever else stands between a team and its quota can be preempted.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::teams::{Amounts, Team, TeamName, Teams};
use super::vector::{Dimension, ResourceVector};
use crate::User;

/// Unlike a [`ResourceVector`], it tells an amount of zero from none.
pub(crate) type Bounds = BTreeMap<Dimension, u128>;

#[derive(Debug, Clone, Default)]
pub(crate) struct TeamAccount {
    pub(crate) name: TeamName,
    pub(crate) team: Arc<Team>,
    /// As far as the cluster has that much.
    pub(crate) quota: Bounds,
    pub(crate) limit: Bounds,
    pub(crate) held: ResourceVector,
    pub(crate) firm: ResourceVector,
    /// The sum of its members' past use.
    pub(crate) past_use: u128,
}

impl TeamAccount {
    pub(crate) fn quota_of(&self, dimension: &Dimension) -> u128 {
        self.quota.get(dimension).copied().unwrap_or(0)
    }

    /// Whether it has a quota, and has reached it in nothing.
    pub(super) fn is_below_quota(&self) -> bool {
        let mut quotas = self.quota.iter().filter(|(_, quota)| **quota > 0).peekable();
        quotas.peek().is_some() && quotas.all(|(dimension, quota)| self.held.get(dimension) < *quota)
    }

    /// How much of the open capacity its firm work would take with `more`.
    fn open_use(&self, dimension: &Dimension, more: u128) -> u128 {
        self.firm.get(dimension).saturating_add(more).saturating_sub(self.quota_of(dimension))
    }
}

/// Why a user may not have more, even if there is room.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Restriction {
    UserCap(u32),
    TeamLimit(Dimension),
    /// The work is firm, and the team's quota and the open capacity are taken.
    Quota(Dimension),
}

/// Empty in a cluster without teams.
#[derive(Debug, Clone, Default)]
pub(crate) struct TeamAccounts {
    /// The first is that of the users who are in no team.
    accounts: Vec<TeamAccount>,
    /// Shared, because a review of the claims copies the accounts.
    positions: Arc<BTreeMap<User, usize>>,
    /// The open capacity of everything that some team has a quota of.
    open: Bounds,
}

/// In the units of a [`ResourceVector`]. Only the capacity can tell devices from a plain quantity.
pub(super) fn bounds(amounts: &Amounts, capacity: &ResourceVector) -> Bounds {
    let bound = |(kind, count): (_, &u64)| {
        let dimension = Dimension::of(kind, capacity);
        (dimension.clone(), u128::from(*count) * dimension.unit())
    };
    amounts.0.iter().map(bound).collect()
}

impl TeamAccounts {
    /// They hold nothing, and have yet to be fitted to the capacity.
    pub(super) fn new(teams: &Teams) -> Self {
        let mut all = Self::default();
        all.accounts.extend((!teams.is_empty()).then(TeamAccount::default));
        for (name, team) in teams {
            Arc::make_mut(&mut all.positions)
                .extend(team.members.iter().map(|user| (user.clone(), all.accounts.len())));
            all.accounts.push(TeamAccount { name: name.clone(), team: team.clone().into(), ..TeamAccount::default() });
        }
        all
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.accounts.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &TeamAccount> {
        self.accounts.iter()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut TeamAccount> {
        self.accounts.iter_mut()
    }

    /// Equal for the members of one team.
    pub(crate) fn position(&self, user: &str) -> usize {
        self.positions.get(user).copied().unwrap_or(0)
    }

    pub(crate) fn are_teammates(&self, user: &str, other: &str) -> bool {
        self.position(user) == self.position(other)
    }

    pub(crate) fn of(&self, user: &str) -> Option<&TeamAccount> {
        self.accounts.get(self.position(user))
    }

    pub(super) fn of_mut(&mut self, user: &str) -> Option<&mut TeamAccount> {
        let position = self.position(user);
        self.accounts.get_mut(position)
    }

    pub(crate) fn open_capacity(&self) -> &Bounds {
        &self.open
    }

    /// What the quotas add up to as they were set.
    pub(super) fn promised(&self, capacity: &ResourceVector) -> Bounds {
        let mut sums = Bounds::new();
        for (dimension, quota) in self.iter().flat_map(|account| bounds(&account.team.quota, capacity)) {
            *sums.entry(dimension).or_default() += quota;
        }
        sums
    }

    /// Scales quotas that add up to more than there is. They are rounded down to whole devices, because work that needs a
    /// whole one could use no team's fraction of it.
    pub(super) fn fit_to(&mut self, capacity: &ResourceVector) {
        let promised = self.promised(capacity);
        self.open = promised.keys().map(|dimension| (dimension.clone(), capacity.get(dimension))).collect();
        for account in &mut self.accounts {
            account.limit = bounds(&account.team.limit, capacity);
            account.quota = bounds(&account.team.quota, capacity);
            for (dimension, quota) in &mut account.quota {
                let [ours, sum, there] =
                    [*quota, promised[dimension], capacity.get(dimension)].map(|it| it / dimension.unit());
                if sum > there {
                    *quota = ours.saturating_mul(there) / sum * dimension.unit();
                }
                self.open.entry(dimension.clone()).and_modify(|open| *open -= *quota);
            }
        }
    }

    /// Whether the team's limit, and its quota as it is scaled, would let the user have this if nobody held anything.
    pub(crate) fn could_allow(&self, user: &str, wanted: &ResourceVector, is_preemptible: bool) -> bool {
        self.of(user).is_none_or(|ours| {
            let is_within_quota =
                |(dimension, open): (_, &u128)| wanted.get(dimension) <= open + ours.quota_of(dimension);
            ours.limit.iter().all(|(dimension, limit)| wanted.get(dimension) <= *limit)
                && (is_preemptible || self.open.iter().all(is_within_quota))
        })
    }

    pub(crate) fn restriction(&self, user: &str, more: &ResourceVector, is_preemptible: bool) -> Option<Restriction> {
        let ours = self.of(user)?;
        for (dimension, &more) in &more.0 {
            if ours.limit.get(dimension).is_some_and(|limit| ours.held.get(dimension).saturating_add(more) > *limit) {
                return Some(Restriction::TeamLimit(dimension.clone()));
            }
        }
        let is_short = |(dimension, more): &(&Dimension, &u128)| self.lacks_open_capacity(ours, dimension, **more, 0);
        more.0
            .iter()
            .filter(|_| !is_preemptible)
            .find(is_short)
            .map(|(dimension, _)| Restriction::Quota(dimension.clone()))
    }

    /// Whether the team's firm work may not grow by `more`, if `kept` of the open capacity is not to be had.
    fn lacks_open_capacity(&self, ours: &TeamAccount, dimension: &Dimension, more: u128, kept: u128) -> bool {
        let Some(open) = self.open.get(dimension) else { return false };
        let needed = ours.open_use(dimension, more) - ours.open_use(dimension, 0);
        let taken = || self.iter().map(|account| account.open_use(dimension, 0)).sum::<u128>();
        needed > 0 && taken().saturating_add(needed).saturating_add(kept) > *open
    }

    /// Whether the user's firm work would take open capacity that the firm work of another team's user waits for.
    pub(crate) fn takes_open_capacity(
        &self,
        (user, more): (&str, &ResourceVector),
        (other, kept): (&str, &ResourceVector),
    ) -> bool {
        let Some((ours, theirs)) = self.of(user).zip(self.of(other)) else { return false };
        more.0.iter().any(|(dimension, more)| {
            let kept = theirs.open_use(dimension, kept.get(dimension)) - theirs.open_use(dimension, 0);
            kept > 0 && self.lacks_open_capacity(ours, dimension, *more, kept)
        })
    }

    /// Whether the firm work of the user's team has some of the open capacity of this.
    pub(crate) fn uses_open_capacity(&self, user: &str, dimension: &Dimension) -> bool {
        self.of(user).is_some_and(|account| account.open_use(dimension, 0) > 0)
    }

    /// The parts of the amount that count against the team's quota. A device that others have a quota of always does.
    /// Cores and memory count only if the team's own quota names them, so that a quota of GPUs is enough to claim GPUs.
    pub(crate) fn counted<'a>(
        &'a self,
        account: &'a TeamAccount,
        amount: &'a ResourceVector,
    ) -> impl Iterator<Item = (&'a Dimension, u128)> {
        let counts = |dimension: &Dimension| match dimension {
            Dimension::Cores | Dimension::Memory => account.quota.contains_key(dimension),
            Dimension::Devices(_) | Dimension::Quantity(_) => self.open.contains_key(dimension),
        };
        amount.0.iter().filter(move |(dimension, _)| counts(dimension)).map(|(dimension, amount)| (dimension, *amount))
    }

    /// Whether the user's team would be within its quota with this as well.
    pub(crate) fn has_quota_for(&self, user: &str, more: &ResourceVector) -> bool {
        self.is_within_quota(user, more, |account| &account.held, |more| more)
    }

    /// Whether the firm work of the user's team would be within its quota with this as well.
    pub(crate) fn has_quota_for_firm(&self, user: &str, more: &ResourceVector) -> bool {
        self.is_within_quota(user, more, |account| &account.firm, |more| more)
    }

    /// Whether this, which the user holds, is guaranteed because their team is within its quota.
    pub(crate) fn guarantees(&self, user: &str, held: &ResourceVector) -> bool {
        self.is_within_quota(user, held, |account| &account.held, |_| 0)
    }

    fn is_within_quota(
        &self,
        user: &str,
        amount: &ResourceVector,
        used: fn(&TeamAccount) -> &ResourceVector,
        addition: fn(u128) -> u128,
    ) -> bool {
        let Some(account) = self.of(user) else { return false };
        let mut parts = self.counted(account, amount).peekable();
        parts.peek().is_some()
            && parts.all(|(dimension, part)| {
                used(account).get(dimension).saturating_add(addition(part)) <= account.quota_of(dimension)
            })
    }
}
