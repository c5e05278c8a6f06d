//! The first page: a map of the cluster, with what runs and what waits below it.

use std::sync::Arc;

use allot_core::{Device, Executor, ExecutorId, Presence, ResourceName, Worker, WorkerId, attribute, plain};
use allot_proto::v1;
use allot_proto::words::{gib, number};
use axum::Extension;
use axum::extract::{Query, State as Shared};
use maud::{Markup, html};

use super::listing::{Asked, Search};
use super::tiles::{self, Card};
use super::{Page, applications, chart, frame};
use crate::auth::caller::Caller;
use crate::engine::walk;
use crate::state::State;
use crate::web::WebServer;
use crate::web::device_counts::DeviceStatus;

const WORKERS_PER_PAGE: usize = 48;
const TILES_PER_WORKER: usize = 64;
const RESOURCES_SHOWN: usize = 8;
const CHOICES: [(&str, &str); 4] = [
    ("", "All workers"),
    ("free", "With a free device"),
    ("room", "With a part of one free"),
    ("trouble", "In trouble"),
];

struct Matches {
    caller: Caller,
    search: Search,
    show: String,
    ids: Vec<WorkerId>,
}

type Test<'a> = &'a dyn Fn(&str) -> bool;

fn device_has_text((name, device): (&ResourceName, &Device), is_it: Test) -> bool {
    is_it(name.as_str()) || device.text(attribute::MODEL).is_some_and(|model| is_it(&model))
}

fn has_text(state: &State, caller: &Caller, (id, worker): (&WorkerId, &Worker), is_it: Test) -> bool {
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
    fn consider(&mut self, state: &State, (id, worker): (&WorkerId, &Worker)) {
        let devices = || worker.ledger().inventory().devices();
        // A word that names some of its devices leaves out the others, so that a free FPGA is not found for "gpu".
        let is_meant = |device| {
            self.search.finds(|is_it| device_has_text(device, is_it) || !devices().any(|it| device_has_text(it, is_it)))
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
        if is_shown && self.search.finds(|is_it| has_text(state, &self.caller, (id, worker), is_it)) {
            self.ids.push(id.clone());
        }
    }
}

fn totals(status: &v1::GetStatusResponse) -> Markup {
    let (cores, memory) = (status.cores.unwrap_or_default(), status.memory_mib.unwrap_or_default());
    let (away, lost) = (status.disconnected_workers, status.lost_workers);
    let count = |state: &str| status.applications.get(state).copied().unwrap_or(0);
    html! {
        section.card.stock {
            h2 { strong { (status.alive_workers - away) } " of " (status.alive_workers + lost) " workers connected" }
            @if away + lost > 0 { p { a href="/?show=trouble" { (away) " disconnected, " (lost) " lost" } } }
            p { (number(cores.used)) " of " (number(cores.total)) " cores held" }
            p { (gib(memory.used)) " of " (gib(memory.total)) " GiB held" }
            p { a href="#running" { (count("running")) " running" } ", " a href="#waiting" { (count("waiting")) " waiting" } }
        }
    }
}

pub(crate) async fn cluster(
    (Shared(server), Extension(caller)): (Shared<Arc<WebServer>>, Extension<Caller>),
    Query(asked): Query<Asked>,
) -> Page {
    let by_resource = server.device_counts.latest(&server.engine).await?;
    let matches = Matches { caller: caller.clone(), search: asked.search(), show: asked.show.clone(), ids: Vec::new() };
    let (ids, pages) =
        asked.page(walk::workers(&server.engine, matches, Matches::consider).await?.ids, WORKERS_PER_PAGE);
    let read = move |state: &State| {
        let card = |id| Some(Card::new(state, (id, state.cluster.worker(id)?), TILES_PER_WORKER));
        Ok(ids.iter().filter_map(card).collect::<Vec<_>>())
    };
    let (status, cards) = (server.engine.status().await?, server.engine.query(read).await?);
    let (palette, work) =
        (server.colours.palette(tiles::owners(&cards)), applications::at_work(&server, &caller).await?);
    let mut resources: Vec<_> = by_resource.iter().collect();
    resources.sort_by_key(|(name, _)| name.as_str() != "gpu");
    let content = html! {
        h1.unseen { "Cluster" }
        (asked.form("Find workers by host, label, model, user or work", &CHOICES))
        div #live {
            @for warning in &status.warnings { p.warning { (plain(warning)) } }
            @if !status.store_trouble.is_empty() {
                p.warning { "The master cannot write its store: " (plain(&status.store_trouble)) }
            }
            @if status.outage { p.warning { "Most workers are silent together, so none counts as lost yet." } }
            div.summary {
                @for (name, counts) in resources.into_iter().take(RESOURCES_SHOWN) { (chart::resource(name, counts, server.history.of(name))) }
                (totals(&status))
            }
            h2.unseen { "Workers" }
            @if status.alive_workers + status.lost_workers == 0 {
                p.empty { "No worker has registered. Start " code { "allot-worker" } " on each machine." }
            } @else if cards.is_empty() {
                p.empty { "No worker matches." }
            }
            div.map { @for card in &cards { (card.render(&palette, &cards)) } }
            (tiles::legend(&cards))
            (pages)
            (work)
            footer { "Allot " (status.version) ", cluster " (plain(&status.cluster_id)) }
        }
    };
    Ok(frame("Cluster", Some(&caller), content))
}
