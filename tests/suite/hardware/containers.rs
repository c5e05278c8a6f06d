//! A worker in a rented container.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::enforcement::may_divide;
use super::{Machine, cluster_of};
use crate::cgroups::cgroups_of;
use crate::cluster::{Cluster, until};
use crate::sandbox::{WORKER, skip_where_not_permitted, wait_for};

/// Waits until the first card shows this process, and returns its health.
fn health_with(cluster: &Cluster, machine: &Machine, pid: u32) -> String {
    machine.set(0, "processes", json!([[pid, 500]]));
    let has_it = |card: &serde_json::Value| card["processes"][0]["pid"] == pid;
    wait_for("the process", || Some(cluster.json(&["devices"])[0].clone()).filter(has_it))["health"].to_string()
}

#[test]
fn work_that_the_driver_calls_process_1_leaves_the_rest_of_its_card_free() {
    let (cluster, machine, _worker) = cluster_of("container", "");
    cluster.start(&["--gpus", "0.5"], "done");
    assert_eq!(health_with(&cluster, &machine, 1), "\"healthy\"");
}

#[test]
fn a_number_of_the_hosts_is_not_taken_for_the_local_process_that_has_it() {
    let own_numbers = ["--pid", "--fork", "--mount-proc", "--kill-child"];
    if !Command::new("unshare").args(own_numbers).arg("true").output().is_ok_and(|it| it.status.success()) {
        return skip_where_not_permitted("process namespaces");
    }
    let cluster = Cluster::new("");
    let machine = Machine::new(&cluster.sandbox, "container");
    let script = format!("({}) & echo $! >bystander; \"$@\"", until("never"));
    let mut command =
        cluster.sandbox.command("unshare", &[&own_numbers[..], &["sh", "-c", &script, "sh", WORKER]].concat());
    let _worker =
        machine.start(&cluster, command.args(machine.worker_args(&cluster, "spark.allot.worker.cgroups=false")));
    cluster.start(&["--gpus", "0.5"], "done");
    assert_eq!(health_with(&cluster, &machine, cluster.sandbox.pid_in("bystander") as u32), "\"healthy\"");
}

#[test]
fn two_containers_that_each_call_their_card_0_share_a_lock_folder() {
    let cluster = Cluster::new("");
    let shared = "spark.allot.worker.lockDir=locks";
    let _workers = ["container", "desktop"].map(|model| Machine::new(&cluster.sandbox, model).worker(&cluster, shared));
    assert_eq!(cluster.told(&["--gang", "2", "--gpus", "1"], "$CUDA_VISIBLE_DEVICES"), "0\n0");
}

#[test]
fn a_card_that_is_listed_by_its_number_alone_is_not_given_out_beside_a_detected_one() {
    let (cluster, _machine, _worker) = cluster_of("container", "spark.allot.worker.lockDir=locks");
    cluster
        .worker("w", 1, "spark.allot.worker.lockDir=locks")
        .process
        .wait_for_stderr("not offering gpu 0: held by worker");
}

#[test]
fn a_container_offers_its_own_memory_and_not_the_hosts() {
    let (controller, file) = match may_divide(Some("memory")) {
        true => (Some("memory"), "memory.limit_in_bytes"),
        false => (None, "memory.max"),
    };
    let own = cgroups_of(std::process::id() as i32).remove(controller.unwrap_or(""));
    let limited = own.map(|own| own.join(format!("allot-test-container-{}", std::process::id())));
    let Some(limited) = limited.filter(|it| fs::create_dir_all(it.join("inner")).is_ok()) else {
        return skip_where_not_permitted("cgroups with the memory controller");
    };
    let sandbox = crate::sandbox::Sandbox::new();
    let script = format!("echo 0 >{}/inner/cgroup.procs && exec {WORKER} --check --json", limited.display());
    let checked =
        fs::write(limited.join(file), (3_u64 << 30).to_string()).map(|()| sandbox.run("sh", &["-c", &script]));
    for cgroup in [limited.join("inner"), limited] {
        fs::remove_dir(cgroup).unwrap();
    }
    match checked {
        Ok(checked) => assert_eq!(checked.json()["memory_mib"], 2048),
        Err(_) => skip_where_not_permitted("cgroups with the memory controller"),
    }
}
