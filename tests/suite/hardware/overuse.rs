//! Work that holds more of a card's memory than its share.

use serde_json::json;

use super::cluster_of;
use crate::cluster::until;
use crate::sandbox::{assert_has, wait_for};

/// A quarter of a T4 is 3840 MiB.
const QUARTER: [&str; 2] = ["--gpus", "0.25"];
const COMPLAINT: &str = "it holds 5000 MiB of gpu 0, and its share is 3840 MiB";
const STOP: &str = "spark.allot.worker.shareOveruse=stop";

#[test]
fn the_processes_of_a_command_are_added_up_and_it_is_warned_once() {
    let (cluster, machine, _worker) = cluster_of("t4", "");
    let mut run = cluster.attach(&QUARTER, &format!("({}) & echo $! >child; echo $$ >main; wait", until("done")));
    let pids = ["main", "child"].map(|name| cluster.sandbox.pid_in(name));
    machine.set(0, "processes", json!([[pids[0], 3000], [pids[1], 2000]]));
    run.wait_for_stderr(COMPLAINT);
    machine.set(0, "processes", json!([[pids[0], 6000]]));
    cluster.wait_for_column("memory_used_mib", json!([6000, 0]));
    cluster.sandbox.write("done", "");
    assert_eq!(run.finish().ok().stderr.matches("its share is").count(), 1);
}

#[test]
fn show_says_so_also_after_the_worker_has_restarted() {
    let (cluster, machine, mut worker) = cluster_of("t4", "");
    let (id, pid) = cluster.start(&QUARTER, "done");
    let await_word =
        || wait_for("a word on it", || cluster.allot(&["show", &id]).stdout.contains(COMPLAINT).then_some(()));
    machine.set(0, "processes", json!([[pid, 5000]]));
    await_word();
    worker.process.stop(rustix::process::Signal::KILL);
    let _worker = machine.worker(&cluster, "");
    await_word();
}

#[test]
fn the_json_of_show_says_so() {
    let (cluster, machine, _worker) = cluster_of("t4", "");
    let (id, pid) = cluster.start(&QUARTER, "done");
    machine.set(0, "processes", json!([[pid, 5000]]));
    wait_for("a word on it", || cluster.json(&["show", &id])["details"].to_string().contains(COMPLAINT).then_some(()));
}

#[test]
fn a_setting_stops_the_command() {
    let (cluster, machine, _worker) = cluster_of("t4", STOP);
    let (id, pid) = cluster.start(&QUARTER, "done");
    machine.set(0, "processes", json!([[pid, 5000]]));
    cluster.allot(&["wait", &id]).says(125, &["it was stopped, because", COMPLAINT]);
}

#[test]
fn of_two_tasks_on_a_card_only_the_one_that_is_over_is_stopped() {
    let (cluster, machine, _worker) = cluster_of("t4", STOP);
    let id = cluster
        .detach(&[&QUARTER[..], &["--array", "1-2"]].concat(), &format!("echo $$ >pid-{{task}}; {}", until("done")));
    let pids = ["pid-1", "pid-2"].map(|name| cluster.sandbox.pid_in(name));
    machine.set(0, "processes", json!([[pids[0], 3800], [pids[1], 5000]]));
    cluster.wait_for_tasks(&id, "failed", 1);
    cluster.sandbox.write("done", "");
    cluster.allot(&["wait", &id]);
    let shown = cluster.json(&["show", &id]);
    assert_eq!([&shown["tasks"]["finished"], &shown["failures"][0]["task"]], [1, 2]);
    assert_has(shown["failures"][0]["stderr"].as_str().unwrap(), &[COMPLAINT]);
}
