//! The one string that lets someone in: `allot-PIN-SECRET`, both in hex.
//!
//! The pin is the start of the SHA-256 of the master's certificate, so the holder can tell the real master.

use std::fmt;
use std::str::FromStr;

use ring::digest::{SHA256, digest};

const PREFIX: &str = "allot";
const PIN_BYTES: usize = 16;

/// A credential. Its `Debug` form hides the secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    pin: [u8; PIN_BYTES],
    secret: [u8; Self::SECRET_BYTES],
}

/// A text that is no token. It is not repeated, since it may be most of one.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("that is not a whole token, which is one word of 87 characters that begins with `allot-`; copy it again")]
pub struct TokenError;

fn pin_of(certificate: &[u8]) -> [u8; PIN_BYTES] {
    std::array::from_fn({
        let hash = digest(&SHA256, certificate);
        move |at| hash.as_ref()[at]
    })
}

impl Token {
    /// The length of its secret.
    pub const SECRET_BYTES: usize = 24;
    /// The name to ask a master for in TLS, to be shown the certificate that tokens pin.
    pub const SERVER_NAME: &str = "allot-master";

    /// A token for the master that has this certificate, in DER.
    pub fn new(certificate: &[u8], secret: [u8; Self::SECRET_BYTES]) -> Self {
        Self { pin: pin_of(certificate), secret }
    }

    /// Whether this certificate, in DER, is its master's.
    pub fn pins(&self, certificate: &[u8]) -> bool {
        self.pin == pin_of(certificate)
    }

    /// The same for all tokens of a cluster, and no secret.
    pub fn pin(&self) -> String {
        hex::encode(self.pin)
    }

    /// The text itself.
    pub fn reveal(&self) -> String {
        format!("{PREFIX}-{}-{}", self.pin(), hex::encode(self.secret))
    }
}

impl FromStr for Token {
    type Err = TokenError;

    /// Space around it is dropped.
    fn from_str(text: &str) -> Result<Self, TokenError> {
        let mut token = Self { pin: [0; PIN_BYTES], secret: [0; Self::SECRET_BYTES] };
        let [PREFIX, pin, secret] = text.trim().splitn(4, '-').collect::<Vec<_>>()[..] else { return Err(TokenError) };
        let read = hex::decode_to_slice(pin, &mut token.pin).and(hex::decode_to_slice(secret, &mut token.secret));
        read.map(|()| token).map_err(|_| TokenError)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}-{}-(hidden)", self.pin())
    }
}
