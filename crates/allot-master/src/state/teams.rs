//! Changes to the teams.

use std::collections::BTreeSet;

use allot_core::{Amounts, Moment, TeamName, User, quoted};
use allot_proto::v1;

use super::State;
use super::tokens::checked;
use crate::rejection::Rejection;

/// These keep the list of all teams within one message.
const MAX_TEAMS: usize = 1000;
const MAX_MEMBERS: usize = 30_000;

fn amounts(what: &str, text: &str) -> Result<Amounts, Rejection> {
    text.parse().map_err(|problem| Rejection::Invalid(format!("the {what} is {}, but {problem}", quoted(text))))
}

impl State {
    /// Changes nothing if it fails.
    pub(crate) fn set_team(&mut self, now: Moment, request: v1::SetTeamRequest) -> Result<(), Rejection> {
        let name = TeamName::from(checked("a team", request.name)?);
        let mut team = self.teams.get(&name).cloned().unwrap_or_default();
        if let Some(text) = &request.quota {
            team.quota = amounts("quota", text)?;
        }
        if let Some(text) = &request.limit {
            team.limit = amounts("limit", text)?;
        }
        team.weight = request.weight.unwrap_or(team.weight);
        team.check().map_err(Rejection::Invalid)?;
        let leaving: BTreeSet<_> = request.remove_members.iter().collect();
        if let Some(user) = request.add_members.iter().find(|user| leaving.contains(user)) {
            return Err(Rejection::Invalid(format!("{} is both added and removed; name the user once", quoted(user))));
        }
        for user in request.add_members {
            team.members.insert(checked("a user", user)?.into());
        }
        for user in &request.remove_members {
            team.members.remove(user.as_str());
        }
        let others = || self.teams.iter().filter(|(other, _)| **other != name);
        let members_of_others =
            others().flat_map(|(_, other)| &other.members).filter(|user| !team.members.contains(*user));
        if others().count() >= MAX_TEAMS || members_of_others.count() + team.members.len() > MAX_MEMBERS {
            return Err(Rejection::Invalid(format!(
                "there may be {MAX_TEAMS} teams with {MAX_MEMBERS} members in all; remove some"
            )));
        }

        for (former, other) in self.teams.iter_mut().filter(|(_, other)| !other.members.is_disjoint(&team.members)) {
            other.members.retain(|user| !team.members.contains(user));
            self.uncommitted.teams.insert(former.clone());
        }
        self.teams.insert(name.clone(), team);
        self.uncommitted.teams.insert(name);
        self.cluster.set_teams(now, &self.teams);
        Ok(())
    }

    pub(crate) fn remove_team(&mut self, now: Moment, name: &str) {
        self.teams.remove(name);
        self.uncommitted.teams.insert(name.into());
        self.cluster.set_teams(now, &self.teams);
    }

    /// Empty if the user is in none.
    pub(crate) fn team_of(&self, user: &str) -> String {
        self.cluster.team_of(user).map(ToString::to_string).unwrap_or_default()
    }

    /// A second token must not move its user, with all their running work, out of their team unnoticed.
    pub(crate) fn check_may_join(&self, user: &User, team: &str) -> Result<(), Rejection> {
        match self.cluster.team_of(user) {
            _ if !self.teams.contains_key(team) => Err(Rejection::NoSuchTeam(team.into())),
            Some(other) if **other != *team => Err(Rejection::Invalid(format!(
                "{user} is in team {other}, and a user has one team; move them with `allot team set {team} --add {user}`, or give this token another user"
            ))),
            _ => Ok(()),
        }
    }
}
