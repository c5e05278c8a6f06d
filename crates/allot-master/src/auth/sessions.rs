//! What a browser holds in place of a token: `NAME.EXPIRY.SIGNATURE`.
//!
//! Links end up in histories, and a browser's storage is a file. So neither has the token, and a session opens only the
//! web UI. The signature covers the token's hash, so a session ends with its token. The master stores nothing, and a
//! session outlasts a restart or a failover.

use std::time::Duration;

use allot_core::Timestamp;
use ring::hmac;

use crate::auth::caller::Caller;
use crate::auth::keyring::Keyring;
use crate::clock;
use crate::rejection::Rejection;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Session<'a> {
    Link,
    Browser,
    /// For this one path with its query, because a browser's download cannot carry a header.
    Download(&'a str),
}

impl Session<'_> {
    fn lifetime(self) -> Duration {
        Duration::from_secs(match self {
            Self::Link => 10 * 60,
            Self::Browser => 7 * 24 * 3600,
            Self::Download(_) => 60,
        })
    }

    /// The kind 1 must never be accepted: it marked sessions in cookies, which any port may have received.
    fn signed_bytes(self, hash: &[u8], expiry_ms: u64) -> Vec<u8> {
        let (kind, path) = match self {
            Self::Link => (0, ""),
            Self::Browser => (2, ""),
            Self::Download(path) => (3, path),
        };
        [&[kind], hash, &expiry_ms.to_be_bytes(), path.as_bytes()].concat()
    }

    /// None for a Spark driver.
    pub(crate) fn issue(self, keyring: &Keyring, caller: &Caller, now: Timestamp) -> Option<String> {
        let (_, hash, key) = keyring.named(&caller.token.name).filter(|_| caller.driver_priority.is_none())?;
        // The name may have been given to another token since the caller was let in.
        caller.check_validity().ok()?;
        let expiry_ms = now.0 + self.lifetime().as_millis() as u64;
        let signature = hmac::sign(&key, &self.signed_bytes(&hash, expiry_ms));
        Some(format!("{}.{expiry_ms}.{}", hex::encode(&caller.token.name), hex::encode(signature)))
    }

    pub(crate) fn holder(self, keyring: &Keyring, text: &str, now: Timestamp) -> Option<Caller> {
        let [name, expiry_ms, signature] = text.splitn(4, '.').collect::<Vec<_>>()[..] else { return None };
        let (caller, hash, key) = keyring.named(&String::from_utf8(hex::decode(name).ok()?).ok()?)?;
        let expiry_ms = expiry_ms.parse().ok().filter(|expiry_ms| now.0 < *expiry_ms)?;
        hmac::verify(&key, &self.signed_bytes(&hash, expiry_ms), &hex::decode(signature).ok()?).ok().map(|()| caller)
    }
}

/// The path that signs a browser in as this caller.
pub(crate) fn sign_in_path(keyring: Option<&Keyring>, caller: &Caller) -> Result<String, Rejection> {
    let Some(keyring) = keyring else { return Ok("/".into()) };
    Ok(format!("/sign-in?pass={}", Session::Link.issue(keyring, caller, clock::wall()).ok_or(Rejection::OnlyADriver)?))
}

#[cfg(test)]
mod tests {
    use allot_config::{Settings, Sources};

    use super::*;
    use crate::state::State;

    #[test]
    fn a_session_is_good_for_its_purpose_and_its_time_and_as_it_was_written() {
        let settings = Settings::load(&Sources::default()).unwrap().master(|_| "".into()).unwrap();
        let mut access = settings.access.clone().unwrap();
        access.folder = None;
        let keyring = Keyring::new(access, true).unwrap();
        let mut state = State::new(Default::default(), settings.policy);
        state.tokens.initialise(Timestamp(0), keyring.new_identity());
        keyring.load(&state);
        let link = Session::Link.issue(&keyring, &keyring.named("worker").unwrap().0, Timestamp(0)).unwrap();
        let name =
            |session: Session, text: &str, ms| session.holder(&keyring, text, Timestamp(ms)).map(|it| it.to_string());

        assert_eq!(name(Session::Link, &link, 599_999).as_deref(), Some("worker"));
        assert_eq!(name(Session::Link, &link, 600_000), None);
        assert_eq!(name(Session::Browser, &link, 0), None);
        assert_eq!(name(Session::Link, &link.replace(".600000.", ".700000."), 0), None);
        assert_eq!(name(Session::Link, &link.replace(&hex::encode("worker"), &hex::encode("admin")), 0), None);
    }
}
