//! Checks the credential and the role of every call, and ends the call when its token ends.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use allot_proto::v1::Role;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body::Frame;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::Bytes;

use crate::auth::caller::Caller;
use crate::auth::keyring::Keyring;
use crate::auth::rules::{self, Rule};
use crate::auth::sessions::Session;
use crate::clock;
use crate::engine::Handle;
use crate::rejection::Rejection;
use crate::transport::acceptor::Peer;

/// How many of something each user has open.
#[derive(Debug, Clone, Default)]
struct UserCounts(Arc<Mutex<HashMap<String, u32>>>);

/// Counts for as long as it lives.
#[derive(Debug)]
pub(crate) struct Counted(UserCounts, String);

impl UserCounts {
    fn add(&self, user: &str, limit: u32) -> Option<Counted> {
        let mut counts = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *Some(counts.entry(user.into()).or_default()).filter(|count| **count < limit)? += 1;
        Some(Counted(self.clone(), user.into()))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let mut counts = self.0.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(rest @ 1..) = counts.remove(&self.1).map(|count| count - 1) {
            counts.insert(self.1.clone(), rest);
        }
    }
}

#[derive(Clone)]
pub(crate) struct Authoriser {
    engine: Handle,
    /// None lets everyone in.
    pub(crate) keyring: Option<Keyring>,
    connections: UserCounts,
    calls: UserCounts,
}

/// What a caller shows.
#[derive(Clone, Copy)]
pub(crate) enum Credential<'a> {
    Token(&'a str),
    Session(Session<'a>, &'a str),
}

/// The token in an `authorization` header.
pub(crate) fn bearer(headers: &http::HeaderMap) -> Option<Credential<'_>> {
    let (scheme, token) = headers.get(http::header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(Credential::Token(token))
}

impl Authoriser {
    pub(crate) fn new(engine: Handle, keyring: Option<Keyring>) -> Self {
        Self { engine, keyring, connections: UserCounts::default(), calls: UserCounts::default() }
    }

    /// Returns who is calling, unless the call is open to all, and what counts the call against them.
    pub(crate) fn admit(
        &self,
        name: &str,
        rule: Rule,
        credential: Option<Credential>,
        peer: &Peer,
    ) -> Result<(Option<Caller>, Option<Counted>), Rejection> {
        let Some(keyring) = &self.keyring else { return Ok((Some(Caller::anyone()), None)) };
        let roles: &[_] = match (rule, self.engine.check()) {
            (Rule::Open, _) | (Rule::OpenOnStandby, Err(_)) => return Ok((None, None)),
            // Only the leader's tokens are up to date.
            (_, Err(standby)) => return Err(standby),
            (Rule::OpenOnStandby, _) => &[Role::Viewer, Role::User, Role::Admin, Role::Worker],
            (Rule::For(roles), _) => roles,
        };
        let caller = match credential.ok_or(Rejection::NoToken)? {
            Credential::Token(text) => {
                text.parse().ok().and_then(|it| keyring.find(&it)).ok_or(Rejection::UnknownToken)
            }
            Credential::Session(session, text) => {
                session.holder(keyring, text, clock::wall()).ok_or(Rejection::SessionExpired)
            }
        }?;
        caller.require(roles, name.rsplit('/').next().unwrap_or_default())?;
        if caller.token.role() == Role::Worker {
            peer.know(&caller, || Ok(None))?;
            return Ok((Some(caller), None));
        }
        let count = |counts: &UserCounts, limit, what, key| {
            let user = &caller.token.user;
            counts.add(user, limit).map(Some).ok_or_else(|| Rejection::OverLimit {
                user: user.clone(),
                limit,
                what,
                key,
            })
        };
        peer.know(&caller, || {
            count(&self.connections, keyring.settings().max_connections, "connections", "maxConnectionsPerUser")
        })?;
        let counted = count(&self.calls, keyring.settings().max_calls, "calls and streams", "maxStreamsPerUser")?;
        Ok((Some(caller), counted))
    }
}

/// The messages of a call in one direction, for as long as its token lasts.
struct TokenBound {
    inner: Body,
    token_end: Option<BoxFuture<'static, Rejection>>,
    is_response: bool,
    _counted: Option<Counted>,
}

impl TokenBound {
    fn wrap(inner: Body, caller: &Caller, is_response: bool, counted: Option<Counted>) -> Body {
        Body::new(Self { inner, token_end: Some(caller.clone().token_end().boxed()), is_response, _counted: counted })
    }
}

impl http_body::Body for TokenBound {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Some(token_end) = &mut self.token_end else { return Poll::Ready(None) };
        let Poll::Ready(rejection) = token_end.poll_unpin(context) else {
            return Pin::new(&mut self.inner).poll_frame(context);
        };
        (self.token_end, self.inner) = (None, Body::empty());
        let (status, mut trailers) = (Status::from(rejection), http::HeaderMap::new());
        Poll::Ready(Some(match self.is_response {
            true => status.add_header(&mut trailers).map(|()| Frame::trailers(trailers)),
            false => Err(status),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }
}

impl<S> tower::Layer<S> for Authoriser {
    type Service = Authorised<S>;

    fn layer(&self, inner: S) -> Authorised<S> {
        Authorised(self.clone(), inner)
    }
}

#[derive(Clone)]
pub(crate) struct Authorised<S>(Authoriser, S);

impl<S> tower::Service<http::Request<Body>> for Authorised<S>
where
    S: tower::Service<
            http::Request<Body>,
            Response = http::Response<Body>,
            Future: Send + 'static,
            Error: Send + 'static,
        >,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.1.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let refuse = |rejection| Ok(Status::from(rejection).into_http());
        let (path, peer) = (request.uri().path(), request.extensions().get::<Peer>().ok_or(Rejection::Interrupted));
        let admitted = peer.and_then(|peer| self.0.admit(path, rules::for_grpc(path), bearer(request.headers()), peer));
        let (caller, counted) = match admitted {
            Err(rejection) => return std::future::ready(refuse(rejection)).boxed(),
            Ok((None, _)) => return self.1.call(request).boxed(),
            Ok((Some(caller), counted)) => (caller, counted),
        };
        request.extensions_mut().insert(caller.clone());
        // Whoever revokes their own token is still told that it has worked.
        if request.uri().path().ends_with("/RevokeToken") {
            return self.1.call(request.map(|body| TokenBound::wrap(body, &caller, false, counted))).boxed();
        }
        let response = self.1.call(request.map(|body| TokenBound::wrap(body, &caller, false, None)));
        async move { Ok(response.await?.map(|body| TokenBound::wrap(body, &caller, true, counted))) }.boxed()
    }
}
