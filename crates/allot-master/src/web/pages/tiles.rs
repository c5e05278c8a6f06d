//! A worker's devices as tiles: filled by share, coloured by owner and marked by health, and each of those in words too.

use std::collections::{BTreeMap, BTreeSet};

use allot_core::{AppId, Device, ResourceName, Worker, WorkerId, attribute, plain};
use allot_proto::v1;
use allot_proto::words::{gib, joined, number, word};
use maud::{Markup, html};

use super::palette::Palette;
use super::widgets::{badge, bar, worker_path};
use crate::state::State;
use crate::views;
use crate::web::device_counts::DeviceStatus;

const NARROW_ADDRESS: usize = 4;

pub(super) struct Holder {
    pub(super) app_id: String,
    /// The user, or where nobody is told apart the application's name.
    pub(super) owner: String,
    pub(super) amount: f64,
}

pub(super) struct Tile {
    pub(super) usage: v1::DeviceUsage,
    pub(super) device: Device,
    pub(super) status: DeviceStatus,
    pub(super) holders: Vec<Holder>,
}

/// One worker, with the first of its devices.
pub(super) struct Card {
    pub(super) worker: v1::Worker,
    pub(super) tiles: Vec<Tile>,
    pub(super) is_draining: bool,
    left_out: usize,
    unlisted: Vec<String>,
}

pub(super) fn owner_of(state: &State, app_id: &str) -> String {
    let app = app_id.parse().ok().and_then(|id: AppId| state.cluster.application(id.number()));
    match app.filter(|app| app.id.as_str() == app_id) {
        Some(app) if app.spec.user.is_empty() && state.tokens.identity.is_none() => {
            state.submission(app).display_name()
        }
        Some(app) if !app.spec.user.is_empty() => app.spec.user.to_string(),
        _ => "unknown".into(),
    }
}

impl Card {
    pub(super) fn new(state: &State, (id, worker): (&WorkerId, &Worker), most_tiles: usize) -> Self {
        let tile = |device: (&ResourceName, &Device)| {
            let usage = views::device(state, (id, worker), device);
            let holder = |it: &v1::Holder| Holder {
                app_id: it.app_id.clone(),
                owner: owner_of(state, &it.app_id),
                amount: it.amount,
            };
            let (holders, status) =
                (usage.holders.iter().map(holder).collect(), DeviceStatus::of(state, (id, worker), device));
            Tile { usage, device: device.1.clone(), status, holders }
        };
        let mut devices = worker.ledger().inventory().devices();
        let tiles = devices.by_ref().take(most_tiles).map(tile).collect();
        let unlisted = views::unlisted(state, worker).collect();
        Self {
            worker: views::worker(state, id, worker),
            tiles,
            is_draining: worker.is_draining(),
            left_out: devices.count(),
            unlisted,
        }
    }

    /// Nothing if it is simply at work.
    pub(super) fn condition(&self) -> Option<String> {
        match self.worker.state() {
            _ if self.worker.stopped => Some("stopped".into()),
            v1::WorkerState::Lost => Some("lost".into()),
            _ if !self.worker.connected => Some("disconnected".into()),
            _ if self.worker.cordon.is_some() && self.is_draining => Some("cordoned and draining".into()),
            _ if self.worker.cordon.is_some() => Some("cordoned".into()),
            _ if !self.worker.trouble.is_empty() => Some("troubled".into()),
            v1::WorkerState::Alive => None,
            state => Some(word(state.as_str_name())),
        }
    }

    pub(super) fn load(&self) -> String {
        let (cores, memory) = self.worker.inventory.as_ref().map_or((0, 0), |it| (it.cores, it.memory_mib));
        let used_memory = gib(self.worker.used_memory_mib as f64);
        format!("{}/{cores} cores, {used_memory}/{} GiB", self.worker.used_cores, gib(memory.into()))
    }

    pub(super) fn devices(&self, palette: &Palette) -> Markup {
        let mut by_model = BTreeMap::<_, Vec<_>>::new();
        for tile in &self.tiles {
            by_model.entry((&tile.usage.resource, tile.device.text(attribute::MODEL))).or_default().push(tile);
        }
        html! {
            @for ((resource, model), group) in by_model {
                p.resource { (plain(resource)) @if let Some(model) = model { " · " (plain(&model)) } }
                ul.tiles { @for tile in group { (tile.render(palette)) } }
            }
            @if self.left_out > 0 { p { a href=(worker_path(&self.worker.id)) { "and " (self.left_out) " more devices" } } }
        }
    }

    pub(super) fn render(&self, palette: &Palette, all: &[Self]) -> Markup {
        let shares_host = all.iter().filter(|it| it.worker.host == self.worker.host).count() > 1;
        let name = if shares_host { &self.worker.id } else { &self.worker.host };
        html! {
            article.card data-key=(self.worker.id) {
                h3 {
                    a href=(worker_path(&self.worker.id)) title=(plain(&self.worker.id)) { (plain(name)) }
                    @if let Some(condition) = self.condition() { (badge(&condition)) }
                    small { (self.load()) }
                }
                (self.devices(palette))
                @for line in &self.unlisted { p.warning { (plain(line)) } }
            }
        }
    }
}

fn mark(status: DeviceStatus) -> &'static str {
    match status {
        DeviceStatus::Free | DeviceStatus::Shared | DeviceStatus::Full => "",
        DeviceStatus::Reserved => "R",
        DeviceStatus::Closed => "↓",
        DeviceStatus::Occupied => "!",
        DeviceStatus::Cordoned => "⊘",
        DeviceStatus::Faulty => "✕",
        DeviceStatus::Unknown => "?",
    }
}

impl Tile {
    pub(super) fn busy(&self) -> Option<u32> {
        self.usage.load.as_ref()?.utilisation_percent.map(|percent| percent.min(100))
    }

    fn description(&self) -> String {
        let (usage, word) = (&self.usage, self.status.word());
        let holders =
            self.holders.iter().map(|it| format!("{} holds {} for {}", it.owner, number(it.amount), it.app_id));
        let parts = [word.into()].into_iter().chain((!usage.reason.is_empty()).then(|| usage.reason.clone()));
        let parts = parts.chain(holders).chain(self.busy().map(|percent| format!("{percent}% busy")));
        plain(&format!("{} {}: {}", usage.resource, self.device.address, joined(parts)))
    }

    fn render(&self, palette: &Palette) -> Markup {
        let (word, mark) = (self.status.word(), mark(self.status));
        let owners: BTreeSet<_> = self.holders.iter().map(|it| &it.owner).collect();
        let who = match (self.holders.first().map(|it| &it.owner), owners.len()) {
            (None, _) => word.into(),
            (Some(only), 1) => plain(only),
            (Some(first), count) => format!("{} +{}", plain(first), count - 1),
        };
        let left = (self.status == DeviceStatus::Shared).then(|| ((1. - self.usage.used) * 100. + 1e-6).floor());
        let is_long = self.device.address.as_str().len() > NARROW_ADDRESS;
        html! {
            li class={ "tile " (word) @if !mark.is_empty() { " marked" } @if is_long { " wide" } } title=(self.description()) {
                (bar(self.holders.iter().map(|it| (palette.class(&it.owner), it.amount))))
                b { (plain(self.device.address.as_str())) }
                @if !mark.is_empty() { i aria-hidden="true" { (mark) } }
                span { (who) }
                @if let Some(left) = left { small { (left) "% free" } }
                @else if !mark.is_empty() && !owners.is_empty() { small { (word) } }
                @else if let Some(busy) = self.busy().filter(|_| !owners.is_empty()) { small { (busy) "% busy" } }
            }
        }
    }
}

pub(super) fn owners(cards: &[Card]) -> BTreeSet<&str> {
    cards.iter().flat_map(|card| &card.tiles).flat_map(|tile| &tile.holders).map(|it| it.owner.as_str()).collect()
}

/// Explains the marks that are on these cards.
pub(super) fn legend(cards: &[Card]) -> Markup {
    let is_shown = |status| cards.iter().flat_map(|card| &card.tiles).any(|tile| tile.status == status);
    html! {
        ul.legend {
            @for (status, word, meaning) in DeviceStatus::ALL {
                @if !mark(status).is_empty() && is_shown(status) {
                    li { i class=(word) aria-hidden="true" { (mark(status)) } " " b { (word) } ": " (meaning) }
                }
            }
        }
    }
}
