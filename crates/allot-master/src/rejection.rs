//! Why a call is not carried out. gRPC status codes are chosen here and nowhere else.

use std::fmt;

use allot_core::{NameError, Refusal, WorkerId};
use allot_proto::v1::Role;
use allot_proto::{Invalid, LEADER_METADATA};
use tonic::metadata::MetadataValue;
use tonic::{Code, Status};

/// Why this master serves nothing.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Standby {
    /// Another leads, at this address.
    Behind(String),
    /// None does as far as it knows, for this reason.
    Leaderless(String),
}

impl Standby {
    pub(crate) fn deposed() -> Self {
        Self::Leaderless("this one has just stepped down".into())
    }

    pub(crate) fn leader(&self) -> &str {
        if let Self::Behind(leader) = self { leader } else { "" }
    }
}

impl fmt::Display for Standby {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Behind(leader) => write!(f, "this master is a standby; the leader is {leader}"),
            Self::Leaderless(reason) => write!(f, "no master leads at the moment: {reason}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Rejection {
    #[error("{0}")]
    Standby(Standby),
    #[error("worker {0} is connected; empty it with `allot drain` and stop it first")]
    StillConnected(WorkerId),
    #[error("worker {0} has work and is not lost yet, so it may only be restarting; wait, or add --force")]
    NotLost(WorkerId),
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("there is no application {}; `allot apps` lists those that are remembered, and a name stands only for one of your own", allot_core::quoted(.0))]
    NoSuchApplication(String),
    #[error("there is no worker {}; `allot workers` lists them", allot_core::quoted(.0))]
    NoSuchWorker(String),
    #[error("worker {0} has no device {1}; `allot devices` lists them")]
    NoSuchDevice(WorkerId, String),
    #[error("{0} has no such executor; it may not have started")]
    NoSuchExecutor(String),
    #[error("{0} cannot be run again: {1}")]
    NotRerunnable(String, String),
    #[error("{0} cannot be {1}: {2}")]
    Unchangeable(String, &'static str, String),
    #[error("{0} was held by {1}; ask an administrator to release it")]
    HeldByAdministrator(String, String),
    #[error("the idempotency key was used for {0}, which is a different request; use a new key")]
    KeyReused(String),
    #[error(
        "another worker with the id {id} is connected; if this one's work directory is a copy of that one's, \
         start it with an empty --work-dir"
    )]
    Clone { id: WorkerId, is_certain: bool },
    #[error("a later registration from this worker has already arrived")]
    Overtaken,
    #[error(
        "this worker has heard of changes that the master's store lacks, so that is an old copy; start the master on \
         the current one, or pass the old one through allot-master --backup and --restore"
    )]
    StaleStore,
    #[error("the stream's first message did not arrive in time")]
    NoFirstMessage,
    #[error("worker {0} is not connected")]
    WorkerAway(WorkerId),
    #[error("{0}")]
    WorkerFailed(String),
    #[error("this watch fell too far behind; start it again")]
    FellBehind,
    #[error("the master could not store the change ({0}); its disk needs attention")]
    NotStored(String),
    #[error(
        "{0}, which leaves no room for this submission; wait for work to end, kill some that waits, or raise etcd's \
         --quota-backend-bytes"
    )]
    StoreFull(String),
    #[error("the master could not read its files ({0}); its disk needs attention")]
    Unreadable(String),
    #[error(
        "the master does not have the snapshot, which may have expired (spark.allot.snapshot.maxAge); submit the work anew"
    )]
    NoSuchSnapshot,
    #[error("{0}")]
    WrongHash(String),
    #[error(
        "your snapshots that are in use would take more than {0} (spark.allot.snapshot.maxSizePerUser); wait until a minute after some of that work has ended"
    )]
    SnapshotsFull(String),
    #[error("the master could not store the snapshot ({0}); its disk needs attention")]
    SnapshotNotStored(String),
    #[error("this call needs a token; send `authorization: Bearer TOKEN`")]
    NoToken,
    #[error("the master does not know this token, which may have been revoked; get a new one from an administrator")]
    UnknownToken,
    #[error("this sign-in has run out, or its token has been revoked; run `allot ui` for a new link")]
    SessionExpired,
    #[error("this master serves no web UI; set spark.allot.web.enabled there")]
    NoWeb,
    #[error("the token {0} has {1}; get a new one from an administrator")]
    TokenEnded(String, &'static str),
    #[error("the token {token} has the role {}, and {}", role.word(), needed(roles))]
    WrongRole { token: String, role: Role, roles: &'static [Role] },
    #[error("{0} is another user's; only they or an administrator can do that")]
    NotYours(String),
    #[error("the token of a driver can only ask for that driver's executors; use your own")]
    OnlyADriver,

    #[error(
        "the id {0} belongs to a worker with another key; if that is this one and its work directory has lost the \
         file `key`, run `allot forget {0}`"
    )]
    WrongWorkerKey(WorkerId),
    #[error("{user} has {limit} {what} open, which is the limit (spark.allot.master.{key}); close some")]
    OverLimit { user: String, limit: u32, what: &'static str, key: &'static str },
    #[error("there is a token {0} already; revoke it first, or choose another name with the same user")]
    TokenExists(String),
    #[error("there is no token {}; `allot token list` lists them", allot_core::quoted(.0))]
    NoSuchToken(String),
    #[error("there is no team {}; `allot team list` lists them, and `allot team set` makes one", allot_core::quoted(.0))]
    NoSuchTeam(String),
    #[error("this master has spark.allot.auth=off, and takes no tokens")]
    NoTokens,
    #[error("the master is stopping or reloading")]
    Interrupted,
}

fn needed(roles: &[Role]) -> String {
    let words: Vec<_> = roles.iter().map(|role| role.word()).collect();
    let choice = match &words[..] {
        [] => return "no role may do this".into(),
        [only] => only.to_string(),
        [others @ .., last] => format!("{} or {last}", others.join(", ")),
    };
    format!("this needs {choice}; use such a token")
}

impl Rejection {
    pub(crate) fn with_way_out(&self) -> String {
        let way_out = match self {
            Self::Refused(Refusal::NeverFits(why)) if why.details.is_empty() => {
                "; start allot-worker, or set spark.allot.waitForWorkers=true to wait for one"
            }
            Self::Refused(Refusal::NeverFits(_)) => {
                "\nask for less, or set spark.allot.waitForWorkers=true to wait for a worker that can hold it"
            }
            Self::Refused(Refusal::QueueFull(_)) => ", or raise the master's spark.allot.master.maxWaiting",
            Self::Refused(Refusal::UserQueueFull(_)) => " (spark.allot.master.maxWaitingPerUser)",
            _ => "",
        };
        // The message may travel in a header, and clients limit those to 8 KiB after percent-encoding.
        let message = self.to_string();
        let cut = (0..=message.len().min(2000)).rfind(|end| message.is_char_boundary(*end)).unwrap_or(0);
        format!("{}{way_out}", &message[..cut])
    }
}

impl From<Invalid> for Rejection {
    fn from(error: Invalid) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<NameError> for Rejection {
    fn from(error: NameError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<Rejection> for Status {
    fn from(rejection: Rejection) -> Self {
        let code = match &rejection {
            Rejection::Invalid(_)
            | Rejection::Clone { is_certain: true, .. }
            | Rejection::Refused(Refusal::Invalid(_)) => Code::InvalidArgument,
            Rejection::Refused(Refusal::NeverFits(_))
            | Rejection::NoSuchExecutor(_)
            | Rejection::StillConnected(_)
            | Rejection::NotRerunnable(..)
            | Rejection::Unchangeable(..)
            | Rejection::StaleStore
            | Rejection::NoTokens
            | Rejection::NoWeb
            | Rejection::NotLost(_) => Code::FailedPrecondition,
            Rejection::Refused(Refusal::QueueFull(_) | Refusal::UserQueueFull(_)) => Code::ResourceExhausted,
            Rejection::NoSuchApplication(_) | Rejection::NoSuchWorker(_) | Rejection::NoSuchDevice(..) => {
                Code::NotFound
            }
            Rejection::KeyReused(_) | Rejection::Clone { .. } => Code::AlreadyExists,
            Rejection::TokenExists(_) => Code::InvalidArgument,
            Rejection::NoSuchToken(_) | Rejection::NoSuchSnapshot | Rejection::NoSuchTeam(_) => Code::NotFound,
            Rejection::NoToken | Rejection::UnknownToken | Rejection::SessionExpired | Rejection::TokenEnded(..) => {
                Code::Unauthenticated
            }
            Rejection::WrongRole { .. }
            | Rejection::NotYours(_)
            | Rejection::OnlyADriver
            | Rejection::HeldByAdministrator(..)
            | Rejection::WrongWorkerKey(_) => Code::PermissionDenied,
            Rejection::OverLimit { .. }
            | Rejection::StoreFull(_)
            | Rejection::SnapshotsFull(_)
            | Rejection::SnapshotNotStored(_) => Code::ResourceExhausted,
            Rejection::WorkerFailed(_) | Rejection::Unreadable(_) => Code::DataLoss,
            Rejection::FellBehind | Rejection::Overtaken | Rejection::WrongHash(_) => Code::Aborted,
            Rejection::Standby(_)
            | Rejection::WorkerAway(_)
            | Rejection::NotStored(_)
            | Rejection::NoFirstMessage
            | Rejection::Interrupted => Code::Unavailable,
        };
        let mut status = Self::new(code, rejection.with_way_out());
        if let Rejection::Standby(standby) = rejection {
            status
                .metadata_mut()
                .insert(LEADER_METADATA, standby.leader().parse().unwrap_or(MetadataValue::from_static("")));
        }
        status
    }
}
