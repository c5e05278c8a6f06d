//! Fair share: who has had less of the cluster. Teams are compared first, and then the users within a team.

use super::{Accounts, ResourceVector, TeamAccount};
use crate::Sharing;

/// The lower it is, the earlier a user's turn within a priority.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Standing {
    pub(crate) team: u128,
    pub(crate) user: u128,
}

/// A user or a team, as one side of a comparison.
pub(crate) struct Party<'a> {
    accounts: &'a Accounts,
    pub(crate) held: ResourceVector,
    pub(crate) past_use: u128,
    /// Its quota as a share of the cluster. Only use above that counts.
    pub(crate) quota: u128,
    pub(crate) weight: u32,
}

fn standing(held: u128, past_use: u128, quota: u128, weight: u32) -> u128 {
    (held.saturating_sub(quota) + past_use.saturating_sub(quota)) / u128::from(weight.max(1))
}

impl Party<'_> {
    pub(crate) fn standing(&self) -> u128 {
        standing(self.accounts.dominant(&self.held), self.past_use, self.quota, self.weight)
    }

    /// By how much its standing rises with this, once it is above its quota.
    pub(crate) fn step(&self, more: &ResourceVector) -> u128 {
        standing(self.accounts.dominant(more), 0, 0, self.weight)
    }
}

impl Accounts {
    fn quota_share(&self, team: &TeamAccount) -> u128 {
        self.dominant(&ResourceVector(team.quota.clone()))
    }

    pub(crate) fn standing(&self, sharing: &Sharing, user: &str) -> Standing {
        if sharing.is_fifo {
            return Standing::default();
        }
        let of_team =
            |it: &TeamAccount| standing(self.dominant(&it.held), it.past_use, self.quota_share(it), it.team.weight);
        let of_user =
            |it: &super::Account| standing(self.dominant(&it.held), it.past_use.share(), 0, sharing.weight(user));
        Standing { team: self.teams.of(user).map_or(0, of_team), user: self.users.get(user).map_or(0, of_user) }
    }

    /// Whether the user's team has yet to reach its quota, and so goes before all others.
    pub(crate) fn is_below_quota(&self, user: &str) -> bool {
        self.teams.of(user).is_some_and(TeamAccount::is_below_quota)
    }

    /// Who stands for the user against the rival: their team, unless the rival is in it too.
    pub(crate) fn party(&self, sharing: &Sharing, user: &str, rival: &str) -> Party<'_> {
        let (held, past_use, quota, weight) =
            match self.teams.of(user).filter(|_| !self.teams.are_teammates(user, rival)) {
                Some(team) => (team.held.clone(), team.past_use, self.quota_share(team), team.team.weight),
                None => (self.held(user), self.past_use(user).unwrap_or_default().share(), 0, sharing.weight(user)),
            };
        Party { accounts: self, held, past_use, quota, weight }
    }
}
