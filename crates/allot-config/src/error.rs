//! What can be wrong with settings.

use allot_core::ProfileError;

use crate::TextError;

/// Settings that cannot be used. The message names the place, the key, the value and the way out.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ConfigError {
    /// The kind of mistake.
    pub problem: Problem,
    message: String,
}

/// The kinds of [`ConfigError`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Problem {
    /// A file is missing, too large or not text.
    Unreadable,
    /// `\u` is not followed by a character's code.
    BadUnicodeEscape,
    /// An argument or a key does not have the right form.
    BadKey,
    /// The value of this key, as the reference page spells it, is not acceptable.
    BadValue(&'static str),
    /// The settings of executors and tasks do not go together.
    Profile(ProfileError),
}

impl ConfigError {
    pub(crate) fn new(problem: Problem, message: String) -> Self {
        Self { problem, message }
    }
}

impl From<ProfileError> for ConfigError {
    fn from(error: ProfileError) -> Self {
        Self::new(Problem::Profile(error.clone()), error.to_string())
    }
}

impl From<TextError> for ConfigError {
    fn from(error: TextError) -> Self {
        Self::new(Problem::Unreadable, error.to_string())
    }
}
