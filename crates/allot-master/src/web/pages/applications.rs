//! Lists of applications, each with what it is doing or waiting for.

use std::sync::Arc;

use allot_core::{AppState, plain};
use allot_proto::v1;
use allot_proto::words::{elapsed, request, shortened};
use axum::Extension;
use axum::extract::{Query, State as Shared};
use maud::{Markup, html};

use super::listing::{Asked, Search};
use super::{Page, app_path, badge, frame, table, text};
use crate::archive::Selection;
use crate::auth::caller::Caller;
use crate::rejection::Rejection;
use crate::state::entry::Entry;
use crate::views;
use crate::web::WebServer;

const PER_PAGE: usize = 50;
const ON_THE_FIRST_PAGE: usize = 15;
const NAME_CHARS: usize = 60;
const CHOICES: [(&str, &str); 6] = [
    ("", "All"),
    ("running", "Running"),
    ("waiting", "Waiting"),
    ("finished", "Finished"),
    ("failed", "Failed"),
    ("killed", "Killed"),
];

/// The numbers of those in this state or else in any, oldest first.
async fn find(
    server: &WebServer,
    caller: &Caller,
    search: Search,
    state: Option<AppState>,
) -> Result<Vec<u64>, Rejection> {
    let selection =
        Selection { user: caller.only_user(), states: state.map(|state| vec![state]), ..Default::default() };
    let numbers = server.engine.select(selection, None, 0, usize::MAX).await?;
    if search.is_empty() {
        return Ok(numbers);
    }
    let if_found = move |entry: Entry<'_>| {
        let (app, name) = (entry.app(), entry.submission().display_name());
        search.finds(|is_it| [app.id.as_str(), &app.spec.user, &name].into_iter().any(is_it)).then(|| app.id.number())
    };
    server.engine.read_all(&numbers, if_found).await
}

pub(super) fn reason(app: &v1::Application, with_details: bool) -> Markup {
    let reason = app.reason.clone().unwrap_or_default();
    html! {
        (plain(&reason.summary))
        @if with_details { @for line in &reason.details { small.detail { (plain(line)) } } }
    }
}

async fn list(server: &WebServer, caller: &Caller, numbers: &[u64]) -> Result<Markup, Rejection> {
    let read =
        |entry: Entry<'_>| Some(v1::Application { executors: Vec::new(), argv: Vec::new(), ..views::entry(entry) });
    let row = |app: v1::Application| {
        let app = caller.screen(app);
        [
            html! { a href=(app_path(&app.id)) { (plain(&shortened(&app.name, NAME_CHARS))) } small.detail { (app.id) } },
            text(&app.user),
            badge(&app.state().word()),
            text(elapsed(&app)),
            text(request(&app)),
            reason(&app, app.state() == v1::ApplicationState::Waiting),
        ]
    };
    let apps = server.engine.read_all(numbers, read).await?;
    Ok(match apps.is_empty() {
        true => html! { p.empty { "None." } },
        false => table(["Application", "User", "State", "Time", "Request", "Detail"], apps.into_iter().map(row)),
    })
}

fn whose(caller: &Caller) -> Markup {
    html! { @if caller.token.role() == v1::Role::User { p.empty { "Your token shows only your own applications." } } }
}

/// The first few that run and that wait.
pub(super) async fn at_work(server: &WebServer, caller: &Caller) -> Result<Markup, Rejection> {
    let states = [(AppState::Running, "running", "Running"), (AppState::Waiting, "waiting", "Waiting")];
    let mut sections = Vec::new();
    for (state, word, title) in states {
        let found = find(server, caller, Search::default(), Some(state)).await?;
        let count = found.len();
        let first = list(server, caller, &found[..count.min(ON_THE_FIRST_PAGE)]).await?;
        sections.push(html! {
            section id=(word) {
                h2 { (title) " " small { (count) } }
                (first)
                @if count > ON_THE_FIRST_PAGE { p { a href={ "/apps?show=" (word) } { "All " (count) " that are " (word) } } }
            }
        });
    }
    Ok(html! { @for section in sections { (section) } (whose(caller)) })
}

pub(crate) async fn applications(
    (Shared(server), Extension(caller)): (Shared<Arc<WebServer>>, Extension<Caller>),
    Query(asked): Query<Asked>,
) -> Page {
    let all = [AppState::Waiting, AppState::Running, AppState::Finished, AppState::Failed, AppState::Killed];
    let chosen = all.into_iter().find(|state| v1::ApplicationState::from(*state).word() == asked.show);
    let mut found = find(&server, &caller, asked.search(), chosen).await?;
    if chosen.is_none_or(AppState::has_ended) {
        found.reverse();
    }
    let (shown, pages) = asked.page(found, PER_PAGE);
    let content = html! {
        h1 { "Applications" }
        (asked.form("Name, user or id", &CHOICES))
        div #live { (list(&server, &caller, &shown).await?) (pages) (whose(&caller)) }
    };
    Ok(frame("Applications", Some(&caller), content))
}
