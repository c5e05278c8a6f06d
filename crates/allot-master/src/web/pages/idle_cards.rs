//! The GPUs that are held and not used, by who holds them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use allot_core::{Presence, ResourceName, Worker, WorkerId};
use allot_proto::words::number;
use maud::{Markup, html};

use super::queue::application_cell;
use super::widgets::{rough_time, table, text, worker_link};
use crate::auth::caller::Caller;
use crate::rejection::Rejection;
use crate::state::State;
use crate::web::WebServer;

const HOLDERS_SHOWN: usize = 50;
const WORKERS_SHOWN: usize = 3;

/// What one application holds, on connected workers.
#[derive(Default, Clone)]
pub(super) struct Holdings {
    held: f64,
    idle: f64,
    /// The first few workers that have any of the idle ones, each with their addresses.
    places: Vec<(WorkerId, Vec<String>)>,
    has_more_places: bool,
}

/// By the number of the application.
pub(super) type IdleCards = BTreeMap<u64, Holdings>;

fn count_in(by_application: &mut IdleCards, state: &State, (id, worker): (&WorkerId, &Worker)) {
    let Some(loads) = state.transient.loads.get(id).filter(|_| worker.presence() == Presence::Connected) else {
        return;
    };
    let gpu = ResourceName::gpu();
    for (executor_id, executor) in state.cluster.executors_on(worker).filter(|(_, it)| it.preparing().is_none()) {
        for (_, address, share) in executor.grant.devices().filter(|(name, ..)| **name == gpu) {
            let Some(percent) = loads.of(&gpu, address).and_then(|load| load.utilisation_percent) else { continue };
            let holdings = by_application.entry(executor_id.app.number()).or_default();
            holdings.held += share.to_f64();
            if percent > 0 {
                continue;
            }
            holdings.idle += share.to_f64();
            let is_full = holdings.places.len() == WORKERS_SHOWN;
            match holdings.places.last_mut().filter(|(last, _)| last == id) {
                Some((_, addresses)) => addresses.push(address.to_string()),
                None if is_full => holdings.has_more_places = true,
                None => holdings.places.push((id.clone(), vec![address.to_string()])),
            }
        }
    }
}

pub(super) async fn section(server: &WebServer, caller: &Caller) -> Result<Markup, Rejection> {
    let all = server.queue.idle_cards.walk_workers(&server.engine, count_in).await?;
    let mut idle: Vec<_> = all.iter().filter(|(_, holdings)| holdings.idle > 0.).collect();
    idle.sort_by_key(|(_, holdings)| Reverse((holdings.idle * 1000.) as u64));
    let (total, left_out) =
        (idle.iter().fold(0., |sum, (_, it)| sum + it.idle), idle.len().saturating_sub(HOLDERS_SHOWN));
    let (shown, caller): (Vec<_>, _) =
        (idle.iter().take(HOLDERS_SHOWN).map(|(number, it)| (**number, (*it).clone())).collect(), caller.clone());
    let read = move |state: &State| {
        let row = |(app_number, holdings): (u64, Holdings)| {
            let app = state.cluster.application(app_number)?;
            let flagged = state.cluster.explainer().idle_time(app);
            let cells = [
                application_cell(state, &caller, app),
                text(&*app.spec.user),
                text(state.team_of(&app.spec.user)),
                text(format!("{} of {}", number(holdings.idle), number(holdings.held))),
                html! {
                    @for (worker, addresses) in &holdings.places { div { (worker_link(worker.as_str())) ", gpu " (text(addresses.join(","))) } }
                    @if holdings.has_more_places { "and more" }
                },
                text(flagged.map(|time| rough_time(time.as_millis() as u64)).unwrap_or_default()),
            ];
            Some((app_number, cells))
        };
        Ok(shown.into_iter().filter_map(row).collect::<Vec<_>>())
    };
    let rows = server.engine.query(read).await?;
    Ok(html! {
        section #idle {
            h2 { "Idle GPUs " small { (number(total)) } }
            @if all.is_empty() { p.empty { "No GPU that is held reports its load." } }
            @else if rows.is_empty() { p.empty { "Every GPU that is held is in use." } }
            @else {
                p.empty { "These are held, and were at 0% when their drivers were last asked." }
                (table(["Application", "User", "Team", "Idle", "Where", "All idle for"], rows))
                @if left_out > 0 { p.empty { (left_out) " more applications hold fewer." } }
            }
        }
    })
}
