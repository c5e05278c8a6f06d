//! The calls about tokens. None is repeated once it may have been carried out.

use allot_proto::v1::{self, Token};

use super::{Client, ClientError};

impl Client {
    /// Who this client is to the master.
    pub async fn caller(&self) -> Result<Token, ClientError> {
        let response = self.query(|mut stub| async move { stub.get_caller(v1::GetCallerRequest {}).await }).await?;
        Ok(response.token.unwrap_or_default())
    }

    /// Makes a token.
    pub async fn create_token(&self, request: v1::CreateTokenRequest) -> Result<v1::CreateTokenResponse, ClientError> {
        self.caller().await?;
        Ok(self.in_time(self.stub().await?.create_token(request)).await?.into_inner())
    }

    /// All tokens.
    pub async fn tokens(&self) -> Result<Vec<Token>, ClientError> {
        let call = |mut stub: super::client::Stub, page_token| async move {
            stub.list_tokens(v1::ListTokensRequest { page_size: 0, page_token }).await
        };
        self.list(call, |page| (page.tokens, page.next_page_token)).await
    }

    /// Ends a token.
    pub async fn revoke_token(&self, name: &str) -> Result<v1::RevokeTokenResponse, ClientError> {
        self.caller().await?;
        let request = v1::RevokeTokenRequest { name: name.into() };
        Ok(self.in_time(self.stub().await?.revoke_token(request)).await?.into_inner())
    }
}
