//! The pages, and the frame that they share.
//!
//! `html!` escapes all that is put into it, and users' text also goes through `plain`. What is inside `#live` is
//! brought up to date by the script every few seconds. It tells items of a list apart by `id` or `data-key`.

mod actions;
mod application;
mod applications;
mod chart;
mod cluster;
mod idle_cards;
mod listing;
mod logs;
mod palette;
mod queue;
mod task_states;
mod tasks;
mod teams;
mod tiles;
mod totals;
mod widgets;
mod worker;

use allot_core::plain;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

pub(super) use self::application::{KeptSeries, application};
pub(super) use self::applications::applications;
pub(super) use self::cluster::cluster;
pub(super) use self::logs::logs;
pub(super) use self::palette::Colours;
pub(super) use self::queue::{QueueCache, queue};
pub(super) use self::tasks::tasks;
pub(super) use self::teams::teams;
pub(super) use self::widgets::worker_path;
pub(super) use self::worker::worker;
use super::assets;
use crate::auth::caller::Caller;
use crate::rejection::Rejection;

type Page = Result<Html<String>, Rejection>;

/// A part of the site, with its entry in the header.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Cluster,
    Queue,
    Applications,
    Teams,
}

const SECTIONS: [(Section, &str, &str); 4] = [
    (Section::Cluster, "/", "Cluster"),
    (Section::Queue, "/queue", "Queue"),
    (Section::Applications, "/apps", "Applications"),
    (Section::Teams, "/teams", "Teams"),
];

/// A page that is not shown to a known caller is in no section. The script offers to sign out from that too.
fn frame(title: &str, place: Option<(Section, &Caller)>, content: Markup) -> Html<String> {
    let user = place.map(|(_, caller)| &caller.token.user).filter(|user| !user.is_empty());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (plain(title)) " · Allot" }
                link rel="icon" href=(assets::path("icon.svg"));
                link rel="stylesheet" href=(assets::path("style.css"));
                link rel="stylesheet" href=(assets::path("logs.css"));
                @for script in assets::scripts() { link rel="modulepreload" href=(script); }
                script type="module" src=(assets::path("main.js")) {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header {
                    a.brand href="/" { img src=(assets::path("icon.svg")) alt="" width="20" height="20"; "Allot" }
                    nav aria-label="Sections" {
                        @for (section, path, name) in SECTIONS {
                            a href=(path) aria-current=[place.filter(|(current, _)| *current == section).map(|_| "true")] { (name) }
                        }
                    }
                    div.controls {
                        button #pause type="button" hidden { "Pause" }
                        button #sign-out type="button" hidden[user.is_none()] { "Sign out " (plain(user.map_or("", String::as_str))) }
                    }
                }
                div.notices {
                    p #stale hidden { span #cause role="status" {} " " span #age {} }
                    p #outcome role="status" hidden {}
                }
                main #main tabindex="-1" { (content) }
            }
        }
    };
    Html(page.into_string())
}

pub(super) fn notice(code: StatusCode, problem: &str) -> Response {
    let title = code.canonical_reason().unwrap_or_default();
    let content = html! {
        h1 { (title) }
        p #problem { (plain(problem)) }
        p.buttons {
            @if code == StatusCode::BAD_REQUEST { button #back type="button" { "Go back" } }
            @else { a.button #retry href="" { "Try again" } }
            a.button href="/" { "Go to the first page" }
        }
    };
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
