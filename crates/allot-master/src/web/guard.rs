//! The authorisation of every request over HTTP.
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
use axum::extract::{ConnectInfo, MatchedPath, Request, State as Shared};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};

use super::refusal::{in_plain_text, refuse};
use super::{WebServer, pages};
use crate::auth::caller::Caller;
use crate::auth::rules::{self, Rule, WebRule};
use crate::auth::sessions::Session;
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

/// Without tokens, a page from anywhere could have its own name lead to loopback and so read ours.
fn is_addressed_as_loopback(headers: &HeaderMap) -> bool {
    let is_loopback = |host: &str| host.trim_matches(['[', ']']).parse().is_ok_and(|it: IpAddr| it.is_loopback());
    let is_ours = |it: Authority| it.host().eq_ignore_ascii_case("localhost") || is_loopback(it.host());
    !headers.contains_key(header::HOST) || authority(headers).is_some_and(is_ours)
}

fn credential<'a>(request: &'a Request, route: &str) -> Option<Credential<'a>> {
    let pass = || {
        let (path, pass) = request.uri().path_and_query()?.as_str().rsplit_once("&pass=")?;
        let is_download = request.method() == Method::GET && route == "/apps/{id}/logs/download";
        is_download.then_some(Credential::Session(Session::Download(path), pass))
    };
    bearer(request.headers()).or_else(|| session(request.headers())).or_else(pass)
}

/// Another origin can post a form, but cannot add a header without the consent that this server never gives. So a
/// master that takes no tokens still asks for one of the headers that would hold them.
fn may_be_from_another_origin(request: &Request, route: &str) -> bool {
    let headers = request.headers();
    let lacks_header = route != "/sign-in" && bearer(headers).or_else(|| session(headers)).is_none();
    request.method() == Method::POST
        && (lacks_header || headers.get("sec-fetch-site").is_some_and(|it| it != "same-origin"))
}

/// Refuses what must not even be tried, whoever asks.
fn check_channel(server: &WebServer, peer: &Peer, request: &Request, (route, rule): (&str, Rule)) -> Option<Response> {
    let (headers, forbid) =
        (request.headers(), |problem| (StatusCode::FORBIDDEN, format!("{problem}\n")).into_response());
    if server.authoriser.keyring.is_none() && !is_addressed_as_loopback(headers) {
        Some(forbid("spark.allot.auth is off, so ask for this master as localhost or by its loopback address"))
    } else if may_be_from_another_origin(request, route) {
        Some(forbid("only the web UI's own pages can send this; a program sends `Authorization: Bearer TOKEN`"))
    } else if !peer.has_tls && !peer.is_local && (!matches!(rule, Rule::Open) || route == "/sign-in") {
        Some(match authority(headers).zip(request.uri().path_and_query()).filter(|_| !is_for_programs(route)) {
            Some((host, path)) => Redirect::temporary(&format!("https://{host}{path}")).into_response(),
            None => forbid("this needs a token, and so https on this same port; or see spark.allot.web.open"),
        })
    } else {
        None
    }
}

fn is_for_programs(route: &str) -> bool {
    route == "/metrics" || route.starts_with("/json")
}

async fn admit(server: &WebServer, peer: &Peer, mut request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str).to_owned();
    let listed = rules::for_web(request.method(), &route, server.settings.borrow().as_ref());
    // Only someone who is signed in hears that there is no such route.
    let rule = listed.map_or(Rule::For(rules::READERS), |listed| listed.rule);
    if let Some(refusal) = check_channel(server, peer, &request, (&route, rule)) {
        return refusal;
    }
    let name = if route.contains("/logs") {
        "reading output"
    } else if request.method() == Method::POST {
        "this action"
    } else {
        "the web UI"
    };
    let (caller, _counted) = match server.authoriser.admit(name, rule, credential(&request, &route), peer) {
        Ok(admitted) => admitted,
        Err(Rejection::NoToken) if is_navigation(request.headers()) => return pages::loader().into_response(),
        // A standby cannot check tokens, and these routes then say only that it is one.
        Err(Rejection::Standby(_)) if is_for_programs(&route) => {
            return standing_by(server, request.uri().path(), request.headers());
        }
        Err(rejection) if is_for_programs(&route) || request.method() == Method::POST => {
            return in_plain_text(rejection);
        }
        Err(rejection) => return refuse(rejection, request.uri().path_and_query().map_or("/", |it| it.as_str())),
    };
    let is_known = caller.is_some();
    let viewer = || Caller::new(v1::Token { role: Role::Viewer.into(), ..Default::default() }, None);
    request.extensions_mut().insert(caller.unwrap_or_else(viewer));
    let mut response = match listed {
        None if route.is_empty() => pages::notice(StatusCode::NOT_FOUND, "there is no such page"),
        None => pages::notice(StatusCode::METHOD_NOT_ALLOWED, "this address does not take that method"),
        Some(WebRule { is_action: true, .. }) if !server.has_actions() => {
            let problem = "the web UI's actions are turned off (spark.ui.killEnabled); use the command line\n";
            (StatusCode::FORBIDDEN, problem).into_response()
        }
        Some(_) => next.run(request).await,
    };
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
        // Another port is the same site, so without these its pages could keep a handle on ours or share their process.
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
        (HeaderName::from_static("origin-agent-cluster"), "?1"),
    ];
    response.headers_mut().entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some((header::WWW_AUTHENTICATE, "Bearer"));
    for (name, value) in fixed.into_iter().chain(challenge).chain(is_anonymous.then_some((header::CONNECTION, "close")))
    {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
