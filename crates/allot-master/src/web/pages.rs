//! The pages, and the frame that they share.
//!
//! `html!` escapes all that is put into it, and users' text also goes through `plain`. What is inside `#live` is
//! replaced by the script every few seconds.

mod application;
mod applications;
mod chart;
mod cluster;
mod listing;
mod logs;
mod palette;
mod teams;
mod tiles;
mod worker;

use allot_core::{Grant, plain};
use allot_proto::v1;
use allot_proto::words::{self, joined};
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub(super) use self::application::application;
pub(super) use self::applications::applications;
pub(super) use self::cluster::cluster;
pub(super) use self::logs::logs;
pub(super) use self::palette::Colours;
pub(super) use self::teams::teams;
pub(super) use self::worker::worker;
use crate::auth::caller::Caller;
use crate::rejection::Rejection;

type Page = Result<Html<String>, Rejection>;

fn in_url(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, ESCAPED).to_string()
}

pub(super) fn worker_path(id: &str) -> String {
    format!("/workers/{}", in_url(id))
}

fn app_path(id: &str) -> String {
    format!("/apps/{}", in_url(id))
}

fn worker_link(id: &str) -> Markup {
    html! { a href=(worker_path(id)) { (plain(id)) } }
}

/// A state in words, which its class may add a colour to.
fn badge(word: &str) -> Markup {
    html! { span class={ "badge " (word) } { (word) } }
}

/// Parts of a whole, each with its class, from the left.
fn bar(parts: impl IntoIterator<Item = (impl AsRef<str>, f64)>) -> Markup {
    let placed =
        parts.into_iter().scan(0., |end, (class, part)| Some((class, std::mem::replace(end, *end + part), part)));
    html! {
        svg.bar viewBox="0 0 1 1" preserveAspectRatio="none" aria-hidden="true" {
            @for (class, start, part) in placed {
                rect class=(class.as_ref()) x=(format!("{start:.4}")) width=(format!("{part:.4}")) height="1" {}
            }
        }
    }
}

/// Pairs of a name and a value. Empty values are left out.
fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, String)>) -> Markup {
    html! {
        dl.facts {
            @for (name, value) in facts.into_iter().filter(|(_, value)| !value.is_empty()) {
                div { dt { (plain(name)) } dd { (plain(&value)) } }
            }
        }
    }
}

/// A row's cells. On a narrow screen each is shown under the name of its column.
fn table<const N: usize>(columns: [&str; N], rows: impl IntoIterator<Item = [Markup; N]>) -> Markup {
    html! {
        table {
            thead { tr { @for column in columns { th scope="col" { (column) } } } }
            tbody {
                @for row in rows {
                    tr { @for (column, cell) in columns.iter().zip(row) { td data-column=(column) { (cell) } } }
                }
            }
        }
    }
}

fn text(text: impl AsRef<str>) -> Markup {
    html! { (plain(text.as_ref())) }
}

fn holdings(grant: Option<&v1::Grant>) -> Markup {
    let grant = grant.cloned().and_then(|it| Grant::try_from(it).ok()).unwrap_or_default();
    // Those of a job's tasks are their executor's.
    let cores = (grant.cores > 0).then(|| format!("{} core{}", grant.cores, if grant.cores == 1 { "" } else { "s" }));
    text(joined((!grant.resources.is_empty()).then(|| words::holdings(&grant)).into_iter().chain(cores)))
}

fn frame(title: &str, caller: Option<&Caller>, content: Markup) -> Html<String> {
    let user = caller.map(|it| &it.token.user).filter(|user| !user.is_empty());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (plain(title)) " · Allot" }
                link rel="icon" href="/static/icon.svg";
                link rel="stylesheet" href="/static/style.css";
                link rel="modulepreload" href="/static/session.js";
                link rel="modulepreload" href="/static/loader.js";
                script type="module" src="/static/live.js" {}
            }
            body {
                header {
                    a.brand href="/" { img src="/static/icon.svg" alt="" width="20" height="20"; "Allot" }
                    nav { a href="/" { "Cluster" } a href="/apps" { "Applications" } a href="/teams" { "Teams" } }
                    button #pause type="button" hidden { "Pause" }
                    @if let Some(user) = user {
                        button #sign-out type="button" { "Sign out " (plain(user)) }
                    }
                }
                p #stale .warning role="status" hidden {}
                main { (content) }
            }
        }
    };
    Html(page.into_string())
}

pub(super) fn notice(code: StatusCode, problem: &str) -> Response {
    let title = code.canonical_reason().unwrap_or_default();
    let content = html! { h1 { (title) } p #problem { (plain(problem)) } };
    // A master that is starting or standing by may soon have a page to show.
    let content = if code.is_server_error() {
        html! { div #live { (content) } }
    } else {
        content
    };
    (code, frame(title, None, content)).into_response()
}

fn needs_script() -> Markup {
    html! { noscript { p.warning { "Signing in needs JavaScript. Allow it for this site." } } }
}

/// What a browser gets when it navigates. `loader.js` replaces it with the page that was asked for.
pub(super) fn loader() -> Html<String> {
    frame("Loading", None, html! { div #loader { (needs_script()) } })
}

/// Gives a session to `session.js`, which stores it and goes on to `next`. The question is shown only if the browser is
/// signed in with another token.
pub(super) fn new_session(caller: &Caller, session: &str, next: &str) -> Html<String> {
    let content = html! {
        (needs_script())
        div #new-session data-session=(session) data-next=(next) hidden {
            h1 { "Change your sign-in?" }
            p { "This browser is already signed in with another token." }
            p { button type="button" { "Sign in as " (plain(&caller.to_string())) } " " a href="/" { "Keep my sign-in" } }
        }
    };
    frame("Sign in", None, content)
}

/// `next` is the page to go on to.
pub(super) fn sign_in(problem: Option<&str>, next: &str) -> Response {
    let content = html! {
        h1 { "Sign in" }
        @if let Some(problem) = problem { p #problem .warning { (plain(problem)) } }
        p { "Run " code { "allot ui" } " and open the link that it prints, or paste a token." }
        form.search method="post" action="/sign-in" {
            input type="password" name="token" aria-label="Token" placeholder="allot-…" autocomplete="off" required;
            input type="hidden" name="next" value=(next);
            button { "Sign in" }
        }
    };
    (StatusCode::UNAUTHORIZED, frame("Sign in", None, content)).into_response()
}
