//! One bad machine cannot empty the queue.

use serde_json::Value;

use super::events;
use super::machines::{self, LOCAL_DISK};
use super::scenario::Kind;
use crate::cluster::{Cluster, Worker, until};
use crate::sandbox::{assert_has, wait_for};

const WAITING: usize = 100;
/// The program `train` in the directory that the work starts in.
const TRAIN: &str = "/proc/self/cwd/train";

#[derive(Clone, Copy)]
enum Fault {
    MissingProgram,
    ExitsAtOnce,
}

#[derive(Clone, Copy)]
enum Queue {
    Commands,
    Array,
    Gangs,
}

fn install_train(cluster: &Cluster, worker: &str, body: &str) {
    cluster.sandbox.executable(&format!("{worker}/data/train"), &format!("#!/bin/sh\n{body}\n"));
}

fn train(cluster: &Cluster, options: &[&str]) -> String {
    let args = [&["run", "--detach", "--gpus", "1", "--chdir", LOCAL_DISK], options, &[TRAIN]].concat();
    cluster.allot(&args).ok().stdout.trim_end().into()
}

/// How many of 100 waiting commands, tasks or gangs fail on four workers with two cards each, of which one is bad.
fn failures(queue: Queue, fault: Fault, retries: &str) -> u64 {
    let cluster = Cluster::new("");
    let workers = ["a", "bad", "c", "d"].map(|name| machines::start(&cluster, name, 2));
    for name in ["a", "c", "d"] {
        install_train(&cluster, name, "exec sleep 0.1");
    }
    if let Fault::ExitsAtOnce = fault {
        install_train(&cluster, "bad", "exit 1");
    }
    cluster.detach(&["--gang", "8", "--gpus", "1"], "exec sleep 1000");
    let (count, options): (_, &[&str]) = match queue {
        Queue::Commands => (WAITING, &[]),
        Queue::Array => (1, &["--array", &format!("1-{WAITING}")]),
        Queue::Gangs => (WAITING, &["--gang", "2"]),
    };
    let ids: Vec<_> = (0..count).map(|_| train(&cluster, &[options, &["--retries", retries]].concat())).collect();
    cluster.allot(&["kill", "0"]).ok();

    cluster.allot(&["wait", ids.last().unwrap()]);
    let apps = wait_for("the queue to empty", || {
        let mut apps = cluster.json(&["apps"]).as_array().unwrap().clone();
        apps.retain(|app| ids.iter().any(|id| app["id"] == *id));
        apps.iter().all(|app| app["state"] == "finished" || app["state"] == "failed").then_some(apps)
    });
    assert_eq!(apps.len(), count);
    let was_on_bad_worker = |id: &String| {
        cluster.json(&["show", id])["executors"].as_array().unwrap().iter().any(|it| it["worker"] == workers[1].id)
    };
    assert!(ids.iter().any(was_on_bad_worker));
    for app in apps.iter().filter(|app| app["state"] == "failed") {
        eprintln!("failed: {}", cluster.json(&["show", app["id"].as_str().unwrap()])["attempts"]);
    }
    let failures = match queue {
        Queue::Array => WAITING as u64 - apps[0]["tasks"]["finished"].as_u64().unwrap(),
        Queue::Commands | Queue::Gangs => apps.iter().filter(|app| app["state"] == "failed").count() as u64,
    };
    eprintln!("{failures} of {WAITING} failed");
    failures
}

macro_rules! goals {
    ($($name:ident: $queue:expr;)*) => {
        $(mod $name {
            use super::*;

            #[test]
            fn none_fails_for_a_missing_program() {
                assert_eq!(failures($queue, Fault::MissingProgram, "0"), 0);
            }

            #[test]
            fn at_most_ten_fail_where_they_exit_at_once() {
                assert!(failures($queue, Fault::ExitsAtOnce, "0") <= 10);
            }

            #[test]
            fn none_fails_with_one_retry() {
                assert_eq!(failures($queue, Fault::ExitsAtOnce, "1"), 0);
            }
        })*
    };
}

goals! {
    commands: Queue::Commands;
    array: Queue::Array;
    gangs: Queue::Gangs;
}

/// Work fails on the only free worker, while the other is busy with something else.
fn assert_a_retry_waits_for_another_worker(options: &[&str]) {
    let cluster = Cluster::new("");
    let _good = machines::start(&cluster, "good", 1);
    install_train(&cluster, "good", "true");
    cluster.detach(&["--gpus", "1"], &until("go"));
    let _bad = machines::start(&cluster, "bad", 1);
    install_train(&cluster, "bad", "exit 1");
    let id = train(&cluster, &[options, &["--retries", "1"]].concat());
    wait_for("the first failure", || (cluster.state(&id) != "running").then_some(()));
    cluster.sandbox.write("go", "");
    cluster.allot(&["wait", &id]).ok();
}

#[test]
fn the_retry_of_a_command_waits_for_another_worker() {
    assert_a_retry_waits_for_another_worker(&[]);
}

#[test]
fn the_retry_of_a_task_waits_for_another_worker() {
    assert_a_retry_waits_for_another_worker(&["--array", "1-1"]);
}

#[test]
fn a_gang_of_which_only_some_members_can_start_moves_without_a_retry() {
    let scenario = events::start_without(Kind::Gang, &["first/data"]);
    let attempt = wait_for("rank 0 to start", || scenario.attempts(0).pop());
    wait_for("rank 2 to join it", || scenario.attempts(2).contains(&attempt).then_some(()));
    let outcome = scenario.outcome();
    assert_eq!((&*outcome.state, outcome.had_second_copy), ("running", false));
}

/// The worker `good` is full of [`TRAIN`], and `bad` has been paused for it. More of it waits, so each pause is
/// followed by a probe and a longer pause.
fn with_paused_worker() -> (Cluster, [Worker; 2]) {
    let cluster = Cluster::new("");
    let good = machines::start(&cluster, "good", 1);
    install_train(&cluster, "good", "exec sleep 1000");
    train(&cluster, &[]);
    let bad = machines::start(&cluster, "bad", 1);
    install_train(&cluster, "bad", "[ -e repaired ]");
    for _ in 0..8 {
        train(&cluster, &[]);
    }
    wait_for("a pause", || pauses(&cluster, &bad).pop());
    (cluster, [good, bad])
}

fn pauses(cluster: &Cluster, worker: &Worker) -> Vec<Value> {
    let workers = cluster.json(&["workers"]);
    let listed = workers.as_array().unwrap().iter().find(|it| it["id"] == worker.id).unwrap();
    listed["pauses"].as_array().unwrap().clone()
}

#[test]
fn the_json_of_workers_has_the_pause() {
    let (cluster, [good, bad]) = with_paused_worker();
    let [pause] = &pauses(&cluster, &bad)[..] else { panic!("there is not exactly one pause") };
    let app = cluster.json(&["show", pause["app"].as_str().unwrap()]);
    assert_eq!((&app["state"], &app["user"]), (&"failed".into(), &pause["user"]));
    assert_has(pause["reason"].as_str().unwrap(), &["fails there at once", "runs elsewhere"]);
    assert!(pauses(&cluster, &good).is_empty());
}

#[test]
fn the_table_of_workers_has_the_pause() {
    let (cluster, [good, bad]) = with_paused_worker();
    let table = cluster.allot(&["workers"]).ok().stdout;
    let lines_of = |worker: &Worker| table.lines().filter(|line| line.starts_with(&worker.id)).collect::<String>();
    assert_has(&lines_of(&bad), &["paused for some work", "fails there at once"]);
    assert!(!lines_of(&good).contains("paused"), "{table}");
}

#[test]
fn a_repaired_worker_passes_its_probe_and_takes_the_work_again() {
    let (cluster, [_good, bad]) = with_paused_worker();
    cluster.sandbox.write("bad/data/repaired", "");
    cluster.allot(&["wait", "8"]).ok();
    assert!(pauses(&cluster, &bad).is_empty());
}

#[test]
fn a_paused_worker_takes_the_same_users_other_work() {
    let (cluster, [_good, bad]) = with_paused_worker();
    let id = cluster.detach(&["--gpus", "1"], "true");
    assert_ran_past_the_pause(&cluster, &id, &bad);
}

#[test]
fn a_paused_worker_takes_the_same_command_from_another_user() {
    let (cluster, [_good, bad]) = with_paused_worker();
    let args = ["run", "--detach", "--gpus", "1", "--chdir", LOCAL_DISK, TRAIN];
    let id = cluster.with(&cluster.new_token(&["ana"]), &args).ok().stdout;
    assert_ran_past_the_pause(&cluster, id.trim_end(), &bad);
}

/// The application runs on the paused worker, while work that was submitted before it is still kept from there.
#[track_caller]
fn assert_ran_past_the_pause(cluster: &Cluster, id: &str, bad: &Worker) {
    cluster.allot(&["wait", id]);
    let attempt = &cluster.json(&["show", id])["attempts"][0];
    assert_eq!((&attempt["workers"][0], &attempt["cause"]), (&bad.id.as_str().into(), &"exited".into()));
    assert_eq!(cluster.state("8"), "waiting");
}

#[test]
fn a_command_that_fails_everywhere_pauses_no_worker() {
    let cluster = Cluster::new("");
    let workers = ["a", "b"].map(|name| machines::start(&cluster, name, 1));
    for name in ["a", "b"] {
        install_train(&cluster, name, "exit 1");
    }
    cluster.detach(&["--gang", "2", "--gpus", "1"], &until("go"));
    let ids: Vec<_> = (0..12).map(|_| train(&cluster, &[])).collect();
    cluster.sandbox.write("go", "");
    for id in &ids {
        assert_eq!(cluster.allot(&["wait", id]).status, 1);
    }
    assert!(workers.iter().all(|worker| pauses(&cluster, worker).is_empty()));
}
