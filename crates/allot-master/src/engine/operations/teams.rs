//! What administrators do with teams.

use allot_proto::{v1, words};

use crate::auth::caller::Caller;
use crate::auth::rules::ADMINS;
use crate::engine::{Engine, Handle};
use crate::rejection::Rejection;
use crate::views;

const MOST_REMARKS: usize = 20;

impl Engine {
    fn team(&self, name: &str) -> Result<v1::Team, Rejection> {
        let mut teams = views::teams::list(&self.state).teams.into_iter();
        teams.find(|team| team.name == name && !name.is_empty()).ok_or_else(|| Rejection::NoSuchTeam(name.into()))
    }

    /// The users whom the request adds and no token names, which is likely a slip, and those that it moves or does not find.
    fn remarks_on_members(&self, request: &v1::SetTeamRequest) -> Vec<String> {
        let users: std::collections::BTreeSet<_> =
            self.state.tokens.records.values().map(|it| &it.token.user).collect();
        let added = request.add_members.iter().filter_map(|user| match self.state.cluster.team_of(user) {
            Some(former) if **former != *request.name => Some(format!("{user} has left team {former}")),
            _ => (!users.contains(user)).then(|| format!("no token has the user {user} yet")),
        });
        let absent = request.remove_members.iter().filter(|user| self.state.team_of(user) != request.name);
        added
            .chain(absent.map(|user| format!("{} was not in the team", allot_core::quoted(user))))
            .take(MOST_REMARKS)
            .collect()
    }
}

impl Handle {
    pub(crate) async fn set_team(
        &self,
        caller: Caller,
        request: v1::SetTeamRequest,
    ) -> Result<v1::SetTeamResponse, Rejection> {
        caller.require(ADMINS, "SetTeam")?;
        let name = request.name.clone();
        let set = move |engine: &mut Engine| {
            let remarks = engine.remarks_on_members(&request);
            engine.state.set_team(engine.now, request).map(|()| remarks)
        };
        let show = move |engine: &Engine, mut warnings: Vec<String>| {
            let team = engine.team(&name)?;
            let (quota, limit) = (words::amounts(&team.quota), words::amounts(&team.limit));
            tracing::info!(
                "{caller} set the team {name}: quota {quota}; limit {limit}; weight {}; {} members",
                team.weight,
                team.members.len()
            );
            warnings.extend(engine.state.cluster.quota_warnings());
            Ok(v1::SetTeamResponse { team: Some(team), warnings })
        };
        self.call(set, show).await
    }

    pub(crate) async fn remove_team(&self, caller: Caller, name: String) -> Result<v1::RemoveTeamResponse, Rejection> {
        caller.require(ADMINS, "RemoveTeam")?;
        let remove = move |engine: &mut Engine| {
            let team = engine.team(&name)?;
            engine.state.remove_team(engine.now, &name);
            Ok(team)
        };
        let team = self.commit(remove).await?;
        tracing::info!("{caller} removed the team {}", team.name);
        Ok(v1::RemoveTeamResponse { team: Some(team) })
    }
}
