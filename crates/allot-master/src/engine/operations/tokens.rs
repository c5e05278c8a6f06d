//! What administrators do with tokens.

use allot_proto::v1;

use crate::auth::caller::Caller;
use crate::auth::rules::ADMINS;
use crate::engine::{Engine, Handle};
use crate::rejection::Rejection;

impl Handle {
    pub(crate) async fn create_token(
        &self,
        caller: Caller,
        request: v1::CreateTokenRequest,
    ) -> Result<v1::CreateTokenResponse, Rejection> {
        caller.require(ADMINS, "CreateToken")?;
        let created_by = caller.token.name.clone();
        let create = move |engine: &mut Engine| match engine.settings.keyring {
            Some(_) => engine.state.tokens.create(engine.now.wall, request, &created_by),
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
