//! The authorisation of every request over HTTP, and signing in.
//!
//! Browsers send a cookie to every port of its host, and users run servers on the master's host. So no cookie is set or
//! read. A browser keeps its session in `localStorage`, which belongs to one port, and our script sends it in a header.
//! A navigation cannot carry that header. It gets the loader, an empty page whose script fetches the same address.
//!
//! No other origin can make a request that carries the session. It can open any address in a window that it cannot
//! read, and the loader then fetches that address, so a GET must never change anything.

use std::net::IpAddr;
use std::sync::Arc;

use allot_proto::v1::{self, Role};
use axum::Form;
use axum::extract::{ConnectInfo, Query, Request, State as Shared};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;
use tonic::{Code, Status};

use super::{WebServer, pages};
use crate::auth::caller::Caller;
use crate::auth::rules::{self, Rule};
use crate::auth::sessions::Session;
use crate::clock;
use crate::rejection::Rejection;
use crate::transport::acceptor::Peer;
use crate::transport::authoriser::{Credential, bearer};

/// No script or style but our own files, so that a slip in escaping could still run nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// A name in the DNS, and a port.
const LONGEST_AUTHORITY: usize = 253 + ":65535".len();

/// As it was typed into the browser.
pub(super) fn authority(headers: &HeaderMap) -> Option<Authority> {
    headers.get(header::HOST).filter(|host| host.len() <= LONGEST_AUTHORITY)?.to_str().ok()?.parse().ok()
}

/// Not in `authorization`, which a proxy in front of the master may need for its own sign-in.
fn session(headers: &HeaderMap) -> Option<Credential<'_>> {
    Some(Credential::Session(Session::Browser, headers.get("allot-session")?.to_str().ok()?))
}

/// Browsers name this type only when they navigate. `text/html` would not do, since Java's client asks for it by
/// default, nor `sec-fetch-dest`, which is not sent to every host over plain HTTP.
fn is_navigation(headers: &HeaderMap) -> bool {
    headers.get(header::ACCEPT).and_then(|it| it.to_str().ok()).is_some_and(|it| it.contains("application/xhtml+xml"))
}

/// `wanted` if that is one of our pages, and otherwise the first page.
fn own_page(wanted: &str) -> &str {
    let is_ours = ["/?", "/apps", "/workers/"].iter().any(|start| wanted.starts_with(start));
    if is_ours && wanted.bytes().all(|byte| byte.is_ascii_graphic()) { wanted } else { "/" }
}

pub(super) fn status_of(rejection: Rejection) -> (StatusCode, String) {
    let status = Status::from(rejection);
    let code = match status.code() {
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound | Code::FailedPrecondition | Code::DataLoss => StatusCode::NOT_FOUND,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    (code, status.message().into())
}

/// A refusal for a program, and not for a person.
pub(super) fn in_plain_text(rejection: Rejection) -> Response {
    let (code, text) = status_of(rejection);
    (code, text + "\n").into_response()
}

/// Without tokens, a page from anywhere could have its own name lead to loopback and so read ours.
fn is_addressed_as_loopback(headers: &HeaderMap) -> bool {
    let is_loopback = |host: &str| host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback());
    let is_ours = |it: Authority| it.host().eq_ignore_ascii_case("localhost") || is_loopback(it.host());
    !headers.contains_key(header::HOST) || authority(headers).is_some_and(is_ours)
}

async fn admit(server: &WebServer, peer: &Peer, mut request: Request, next: Next) -> Response {
    let part = request.uri().path().split('/').nth(1).unwrap_or_default().to_owned();
    let (rule, headers) = (rules::for_web(&part, server.settings.borrow().as_ref()), request.headers());
    let is_for_programs = matches!(&*part, "metrics" | "json");
    if server.authoriser.keyring.is_none() && !is_addressed_as_loopback(headers) {
        let problem = "spark.allot.auth is off, so ask for this master as localhost or by its loopback address";
        return (StatusCode::FORBIDDEN, format!("{problem}\n")).into_response();
    } else if request.method() == Method::POST && headers.get("sec-fetch-site").is_some_and(|it| it != "same-origin") {
        return pages::notice(StatusCode::FORBIDDEN, "another site cannot sign you in; use this one's own form");
    } else if !peer.has_tls && !peer.is_local && (!matches!(rule, Rule::Open) || part == "sign-in") {
        let target = authority(headers).zip(request.uri().path_and_query()).filter(|_| !is_for_programs);
        let problem = "this needs a token, and so https on this same port; or see spark.allot.web.open\n";
        return match target {
            Some((host, path)) => Redirect::temporary(&format!("https://{host}{path}")).into_response(),
            None => (StatusCode::FORBIDDEN, problem).into_response(),
        };
    }
    let credential = bearer(headers).or(session(headers));
    let (caller, _counted) = match server.authoriser.admit("the web UI", rule, credential, peer) {
        Ok(admitted) => admitted,
        Err(Rejection::NoToken) if is_navigation(headers) => return pages::loader().into_response(),
        // A standby cannot check tokens, and these routes then say only that it is one.
        Err(Rejection::Standby(_)) if is_for_programs => return standing_by(server, request.uri().path(), headers),
        Err(rejection) if is_for_programs => return in_plain_text(rejection),
        Err(rejection) => return refuse(rejection, request.uri().path_and_query().map_or("/", |it| it.as_str())),
    };
    let is_known = caller.is_some();
    let viewer = || Caller::new(v1::Token { role: Role::Viewer.into(), ..Default::default() }, None);
    request.extensions_mut().insert(caller.unwrap_or_else(viewer));
    let mut response = next.run(request).await;
    response.extensions_mut().insert(IsKnown(is_known));
    response
}

fn standing_by(server: &WebServer, path: &str, headers: &HeaderMap) -> Response {
    match path.strip_prefix("/json").map(|field| field.trim_matches('/')) {
        Some(field) => super::spark_json::standby(server, headers, Some(field).filter(|field| !field.is_empty())),
        None => super::metrics::standby(),
    }
}

#[derive(Clone, Copy)]
struct IsKnown(bool);

pub(super) async fn guard(
    Shared(server): Shared<Arc<WebServer>>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = admit(&server, &peer, request, next).await;
    // An unauthenticated connection is cut after a while, which would sooner or later be in the middle of a scrape.
    let is_anonymous = !response.extensions().get().is_some_and(|IsKnown(is_known)| *is_known);
    let fixed = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
        // Another port is the same site, so without these its pages could keep a handle on ours or share their process.
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
        (HeaderName::from_static("origin-agent-cluster"), "?1"),
    ];
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some((header::WWW_AUTHENTICATE, "Bearer"));
    for (name, value) in fixed.into_iter().chain(challenge).chain(is_anonymous.then_some((header::CONNECTION, "close")))
    {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct SignInForm {
    #[serde(rename = "pass")]
    link: Option<String>,
    token: Option<String>,
    next: String,
}

fn sign_in(server: &WebServer, credential: Option<Credential>, next: &str, peer: &Peer) -> Response {
    let attempt = || {
        let (caller, _counted) = server.authoriser.admit("the web UI", Rule::For(rules::READERS), credential, peer)?;
        let Some((keyring, caller)) = server.authoriser.keyring.as_ref().zip(caller) else {
            return Ok(Redirect::to("/").into_response());
        };
        let session = Session::Browser.issue(keyring, &caller, clock::wall()).ok_or(Rejection::OnlyADriver)?;
        tracing::info!("{caller} signed in to the web UI");
        Ok(pages::new_session(&caller, &session, own_page(next)).into_response())
    };
    attempt().unwrap_or_else(|rejection| refuse(rejection, next))
}

pub(super) async fn follow_link(
    (Shared(server), ConnectInfo(peer)): (Shared<Arc<WebServer>>, ConnectInfo<Peer>),
    Query(form): Query<SignInForm>,
) -> Response {
    sign_in(&server, form.link.as_deref().map(|text| Credential::Session(Session::Link, text)), "/", &peer)
}

pub(super) async fn take_token(
    (Shared(server), ConnectInfo(peer)): (Shared<Arc<WebServer>>, ConnectInfo<Peer>),
    Form(form): Form<SignInForm>,
) -> Response {
    sign_in(&server, form.token.as_deref().map(Credential::Token), &form.next, &peer)
}

fn refuse(rejection: Rejection, wanted: &str) -> Response {
    let is_first_visit = matches!(rejection, Rejection::NoToken);
    match status_of(rejection) {
        (StatusCode::UNAUTHORIZED, problem) => pages::sign_in(Some(&*problem).filter(|_| !is_first_visit), wanted),
        (code, problem) => pages::notice(code, &problem),
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        refuse(self, "/")
    }
}
