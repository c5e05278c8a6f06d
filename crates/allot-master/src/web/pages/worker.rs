//! One worker: each device with what is allocated and what is really used, and the executors on it.

use std::sync::Arc;

use allot_core::{Inventory, attribute, plain};
use allot_proto::words::{clock, gib, number, remarks};
use axum::Extension;
use axum::extract::{Path, State as Shared};
use maud::{Markup, html};

use super::palette::Palette;
use super::tiles::{self, Card, Tile};
use super::{Page, app_path, badge, bar, facts, frame, holdings, table, text};
use crate::auth::caller::Caller;
use crate::rejection::Rejection;
use crate::state::State;
use crate::web::WebServer;

const EXECUTORS_SHOWN: usize = 500;

fn device(tile: &Tile, palette: &Palette) -> [Markup; 6] {
    let (usage, device) = (&tile.usage, &tile.device);
    let load = usage.load.clone().unwrap_or_default();
    let attributes = device.attributes.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>();
    [
        html! {
            b title=(plain(&attributes.join(", "))) { (plain(&usage.resource)) " " (plain(device.address.as_str())) }
            @for key in [attribute::MODEL, attribute::UUID] {
                @if let Some(value) = device.text(key) { small.detail { (plain(&value)) } }
            }
        },
        html! { (badge(tile.status.word())) @if !usage.reason.is_empty() { small.detail { (plain(&usage.reason)) } } },
        html! {
            (bar(tile.holders.iter().map(|it| (palette.class(&it.owner), it.amount))))
            (number(usage.used * 100.)) "%"
            @for holder in &tile.holders {
                small.detail { (plain(&holder.owner)) ": " (number(holder.amount)) " for " (plain(&holder.app_id)) }
            }
        },
        html! { @if let Some(percent) = tile.busy() { (bar([("busy", f64::from(percent) / 100.)])) (percent) "%" } },
        html! {
            @if let Some(all) = device.memory().map(|all| f64::from(all.0)) {
                @if let Some(used) = load.memory_used_mib.map(f64::from) {
                    (bar([("busy", used / all.max(1.))])) (gib(used)) " of "
                }
                (gib(all)) " GiB"
            }
        },
        html! {
            @for process in &load.processes {
                small.detail { (process.pid) " " (plain(&process.name)) @if process.foreign { " (not ours)" } }
            }
        },
    ]
}

fn render(server: &WebServer, card: Card, executors: Vec<[Markup; 4]>) -> Markup {
    let cards = [card];
    let (palette, [card]) = (server.colours.palette(tiles::owners(&cards)), &cards);
    let (worker, inventory) = (&card.worker, card.worker.inventory.clone().unwrap_or_default());
    let labels = inventory.labels.iter().filter(|(key, _)| *key != Inventory::HOST_LABEL);
    let labels: Vec<_> = labels.map(|(key, value)| format!("{key}={value}")).collect();
    let quantities = inventory.quantities.iter().map(|(name, quantity)| {
        let used = number(worker.used_resources.get(name).copied().unwrap_or(0.));
        (name.as_str(), format!("{used}/{} {}", quantity.count, quantity.units))
    });
    let own = [
        ("Id", worker.id.clone()),
        ("Held", card.load()),
        ("Labels", labels.join(", ")),
        ("Cordoned because", worker.cordon.clone().unwrap_or_default()),
        ("Reserved for", worker.reserved_for.clone()),
    ];
    html! {
        div #live {
            h1 { (plain(&worker.host)) " " (badge(&card.condition().unwrap_or("alive".into()))) }
            @if !worker.trouble.is_empty() { p.warning { "It cannot start work: " (plain(&worker.trouble)) } }
            @for remark in remarks(worker) { p.warning { (plain(&remark)) } }
            (facts(own.into_iter().chain(quantities)))
            (card.devices(&palette))
            (tiles::legend(&cards))
            @if !card.tiles.is_empty() {
                section #devices {
                    h2 { "Devices" }
                    (table(
                        ["Device", "State", "Allocated", "Really used", "Memory", "Processes"],
                        card.tiles.iter().map(|tile| device(tile, &palette)),
                    ))
                }
            }
            section #executors {
                h2 { "Executors" }
                @if executors.is_empty() { p.empty { "None." } }
                @else { (table(["Application", "Owner", "Holds", "Time"], executors)) }
            }
        }
    }
}

pub(crate) async fn worker(
    (Shared(server), Extension(caller)): (Shared<Arc<WebServer>>, Extension<Caller>),
    Path(name): Path<String>,
) -> Page {
    let who = caller.clone();
    let read = move |state: &State| {
        let id = state.find_worker(&name)?;
        let worker = state.cluster.worker(&id).ok_or(Rejection::NoSuchWorker(name))?;
        // Everyone may know who holds a device, but not what else other users run.
        let rows = state.cluster.executors_on(worker).filter_map(|(id, executor)| {
            let (app, grant) = (id.app.as_str(), &executor.grant);
            let is_visible = state.find(app).is_ok_and(|app| who.sees(&app.spec.user));
            (is_visible || grant.devices().next().is_some()).then(|| {
                [
                    html! { @if is_visible { a href=(app_path(app)) { (app) } } @else { (app) } },
                    text(tiles::owner_of(state, app)),
                    holdings(Some(&grant.into())),
                    text(clock(crate::clock::wall().since(executor.placed_at).as_secs())),
                ]
            })
        });
        Ok((Card::new(state, (&id, worker), usize::MAX), rows.take(EXECUTORS_SHOWN).collect()))
    };
    let (card, executors) = server.engine.query(read).await?;
    Ok(frame(&card.worker.host.clone(), Some(&caller), render(&server, card, executors)))
}
