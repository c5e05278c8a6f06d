//! The queue: who is next and why, and when they may start. It shows every user what `allot ps` does.

use allot_core::{AppId, AppState, Application, Timestamp, User, plain};
use allot_proto::words::clock;
use axum::Extension;
use axum::extract::{Query, State as Shared};
use maud::{Markup, html};

use super::idle_cards::{self, IdleCards};
use super::listing::Asked;
use super::widgets::{app_link, rough_time, table, text, time};
use super::{Page, Section, frame};
use crate::auth::caller::Caller;
use crate::rejection::Rejection;
use crate::state::State;
use crate::views;
use crate::web::cache::Cache;
use crate::web::{Context, WebServer};

const PER_PAGE: usize = 50;

#[derive(Default)]
pub(crate) struct QueueCache {
    order: Cache<Vec<Place>>,
    pub(super) idle_cards: Cache<IdleCards>,
}

#[derive(Clone)]
struct Place {
    number: u64,
    user: User,
    /// From 1. None if it waits for something else than room.
    turn: Option<usize>,
    /// The application whose turn is before its own.
    behind: Option<u64>,
    estimated_start: Option<Timestamp>,
}

fn order(state: &State) -> Vec<Place> {
    let mut places = Vec::<Place>::new();
    for place in state.cluster.explainer().queue().filter(|place| place.app.state == AppState::Waiting) {
        places.push(Place {
            number: place.app.id.number(),
            user: place.app.spec.user.clone(),
            turn: place.has_turn().then_some(places.len() + 1),
            behind: places.last().filter(|_| place.has_turn()).map(|earlier| earlier.number),
            estimated_start: place.estimated_start,
        });
    }
    places
}

pub(super) async fn estimated_start(server: &WebServer, id: &str) -> Result<Option<Timestamp>, Rejection> {
    let (places, number) = (server.queue.order.query(&server.engine, order).await?, id.parse::<AppId>()?.number());
    Ok(places.iter().find(|place| place.number == number).and_then(|place| place.estimated_start))
}

/// A colleague's application has only its id, because a name may be made from its arguments.
pub(super) fn application_cell(state: &State, caller: &Caller, app: &Application) -> Markup {
    match caller.sees(&app.spec.user) {
        true => app_link(app.id.as_str(), &state.submission(app).display_name()),
        false => text(app.id.as_str()),
    }
}

fn rows(state: &State, caller: &Caller, places: Vec<Place>) -> Vec<(u64, [Markup; 8])> {
    let (explainer, now) = (state.cluster.explainer(), crate::clock::wall());
    let waiting = |number| state.cluster.application(number).filter(|app| app.state == AppState::Waiting);
    let row = |place: Place| {
        let app = waiting(place.number)?;
        let (team, priority) = (state.team_of(&app.spec.user), app.spec.priority);
        let cells = [
            place.turn.map(|turn| text(turn.to_string())).unwrap_or_default(),
            application_cell(state, caller, app),
            html! { (plain(&app.spec.user)) @if !team.is_empty() { small.detail { "team " (plain(&team)) } } },
            html! { (plain(&views::queue::request(app))) @if priority != 0 { small.detail { "priority " (priority) } } },
            text(clock(now.since(app.submitted_at).as_secs())),
            text(explainer.brief_reason(app)),
            match place.behind.and_then(waiting) {
                Some(earlier) => text(explainer.why_behind(app, earlier)),
                None => text(if place.turn == Some(1) { "first in line" } else { "" }),
            },
            html! {
                @if let Some(start) = place.estimated_start {
                    (time(start.0)) small.detail { "in " (rough_time(start.since(now).as_millis() as u64)) }
                } @else if place.turn.is_some() { span.empty { "unknown" } }
            },
        ];
        Some((place.number, cells))
    };
    places.into_iter().filter_map(row).collect()
}

pub(crate) async fn queue((Shared(server), Extension(caller)): Context, Query(asked): Query<Asked>) -> Page {
    let (all, user) = (server.queue.order.query(&server.engine, order).await?, asked.get("q").trim());
    let places: Vec<_> = all.iter().filter(|place| user.is_empty() || *place.user == *user).collect();
    let paging = asked.paging(places.len(), PER_PAGE);
    let (shown, who) = (places[paging.shown.clone()].iter().copied().cloned().collect(), caller.clone());
    let rows = server.engine.query(move |state| Ok(rows(state, &who, shown))).await?;
    let columns = ["Turn", "Application", "User", "Request", "Time", "Reason", "Why this turn", "Estimated start"];
    let content = html! {
        h1 { "Queue" }
        (asked.form("Only this user", html! {}))
        div #live {
            section #waiting {
                h2 { "Waiting " small { (places.len()) @if !user.is_empty() { " of " (all.len()) } } }
                (asked.pager(&paging))
                @if rows.is_empty() { p.empty { "Nothing waits." } } @else {
                    div #list { (table(columns, rows)) }
                    p.empty {
                        "Work that does not fit is passed over until it has waited long enough for a reservation. An "
                        "estimate assumes that everything ahead runs to its time limit, so there is none behind work without one."
                    }
                }
            }
            (idle_cards::section(&server, &caller).await?)
        }
    };
    Ok(frame("Queue", Some((Section::Queue, &caller)), content))
}
