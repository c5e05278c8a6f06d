//! Signing in, with a link or a token.

use std::sync::Arc;

use axum::Form;
use axum::extract::{ConnectInfo, Query, State as Shared};
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::refusal::refuse;
use super::{WebServer, pages};
use crate::auth::rules::{self, Rule};
use crate::auth::sessions::Session;
use crate::clock;
use crate::rejection::Rejection;
use crate::transport::acceptor::Peer;
use crate::transport::authoriser::Credential;

/// `wanted` if that is one of our pages, and otherwise the first page.
fn own_page(wanted: &str) -> &str {
    let is_ours = ["/?", "/apps", "/workers/", "/queue", "/teams"].iter().any(|start| wanted.starts_with(start));
    if is_ours && wanted.bytes().all(|byte| byte.is_ascii_graphic()) { wanted } else { "/" }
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
