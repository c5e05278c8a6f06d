//! The error for input that is refused before any master is asked.

/// A mistake in what the user gave: an option, a value, or a file that one names. The text includes the way out.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

impl From<allot_proto::Invalid> for BadInput {
    fn from(error: allot_proto::Invalid) -> Self {
        Self(error.to_string())
    }
}

impl From<allot_config::ConfigError> for BadInput {
    fn from(error: allot_config::ConfigError) -> Self {
        Self(error.to_string())
    }
}
