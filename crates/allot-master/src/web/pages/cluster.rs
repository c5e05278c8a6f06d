//! The first page: a map of the cluster, with what runs and what waits below it.

use allot_core::{Device, Executor, ExecutorId, Presence, ResourceName, Worker, WorkerId, attribute, plain};
use axum::Extension;
use axum::extract::{Query, State as Shared};
use maud::html;

use super::listing::{Asked, count_of_matches};
use super::tiles::{self, Card};
use super::{Page, Section, applications, frame, totals};
use crate::auth::caller::Caller;
use crate::engine::walk;
use crate::state::State;
use crate::text_search::{HasWord, Match, TextSearch};
use crate::web::Context;
use crate::web::device_counts::DeviceStatus;

const WORKERS_PER_PAGE: usize = 48;
const TILES_PER_WORKER: usize = 64;

const CHOICES: [(&str, &str); 4] = [
    ("", "All workers"),
    ("free", "With a free device"),
    ("room", "With a part of one free"),
    ("trouble", "In trouble"),
];

struct Matches {
    caller: Caller,
    search: TextSearch,
    show: String,
    found: Vec<(Match, WorkerId)>,
}

fn device_has_text((name, device): (&ResourceName, &Device), is_it: HasWord) -> bool {
    is_it(name.as_str()) || device.text(attribute::MODEL).is_some_and(|model| is_it(&model))
}

fn has_text(state: &State, caller: &Caller, (id, worker): (&WorkerId, &Worker), is_it: HasWord) -> bool {
    let inventory = worker.ledger().inventory();
    let work_has_text = |(id, executor): (&ExecutorId, &Executor)| {
        let Some(app) = state.cluster.application(id.app.number()) else { return false };
        // Everybody may know who holds a device, and no more.
        let (is_visible, has_device) = (caller.sees(&app.spec.user), executor.grant.devices().next().is_some());
        ((is_visible || has_device) && (is_it(id.app.as_str()) || is_it(&app.spec.user)))
            || (is_visible && is_it(&state.submission(app).display_name()))
    };
    is_it(id.as_str())
        || inventory.labels.iter().any(|(key, value)| is_it(&format!("{key}={value}")))
        || inventory.resources.keys().any(|name| is_it(name.as_str()))
        || inventory.devices().any(|device| device_has_text(device, is_it))
        || state.cluster.executors_on(worker).any(work_has_text)
}

impl Matches {
    fn is_found(&self, kind: Match, state: &State, (id, worker): (&WorkerId, &Worker)) -> bool {
        let devices = || worker.ledger().inventory().devices();
        // A word that names some of its devices leaves out the others, so that a free FPGA is not found for "gpu".
        let is_meant = |device| {
            self.search
                .finds(kind, |is_it| device_has_text(device, is_it) || !devices().any(|it| device_has_text(it, is_it)))
        };
        let any = |wanted: &[DeviceStatus]| {
            devices().any(|device| wanted.contains(&DeviceStatus::of(state, (id, worker), device)) && is_meant(device))
        };
        let is_shown = match &*self.show {
            "free" => any(&[DeviceStatus::Free]),
            "room" => any(&[DeviceStatus::Free, DeviceStatus::Shared]),
            "trouble" => {
                worker.presence() != Presence::Connected
                    || worker.trouble().or(worker.cordon()).is_some()
                    || worker.is_draining()
                    || any(&[DeviceStatus::Occupied, DeviceStatus::Cordoned, DeviceStatus::Faulty])
            }
            _ => true,
        };
        is_shown && self.search.finds(kind, |is_it| has_text(state, &self.caller, (id, worker), is_it))
    }

    fn consider(&mut self, state: &State, worker: (&WorkerId, &Worker)) {
        let kind = TextSearch::best(|kind| self.is_found(kind, state, worker));
        self.found.extend(kind.map(|kind| (kind, worker.0.clone())));
    }
}

pub(crate) async fn cluster((Shared(server), Extension(caller)): Context, Query(asked): Query<Asked>) -> Page {
    let matches =
        Matches { caller: caller.clone(), search: asked.search(), show: asked.get("show").into(), found: Vec::new() };
    let is_filtered = !matches.search.is_empty() || !matches.show.is_empty();
    let mut found = walk::workers(&server.engine, matches, Matches::consider).await?.found;
    // So that node2 comes before node10.
    found.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| alphanumeric_sort::compare_str(a.1.as_str(), b.1.as_str())));
    let (count, count_in_part) = (found.len(), found.iter().filter(|(kind, _)| *kind == Match::InPart).count());
    let paging = asked.paging(count, WORKERS_PER_PAGE);
    let first_in_part =
        found[paging.shown.clone()].iter().find(|(kind, _)| *kind == Match::InPart).map(|(_, id)| id.to_string());
    let ids = found[paging.shown.clone()].to_vec();
    let read = move |state: &State| {
        let card = |id| Some(Card::new(state, (id, state.cluster.worker(id)?), TILES_PER_WORKER));
        Ok(ids.iter().filter_map(|(_, id)| card(id)).collect::<Vec<_>>())
    };
    let (status, cards) = (server.engine.status().await?, server.engine.query(read).await?);
    let palette = server.colours.palette(tiles::owners(&cards));
    // What was searched for, or paged to, comes first and alone.
    let is_overview = !is_filtered && paging.shown.start == 0;
    let content = html! {
        h1.unseen { "Cluster" }
        (asked.form("Find workers by host, label, model, user or work", asked.menu("show", "Show", &CHOICES)))
        div #live {
            @for warning in &status.warnings { p.warning { (plain(warning)) } }
            @if !status.store_trouble.is_empty() {
                p.warning { "The master cannot write its store: " (plain(&status.store_trouble)) }
            }
            @if status.outage { p.warning { "Most workers are silent together, so none counts as lost yet." } }
            @if is_overview { (totals::summary(&server, &asked, &status).await?) }
            section #workers {
                h2.unseen { "Workers" }
                @if status.alive_workers + status.lost_workers == 0 {
                    p.empty { "No worker has registered. Start " code { "allot-worker" } " on each machine." }
                } @else if is_filtered {
                    (count_of_matches("worker", count, count_in_part))
                }
                (asked.pager(&paging))
                div #map .map {
                    @for card in &cards {
                        @if first_in_part.as_ref() == Some(&card.worker.id) && count > count_in_part {
                            p #in-part .empty { "These match only a part of a word:" }
                        }
                        (card.render(&palette, &cards))
                    }
                }
                (tiles::legend(&cards))
                (asked.pager(&paging))
            }
            @if is_overview { (applications::at_work(&server, &caller).await?) }
            footer { "Allot " (status.version) ", cluster " (plain(&status.cluster_id)) }
        }
    };
    Ok(frame("Cluster", Some((Section::Cluster, &caller)), content))
}
