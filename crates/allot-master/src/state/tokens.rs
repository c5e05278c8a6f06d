//! The cluster's identity and its tokens, as the engine keeps them.

use std::collections::{BTreeMap, BTreeSet};

use allot_config::Token;
use allot_core::{Timestamp, quoted};
use allot_proto::v1::{self, Role};

use crate::rejection::Rejection;
use crate::state::identity::{Identity, hash};

pub(crate) const ADMIN: &str = "admin";
pub(crate) const WORKER: &str = "worker";
const MAX_NAME_BYTES: usize = 64;
const MAX_TOKENS: usize = 100_000;
/// A hundred years.
const LONGEST_LIFE_MS: u64 = 100 * 365 * 86_400_000;

pub(crate) struct IssuedToken {
    pub(crate) token: v1::Token,
    /// SHA-256 of its whole text.
    pub(crate) hash: Vec<u8>,
    /// For the master's own two: how often it has been renewed.
    pub(crate) renewals: u64,
}

#[derive(Default)]
pub(crate) struct Tokens {
    pub(crate) identity: Option<Identity>,
    pub(crate) records: BTreeMap<String, IssuedToken>,
    /// The names of those that have changed since the last commit.
    pub(crate) unstored: BTreeSet<String>,
}

pub(super) fn checked(what: &str, name: String) -> Result<String, Rejection> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._@-".contains(c);
    match (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(is_plain) && !name.starts_with(['-', '.']) {
        true => Ok(name),
        false => Err(Rejection::Invalid(format!(
            "{} cannot name {what}; write up to {MAX_NAME_BYTES} letters, digits and ._@-, and begin with a letter",
            quoted(&name)
        ))),
    }
}

impl Tokens {
    /// Gives a cluster that has no identity this one, and the master's own two tokens.
    pub(crate) fn initialise(&mut self, now: Timestamp, identity: Identity) {
        self.identity = Some(identity);
        for (name, role) in [(ADMIN, Role::Admin), (WORKER, Role::Worker)] {
            let token = v1::Token { name: name.into(), role: role.into(), user: name.into(), ..Default::default() };
            self.renew(now, token, 0);
        }
    }

    fn renew(&mut self, now: Timestamp, token: v1::Token, renewals: u64) {
        let (name, token) = (token.name.clone(), v1::Token { created_unix_ms: now.0, ..token });
        let hash = self.derived(&name, renewals).map(|secret| hash(&secret.reveal())).unwrap_or_default();
        self.records.insert(name.clone(), IssuedToken { token, hash, renewals });
        self.unstored.insert(name);
    }

    fn derived(&self, name: &str, renewals: u64) -> Option<Token> {
        Some(self.identity.as_ref()?.derived_token(&format!("{name} {renewals}")))
    }

    /// [`ADMIN`] or [`WORKER`].
    pub(crate) fn own(&self, name: &str) -> Option<Token> {
        self.derived(name, self.records.get(name)?.renewals)
    }

    pub(crate) fn create(
        &mut self,
        now: Timestamp,
        request: v1::CreateTokenRequest,
        created_by: &str,
    ) -> Result<v1::CreateTokenResponse, Rejection> {
        let invalid = |problem: String| Err(Rejection::Invalid(problem));
        let (role, or) =
            (request.role(), |name: String, usual: &str| if name.is_empty() { usual.into() } else { name });
        let name = checked("a token", request.name)?;
        let user = checked("a user", or(request.user, &name))?;
        let account = checked("an account", or(request.account, &user))?;
        let secret = self.identity.as_ref().ok_or(Rejection::NoTokens)?.random_token().reveal();
        if role == Role::Unspecified {
            return invalid("`role` is missing; give viewer, user, admin or worker".into());
        } else if self.records.contains_key(&name) {
            return Err(Rejection::TokenExists(name));
        } else if user == ADMIN && role != Role::Admin {
            return invalid(format!("the user {ADMIN} is that of {ADMIN}.token; name another"));
        } else if request.lifetime_ms.is_some_and(|it| !(1..=LONGEST_LIFE_MS).contains(&it)) {
            return invalid("a token lasts from a millisecond to a hundred years; leave that out for no end".into());
        } else if self.records.len() >= MAX_TOKENS {
            return invalid(format!("there are {MAX_TOKENS} tokens; revoke some, such as those that have expired"));
        }
        let (expires_unix_ms, created_by) = (request.lifetime_ms.map(|it| now.0 + it), created_by.into());
        let token = v1::Token {
            name: name.clone(),
            role: role.into(),
            user,
            account,
            created_unix_ms: now.0,
            expires_unix_ms,
            created_by,
            team: String::new(),
        };
        self.records.insert(name.clone(), IssuedToken { token: token.clone(), hash: hash(&secret), renewals: 0 });
        self.unstored.insert(name);
        Ok(v1::CreateTokenResponse { token: Some(token), secret })
    }

    /// The master's own two are renewed instead, so that nobody is ever locked out.
    pub(crate) fn revoke(&mut self, now: Timestamp, name: String) -> Result<v1::RevokeTokenResponse, Rejection> {
        let IssuedToken { token, renewals, .. } =
            self.records.remove(&name).ok_or(Rejection::NoSuchToken(name.clone()))?;
        let is_renewed = [ADMIN, WORKER].contains(&name.as_str());
        if is_renewed {
            self.renew(now, token.clone(), renewals + 1);
        }
        self.unstored.insert(name);
        Ok(v1::RevokeTokenResponse { token: Some(token), is_renewed })
    }
}
