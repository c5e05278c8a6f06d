//! What the released programs stored opens whole. `tests/stored/README.md` describes the samples.

use std::fs;

use allot_proto::v1;
use allot_proto::v1::cluster_service_client::ClusterServiceClient;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::etcd::Etcd;
use crate::sandbox::{MASTER, Sandbox, repository};

const STORE: &str = "spark.deploy.recoveryDirectory store\n";

/// From number 1 on: the name, the state, and how many executors it has had.
const APPLICATIONS: [(&str, &str, usize); 15] = [
    ("kept", "finished", 1),
    ("failed", "failed", 1),
    ("killed", "killed", 1),
    ("failed-array", "failed", 1),
    ("running", "running", 1),
    ("retried", "running", 2),
    ("gang", "running", 4),
    ("half-done", "running", 1),
    // These three were on the lost worker, and are named after their --on-worker-lost.
    ("rerun", "waiting", 1),
    ("wait", "running", 1),
    ("fail", "failed", 1),
    ("driven", "running", 2),
    // These three wait for a worker on the host `late`.
    ("queued", "waiting", 0),
    ("queued-array", "waiting", 0),
    ("keyed", "waiting", 0),
];

pub(crate) fn with_sample(name: &str) -> Sandbox {
    let (sandbox, sample) = (Sandbox::new(), repository().join("tests/stored").join(name));
    sandbox.run("cp", &["-r", sample.join(".").to_str().unwrap(), "."]).ok();
    sandbox
}

fn on_the_store() -> Cluster {
    Cluster::within(with_sample("format-2"), STORE)
}

fn list(cluster: &Cluster, what: &str) -> Vec<Value> {
    cluster.json(&[what]).as_array().unwrap().clone()
}

fn assert_applications(cluster: &Cluster) {
    assert_eq!(list(cluster, "apps").len(), APPLICATIONS.len());
    let show = |number: usize| cluster.json(&["show", &number.to_string()]);
    for (number, (name, state, executors)) in (1..).zip(APPLICATIONS) {
        let app = show(number);
        let found = (&app["name"], &app["state"], app["executors"].as_array().unwrap().len());
        assert_eq!(found, (&json!(name), &json!(state), executors));
    }
    for (number, path, value) in [
        (2, "/exit/code", json!(4)),
        (4, "/stages/0/failed_tasks", json!("3")),
        (4, "/failures/0/stderr", json!("bad 3\n")),
        (5, "/executors/0/memory_mib", json!(1024)),
        (6, "/executors/0/exit/code", json!(1)),
        (6, "/tasks/retried", json!(1)),
        (7, "/tasks/retried", json!(1)),
        (8, "/tasks/finished", json!(2)),
        (8, "/tasks/retried", json!(1)),
        (12, "/max_cores", json!(6)),
        (12, "/ui_url", json!("http://driver:4040")),
        (12, "/targets/0/count", json!(2)),
        (12, "/targets/0/resources/gpu", json!("0.25")),
        (12, "/targets/0/where", json!(["host=w"])),
        (13, "/user", json!("ana")),
        (13, "/priority", json!(3)),
        (13, "/gang", json!(2)),
        (14, "/tasks/total", json!(3)),
    ] {
        assert_eq!(show(number).pointer(path), Some(&value), "{path} of application {number}");
    }
}

fn assert_workers(cluster: &Cluster) {
    let workers = list(cluster, "workers");
    let facts = |it: &Value| json!([it["host"], it["state"], it["cordon"], it["used"]["resources"]["gpu"]]);
    let expected =
        json!([["gone", "lost", null, 3.0], ["idle", "draining", "new fans", 0.0], ["w", "alive", null, 5.0]]);
    assert_eq!(workers.iter().map(facts).collect::<Value>(), expected);
    assert_eq!(list(cluster, "devices").last().unwrap()["cordon"], "hot");
}

fn assert_tokens_and_usage(cluster: &Cluster) {
    let token = |name: &str| fs::read_to_string(cluster.sandbox.path(&format!("{name}.txt"))).unwrap();
    assert_eq!(cluster.own_token("admin"), token("admin").trim());
    cluster.with(&token("brief"), &["status"]).says(1, &["has expired"]);
    // All that ana has used is that of the application which has been forgotten.
    let usage = cluster.with(&token("ana"), &["usage", "--json", "--since", "2000-01-01"]).json();
    let seconds = usage["users"][0]["device_hours"]["gpu"].as_f64().unwrap() * 3600.0;
    assert!((1.0..2.0).contains(&seconds), "{usage}");
}

fn assert_whole(cluster: &Cluster) {
    assert_applications(cluster);
    assert_workers(cluster);
    assert_tokens_and_usage(cluster);
}

#[test]
fn the_store_opens_whole() {
    assert_whole(&on_the_store());
}

#[test]
fn what_the_release_forgot_is_not_missed_in_the_history() {
    let log = on_the_store().master.wait_for_stderr("listening on");
    assert!(!log.contains("the history here lacks"), "{log}");
}

#[test]
fn what_the_release_forgot_is_not_missed_in_a_backup_or_after_its_restore() {
    let sandbox = with_sample("format-2");
    let master = |action| sandbox.run(MASTER, &["--conf", "spark.deploy.recoveryDirectory=store", action, "copy"]).ok();
    let backup = master("--backup");
    assert!(!(backup.stdout + &backup.stderr).contains("WITHOUT THE HISTORY"));
    fs::remove_dir_all(sandbox.path("store")).unwrap();
    master("--restore");
    let log = Cluster::within(sandbox, STORE).master.wait_for_stderr("listening on");
    assert!(!log.contains("the history here lacks"), "{log}");
}

/// A limit on the size of files cuts the master off at one write after another.
#[test]
fn a_master_that_is_cut_off_while_it_converts_the_store_loses_nothing() {
    let mut times_cut_off = 0;
    for kib in (4..).step_by(6) {
        let sandbox = with_sample("format-2");
        // Replacing the key converts the store as a start does, and then exits.
        let limited = format!("--fsize={}", kib << 10);
        let args = [&limited, "--core=0", MASTER, "--conf", "spark.deploy.recoveryDirectory=store", "--replace-key"];
        if sandbox.run("prlimit", &args).status == 0 {
            break;
        }
        times_cut_off += 1;
        assert_applications(&Cluster::within(sandbox, STORE));
    }
    assert!(times_cut_off >= 3, "{times_cut_off}");
}

#[test]
fn the_store_opens_whole_again_once_its_ended_applications_are_archived() {
    let mut cluster = on_the_store();
    crate::history::wait_for_archived(&cluster, "store", "applications", 4);
    cluster.master.stop(rustix::process::Signal::KILL);
    cluster.start_master();
    assert_whole(&cluster);
}

/// A restore writes every record of an application that has had an executor anew.
#[test]
fn the_backup_is_restored_whole() {
    let sandbox = with_sample("format-2");
    fs::remove_dir_all(sandbox.path("store")).unwrap();
    sandbox.run(MASTER, &["--conf", "spark.deploy.recoveryDirectory=store", "--restore", "backup.db"]).ok();
    assert_whole(&Cluster::within(sandbox, STORE));
}

#[test]
fn the_log_in_etcd_opens_whole() {
    let sandbox = with_sample("etcd-format-1");
    let Some(etcd) = Etcd::start(&sandbox, false, &[]) else { return };
    let put = format!("echo $value | base64 -d | etcdctl --endpoints {} put $key", etcd.url);
    sandbox.run("sh", &["-ec", &format!("while read key value; do {put}; done <log.txt")]).ok();
    let cluster = Cluster::within(sandbox, &(etcd.properties() + STORE));
    cluster.master.wait_for_stderr("leading in epoch");
    assert_whole(&cluster);
}

#[test]
fn stored_work_that_waited_runs() {
    let cluster = on_the_store();
    let _worker = cluster.worker("late", 2, "");
    cluster.allot(&["wait", "13"]).ok();
    assert_eq!(cluster.json(&["wait", "14"])["tasks"]["finished"], 3);
    assert_eq!(cluster.allot(&["logs", "-f", "15"]).ok().stdout, "keyed\n");
}

#[test]
fn the_work_directory_opens_whole_and_its_interrupted_work_finishes() {
    let mut cluster = on_the_store();
    let identity = fs::read_to_string(cluster.sandbox.path("w/worker.json")).unwrap();
    cluster.sandbox.write("w/worker.json", identity.replace("/tmp/sample/w", &cluster.sandbox.path("w")));
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    let _worker = cluster.worker("w", 8, "spark.worker.cleanup.enabled=false");
    for number in ["5", "6", "7"] {
        cluster.allot(&["wait", number]).ok();
    }
    assert_eq!(cluster.json(&["wait", "8"])["tasks"]["finished"], 6);
    assert_eq!(cluster.allot(&["logs", "1"]).ok().stdout, "kept\n");
}

#[tokio::test]
async fn a_stored_idempotency_key_still_names_its_application() {
    let cluster = on_the_store();
    let mut client = ClusterServiceClient::new(cluster.channel(Some(&cluster.own_token("admin"))).await);
    let criteria = Some(v1::Criteria { constraints: vec!["host=late".into()], ..Default::default() });
    let again = v1::SubmitRequest {
        name: "keyed".into(),
        idempotency_key: "key".into(),
        wait_for_workers: true,
        command: Some(v1::Command { argv: vec!["echo".into(), "keyed".into()], ..Default::default() }),
        request: Some(v1::Request { criteria, ..Default::default() }),
        ..Default::default()
    };
    let id = client.submit(again).await.unwrap().into_inner().application.unwrap().id;
    assert!(id.ends_with("-0015"), "{id}");
}
