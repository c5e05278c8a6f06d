//! Which of NVIDIA's errors are the card's, and which of those last until it is reset.

use rustix::process::Signal;
use serde_json::json;

use super::{Machine, cluster_of};
use crate::cluster::{Cluster, Worker};
use crate::sandbox::assert_has;

const FORGIVING: &str = "spark.allot.worker.health.cleanChecks=2";

/// The first card has had an error that needs a reset. The second has had a lesser one since, and is well again.
fn after_xid_119() -> (Cluster, Machine, Worker) {
    let (cluster, machine, worker) = cluster_of("t4", FORGIVING);
    machine.set(0, "events", json!([119]));
    cluster.wait_for_health("fh");
    let_clean_checks_pass(&cluster, &machine, &worker);
    (cluster, machine, worker)
}

fn let_clean_checks_pass(cluster: &Cluster, machine: &Machine, worker: &Worker) {
    machine.change(|it| it["cards"][1]["events"].as_array_mut().unwrap().push(json!(74)));
    worker.process.wait_for_stderr("gpu 1 is no longer faulty");
    assert_eq!(cluster.column("health")[0], "faulty");
}

#[test]
fn under_a_driver_that_gives_no_advice_a_card_stays_out_until_it_is_uncordoned() {
    let (cluster, _machine, _worker) = after_xid_119();
    assert_has(cluster.column("reason")[0].as_str().unwrap(), &["Xid 119", "reset the card and uncordon it"]);
    cluster.allot(&["uncordon", "t4", "gpu:0"]).ok();
    cluster.wait_for_health("hh");
}

#[test]
fn it_stays_out_across_a_restart_of_the_worker() {
    let (cluster, machine, mut worker) = after_xid_119();
    worker.process.stop(Signal::KILL);
    let_clean_checks_pass(&cluster, &machine, &machine.worker(&cluster, FORGIVING));
}

#[test]
fn it_returns_after_a_reboot() {
    let (cluster, machine, mut worker) = after_xid_119();
    worker.process.stop(Signal::KILL);
    let stored = std::fs::read_to_string(cluster.sandbox.path("t4/faults.json")).unwrap();
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    cluster.sandbox.write("t4/faults.json", stored.replace(boot.trim(), "an earlier boot"));
    let _worker = machine.worker(&cluster, FORGIVING);
    cluster.wait_for_health("hh");
}

#[test]
fn a_page_that_waits_to_be_retired_keeps_the_card_out() {
    let (cluster, machine, _worker) = cluster_of("t4", FORGIVING);
    machine.set(1, "fields", json!([[93, 1]]));
    cluster.wait_for_health("hf");
}

#[test]
fn errors_that_programs_cause_are_no_fault() {
    let (cluster, machine, worker) = cluster_of("t4", "spark.allot.worker.health.cleanChecks=1000000");
    machine.set(0, "events", json!([11, 39, 83, 97, 108, 137, 163]));
    worker.process.wait_for_stderr("had Xid 163, which is taken for an application's error");
    machine.set(1, "events", json!([74]));
    cluster.wait_for_health("hf");
}
