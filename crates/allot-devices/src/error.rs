//! What can go wrong in discovery.

/// Resources that could not be found as configured. The message names the setting, the cause and the way out.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct DiscoveryError {
    /// The kind of failure.
    pub failure: Failure,
    message: String,
}

/// The kinds of [`DiscoveryError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    /// The script does not exist.
    ScriptMissing,
    /// The script cannot be started.
    ScriptNotExecutable,
    /// The script failed, or ran into a limit.
    ScriptFailed,
    /// The script's output is not a valid listing.
    BadOutput,
    /// The script described another resource.
    WrongName,
    /// The resources file does not exist.
    FileMissing,
    /// The resources file is not valid.
    BadFile,
    /// An amount is set and nothing lists any address.
    NoAddressSource,
    /// The amount is more than there is.
    TooFewAddresses,
    /// The account may start no more threads.
    NoThread,
}

impl DiscoveryError {
    pub(crate) fn new(failure: Failure, message: impl Into<String>) -> Self {
        Self { failure, message: message.into() }
    }

    /// Puts the setting that led to the error in front of it.
    pub(crate) fn at(self, place: &str) -> Self {
        Self::new(self.failure, format!("{place}: {}", self.message))
    }
}
