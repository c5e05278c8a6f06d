//! Lists of applications, each with what it is doing or waiting for.

use std::sync::Arc;

use allot_core::{AppState, Application, plain};
use allot_proto::v1;
use allot_proto::words::{elapsed, request, shortened};
use axum::Extension;
use axum::extract::{Query, State as Shared};
use maud::{Markup, html};

use super::listing::{Asked, Search};
use super::{Page, app_path, badge, frame, table, text};
use crate::auth::caller::Caller;
use crate::rejection::Rejection;
use crate::state::State;
use crate::views;
use crate::web::{WebServer, walk};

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

struct Matches {
    caller: Caller,
    search: Search,
    states: Vec<AppState>,
    found: Vec<(u64, AppState)>,
}

impl Matches {
    fn consider(&mut self, state: &State, app: &Application) {
        if self.states.contains(&app.state) && self.caller.sees(&app.spec.user) {
            let name = if self.search.is_empty() { String::new() } else { state.submission(app).display_name() };
            let is_found = self.search.finds(|is_it| [app.id.as_str(), &app.spec.user, &name].into_iter().any(is_it));
            self.found.extend(is_found.then_some((app.id.number(), app.state)));
        }
    }
}

/// Oldest first.
async fn find(
    server: &WebServer,
    caller: &Caller,
    search: Search,
    states: Vec<AppState>,
) -> Result<Vec<(u64, AppState)>, Rejection> {
    let matches = Matches { caller: caller.clone(), search, states, found: Vec::new() };
    Ok(walk::applications(&server.engine, matches, Matches::consider).await?.found)
}

pub(super) fn reason(app: &v1::Application, with_details: bool) -> Markup {
    let reason = app.reason.clone().unwrap_or_default();
    html! {
        (plain(&reason.summary))
        @if with_details { @for line in &reason.details { small.detail { (plain(line)) } } }
    }
}

async fn list(server: &WebServer, caller: &Caller, found: Vec<(u64, AppState)>) -> Result<Markup, Rejection> {
    let read = |state: &State, (number, _): &(u64, AppState)| {
        let app = views::application(state, state.cluster.application(*number)?);
        Some(v1::Application { executors: Vec::new(), argv: Vec::new(), ..app })
    };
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
    let apps = walk::each(&server.engine, found, read).await?;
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
    let found = find(server, caller, Search::default(), states.map(|it| it.0).into()).await?;
    let mut sections = Vec::new();
    for (state, word, title) in states {
        let those = || found.iter().copied().filter(|it| it.1 == state);
        let (first, count) = (list(server, caller, those().take(ON_THE_FIRST_PAGE).collect()).await?, those().count());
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
    let mut found = find(&server, &caller, asked.search(), chosen.map_or(all.into(), |state| vec![state])).await?;
    if chosen.is_none_or(AppState::has_ended) {
        found.reverse();
    }
    let (shown, pages) = asked.page(found, PER_PAGE);
    let content = html! {
        h1 { "Applications" }
        (asked.form("Name, user or id", &CHOICES))
        div #live { (list(&server, &caller, shown).await?) (pages) (whose(&caller)) }
    };
    Ok(frame("Applications", Some(&caller), content))
}
