//! Workers that go silent, one by one or all together.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::cluster::{Cluster, until};
use crate::sandbox::{assert_has, is_alive, wait_for};

const SHORT_TIMEOUT: &str = "spark.worker.timeout 2s";

#[test]
fn an_attempt_that_was_replaced_under_rerun_is_stopped_when_its_worker_returns() {
    let cluster = Cluster::new(SHORT_TIMEOUT);
    let first = cluster.worker("first", 1, "");
    let mut run = cluster.attach(
        &["--gpus", "1", "--on-worker-lost", "rerun"],
        &format!("[ -e pid ] && exec echo again; echo $$ >pid; {}", until("never")),
    );
    let pid = cluster.sandbox.pid_in("pid");
    let second = cluster.worker("second", 1, "");
    first.process.signal(Signal::STOP);
    let ended = run.finish();
    ended.says(0, &[&format!("starts again on {}", second.id)]);
    assert_eq!(ended.stdout, "again\n");
    cluster.wait_for_worker(&first.id, "state", json!("lost"));
    assert_eq!(cluster.json(&["devices"])[0]["used"], 1.0);

    first.process.signal(Signal::CONT);
    wait_for("the old attempt's device", || (cluster.json(&["devices"])[0]["used"] == 0.0).then_some(()));
    assert!(!is_alive(pid));
    assert_eq!(cluster.state("0"), "finished");
}

#[test]
fn an_attached_client_stays_with_work_that_waits_for_its_lost_worker() {
    let cluster = Cluster::new(SHORT_TIMEOUT);
    let mut worker = cluster.worker("w", 0, "");
    let mut run = cluster.attach(&[], &format!("echo started; {}", until("go")));
    run.wait_for_stdout("started");
    worker.process.stop(Signal::KILL);
    run.wait_for_stderr("is lost");
    let _worker = cluster.worker("w", 0, "");
    cluster.sandbox.write("go", "");
    assert_eq!(run.finish().ok().stdout, "started\n");
}

#[test]
fn work_can_choose_to_fail_with_its_worker() {
    let cluster = Cluster::new(SHORT_TIMEOUT);
    let mut worker = cluster.worker("w", 0, "");
    let mut run = cluster.attach(&["--on-worker-lost", "fail"], &format!("echo started; {}", until("never")));
    run.wait_for_stdout("started");
    worker.process.stop(Signal::KILL);
    run.finish().says(125, &[&format!("worker {} was lost", worker.id)]);
}

#[test]
fn heartbeats_keep_an_idle_worker_alive_and_a_worker_notices_a_silent_master() {
    let cluster = Cluster::new(SHORT_TIMEOUT);
    let (idle, mut clock) = (cluster.worker("idle", 0, ""), cluster.worker("clock", 0, ""));
    // By the time the second has been silent for the whole timeout, the first has had nothing to say for longer.
    clock.process.stop(Signal::KILL);
    let log = cluster.master.wait_for_stderr(&format!("worker {} is lost", clock.id));
    assert!(!log.contains(&format!("{} disconnected", idle.id)), "{log}");

    cluster.master.signal(Signal::STOP);
    idle.process.wait_for_stderr("the master has gone silent");
    cluster.master.signal(Signal::CONT);
    cluster.attach(&[], "true").finish().ok();
}

#[test]
fn a_command_is_not_run_again_on_part_of_its_input() {
    let cluster = Cluster::new(SHORT_TIMEOUT);
    let mut first = cluster.worker("first", 0, "");
    let mut run =
        cluster.sandbox.spawn(cluster.client(&["run", "--on-worker-lost", "rerun", "cat"]).stdin(Stdio::piped()));
    for line in ["one", "two"] {
        writeln!(run.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        run.wait_for_stdout(line);
    }
    let _second = cluster.worker("second", 0, "");
    first.process.stop(Signal::KILL);
    run.finish().says(125, &["cannot be sent again"]);
    assert_eq!(cluster.allot(&["wait", "0"]).status, 128 + 15);
}

#[test]
fn only_a_known_worker_that_is_lost_is_forgotten_without_force() {
    let (cluster, mut worker) = Cluster::with_gpus(0);
    cluster.detach(&[], &format!("echo $$ >pid; {}", until("never")));
    cluster.sandbox.pid_in("pid");
    cluster.allot(&["forget", "nobody"]).says(2, &["there is no worker"]);
    cluster.allot(&["forget", "w"]).says(2, &["is connected", "allot drain"]);
    worker.process.stop(Signal::KILL);
    cluster.wait_for_worker(&worker.id, "connected", json!(false));
    cluster.allot(&["forget", "w"]).says(2, &["is not lost yet", "--force"]);
}

/// A cluster whose only worker has been forgotten, and the process of the command that it left running.
fn with_a_forgotten_worker() -> (Cluster, i32) {
    let (cluster, mut worker) = Cluster::with_gpus(1);
    cluster.detach(&["--gpus", "1", "--on-worker-lost", "fail"], &format!("echo $$ >pid; {}", until("never")));
    let pid = cluster.sandbox.pid_in("pid");
    worker.process.stop(Signal::KILL);
    cluster.wait_for_worker(&worker.id, "connected", json!(false));
    assert_eq!(cluster.allot(&["forget", "w", "--force"]).ok().stdout, format!("{} is forgotten\n", worker.id));
    (cluster, pid)
}

#[test]
fn work_that_failed_with_a_forgotten_worker_says_so() {
    let (cluster, _) = with_a_forgotten_worker();
    cluster.allot(&["wait", "0"]).says(125, &["was lost and forgotten"]);
    cluster.allot(&["logs", "0"]).says(1, &["which was forgotten"]);
}

#[test]
fn a_forgotten_worker_stays_forgotten_across_a_restart() {
    let (mut cluster, _) = with_a_forgotten_worker();
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    assert_eq!(cluster.json(&["workers"]), json!([]));
}

#[test]
fn what_a_forgotten_worker_brings_back_is_stopped() {
    let (cluster, pid) = with_a_forgotten_worker();
    assert!(is_alive(pid));
    let _back = cluster.worker("w", 1, "");
    cluster.wait_for_cards(&[0.0]);
    assert!(!is_alive(pid));
}

#[test]
fn nothing_is_given_up_while_most_workers_are_silent_together() {
    let cluster = Cluster::new("spark.worker.timeout 4s");
    let workers = ["a", "b", "c"].map(|name| cluster.worker(name, 1, ""));
    let id = cluster.detach(&["--gpus", "1", "--array", "1-3", "--on-worker-lost", "fail"], &until("go"));
    cluster.wait_for_tasks(&id, "running", 3);
    workers.iter().for_each(|worker| worker.process.signal(Signal::STOP));
    cluster.master.wait_for_stderr("3 of 3 workers are silent together");
    workers.iter().for_each(|worker| cluster.wait_for_worker(&worker.id, "connected", json!(false)));
    let status = cluster.json(&["status"]);
    assert_eq!((&status["outage"], &status["workers"]["lost"]), (&json!(true), &json!(0)));
    assert_has(&cluster.allot(&["why", &id]).stdout, &["most workers are silent"]);

    // Once the others are back, the one that stays away is lost like any other.
    workers[..2].iter().for_each(|worker| worker.process.signal(Signal::CONT));
    cluster.wait_for_worker(&workers[2].id, "state", json!("lost"));
    cluster.sandbox.write("go", "");
    cluster.wait_for_tasks(&id, "finished", 2);
    assert_eq!(cluster.json(&["status"])["outage"], false);
}

#[test]
fn an_outage_that_lasts_too_long_is_a_loss_after_all() {
    let cluster = Cluster::new("spark.worker.timeout 2s\nspark.allot.master.outageGrace 1s");
    let workers = ["a", "b", "c"].map(|name| cluster.worker(name, 0, ""));
    workers.iter().for_each(|worker| worker.process.signal(Signal::KILL));
    cluster.master.wait_for_stderr("silent together");
    workers.iter().for_each(|worker| cluster.wait_for_worker(&worker.id, "state", json!("lost")));
    assert_eq!(cluster.json(&["status"])["outage"], false);
}
