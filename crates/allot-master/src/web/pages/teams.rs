//! The teams: what each is promised, holds, borrows and has used.

use std::sync::Arc;

use allot_core::plain;
use allot_proto::v1;
use allot_proto::words::{amounts, joined, percent, quota, shortened};
use axum::Extension;
use axum::extract::State as Shared;
use maud::html;

use super::{Page, frame, table, text};
use crate::auth::caller::Caller;
use crate::views;
use crate::web::WebServer;

const MEMBERS_CHARS: usize = 200;

pub(crate) async fn teams((Shared(server), Extension(caller)): (Shared<Arc<WebServer>>, Extension<Caller>)) -> Page {
    let list = server.engine.query(|state| Ok(views::teams::list(state))).await?;
    let row = |team: &v1::Team| {
        let name = if team.name.is_empty() { "In no team" } else { &team.name };
        let members =
            (!team.members.is_empty()).then(|| shortened(&joined(team.members.iter().cloned()), MEMBERS_CHARS));
        [
            html! { (plain(name)) @if let Some(members) = members { small.detail { (plain(&members)) } } },
            text(quota(team)),
            text(amounts(&team.limit)),
            text(team.weight.to_string()),
            text(amounts(&team.used)),
            text(amounts(&team.borrowed)),
            text(percent(team.past_use)),
            text(team.waiting.to_string()),
        ]
    };
    let content = html! {
        h1 { "Teams" }
        div #live {
            @for warning in &list.warnings { p.warning { (plain(warning)) } }
            @if let Some((others, teams)) = list.teams.split_first() {
                (table(["Team", "Quota", "Limit", "Weight", "Holds", "Borrowed", "Past use", "Waiting"], teams.iter().chain([others]).map(row)))
                p.empty { "In no team's quota, and open to all: " (plain(&amounts(&list.open_capacity))) }
            } @else {
                p.empty { "There are no teams, so all users share the cluster. " code { "allot team set" } " makes one." }
            }
        }
    };
    Ok(frame("Teams", Some(&caller), content))
}
