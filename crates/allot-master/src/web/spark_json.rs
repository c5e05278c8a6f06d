//! `/json/`, with the fields of a Spark standalone master. Memory is in MiB, and times are in milliseconds since 1970.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_core::{Amount, AppState, Application, Presence, Request, Share, Timestamp, Worker, WorkerId};
use allot_proto::{v1, words};
use axum::Extension;
use axum::extract::{ConnectInfo, State as Shared};
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::{WebServer, sign_in, walk};
use crate::auth::caller::Caller;
use crate::clock;
use crate::rejection::Rejection;
use crate::state::State;
use crate::transport::acceptor::Peer;

const LISTS: [&str; 7] =
    ["workers", "resources", "resourcesused", "activeapps", "completedapps", "activedrivers", "completeddrivers"];
const SUMS: [&str; 5] = ["aliveworkers", "cores", "coresused", "memory", "memoryused"];

struct Report {
    caller: Option<Caller>,
    /// That of our pages.
    origin: String,
    now: Timestamp,
    /// As text, of which a large cluster's is a fraction of its values.
    lists: BTreeMap<&'static str, String>,
    sums: [u64; SUMS.len()],
}

/// As Java prints a date.
fn date(time: Timestamp) -> String {
    let http = httpdate::fmt_http_date(words::moment(time.0));
    let [weekday, day, month, year, clock, _] = http.split(' ').collect::<Vec<_>>()[..] else { return http };
    format!("{} {month} {day} {clock} UTC {year}", weekday.trim_end_matches(','))
}

fn addresses<'a>(devices: impl Iterator<Item = (&'a str, Option<&'a str>)>) -> Value {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    devices.for_each(|(name, address)| by_name.entry(name).or_default().extend(address));
    by_name.into_iter().map(|(name, all)| (name, json!({"name": name, "addresses": all}))).collect()
}

/// Spark has only whole amounts here, so a part of a device counts as one.
fn amounts(request: &Request) -> Value {
    let whole = |amount| if let Amount::Whole(count) = amount { count } else { 1 };
    request.resources.iter().map(|(name, amount)| json!({"name": name.as_str(), "amount": whole(*amount)})).collect()
}

impl Report {
    fn push(&mut self, list: &'static str, item: &Value) {
        let text = self.lists.entry(list).or_default();
        text.extend((!text.is_empty()).then_some(','));
        text.push_str(&item.to_string());
    }

    fn worker(&mut self, _: &State, (id, worker): (&WorkerId, &Worker)) {
        let (ledger, inventory) = (worker.ledger(), worker.ledger().inventory());
        let those = |is_listed: fn(bool) -> bool| {
            addresses(inventory.devices().map(|(name, device)| {
                let is_free = ledger.free_share(name, &device.address) == Some(Share::WHOLE);
                (name.as_str(), is_listed(is_free).then_some(device.address.as_str()))
            }))
        };
        let (all, used) = (those(|_| true), those(|is_free| !is_free));
        let [cores, memory] = [inventory.cores, inventory.memory.0].map(u64::from);
        let (cores_used, memory_used) = (ledger.used_cores(), ledger.used_memory_mib());
        let state = match worker.presence() {
            Presence::Lost => "DEAD",
            _ if worker.is_draining() || worker.cordon().is_some() => "DECOMMISSIONED",
            _ => "ALIVE",
        };
        if state == "ALIVE" {
            let more = [1, cores, cores_used, memory, memory_used];
            self.sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
            self.push("resources", &all);
            self.push("resourcesused", &used);
        }
        let item = json!({
            "id": id.as_str(), "host": worker.host(), "port": 0,
            "webuiaddress": format!("{}{}", self.origin, super::pages::worker_path(id.as_str())),
            "cores": cores, "coresused": cores_used, "coresfree": cores.saturating_sub(cores_used),
            "memory": memory, "memoryused": memory_used, "memoryfree": memory.saturating_sub(memory_used),
            "resources": all, "resourcesused": used, "resourcesfree": those(|is_free| is_free),
            "state": state,
            // Heartbeats are not recorded.
            "lastheartbeat": if worker.presence() == Presence::Connected { self.now.0 } else { 0 },
        });
        self.push("workers", &item);
    }

    fn application(&mut self, state: &State, app: &Application) {
        if !self.caller.as_ref().is_some_and(|caller| caller.sees(&app.user)) {
            return;
        }
        let (submission, request) = (state.submission(app), app.demand.request());
        let (word, has_ended) = (v1::ApplicationState::from(app.state).word().to_uppercase(), app.state.has_ended());
        if let Some(command) = submission.executor_command().filter(|_| submission.is_spark_driver()) {
            let class = command.argv.get(2).filter(|_| command.argv[1] == "--class");
            let last = app.executors.last();
            let held = last.into_iter().flat_map(|it| it.grant.devices());
            let item = json!({
                "id": app.id.as_str(), "starttime": app.submitted_at.0.to_string(), "submitdate": date(app.submitted_at),
                "state": if app.state == AppState::Waiting { "SUBMITTED" } else { &word },
                "cores": request.cores, "memory": request.memory.0,
                "resources": addresses(held.map(|(name, address, _)| (name.as_str(), Some(address.as_str())))),
                "worker": last.map_or("None", |it| it.worker.as_str()),
                "mainclass": class.map_or("", String::as_str),
            });
            return self.push(if has_ended { "completeddrivers" } else { "activedrivers" }, &item);
        }
        let cores = app.executors.iter().filter(|it| it.is_wanted()).map(|it| u64::from(it.grant.cores)).sum::<u64>();
        let item = json!({
            "id": app.id.as_str(), "name": submission.display_name(), "user": &*app.user, "state": word, "cores": cores,
            "starttime": app.submitted_at.0, "submitdate": date(app.submitted_at),
            "duration": app.ended_at.unwrap_or(self.now).since(app.submitted_at).as_millis() as u64,
            "memoryperexecutor": request.memory.0, "memoryperslave": request.memory.0,
            "resourcesperexecutor": amounts(&request), "resourcesperslave": amounts(&request),
        });
        self.push(if has_ended { "completedapps" } else { "activeapps" }, &item);
    }

    fn new(caller: Option<Caller>, origin: String) -> Self {
        Self { caller, origin, now: clock::wall(), lists: BTreeMap::new(), sums: Default::default() }
    }

    fn finish(mut self, server: &WebServer, headers: &HeaderMap, status: &str) -> Response {
        let authority = sign_in::authority(headers).map(|it| format!("{}:{}", it.host(), server.grpc_address.port()));
        let url = json!(format!("spark://{}", authority.unwrap_or(server.grpc_address.to_string())));
        let mut text = format!(r#"{{"url":{url},"status":"{status}""#);
        text.extend(SUMS.iter().zip(self.sums).map(|(name, sum)| format!(r#","{name}":{sum}"#)));
        for name in LISTS {
            text.extend([",\"", name, "\":[", &self.lists.remove(name).unwrap_or_default(), "]"]);
        }
        ([(header::CONTENT_TYPE, "application/json")], text + "}\n").into_response()
    }
}

pub(super) fn standby(server: &WebServer, headers: &HeaderMap) -> Response {
    Report::new(None, String::new()).finish(server, headers, "STANDBY")
}

pub(super) async fn master(
    (Shared(server), Extension(caller)): (Shared<Arc<WebServer>>, Extension<Caller>),
    (ConnectInfo(peer), headers): (ConnectInfo<Peer>, HeaderMap),
) -> Response {
    let scheme = if peer.has_tls { "https" } else { "http" };
    let origin = sign_in::authority(&headers).map(|host| format!("{scheme}://{host}")).unwrap_or_default();
    let _turn = server.turns_to_report.acquire().await;
    let report = async {
        let report = walk::workers(&server.engine, Report::new(Some(caller), origin), Report::worker).await?;
        walk::applications(&server.engine, report, Report::application).await
    };
    match report.await {
        Ok(report) => report.finish(&server, &headers, "ALIVE"),
        Err(Rejection::Standby(_)) => standby(&server, &headers),
        Err(rejection) => sign_in::in_plain_text(rejection),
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
