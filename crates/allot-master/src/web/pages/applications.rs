//! Lists of applications, each with what it is doing or waiting for, and the search of the history.

use allot_core::{AppState, Timestamp, plain, quoted};
use allot_proto::v1;
use allot_proto::words::{self, elapsed, request};
use axum::Extension;
use axum::extract::{Query, State as Shared};
use jiff::civil::Date;
use jiff::tz::Offset;
use maud::{Markup, html};

use super::listing::{Asked, count_of_matches};
use super::widgets::{app_link, badge, table, text, time};
use super::{Page, Section, frame};
use crate::archive::{ENDED_STATES, Selection};
use crate::auth::caller::Caller;
use crate::engine::Found;
use crate::rejection::Rejection;
use crate::state::entry::Entry;
use crate::views;
use crate::web::{Context, WebServer};

const PER_PAGE: usize = 50;
const ON_THE_FIRST_PAGE: usize = 15;
const CHOICES: [(&str, &str); 7] = [
    ("", "Any state"),
    ("running", "Running"),
    ("waiting", "Waiting"),
    ("ended", "Ended"),
    ("finished", "Finished"),
    ("failed", "Failed"),
    ("killed", "Killed"),
];

pub(super) fn reason(app: &v1::Application, with_details: bool) -> Markup {
    let reason = app.reason.clone().unwrap_or_default();
    html! {
        (plain(&reason.summary))
        @if with_details { @for line in &reason.details { small.detail { (plain(line)) } } }
    }
}

async fn read(server: &WebServer, caller: &Caller, numbers: &[u64]) -> Result<Vec<v1::Application>, Rejection> {
    let read =
        |entry: Entry<'_>| Some(v1::Application { executors: Vec::new(), argv: Vec::new(), ..views::entry(entry) });
    Ok(server.engine.read_all(numbers, read).await?.into_iter().map(|app| caller.screen(app)).collect())
}

fn whose(caller: &Caller) -> Markup {
    html! { @if caller.token.role() == v1::Role::User { p.empty { "Your token shows only your own applications." } } }
}

/// The first few that run and that wait.
pub(super) async fn at_work(server: &WebServer, caller: &Caller) -> Result<Markup, Rejection> {
    let states = [(AppState::Running, "running", "Running"), (AppState::Waiting, "waiting", "Waiting")];
    let row = |app: &v1::Application| {
        let detail = reason(app, app.state() == v1::ApplicationState::Waiting);
        (
            app.id.clone(),
            [app_link(&app.id, &app.name), text(&app.user), text(elapsed(app)), text(request(app)), detail],
        )
    };
    let mut sections = Vec::new();
    for (state, word, title) in states {
        let selection = Selection { user: caller.only_user(), states: Some(vec![state]), ..Default::default() };
        let found = server.engine.select(selection, None, 0, usize::MAX).await?;
        let (count, first) = (found.len(), read(server, caller, &found[..found.len().min(ON_THE_FIRST_PAGE)]).await?);
        sections.push(html! {
            section id=(word) {
                h2 { (title) " " small { (count) } }
                @if first.is_empty() { p.empty { "None." } }
                @else { (table(["Application", "User", "Time", "Request", "Detail"], first.iter().map(row))) }
                @if count > ON_THE_FIRST_PAGE { p { a href={ "/apps?show=" (word) } { "All " (count) " that are " (word) } } }
            }
        });
    }
    Ok(html! { @for section in sections { (section) } (whose(caller)) })
}

/// When the day that is `days_later` after the field's date begins, in the reader's time zone. None if it is blank.
fn start_of_day(asked: &Asked, field: &str, days_later: usize) -> Result<Option<Timestamp>, Rejection> {
    let Some(text) = Some(asked.get(field).trim()).filter(|text| !text.is_empty()) else { return Ok(None) };
    let minutes_east = asked.get(&format!("{field}_zone")).parse::<i16>().unwrap_or(0);
    let start = || {
        let mut date = Date::strptime("%Y-%m-%d", text).ok()?;
        for _ in 0..days_later {
            date = date.tomorrow().unwrap_or(date);
        }
        let start = Offset::from_seconds(i32::from(minutes_east) * 60).ok()?.to_timestamp(date.into());
        Some(Timestamp(start.map_or(u64::MAX, |start| start.as_millisecond().try_into().unwrap_or(0))))
    };
    start()
        .map(Some)
        .ok_or_else(|| Rejection::Invalid(format!("{} is not a date; write one such as 2026-01-31", quoted(text))))
}

fn selection(asked: &Asked, caller: &Caller) -> Result<Selection, Rejection> {
    let all = [AppState::Waiting, AppState::Running].into_iter().chain(ENDED_STATES);
    let is_chosen = |state: &AppState| match asked.get("show") {
        "ended" => state.has_ended(),
        word => v1::ApplicationState::from(*state).word() == word,
    };
    let (since, until) = (start_of_day(asked, "from", 0)?.unwrap_or_default(), start_of_day(asked, "to", 1)?);
    if until.is_some_and(|until| until <= since) {
        return Err(Rejection::Invalid("the first day is after the last; swap them".into()));
    }
    let states = Some(all.filter(is_chosen).collect::<Vec<_>>()).filter(|states| !states.is_empty());
    Ok(Selection { user: caller.only_user(), name: None, states, since, until })
}

fn form(asked: &Asked) -> Markup {
    let fields = html! {
        (asked.menu("show", "State", &CHOICES))
        @for (name, label) in [("from", "From"), ("to", "to")] {
            label {
                (label) " " input type="date" name=(name) value=(asked.get(name));
                input type="hidden" name={ (name) "_zone" } data-zone-of=(name);
            }
        }
    };
    asked.form("Name, user or id", fields)
}

pub(crate) async fn applications((Shared(server), Extension(caller)): Context, Query(asked): Query<Asked>) -> Page {
    let found = server.engine.find(selection(&asked, &caller)?, asked.search(), asked.items_needed(PER_PAGE));
    let Found { numbers, count, count_in_part } = found.await?;
    let paging = asked.paging(count, PER_PAGE);
    let shown: Vec<_> = numbers.into_iter().take(paging.shown.end).skip(paging.shown.start).collect();
    let row = |app: &v1::Application| {
        let cells = [
            app_link(&app.id, &app.name),
            text(&app.user),
            badge(&words::state(app)),
            time(app.submitted_unix_ms),
            app.ended_unix_ms.map(time).unwrap_or_default(),
            text(elapsed(app)),
            text(request(app)),
            reason(app, false),
        ];
        (app.id.clone(), cells)
    };
    let apps = read(&server, &caller, &shown).await?;
    let columns = ["Application", "User", "State", "Submitted", "Ended", "Time", "Request", "Detail"];
    let content = html! {
        h1 { "Applications" }
        (form(&asked))
        div #live {
            (count_of_matches("application", count, count_in_part))
            (asked.pager(&paging))
            @if !apps.is_empty() { div #list { (table(columns, apps.iter().map(row))) } }
            (asked.pager(&paging))
            (whose(&caller))
        }
    };
    Ok(frame("Applications", Some((Section::Applications, &caller)), content))
}
