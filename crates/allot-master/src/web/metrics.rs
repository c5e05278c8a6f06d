//! `/metrics`, for Prometheus. No label names a worker, a user or an application, so the size does not grow with them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use allot_core::{AppState, Application, Share, Timestamp};
use allot_proto::v1;
use axum::extract::State as Shared;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::device_counts::{CountsByResource, DeviceStatus};
use super::{WebServer, refusal};
use crate::engine::walk;
use crate::rejection::Rejection;
use crate::state::State;
use crate::store::StoreHealth;
use crate::{clock, views};

type Labels = Vec<(&'static str, String)>;

struct Readings(Registry);

impl Readings {
    fn new(is_leader: bool) -> Self {
        let mut readings = Self(Registry::with_prefix("allot"));
        let version = vec![("version", env!("CARGO_PKG_VERSION").into())];
        readings.several("build_info", "The master's version", [(version, 1.)]);
        readings.one("master_leader", "Whether this master leads", u8::from(is_leader).into());
        readings
    }

    fn one(&mut self, name: &str, help: &str, value: f64) {
        let gauge = Gauge::<f64, AtomicU64>::default();
        gauge.set(value);
        self.0.register(name, help, gauge);
    }

    fn several(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }

    fn devices(&mut self, by_resource: &CountsByResource) {
        let resources = || by_resource.iter().map(|(name, counts)| (("resource", name.to_string()), counts));
        let by_state = resources().flat_map(|(name, counts)| {
            DeviceStatus::ALL.map(|(it, word, _)| (vec![name.clone(), ("state", word.into())], counts.count(it) as f64))
        });
        self.several("devices", "Devices by state", by_state);
        let allocated = resources().map(|(name, counts)| (vec![name], counts.allocated));
        self.several("devices_allocated", "The sum of the shares that are held on connected workers", allocated);
        let busy = resources().filter_map(|(name, counts)| Some((vec![name], counts.busy?)));
        self.several("devices_busy", "The sum of the utilisations that drivers report", busy);
    }

    fn teams(&mut self, teams: &[v1::Team]) {
        let with_quota: &BTreeSet<_> = &teams.iter().flat_map(|team| team.quota.keys()).collect();
        let by_resource = |amounts: fn(&v1::Team) -> &BTreeMap<String, f64>| {
            teams.iter().flat_map(move |team| {
                let mut names = with_quota.clone();
                names.extend(amounts(team).keys());
                names.into_iter().map(move |name| {
                    let unit = if name == "memory" { f64::from(1 << 20) } else { 1. };
                    (
                        vec![("team", team.name.clone()), ("resource", name.clone())],
                        amounts(team).get(name).unwrap_or(&0.) * unit,
                    )
                })
            })
        };
        self.several(
            "team_quota",
            "Each team's quota as it is in effect, with memory in bytes",
            by_resource(|team| &team.effective_quota),
        );
        self.several("team_used", "What it holds", by_resource(|team| &team.used));
        self.several("team_borrowed", "What it holds above its quota", by_resource(|team| &team.borrowed));
        let by_team = |value: fn(&v1::Team) -> f64| {
            teams.iter().map(move |team| (vec![("team", team.name.clone())], value(team)))
        };
        self.several("team_past_use_ratio", "Its past use, as a share of the cluster", by_team(|team| team.past_use));
        self.several("team_waiting", "Its applications that are waiting", by_team(|team| team.waiting as f64));
    }

    fn store(&mut self, health: StoreHealth) {
        if let Some(space) = health.space {
            self.one("etcd_quota_bytes", "etcd's quota", space.quota_bytes as f64);
            self.one(
                "etcd_needed_bytes",
                "What is in use there, or set aside for snapshots",
                space.needed_bytes as f64,
            );
        }
        let is_refused = u8::from(health.is_compaction_refused).into();
        self.one("etcd_compaction_refused", "Whether etcd does not let this master compact it", is_refused);
    }

    fn status(&mut self, status: &v1::GetStatusResponse) {
        let state = |word: &str, count: u64| (vec![("state", word.into())], count as f64);
        let workers = [
            state("connected", status.alive_workers - status.disconnected_workers),
            state("disconnected", status.disconnected_workers),
            state("lost", status.lost_workers),
        ];
        self.several("workers", "Workers by state", workers);
        let applications = status.applications.iter().map(|(word, count)| state(word, *count));
        self.several("applications", "The applications that are remembered, by state", applications);
        let waiting = status.applications.get("waiting").copied().unwrap_or(0);
        self.one("queue_length", "Applications that have no executor and want one", waiting as f64);
        let (cores, memory) = (status.cores.unwrap_or_default(), status.memory_mib.unwrap_or_default());
        self.one("cores", "The cores of connected workers", cores.total);
        self.one("cores_allocated", "Those that are held", cores.used);
        self.one("memory_bytes", "The memory of connected workers", memory.total * f64::from(1 << 20));
        self.one("memory_allocated_bytes", "That which is held", memory.used * f64::from(1 << 20));
        self.one("history_bytes", "What the archive of ended applications takes", status.history_bytes as f64);
        self.one("outage", "Whether most workers are silent together", u8::from(status.outage).into());
        self.one("store_writable", "Whether the last commit worked", u8::from(status.store_trouble.is_empty()).into());
    }
}

impl IntoResponse for Readings {
    fn into_response(self) -> Response {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.0).expect("a string takes any text");
        ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response()
    }
}

pub(super) fn standby() -> Response {
    Readings::new(false).into_response()
}

/// How many GPUs each application holds that is flagged as idle.
fn idle_work(state: &State) -> Vec<f64> {
    let gpus = |app: &Application| {
        let devices =
            app.executors.iter().filter(|executor| executor.is_live()).flat_map(|executor| executor.grant.devices());
        devices
            .filter(|(name, ..)| name.as_str() == "gpu")
            .map(|(.., share)| share.units() as f64 / Share::WHOLE.units() as f64)
            .sum()
    };
    state.cluster.idle_applications().map(|(app, _)| gpus(app)).collect()
}

async fn read(server: &WebServer) -> Result<Readings, Rejection> {
    let mut readings = Readings::new(true);
    readings.status(&server.engine.status().await?);
    readings.store(server.engine.store_health().await?);
    readings.devices(&*server.device_counts().await?);
    let (teams, idle) = server.engine.query(|state| Ok((views::teams::list(state).teams, idle_work(state)))).await?;
    readings.teams(&teams);
    readings.one("idle_applications", "Applications that are flagged for leaving their GPUs idle", idle.len() as f64);
    readings.one("idle_gpus", "The GPUs that they hold", idle.iter().fold(0., |sum, gpus| sum + gpus));
    let now = clock::wall();
    let oldest = walk::applications(&server.engine, now, |oldest: &mut Timestamp, _, app| {
        if app.state == AppState::Waiting {
            let since = app.executors.iter().filter_map(|it| it.ended_at).max().unwrap_or(app.submitted_at);
            *oldest = since.min(*oldest);
        }
    });
    let help = "For how long the application that has waited longest has had no executor";
    readings.one("queue_longest_wait_seconds", help, now.since(oldest.await?).as_secs_f64());
    server.meters.clone().register(&mut readings.0);
    Ok(readings)
}

pub(super) async fn scrape(Shared(server): Shared<Arc<WebServer>>) -> Response {
    match read(&server).await {
        Ok(readings) => readings.into_response(),
        Err(Rejection::Standby(_)) => standby(),
        Err(rejection) => refusal::in_plain_text(rejection),
    }
}
