//! The accounts as people read them.

use std::collections::{BTreeMap, BTreeSet};

use super::quotas::Bounds;
use super::{Accounts, FULL_STANDING, ResourceKind, ResourceVector, Team, TeamName};
use crate::User;

/// Amounts are in devices, units, cores and MiB.
#[derive(Debug, Clone, PartialEq)]
pub struct TeamReport {
    /// Empty for the users who are in no team.
    pub name: TeamName,
    pub team: Team,
    /// Less than was set, if the quotas exceed the cluster.
    pub effective_quota: BTreeMap<ResourceKind, f64>,
    pub used: BTreeMap<ResourceKind, f64>,
    /// What it holds above its quota, of the things that some team has a quota of.
    pub borrowed: BTreeMap<ResourceKind, f64>,
    /// As a share of the cluster, from 0 to 1.
    pub past_use: f64,
}

/// What the fair share goes by. Both are shares of the cluster, from 0 to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct UserShare {
    pub held: f64,
    pub past_use: f64,
}

fn counts(amounts: &Bounds) -> BTreeMap<ResourceKind, f64> {
    amounts.iter().map(|(dimension, amount)| (dimension.kind(), dimension.count(*amount))).collect()
}

fn fraction(share: u128) -> f64 {
    share as f64 / FULL_STANDING as f64
}

impl Accounts {
    /// `claimed` is what users have been charged for and do not hold yet.
    pub(crate) fn team_reports(&self, claimed: &[(&User, ResourceVector)]) -> Vec<TeamReport> {
        let mut reports = Vec::new();
        for (position, account) in self.teams.iter().enumerate() {
            let mut used = account.held.clone();
            for (_, amount) in claimed.iter().filter(|(user, _)| self.teams.position(user) == position) {
                used.subtract(amount);
            }
            let above_quota = self
                .teams
                .counted(account, &used)
                .map(|(it, held)| (it.clone(), held.saturating_sub(account.quota_of(it))));
            reports.push(TeamReport {
                name: account.name.clone(),
                team: Team::clone(&account.team),
                effective_quota: counts(&account.quota),
                borrowed: counts(&above_quota.filter(|(_, amount)| *amount > 0).collect()),
                used: counts(&used.0),
                past_use: fraction(account.past_use),
            });
        }
        reports
    }

    pub(crate) fn open_capacity(&self) -> BTreeMap<ResourceKind, f64> {
        counts(self.teams.open_capacity())
    }

    pub(crate) fn share_of(&self, user: &str) -> UserShare {
        let past_use = fraction(self.past_use(user).unwrap_or_default().share());
        UserShare { held: fraction(self.dominant(&self.held(user))), past_use }
    }

    /// One for each thing that the quotas promise more of than the cluster has, and for each limit on what it lacks.
    pub(crate) fn quota_warnings(&self) -> Vec<String> {
        let (mut warnings, promised) = (Vec::new(), self.teams.promised(&self.capacity));
        let limited = self.teams.iter().flat_map(|account| account.limit.keys());
        for dimension in promised.keys().chain(limited).collect::<BTreeSet<_>>() {
            let (sum, there) = (promised.get(dimension).copied().unwrap_or(0), self.capacity.get(dimension));
            if there == 0 {
                warnings.push(format!("a team has a quota or a limit of {}, and no worker has any", dimension.kind()));
            } else if sum > there {
                let (sum, there) = (dimension.words(sum), dimension.words(there));
                warnings.push(format!(
                    "the teams' quotas add up to {sum}, and the cluster has {there}, so each is scaled down"
                ));
            }
        }
        warnings
    }
}
