//! Which exception each error becomes.

use allot_client::{BadInput, ClientError, FollowError};
use allot_config::ConfigError;
use pyo3::{PyErr, import_exception};

import_exception!(allot._errors, AllotError);
import_exception!(allot._errors, BadRequest);
import_exception!(allot._errors, Denied);
import_exception!(allot._errors, Refused);
import_exception!(allot._errors, Unreachable);

pub(crate) struct Error(ClientError);

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn bad_request(problem: impl ToString) -> Self {
        Self(ClientError::BadRequest(problem.to_string()))
    }

    pub(crate) fn failed(problem: impl ToString) -> Self {
        Self(ClientError::Failed(problem.to_string()))
    }
}

impl From<ClientError> for Error {
    fn from(error: ClientError) -> Self {
        Self(error)
    }
}

impl From<BadInput> for Error {
    fn from(error: BadInput) -> Self {
        Self(error.into())
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::bad_request(error)
    }
}

impl From<FollowError> for Error {
    fn from(error: FollowError) -> Self {
        match error {
            FollowError::Client(error) => Self(error),
            FollowError::MissingOutput(problem) => Self::failed(problem),
        }
    }
}

impl From<Error> for PyErr {
    fn from(Error(error): Error) -> Self {
        let reason = error.to_string();
        match error {
            ClientError::Unreachable { .. } => Unreachable::new_err(format!(
                "{reason}; check that it is running, name another with ALLOT_MASTER or allot.connect(\"HOST:PORT\"), \
                 or start one with allot.local()"
            )),
            ClientError::Interrupted(_) | ClientError::NoLeader(_) => Unreachable::new_err(reason),
            ClientError::BadRequest(_) => BadRequest::new_err(reason),
            ClientError::Refused(_) => Refused::new_err(reason),
            ClientError::Denied(_) => Denied::new_err(reason),
            ClientError::Failed(_) => AllotError::new_err(reason),
        }
    }
}
