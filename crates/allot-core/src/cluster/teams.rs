//! The teams, and what the accounts say of them and of their users.

use std::collections::BTreeMap;

use super::Cluster;
use crate::{Moment, PastUse, ResourceKind, TeamName, TeamReport, Teams, User, UserShare};

impl Cluster {
    /// Replaces all teams. What their members hold counts for them at once.
    pub fn set_teams(&mut self, now: Moment, teams: &Teams) {
        self.begin_change(now);
        self.accounts.set_teams(teams);
        self.try_all_again();
    }

    /// None for a user who is in no team.
    pub fn team_of(&self, user: &str) -> Option<&TeamName> {
        self.accounts.teams.of(user).map(|account| &account.name).filter(|name| !name.is_empty())
    }

    /// Empty without teams. Otherwise the first is about the users who are in none.
    pub fn team_reports(&self) -> Vec<TeamReport> {
        let claimed: Vec<_> =
            self.claims.iter().map(|(id, claim)| (&self.apps[id].spec.user, claim.amount())).collect();
        self.accounts.team_reports(&claimed)
    }

    /// What is in no team's quota, of the things that some team has a quota of.
    pub fn open_capacity(&self) -> BTreeMap<ResourceKind, f64> {
        self.accounts.open_capacity()
    }

    pub fn quota_warnings(&self) -> Vec<String> {
        self.accounts.quota_warnings()
    }

    /// The users who have applications waiting, with how many.
    pub fn waiting_by_user(&self) -> impl Iterator<Item = (&User, usize)> {
        self.apps.waiting_by_user()
    }

    pub fn share_of(&self, user: &str) -> UserShare {
        self.accounts.share_of(user)
    }

    /// None once it has decayed to nothing.
    pub fn past_use(&self, user: &str) -> Option<PastUse> {
        self.accounts.past_use(user)
    }

    /// Puts back a stored past use. That comes after the applications.
    pub fn restore_past_use(&mut self, user: User, past_use: PastUse) {
        self.accounts.restore_past_use(user, past_use);
    }

    /// The user has given something back, which may let work start that a cap, a limit or a quota has blocked.
    pub(super) fn wake_restricted(&mut self, user: &User) {
        let teams = &self.accounts.teams;
        let has_open_capacity = teams.open_capacity().values().any(|open| *open > 0);
        self.queue.wake_restricted(|other| {
            other == user || (!teams.is_empty() && (has_open_capacity || teams.are_teammates(user, other)))
        });
    }
}
