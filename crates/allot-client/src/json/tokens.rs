//! A token.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use allot_proto::v1;
use serde::Serialize;

use super::unless_empty;

pub fn has_expired(token: &v1::Token) -> bool {
    token.expires_unix_ms.is_some_and(|end| UNIX_EPOCH + Duration::from_millis(end) <= SystemTime::now())
}

#[derive(Serialize)]
pub struct Token {
    name: String,
    role: String,
    user: String,
    team: Option<String>,
    account: Option<String>,
    created_unix_ms: u64,
    created_by: Option<String>,
    expires_unix_ms: Option<u64>,
    expired: bool,
    /// The secret, of a token that has just been made.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

impl From<&v1::Token> for Token {
    fn from(token: &v1::Token) -> Self {
        Self {
            name: token.name.clone(),
            role: token.role().word(),
            user: token.user.clone(),
            team: unless_empty(&token.team),
            account: unless_empty(&token.account),
            created_unix_ms: token.created_unix_ms,
            created_by: unless_empty(&token.created_by),
            expires_unix_ms: token.expires_unix_ms,
            expired: has_expired(token),
            token: None,
        }
    }
}

impl From<&v1::CreateTokenResponse> for Token {
    fn from(v1::CreateTokenResponse { token, secret }: &v1::CreateTokenResponse) -> Self {
        Self { token: Some(secret.clone()), ..Self::from(&token.clone().unwrap_or_default()) }
    }
}
