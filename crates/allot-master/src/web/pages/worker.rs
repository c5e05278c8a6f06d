//! One worker: each device with what is allocated and what is really used, and the executors on it.

use allot_core::{Inventory, Worker, WorkerId, attribute, plain};
use allot_proto::v1;
use allot_proto::words::{clock, gib, number, remarks};
use axum::Extension;
use axum::extract::{Path, State as Shared};
use maud::{Markup, html};

use super::palette::Palette;
use super::tiles::{self, Card, Tile};
use super::widgets::{app_link, badge, bar, changes, counted, facts, holdings, table, text};
use super::{Page, Section, actions, frame};
use crate::auth::caller::Caller;
use crate::rejection::Rejection;
use crate::state::State;
use crate::views;
use crate::web::{Context, WebServer};

const EXECUTORS_SHOWN: usize = 500;

/// The executors that hold no device and belong to users whose work the caller may not see.
#[derive(Default)]
struct Hidden {
    count: usize,
    cores: u64,
    memory_mib: u64,
}

struct Shown {
    card: Card,
    executors: Vec<(String, [Markup; 4])>,
    hidden: Hidden,
    changes: Vec<v1::ChangeEntry>,
    /// Those that have a cordon of their own, such as `gpu:0`.
    cordoned_devices: Vec<String>,
}

fn device_name(tile: &Tile) -> String {
    format!("{}:{}", tile.usage.resource, tile.device.address)
}

/// `button` goes with its state.
fn device(tile: &Tile, palette: &Palette, button: Markup) -> [Markup; 6] {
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
        html! { (badge(tile.status.word())) @if !usage.reason.is_empty() { small.detail { (plain(&usage.reason)) } } (button) },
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

impl Shown {
    fn read(state: &State, caller: &Caller, (id, worker): (&WorkerId, &Worker)) -> Self {
        let (mut executors, mut hidden) = (Vec::new(), Hidden::default());
        for (id, executor) in state.cluster.executors_on(worker) {
            let (app, grant) = (id.app.as_str(), &executor.grant);
            let visible = state.find(app).ok().filter(|app| caller.sees(&app.spec.user));
            // Everyone may know who holds a device, but not what else other users run.
            if visible.is_none() && grant.devices().next().is_none() {
                hidden.count += 1;
                hidden.cores += u64::from(grant.cores);
                hidden.memory_mib += u64::from(grant.memory.0);
            } else if executors.len() < EXECUTORS_SHOWN {
                let cells = [
                    visible.map_or_else(|| text(app), |it| app_link(app, &state.submission(it).display_name())),
                    text(tiles::owner_of(state, app)),
                    holdings(Some(&grant.into())),
                    text(clock(crate::clock::wall().since(executor.placed_at).as_secs())),
                ];
                executors.push((format!("{app} {}", id.index), cells));
            }
        }
        let cordoned =
            worker.ledger().inventory().devices().filter(|(name, device)| worker.cordon_of(name, device).is_some());
        Self {
            card: Card::new(state, (id, worker), usize::MAX),
            executors,
            hidden,
            changes: state.worker_changes.get(id).into_iter().flatten().cloned().map(views::change).collect(),
            cordoned_devices: cordoned.map(|(name, device)| format!("{name}:{}", device.address)).collect(),
        }
    }

    fn facts(&self) -> Markup {
        let (worker, inventory) = (&self.card.worker, self.card.worker.inventory.clone().unwrap_or_default());
        let labels = inventory.labels.iter().filter(|(key, _)| *key != Inventory::HOST_LABEL);
        let labels: Vec<_> = labels.map(|(key, value)| format!("{key}={value}")).collect();
        let quantities = inventory.quantities.iter().map(|(name, quantity)| {
            let used = number(worker.used_resources.get(name).copied().unwrap_or(0.));
            (name.as_str(), text(format!("{used}/{} {}", quantity.count, quantity.units)))
        });
        let own = [
            ("Id", text(&worker.id)),
            ("Held", text(self.card.load())),
            ("Labels", text(labels.join(", "))),
            ("Cordoned because", text(worker.cordon.as_deref().unwrap_or_default())),
            ("Reserved for", text(&worker.reserved_for)),
        ];
        facts(own.into_iter().chain(quantities))
    }

    fn render(self, server: &WebServer, may_act: bool) -> Markup {
        let (card, worker, Hidden { count, cores, memory_mib }) = (&self.card, &self.card.worker, &self.hidden);
        let cards = std::slice::from_ref(card);
        let palette = server.colours.palette(tiles::owners(cards));
        let row = |tile: &Tile| {
            let name = device_name(tile);
            let has_button = may_act && self.cordoned_devices.contains(&name);
            let button = html! { @if has_button { (actions::uncordon_device_button(&worker.id, &name)) } };
            (name, device(tile, &palette, button))
        };
        html! {
            div #live {
                div.title {
                    h1 { (plain(&worker.host)) " " (badge(&card.condition().unwrap_or("alive".into()))) }
                    @if may_act { (actions::worker_buttons(worker, card.is_draining)) }
                }
                @if !worker.trouble.is_empty() { p.warning { "It cannot start work: " (plain(&worker.trouble)) } }
                @for remark in remarks(worker) { p.warning { (plain(&remark)) } }
                (self.facts())
                @if !card.tiles.is_empty() {
                    section #devices {
                        h2 { "Devices" }
                        (card.devices(&palette))
                        (tiles::legend(cards))
                        (table(["Device", "State", "Allocated", "Really used", "Memory", "Processes"], card.tiles.iter().map(row)))
                    }
                }
                section #executors {
                    h2 { "Executors" }
                    @if !self.executors.is_empty() { (table(["Application", "Owner", "Holds", "Time"], self.executors.clone())) }
                    @else if *count == 0 { p.empty { "None." } }
                    @if *count > 0 {
                        p {
                            "Other users have " (counted(count, "executor")) " here without devices, with "
                            (counted(cores, "core")) " and " (gib(*memory_mib as f64)) " GiB."
                        }
                    }
                }
                (changes(&self.changes))
            }
            @if may_act { (actions::worker_dialogs(worker, card.tiles.iter().map(device_name))) }
        }
    }
}

pub(crate) async fn worker((Shared(server), Extension(caller)): Context, Path(name): Path<String>) -> Page {
    let who = caller.clone();
    let read = move |state: &State| {
        let id = state.find_worker(&name)?;
        Ok(Shown::read(state, &who, (&id, state.cluster.worker(&id).ok_or(Rejection::NoSuchWorker(name))?)))
    };
    let shown = server.engine.query(read).await?;
    let (title, may_act) = (shown.card.worker.host.clone(), server.has_actions() && caller.is_admin());
    Ok(frame(&title, Some((Section::Cluster, &caller)), shown.render(&server, may_act)))
}
