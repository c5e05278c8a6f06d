//! What can go wrong before Spark runs.

use allot_config::ConfigError;

/// Each message has the cause and the way out.
#[derive(Debug, thiserror::Error)]
pub enum SparkError {
    /// The request is wrong, or names a Spark that cannot be used.
    #[error("{0}")]
    Usage(String),
    /// Something failed on this machine.
    #[error("{0}")]
    Failed(String),
}

impl From<ConfigError> for SparkError {
    fn from(error: ConfigError) -> Self {
        Self::Usage(error.to_string())
    }
}
