//! A token as it is stored.

use allot_proto::store::v1::{self as stored, TokenDetails, TokenRecord};
use allot_proto::v1::{Role, Token};

use super::convert::{Damage, Stored};
use crate::state::tokens::IssuedToken;

impl Stored for IssuedToken {
    type Record = TokenRecord;

    fn to_record(&self) -> TokenRecord {
        let role = match self.token.role() {
            Role::Unspecified => stored::Role::Unspecified,
            Role::Viewer => stored::Role::Viewer,
            Role::User => stored::Role::User,
            Role::Admin => stored::Role::Admin,
            Role::Worker => stored::Role::Worker,
        };
        let Token { name, role: _, user, account, created_unix_ms, expires_unix_ms, created_by, team: _ } =
            self.token.clone();
        let token =
            TokenDetails { name, role: role.into(), user, account, created_unix_ms, expires_unix_ms, created_by };
        TokenRecord { token: Some(token), hash: self.hash.clone(), renewals: self.renewals }
    }

    fn from_record(TokenRecord { token, hash, renewals }: TokenRecord) -> Result<Self, Damage> {
        let TokenDetails { name, role, user, account, created_unix_ms, expires_unix_ms, created_by } =
            token.ok_or("`token` is missing")?;
        let role = match role.try_into()? {
            stored::Role::Unspecified => return Err("`role` is missing".into()),
            stored::Role::Viewer => Role::Viewer,
            stored::Role::User => Role::User,
            stored::Role::Admin => Role::Admin,
            stored::Role::Worker => Role::Worker,
        };
        let token = Token {
            name,
            role: role.into(),
            user,
            account,
            created_unix_ms,
            expires_unix_ms,
            created_by,
            team: String::new(),
        };
        Ok(Self { token, hash, renewals })
    }
}
