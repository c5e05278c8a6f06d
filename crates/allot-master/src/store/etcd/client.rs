//! Calls to one member of etcd at a time. A call that fails sends the next to another member.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use allot_config::EtcdSettings;
use tokio::sync::{OnceCell, watch};
use tonic::client::Grpc;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::metadata::MetadataValue;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;

use super::maintenance::Usage;
use super::wire::{Call, Login};

/// Checking a password is slow on purpose.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum EtcdError {
    #[error(
        "etcd does not answer at {0}: {1}; check that it runs, and the address and scheme in spark.allot.etcd.endpoints"
    )]
    Away(String, String),
    #[error(
        "etcd at {0} refuses this master: {1}; check spark.allot.etcd.user, its password, and that its role may read and write below spark.allot.etcd.prefix"
    )]
    Denied(String, String),
    #[error(
        "etcd is full; run `etcdctl compact` with its latest revision, then `etcdctl defrag --cluster` and `etcdctl alarm disarm`. If that frees too little, raise its --quota-backend-bytes"
    )]
    Full,
    #[error("etcd has found its data damaged; see `etcdctl alarm list`, and replace that member")]
    Corrupt,
    #[error("etcd has already dropped that revision")]
    Compacted,
    #[error("etcd refuses a write of 1 MiB: {0}; leave its --max-request-bytes at the default or above")]
    TooLarge(String),
    #[error("the lease has run out")]
    NoLease,
    #[error(
        "cannot use TLS with etcd: {0}; check spark.allot.etcd.caFile, certFile (X.509 version 3) and keyFile (not encrypted)"
    )]
    Tls(String),
}

impl EtcdError {
    /// Whether another member may well answer.
    pub(super) fn is_of_one_member(&self) -> bool {
        matches!(self, Self::Away(..) | Self::Tls(_))
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}

/// The use of one member, until a call fails.
#[derive(Clone)]
struct Session {
    index: usize,
    channel: Channel,
    token: OnceCell<String>,
}

#[derive(Clone)]
pub(crate) struct Etcd {
    pub(crate) settings: Arc<EtcdSettings>,
    endpoints: Arc<[Endpoint]>,
    session: watch::Sender<Arc<Session>>,
    pub(super) usage: watch::Sender<Usage>,
}

impl Session {
    fn new(endpoints: &[Endpoint], index: usize) -> Arc<Self> {
        Arc::new(Self { index, channel: endpoints[index].connect_lazy(), token: OnceCell::new() })
    }

    async fn send<C: Call>(&self, call: C, timeout: Duration) -> Result<C::Response, Status> {
        let mut request = Request::new(call);
        // A member that is cut off from the others then says so at once.
        request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
        if let Some(token) = self.token.get().filter(|token| !token.is_empty()).and_then(|token| token.parse().ok()) {
            request.metadata_mut().insert("token", token);
        }
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(usize::MAX);
        let answer = async {
            grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
            Ok(grpc.unary(request, PathAndQuery::from_static(C::PATH), ProstCodec::default()).await?.into_inner())
        };
        tokio::time::timeout(timeout, answer).await.unwrap_or_else(|_| Err(Status::unavailable("timed out")))
    }
}

impl Etcd {
    /// Connects when it is first used.
    pub(crate) fn new(settings: &EtcdSettings) -> Result<Self, EtcdError> {
        let tls = settings.authority.as_ref().map(|authority| {
            let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority));
            settings.identity.iter().fold(tls, |tls, (cert, key)| tls.identity(Identity::from_pem(cert, key.reveal())))
        });
        let endpoint =
            |url: &String| tls.iter().cloned().try_fold(Endpoint::from_shared(url.clone())?, Endpoint::tls_config);
        let endpoints: Arc<[_]> = (settings.endpoints.iter().map(endpoint).collect::<Result<_, _>>())
            .map_err(|error| EtcdError::Tls(root_cause(&error)))?;
        Ok(Self {
            settings: Arc::new(settings.clone()),
            session: watch::Sender::new(Session::new(&endpoints, 0)),
            usage: watch::Sender::default(),
            endpoints,
        })
    }

    /// The URL of the member that calls go to.
    pub(super) fn current_member(&self) -> &str {
        &self.settings.endpoints[self.session.borrow().index]
    }

    /// A client for each member alone.
    pub(super) fn members(&self) -> impl Iterator<Item = Self> {
        let alone = |url: &String| EtcdSettings { endpoints: vec![url.clone()], ..EtcdSettings::clone(&self.settings) };
        self.settings.endpoints.iter().filter_map(move |url| Self::new(&alone(url)).ok())
    }

    fn interpret(&self, session: &Session, status: &Status) -> EtcdError {
        let (url, message) = (self.settings.endpoints[session.index].clone(), status.message());
        let cause = status.source().map_or_else(|| message.replace("etcdserver: ", ""), root_cause);
        // A token that has expired or is from before a change of roles only needs renewing.
        let is_login = ["authentication", "user name"].iter().any(|words| message.contains(words));
        // Authentication has been turned on since, and the next session logs in.
        let lacks_token = session.token.get().is_some_and(String::is_empty);
        match status.code() {
            _ if lacks_token && (is_login || status.code() == Code::PermissionDenied) => EtcdError::Away(url, cause),
            Code::PermissionDenied => EtcdError::Denied(url, cause),
            Code::InvalidArgument | Code::FailedPrecondition if is_login => EtcdError::Denied(url, cause),
            Code::ResourceExhausted if message.contains("space") => EtcdError::Full,
            _ if message.contains("too large") || message.contains("larger than max") => EtcdError::TooLarge(cause),
            Code::NotFound => EtcdError::NoLease,
            Code::DataLoss => EtcdError::Corrupt,
            Code::OutOfRange if message.contains("compacted") => EtcdError::Compacted,
            Code::Unimplemented => EtcdError::Away(url, "what listens there is not etcd".into()),
            _ if cause.to_lowercase().contains("certificate") => EtcdError::Tls(cause),
            _ => EtcdError::Away(url, cause),
        }
    }

    /// One try, which is given up as soon as another call has given up on the member.
    pub(crate) async fn call<C: Call>(&self, call: C, timeout: Duration) -> Result<C::Response, EtcdError> {
        let mut sessions = self.session.subscribe();
        let session = sessions.borrow_and_update().clone();
        let answer = async {
            if let Some((user, password)) = &self.settings.login {
                let login = Login { user: user.clone(), password: password.reveal().into() };
                let log_in = async || match session.send(login, LOGIN_TIMEOUT).await {
                    Err(status) if status.message().contains("authentication is not enabled") => Ok(String::new()),
                    answer => answer.map(|it| it.token),
                };
                session.token.get_or_try_init(log_in).await?;
            }
            session.send(call, timeout).await
        };
        let answer = tokio::select! {
            answer = answer => answer,
            _ = sessions.changed() => Err(Status::unavailable("it has stopped answering")),
        };
        let error = match answer {
            Ok(response) => return Ok(response),
            // These are about the request, and another member would say the same.
            Err(status)
                if matches!(status.code(), Code::NotFound | Code::OutOfRange)
                    || (status.code() == Code::PermissionDenied && C::needs_root()) =>
            {
                return Err(self.interpret(&session, &status));
            }
            Err(status) => self.interpret(&session, &status),
        };
        self.session.send_if_modified(|current| {
            let is_ours = Arc::ptr_eq(current, &session);
            if is_ours {
                *current = Session::new(&self.endpoints, (session.index + 1) % self.endpoints.len());
            }
            is_ours
        });
        Err(error)
    }

    /// Makes the calls that are under way fail, without a change of member.
    pub(super) fn abandon_calls(&self) {
        self.session.send_modify(|session| *session = Arc::new(Session::clone(session)));
    }

    /// Tries each member once, for as long as the fault is the member's.
    pub(crate) async fn call_any<C: Call>(&self, call: C, timeout: Duration) -> Result<C::Response, EtcdError> {
        for _ in 1..self.endpoints.len() {
            match self.call(call.clone(), timeout).await {
                Err(error) if error.is_of_one_member() => {}
                answer => return answer,
            }
        }
        self.call(call, timeout).await
    }
}
