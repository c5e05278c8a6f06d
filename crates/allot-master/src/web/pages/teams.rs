//! The teams: what each is promised, holds, borrows and has used, now and over time.

use allot_core::plain;
use allot_proto::v1;
use allot_proto::words::{amounts, joined, percent, quota, shortened};
use axum::Extension;
use axum::extract::{Query, State as Shared};
use maud::{Markup, html};

use super::chart::{self, Chart, Line, Style, TimeAxis};
use super::listing::Asked;
use super::widgets::{table, text};
use super::{Page, Section, frame};
use crate::views;
use crate::web::chart_store::{Period, Series};
use crate::web::{Context, sampling};

const MEMBERS_CHARS: usize = 200;
const PER_PAGE: usize = 24;

fn name(team: &v1::Team) -> &str {
    if team.name.is_empty() { "In no team" } else { &team.name }
}

fn row(team: &v1::Team) -> (&str, [Markup; 8]) {
    let members = (!team.members.is_empty()).then(|| shortened(&joined(team.members.iter().cloned()), MEMBERS_CHARS));
    let cells = [
        html! { (plain(name(team))) @if let Some(members) = members { small.detail { (plain(&members)) } } },
        text(quota(team)),
        text(amounts(&team.limit)),
        text(team.weight.to_string()),
        text(amounts(&team.used)),
        text(amounts(&team.borrowed)),
        text(percent(team.past_use)),
        text(team.waiting.to_string()),
    ];
    (&team.name, cells)
}

fn over_time(team: &v1::Team, resource: &str, series: &Series) -> Markup {
    let (unit, divisor) = if resource == "memory" { ("GiB", 1024.) } else { (resource, 1.) };
    let line = |figure, label, style| {
        let mut line = Line::of(series, &sampling::key(figure, &format!("{resource} {}", team.name)), label, style);
        for value in line.values.iter_mut().flatten() {
            *value /= divisor;
        }
        line
    };
    let lines = vec![
        line("used", "held", Style::Held),
        line("quota", "quota", Style::Bound),
        line("borrowed", "borrowed", Style::Used),
    ];
    let subject = format!("{resource} of {}", name(team));
    html! {
        section.card data-key=(subject) {
            h3 { (plain(name(team))) small { (plain(resource)) } }
            (Chart { subject: &subject, unit, step_ms: series.step_ms, axis: TimeAxis::UntilNow, lines }.render())
        }
    }
}

pub(crate) async fn teams((Shared(server), Extension(caller)): Context, Query(asked): Query<Asked>) -> Page {
    let mut list = server.engine.query(|state| Ok(views::teams::list(state))).await?;
    let series =
        server.series(sampling::TEAMS, Period::named(asked.get("period")), sampling::of_teams(&list.teams)).await?;
    // Those in no team are listed first, and shown last.
    list.teams.sort_by_key(|team| team.name.is_empty());
    let paging = asked.paging(list.teams.len(), PER_PAGE);
    let (shown, resources) = (&list.teams[paging.shown.clone()], sampling::team_resources(&list.teams));
    let content = html! {
        h1 { "Teams" }
        div #live {
            @for warning in &list.warnings { p.warning { (plain(warning)) } }
            @if shown.is_empty() {
                p.empty { "There are no teams, so all users share the cluster. " code { "allot team set" } " makes one." }
            } @else {
                (asked.pager(&paging))
                section #teams {
                    (table(["Team", "Quota", "Limit", "Weight", "Holds", "Borrowed", "Past use", "Waiting"], shown.iter().map(row)))
                    p.empty {
                        "In no team's quota, and open to all: " (plain(&amounts(&list.open_capacity))) ". "
                        a href="/queue#idle" { "Who holds idle GPUs" }
                    }
                }
                section #over-time {
                    div.title { h2 { "Over time" } (chart::periods(&asked)) }
                    div.charts { @for team in shown { @for resource in &resources { (over_time(team, resource, &series)) } } }
                }
            }
        }
    };
    Ok(frame("Teams", Some((Section::Teams, &caller)), content))
}
