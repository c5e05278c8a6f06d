//! What can go wrong in a call.

use std::error::Error;
use std::path::Path;

use allot_config::{MasterAddress, SITE_FILE};
use tonic::{Code, Status};

use crate::bad_input::BadInput;

pub(crate) const BROKE: &str = "the connection to the master broke";

/// A call that did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// No master took the connection.
    #[error("cannot reach a master at {masters}: {cause}")]
    Unreachable {
        /// The addresses that were tried.
        masters: String,
        /// What the last of them said.
        cause: String,
    },
    /// The call was cut off, or the master cannot serve it at the moment. It may be repeated.
    #[error("{0}")]
    Interrupted(String),
    /// A master answered, but not one that leads. The call may be repeated.
    #[error("{0}")]
    NoLeader(String),
    /// The request is wrong, or names something that does not exist.
    #[error("{0}")]
    BadRequest(String),
    /// The request is well formed, but the cluster as it is cannot carry it out.
    #[error("{0}")]
    Refused(String),
    /// There is no token for this master, or it does not permit the call.
    #[error("{0}")]
    Denied(String),
    /// The master could not do it, and asking again at once will not help.
    #[error("{0}")]
    Failed(String),
}

impl ClientError {
    /// Whether the call may succeed if it is repeated.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Interrupted(_) | Self::NoLeader(_))
    }

    /// What a program that has `--master` adds to the message. It is empty where the message has its own advice.
    pub fn command_line_advice(&self) -> &'static str {
        match self {
            Self::Unreachable { masters, .. } if is_own_guess(masters) => {
                "; start one (`allot local` or `allot-master`), or name yours with --master"
            }
            Self::Unreachable { .. } => {
                "; check that the master there is running or ask its administrator, or name another with --master"
            }
            _ => "",
        }
    }
}

/// Whether nothing says that this machine belongs to a cluster.
fn is_own_guess(masters: &str) -> bool {
    masters == MasterAddress::usual().to_string() && !Path::new(SITE_FILE).exists()
}

/// The innermost cause, which is the one that says something: "Connection refused", not "transport error".
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}

impl From<BadInput> for ClientError {
    fn from(BadInput(problem): BadInput) -> Self {
        Self::BadRequest(problem)
    }
}

impl From<Status> for ClientError {
    fn from(status: Status) -> Self {
        if let Some(cause) = status.source() {
            return Self::Interrupted(format!("{BROKE}: {}", root_cause(cause)));
        }
        let message = status.message().to_owned();
        match status.code() {
            _ if status.metadata().contains_key(allot_proto::LEADER_METADATA) => Self::NoLeader(message),
            Code::Unavailable | Code::Aborted | Code::Cancelled | Code::Unknown | Code::Internal => {
                Self::Interrupted(message)
            }
            Code::InvalidArgument | Code::NotFound | Code::OutOfRange => Self::BadRequest(message),
            Code::Unauthenticated | Code::PermissionDenied => Self::Denied(message),
            Code::FailedPrecondition => Self::Refused(message),
            Code::Unimplemented => Self::Failed("that address is not an Allot master, or is an older one".into()),
            _ => Self::Failed(message),
        }
    }
}
