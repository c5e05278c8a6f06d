//! The calls about teams.

use allot_proto::v1;

use super::client::{PATIENCE, Stub};
use crate::{Client, ClientError};

impl Client {
    /// All teams, with their quotas and what they use. The users who are in no team come last, if they use the cluster.
    pub async fn teams(&self) -> Result<v1::ListTeamsResponse, ClientError> {
        let mut list = self.query(|mut stub| async move { stub.list_teams(v1::ListTeamsRequest {}).await }).await?;
        list.teams.retain(|team| !team.name.is_empty() || !team.used.is_empty() || team.waiting > 0);
        list.teams.sort_by_key(|team| team.name.is_empty());
        Ok(list)
    }

    /// Makes a team, or changes it.
    pub async fn set_team(&self, request: v1::SetTeamRequest) -> Result<v1::SetTeamResponse, ClientError> {
        let request = &request;
        self.call(PATIENCE, |mut stub: Stub| self.promptly(async move { stub.set_team(request.clone()).await })).await
    }

    /// Removes a team. It is not tried again, since a second try would not find the team.
    pub async fn remove_team(&self, name: &str) -> Result<v1::RemoveTeamResponse, ClientError> {
        self.caller().await?;
        let request = v1::RemoveTeamRequest { name: name.into() };
        Ok(self.in_time(self.stub().await?.remove_team(request)).await?.into_inner())
    }
}
