//! `/metrics`, the example alerts, and `/json/`.

use std::collections::BTreeMap;
use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::{Cluster, until};
use crate::sandbox::{have, repository, wait_for};

/// With Prometheus's own strict parser.
const PARSE: &str = "
import json
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse
samples = [sample for family in parse(open('metrics').read()) for sample in family.samples]
print(json.dumps({' '.join([it.name, *it.labels.values()]): it.value for it in samples}))";

fn scrape(cluster: &Cluster) -> BTreeMap<String, f64> {
    cluster.sandbox.write("metrics", cluster.page("/metrics"));
    serde_json::from_value(cluster.sandbox.run("python3", &["-c", PARSE]).json()).unwrap()
}

#[track_caller]
fn wait_for_metrics(cluster: &Cluster, expected: &[(&str, f64)]) -> BTreeMap<String, f64> {
    let is_so = |all: &BTreeMap<_, _>| expected.iter().all(|(name, value)| all[&format!("allot_{name}")] == *value);
    wait_for(&format!("{expected:?}"), || Some(scrape(cluster)).filter(is_so))
}

#[test]
fn the_metrics_parse_and_follow_devices_the_queue_and_failures() {
    if !have(&["curl", "--version"]) || !have(&["python3", "-c", "import prometheus_client"]) {
        return;
    }
    let cluster = Cluster::new("spark.worker.timeout 4s");
    let odd = cluster
        .sandbox
        .executable("odd.sh", &format!("#!/bin/sh\nprintf %s '{}'", json!({"name": "a\"\\}", "addresses": ["0"]})));
    let mut worker = cluster.worker("w", 4, &format!("spark.worker.resource.a\"\\}}.discoveryScript={odd}"));
    cluster.allot(&["run", "false"]).says(1, &[]);
    cluster.allot(&["run", "absent"]).says(125, &[]);
    cluster.allot(&["run", "--array", "1-2", "--retries", "1", "false"]).says(1, &[]);
    cluster.allot(&["cordon", "w", "gpu:3"]).ok();
    for amount in ["1", "0.25", "2"] {
        cluster.detach(&["--gpus", amount], &until("go"));
    }
    let devices = ["free", "shared", "full", "cordoned"].map(|state| format!("devices gpu {state}"));
    let mut expected: Vec<_> = devices.iter().map(|name| (name.as_str(), 1.)).collect();
    expected.extend([
        ("devices a\"\\} free", 1.),
        ("devices_allocated gpu", 1.25),
        ("queue_length", 1.),
        ("queue_wait_seconds_count", 5.),
        ("applications_ended_total failed", 3.),
        ("executor_failures_total command", 1.),
        ("executor_failures_total allot", 1.),
        ("task_failures_total", 4.),
        ("master_leader", 1.),
    ]);
    let all = wait_for_metrics(&cluster, &expected);
    for name in ["queue_longest_wait_seconds", "launch_seconds_sum", "commit_seconds_sum"] {
        assert!(all[&format!("allot_{name}")] > 0., "{name}");
    }
    assert!(all.keys().all(|name| !name.contains(&worker.id)));

    // A name that is wrong would make an alert that never fires.
    let [rules, manual] =
        ["config/alerts.yml", "docs/admin/monitoring.md"].map(|it| fs::read_to_string(repository().join(it)).unwrap());
    let names: Vec<_> = all.keys().map(|key| key.split(' ').next().unwrap()).collect();
    for word in rules.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|word| word.starts_with("allot_")) {
        assert!(names.contains(&word) || word == "allot_devices_busy", "{word}");
    }
    for name in names {
        let family = ["_bucket", "_count", "_sum"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name);
        assert!(manual.contains(&format!("`{family}`")), "{family} is not in docs/admin/monitoring.md");
    }

    worker.process.stop(Signal::KILL);
    wait_for_metrics(&cluster, &[("workers lost", 1.), ("worker_losses_total", 1.), ("devices gpu unknown", 4.)]);
}

#[test]
fn prometheus_takes_the_example_alerts_and_the_settings_in_the_manual() {
    if !have(&["promtool", "--version"]) {
        return;
    }
    let sandbox = crate::sandbox::Sandbox::new();
    let manual = fs::read_to_string(repository().join("docs/admin/monitoring.md")).unwrap();
    let settings = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    fs::copy(repository().join("config/alerts.yml"), sandbox.path("alerts.yml")).unwrap();
    fs::copy(repository().join("tests/alerts.yml"), sandbox.path("cases.yml")).unwrap();
    sandbox.write("allot.token", "");
    sandbox.write("master.crt", "");
    sandbox.run("promtool", &["check", "config", &sandbox.write("prometheus.yml", settings)]).ok();
    sandbox.run("promtool", &["test", "rules", "cases.yml"]).ok();
}

#[test]
fn the_grafana_dashboard_has_valid_queries_of_metrics_that_the_master_has() {
    if !have(&["promtool", "--version"]) || !have(&["curl", "--version"]) {
        return;
    }
    let dashboard: Value =
        serde_json::from_slice(&fs::read(repository().join("config/grafana-dashboard.json")).unwrap()).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array()).flatten();
    let queries: Vec<_> =
        targets.map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "1m")).collect();
    assert!(queries.len() > 20);
    let rules: Vec<_> = queries.iter().map(|query| json!({"record": "panel", "expr": query})).collect();
    let (cluster, _worker) = Cluster::with_gpus(1);
    let file =
        cluster.sandbox.write("rules.yml", json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string());
    cluster.sandbox.run("promtool", &["check", "rules", "--lint=none", &file]).ok();
    // A metric with labels is absent until it has a value, so the manual's table is asked too.
    let (metrics, manual) =
        (cluster.page("/metrics"), fs::read_to_string(repository().join("docs/admin/monitoring.md")).unwrap());
    for name in queries.iter().flat_map(|query| query.split(['(', '{'])).filter(|word| word.starts_with("allot_")) {
        assert!(metrics.contains(&format!("\n{name}")) || manual.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn json_has_sparks_fields_and_can_be_opened_to_dashboards_without_a_restart() {
    if !have(&["curl", "--version"]) {
        return;
    }
    let (cluster, worker) = Cluster::with_gpus(2);
    cluster.allot(&["run", "true"]).ok();
    let id = cluster.detach(&["--gpus", "0.5", "--cpus", "2", "--memory", "1g", "--name", "a \"b\""], &until("go"));
    cluster.sandbox.write("master.conf", "spark.deploy.recoveryDirectory store\nspark.allot.web.open json");
    cluster.master.signal(Signal::HUP);
    cluster.master.wait_for_stderr("reloaded");
    assert_eq!(cluster.get("/metrics", &[]).status, 401);
    let mut report: Value = serde_json::from_str(&cluster.get("/json/", &[]).body).unwrap();

    assert_eq!(report["completedapps"].take()[0]["state"], "FINISHED");
    let (app, shown) = (&mut report["activeapps"][0], cluster.json(&["show", &id]));
    assert!(app["duration"].take().is_u64() && app["submitdate"].take().as_str().unwrap().contains(" UTC "));
    assert!(report["workers"][0]["lastheartbeat"].take().as_u64() >= shown["submitted_unix_ms"].as_u64());
    let gpus = |addresses: &[&str]| json!({"gpu": {"name": "gpu", "addresses": addresses}});
    let amounts = json!([{"name": "gpu", "amount": 1}]);
    let expected = json!({
        "url": format!("spark://{}", cluster.address), "status": "ALIVE", "aliveworkers": 1,
        "cores": 16, "coresused": 2, "memory": 8192, "memoryused": 1024,
        "resources": [gpus(&["0", "1"])], "resourcesused": [gpus(&["0"])],
        "workers": [{
            "id": worker.id, "host": "w", "port": 0, "state": "ALIVE", "lastheartbeat": null,
            "webuiaddress": super::web_url(&cluster.master, &format!("/workers/{}", worker.id)),
            "cores": 16, "coresused": 2, "coresfree": 14, "memory": 8192, "memoryused": 1024, "memoryfree": 7168,
            "resources": gpus(&["0", "1"]), "resourcesused": gpus(&["0"]), "resourcesfree": gpus(&["1"]),
        }],
        "activeapps": [{
            "id": id, "name": "a \"b\"", "user": "admin", "state": "RUNNING", "cores": 2,
            "starttime": shown["submitted_unix_ms"], "submitdate": null, "duration": null,
            "memoryperexecutor": 1024, "memoryperslave": 1024,
            "resourcesperexecutor": amounts, "resourcesperslave": amounts,
        }],
        "completedapps": null, "activedrivers": [], "completeddrivers": [],
    });
    assert_eq!(report, expected);
}

#[test]
fn sparks_routes_for_one_field_and_for_utilisation_answer() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    cluster.detach(&["--cpus", "4", "--memory", "1g"], &until("go"));
    let get = |path: &str| serde_json::from_str::<Value>(&cluster.page(path)).unwrap();
    assert_eq!(get("/json/coresused"), json!({"coresused": 4}));
    assert_eq!(get("/json/absent"), json!({}));
    let expected = json!({"waitingDrivers": 0, "cores": 16, "coresused": 4, "coresutilization": 25,
        "memory": 8192, "memoryused": 1024, "memoryutilization": 12});
    assert_eq!(get("/json/clusterutilization"), expected);
}
