//! `/json/`, with the fields of a Spark standalone master. Memory is in MiB, and times are in milliseconds since 1970.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_core::{Amount, AppState, Presence, Share, Timestamp, Worker, WorkerId};
use allot_proto::v1;
use allot_spark::driver_id;
use axum::extract::{ConnectInfo, Path, State as Shared};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::{WebServer, guard, refusal};
use crate::archive::Selection;
use crate::auth::caller::Caller;
use crate::clock;
use crate::engine::walk;
use crate::rejection::Rejection;
use crate::state::State;
use crate::state::entry::Entry;
use crate::transport::acceptor::Peer;

/// Each item is serialised when it is visited: it borrows from the state, and text takes the least memory.
type Items = Vec<Box<RawValue>>;

/// The sums and the two lists of resources cover the workers that are alive.
#[derive(Default, Serialize)]
struct MasterJson {
    url: String,
    status: &'static str,
    aliveworkers: u64,
    cores: u64,
    coresused: u64,
    memory: u64,
    memoryused: u64,
    workers: Items,
    resources: Items,
    resourcesused: Items,
    activeapps: Items,
    completedapps: Items,
    activedrivers: Items,
    completeddrivers: Items,
    #[serde(skip)]
    waiting_drivers: u64,
}

#[derive(Serialize)]
struct WorkerJson<'a> {
    id: &'a str,
    host: &'a str,
    /// Workers listen on none.
    port: u16,
    webuiaddress: String,
    cores: u64,
    coresused: u64,
    coresfree: u64,
    memory: u64,
    memoryused: u64,
    memoryfree: u64,
    resources: Resources<'a>,
    resourcesused: Resources<'a>,
    resourcesfree: Resources<'a>,
    state: &'static str,
    /// Heartbeats are not recorded, so this is the present for a worker that is connected, and else 0.
    lastheartbeat: u64,
}

#[derive(Serialize)]
struct DriverJson<'a> {
    id: &'a str,
    /// Spark has it as text here.
    starttime: String,
    submitdate: String,
    state: &'a str,
    cores: u32,
    memory: u32,
    resources: Resources<'a>,
    worker: &'a str,
    mainclass: &'a str,
}

#[derive(Serialize)]
struct ApplicationJson<'a> {
    id: &'a str,
    name: String,
    user: &'a str,
    state: &'a str,
    cores: u64,
    starttime: u64,
    submitdate: String,
    duration: u64,
    memoryperexecutor: u32,
    memoryperslave: u32,
    resourcesperexecutor: &'a [AmountJson<'a>],
    resourcesperslave: &'a [AmountJson<'a>],
}

type Resources<'a> = BTreeMap<&'a str, ResourceJson<'a>>;

#[derive(Serialize)]
struct ResourceJson<'a> {
    name: &'a str,
    addresses: Vec<&'a str>,
}

#[derive(Serialize)]
struct AmountJson<'a> {
    name: &'a str,
    /// Spark has only whole amounts here, so a part of a device counts as one.
    amount: u64,
}

struct Report {
    /// That of our pages.
    origin: String,
    now: Timestamp,
    json: MasterJson,
}

fn item(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("every key is text")
}

/// As Java prints a date.
fn date(time: Timestamp) -> String {
    clock::format_utc(time, "%a %b %d %H:%M:%S UTC %Y")
}

/// A resource is listed even if none of its addresses is.
fn by_resource<'a>(devices: impl Iterator<Item = (&'a str, Option<&'a str>)>) -> Resources<'a> {
    let mut resources = Resources::new();
    for (name, address) in devices {
        resources.entry(name).or_insert(ResourceJson { name, addresses: Vec::new() }).addresses.extend(address);
    }
    resources
}

struct Described {
    is_driver: bool,
    has_ended: bool,
    is_waiting: bool,
    json: Box<RawValue>,
}

fn describe(entry: Entry<'_>, now: Timestamp) -> Described {
    let (app, submission) = (entry.app(), entry.submission());
    let request = app.spec.demand.request();
    let (word, has_ended) = (v1::ApplicationState::from(app.state).word().to_uppercase(), app.state.has_ended());
    let is_waiting = app.state == AppState::Waiting;
    if let Some(command) = submission.executor_command().filter(|_| submission.is_spark_driver()) {
        let last = app.executors.last();
        let held = last.into_iter().flat_map(|it| it.grant.devices());
        let json = item(&DriverJson {
            id: &driver_id::of(app.id.as_str(), None),
            starttime: app.submitted_at.0.to_string(),
            submitdate: date(app.submitted_at),
            state: if is_waiting { "SUBMITTED" } else { &word },
            cores: request.cores,
            memory: request.memory.0,
            resources: by_resource(held.map(|(name, address, _)| (name.as_str(), Some(address.as_str())))),
            worker: last.map_or("None", |it| it.worker.as_str()),
            mainclass: command.argv.get(2).filter(|_| command.argv[1] == "--class").map_or("", String::as_str),
        });
        return Described { is_driver: true, has_ended, is_waiting, json };
    }
    let amounts = request.resources.iter().map(|(name, amount)| AmountJson {
        name: name.as_str(),
        amount: if let Amount::Whole(count) = amount { *count } else { 1 },
    });
    let amounts: Vec<_> = amounts.collect();
    let json = item(&ApplicationJson {
        id: app.id.as_str(),
        name: submission.display_name(),
        user: &app.spec.user,
        state: &word,
        cores: app.executors.iter().filter(|it| it.is_wanted()).map(|it| u64::from(it.grant.cores)).sum(),
        starttime: app.submitted_at.0,
        submitdate: date(app.submitted_at),
        duration: app.ended_at.unwrap_or(now).since(app.submitted_at).as_millis() as u64,
        memoryperexecutor: request.memory.0,
        memoryperslave: request.memory.0,
        resourcesperexecutor: &amounts,
        resourcesperslave: &amounts,
    });
    Described { is_driver: false, has_ended, is_waiting, json }
}

impl Report {
    fn new(origin: String) -> Self {
        Self { origin, now: clock::wall(), json: MasterJson::default() }
    }

    fn worker(&mut self, _: &State, (id, worker): (&WorkerId, &Worker)) {
        let (ledger, inventory) = (worker.ledger(), worker.ledger().inventory());
        let devices = |is_listed: fn(bool) -> bool| {
            by_resource(inventory.devices().map(|(name, device)| {
                let is_free = ledger.free_share(name, &device.address) == Some(Share::WHOLE);
                (name.as_str(), is_listed(is_free).then_some(device.address.as_str()))
            }))
        };
        let (cores, memory) = (u64::from(inventory.cores), u64::from(inventory.memory.0));
        let json = WorkerJson {
            id: id.as_str(),
            host: worker.host(),
            port: 0,
            webuiaddress: format!("{}{}", self.origin, super::pages::worker_path(id.as_str())),
            cores,
            coresused: ledger.used_cores(),
            coresfree: cores.saturating_sub(ledger.used_cores()),
            memory,
            memoryused: ledger.used_memory_mib(),
            memoryfree: memory.saturating_sub(ledger.used_memory_mib()),
            resources: devices(|_| true),
            resourcesused: devices(|is_free| !is_free),
            resourcesfree: devices(|is_free| is_free),
            state: match worker.presence() {
                Presence::Lost => "DEAD",
                _ if worker.is_draining() || worker.cordon().is_some() => "DECOMMISSIONED",
                _ => "ALIVE",
            },
            lastheartbeat: if worker.presence() == Presence::Connected { self.now.0 } else { 0 },
        };
        if json.state == "ALIVE" {
            self.json.aliveworkers += 1;
            self.json.cores += json.cores;
            self.json.coresused += json.coresused;
            self.json.memory += json.memory;
            self.json.memoryused += json.memoryused;
            self.json.resources.push(item(&json.resources));
            self.json.resourcesused.push(item(&json.resourcesused));
        }
        self.json.workers.push(item(&json));
    }

    fn add(&mut self, described: Described) {
        self.json.waiting_drivers += u64::from(described.is_driver && described.is_waiting);
        let list = match (described.is_driver, described.has_ended) {
            (true, true) => &mut self.json.completeddrivers,
            (true, false) => &mut self.json.activedrivers,
            (false, true) => &mut self.json.completedapps,
            (false, false) => &mut self.json.activeapps,
        };
        list.push(described.json);
    }

    fn finish(self, server: &WebServer, headers: &HeaderMap, status: &'static str) -> MasterJson {
        let authority = guard::authority(headers).map(|it| format!("{}:{}", it.host(), server.grpc_address.port()));
        let url = format!("spark://{}", authority.unwrap_or(server.grpc_address.to_string()));
        MasterJson { url, status, ..self.json }
    }
}

impl MasterJson {
    /// As in Spark, a field that there is not gives an empty object.
    fn respond(self, field: Option<&str>) -> Response {
        let percent = |used: u64, total: u64| (100 * used).checked_div(total).unwrap_or(100);
        match field {
            None => Json(self).into_response(),
            Some("clusterutilization") => Json(json!({
                "waitingDrivers": self.waiting_drivers,
                "cores": self.cores,
                "coresused": self.coresused,
                "coresutilization": percent(self.coresused, self.cores),
                "memory": self.memory,
                "memoryused": self.memoryused,
                "memoryutilization": percent(self.memoryused, self.memory),
            }))
            .into_response(),
            Some(field) => {
                let whole = item(&self);
                let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_str(whole.get()).expect("it is an object");
                fields.retain(|name, _| *name == field);
                Json(fields).into_response()
            }
        }
    }
}

pub(super) fn standby(server: &WebServer, headers: &HeaderMap, field: Option<&str>) -> Response {
    Report::new(String::new()).finish(server, headers, "STANDBY").respond(field)
}

pub(super) async fn master(
    (Shared(server), Extension(caller)): (Shared<Arc<WebServer>>, Extension<Caller>),
    (ConnectInfo(peer), headers): (ConnectInfo<Peer>, HeaderMap),
    field: Option<Path<String>>,
) -> Response {
    let field = field.as_ref().map(|field| field.as_str());
    let scheme = if peer.has_tls { "https" } else { "http" };
    let origin = guard::authority(&headers).map(|host| format!("{scheme}://{host}")).unwrap_or_default();
    let _turn = server.turns_to_report.acquire().await;
    let report = async {
        let mut report = walk::workers(&server.engine, Report::new(origin), Report::worker).await?;
        let (selection, now) = (Selection { user: caller.only_user(), ..Default::default() }, report.now);
        let numbers = server.engine.select(selection, None, 0, usize::MAX).await?;
        for described in server.engine.read_all(&numbers, move |entry| Some(describe(entry, now))).await? {
            report.add(described);
        }
        Ok(report)
    };
    match report.await {
        Ok(report) => report.finish(&server, &headers, "ALIVE").respond(field),
        Err(Rejection::Standby(_)) => standby(&server, &headers, field),
        Err(rejection) => refusal::in_plain_text(rejection),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_are_written_as_java_does() {
        assert_eq!(date(Timestamp(1_709_251_199_000)), "Thu Feb 29 23:59:59 UTC 2024");
    }
}
