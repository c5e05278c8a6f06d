//! What administrators do with tokens.

use allot_proto::v1;

use crate::auth::caller::Caller;
use crate::auth::rules::ADMINS;
use crate::engine::{Engine, Handle};
use crate::rejection::Rejection;

impl Engine {
    fn create_token(
        &mut self,
        request: v1::CreateTokenRequest,
        created_by: &str,
    ) -> Result<v1::CreateTokenResponse, Rejection> {
        let (user, team) =
            (if request.user.is_empty() { request.name.clone() } else { request.user.clone() }, request.team.clone());
        if !team.is_empty() {
            if request.role() == v1::Role::Worker {
                return Err(Rejection::Invalid(
                    "a worker's token submits no work, so it has no team; leave the team out".into(),
                ));
            }
            self.state.check_may_join(&user.as_str().into(), &team)?;
        }
        let mut response = self.state.tokens.create(self.now.wall, request, created_by)?;
        if !team.is_empty() {
            let joining = v1::SetTeamRequest { name: team, add_members: vec![user.clone()], ..Default::default() };
            if let Err(rejection) = self.state.set_team(self.now, joining) {
                self.state.tokens.revoke(self.now.wall, response.token.unwrap_or_default().name)?;
                return Err(rejection);
            }
        }
        response.token.get_or_insert_default().team = self.state.team_of(&user);
        Ok(response)
    }
}

impl Handle {
    pub(crate) async fn create_token(
        &self,
        caller: Caller,
        request: v1::CreateTokenRequest,
    ) -> Result<v1::CreateTokenResponse, Rejection> {
        caller.require(ADMINS, "CreateToken")?;
        let created_by = caller.token.name.clone();
        let create = move |engine: &mut Engine| match engine.settings.keyring {
            Some(_) => engine.create_token(request, &created_by),
            None => Err(Rejection::NoTokens),
        };
        let response = self.commit(create).await?;
        if let Some(token) = &response.token {
            tracing::info!("{caller} made the token {} for {} as {}", token.name, token.user, token.role().word());
        }
        Ok(response)
    }

    pub(crate) async fn revoke_token(
        &self,
        caller: Caller,
        name: String,
    ) -> Result<v1::RevokeTokenResponse, Rejection> {
        caller.require(ADMINS, "RevokeToken")?;
        let response = self.commit(move |engine| engine.state.tokens.revoke(engine.now.wall, name)).await?;
        if let Some(token) = &response.token {
            tracing::info!("{caller} revoked the token {}", token.name);
        }
        Ok(response)
    }
}
