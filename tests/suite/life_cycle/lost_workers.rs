//! What the site, the user and the next attempt see of a loss.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::machines::{self, LOCAL_DISK, SHORT_TIMEOUT};
use crate::cluster::{Cluster, Worker, until};
use crate::sandbox::{Process, Sandbox, assert_has, is_alive, wait_for};

/// Runs for good at its first attempt, and then does `later`.
fn first_attempt_hangs(later: &str) -> String {
    format!("echo attempt $ALLOT_ATTEMPT; [ $ALLOT_ATTEMPT = 1 ] && echo $$ >../../pid && exec sleep 1000; {later}")
}

/// Starts the worker `w`, and application 0 on it.
fn run_on_new_worker(cluster: &Cluster, options: &[&str], later: &str) -> Worker {
    let worker = machines::start(cluster, "w", 0);
    let id = cluster.detach(&[options, &["--chdir", LOCAL_DISK]].concat(), &first_attempt_hangs(later));
    cluster.sandbox.pid_in("pid");
    cluster.wait_for_tasks(&id, "running", 1);
    worker
}

fn with_fence_script(body: &str) -> Cluster {
    let sandbox = Sandbox::new();
    let script = sandbox.executable("fence", &format!("#!/bin/sh\n{body}\n"));
    let store = "spark.deploy.recoveryDirectory store";
    Cluster::within(sandbox, &format!("{store}\n{SHORT_TIMEOUT}\nspark.allot.master.fenceScript {script}"))
}

#[track_caller]
fn assert_awaited(cluster: &Cluster) {
    let app = cluster.json(&["show", "0"]);
    assert_eq!((&app["state"], app["attempts"].as_array().unwrap().len()), (&json!("running"), 1));
    assert_has(app["reason"].as_str().unwrap(), &["allot requeue"]);
}

#[test]
fn the_fence_script_is_given_the_host_and_the_worker() {
    let cluster = with_fence_script("echo \"fencing $# $1 $ALLOT_WORKER_ID.\"");
    let mut worker = run_on_new_worker(&cluster, &[], "true");
    worker.process.stop(Signal::KILL);
    cluster.master.wait_for_stderr(&format!("fencing 1 w {}.", worker.id));
}

#[test]
fn work_is_awaited_until_the_fence_script_succeeds() {
    let cluster = with_fence_script("[ -e off ]");
    let mut worker = run_on_new_worker(&cluster, &[], "true");
    let _other = machines::start(&cluster, "other", 0);
    machines::cut_power(&cluster, "w", &mut worker);
    cluster.master.wait_for_stderr("so the work there is still awaited");
    assert_awaited(&cluster);
    cluster.sandbox.write("off", "");
    cluster.allot(&["wait", "0"]).ok();
}

/// A cluster with a lost worker, and the child of the fence script that hangs for it.
fn with_a_hanging_fence_script() -> (Cluster, Process, i32) {
    let cluster = with_fence_script("sleep 600 & echo $! >fencing; wait");
    let worker = run_on_new_worker(&cluster, &[], "true");
    worker.process.signal(Signal::STOP);
    let child = cluster.sandbox.pid_in("fencing");
    (cluster, worker.process, child)
}

#[test]
fn a_fence_script_is_killed_when_its_worker_returns() {
    let (_cluster, worker, child) = with_a_hanging_fence_script();
    worker.signal(Signal::CONT);
    wait_for("the end of the fence script", || (!is_alive(child)).then_some(()));
}

#[test]
fn a_fence_script_is_killed_when_the_master_stops() {
    let (mut cluster, _worker, child) = with_a_hanging_fence_script();
    cluster.master.stop(Signal::TERM).ok();
    wait_for("the end of the fence script", || (!is_alive(child)).then_some(()));
}

#[test]
fn a_missing_fence_script_is_reported_at_the_start() {
    let cluster = Cluster::new("spark.allot.master.fenceScript /no/such/script");
    cluster.master.wait_for_stderr("is /no/such/script, which is not an executable file");
}

#[test]
fn a_site_can_make_rerun_the_default() {
    let cluster = Cluster::new(&format!("{SHORT_TIMEOUT}\nspark.allot.master.onWorkerLost rerun"));
    let mut worker = run_on_new_worker(&cluster, &[], "true");
    let _other = machines::start(&cluster, "other", 0);
    worker.process.stop(Signal::KILL);
    cluster.allot(&["wait", "0"]).ok();
    assert_eq!(cluster.json(&["show", "0"])["attempts"][0]["cause"], "superseded");
}

#[test]
fn the_submitters_choice_comes_before_the_sites() {
    let cluster = Cluster::new(&format!("{SHORT_TIMEOUT}\nspark.allot.master.onWorkerLost rerun"));
    let mut worker = run_on_new_worker(&cluster, &["--on-worker-lost", "wait"], "true");
    let _other = machines::start(&cluster, "other", 0);
    machines::lose(&cluster, &mut worker);
    assert_awaited(&cluster);
}

#[test]
fn workers_that_are_stopped_together_are_no_outage() {
    let cluster = Cluster::new(SHORT_TIMEOUT);
    let mut workers = ["a", "b", "c"].map(|name| cluster.worker(name, 0, ""));
    for worker in &mut workers {
        worker.process.stop(Signal::TERM).ok();
    }
    for worker in &workers {
        cluster.wait_for_worker(&worker.id, "state", json!("lost"));
    }
    assert_eq!(cluster.json(&["status"])["outage"], false);
    let log = cluster.master.wait_for_stderr("listening on ");
    assert!(!log.contains("silent together"), "{log}");
}

#[test]
fn the_last_report_of_a_worker_counts_although_it_has_hung_up_before_the_master_reads_it() {
    let (cluster, mut worker) = Cluster::with_gpus(0);
    cluster.master.signal(Signal::STOP);
    worker.process.stop(Signal::TERM).ok();
    cluster.master.signal(Signal::CONT);
    cluster.wait_for_worker(&worker.id, "stopped", json!(true));
}

#[test]
fn a_worker_is_shown_as_stopped_until_it_returns() {
    let (cluster, mut worker) = Cluster::with_gpus(0);
    worker.process.stop(Signal::TERM).ok();
    assert_eq!(cluster.json(&["workers"])[0]["stopped"], true);
    assert_has(&cluster.allot(&["workers"]).ok().stdout, &[" stopped "]);
    let _worker = cluster.worker("w", 0, "");
    assert_eq!(cluster.json(&["workers"])[0]["stopped"], false);
}

#[test]
fn an_attached_client_names_the_requeue_that_lets_it_go_on() {
    let cluster = Cluster::new(SHORT_TIMEOUT);
    let mut worker = machines::start(&cluster, "w", 0);
    let mut run = cluster.attach(&["--chdir", LOCAL_DISK], &first_attempt_hangs("true"));
    run.wait_for_stdout("attempt 1");
    let _other = machines::start(&cluster, "other", 0);
    machines::cut_power(&cluster, "w", &mut worker);
    let said = run.wait_for_stderr("` starts it again");
    let id = said.split_once("`allot requeue ").unwrap().1.split_once('`').unwrap().0;
    assert_has(&cluster.allot(&["why", id]).ok().stdout, &[&worker.id, &format!("`allot requeue {id}`")]);
    cluster.allot(&["requeue", id]).ok();
    assert_eq!(run.finish().ok().stdout, "attempt 1\nattempt 2\n");
}

/// Work with one retry is lost, then fails, and then succeeds.
fn assert_a_loss_uses_no_retry(options: &[&str]) {
    let cluster = Cluster::new("");
    let mut worker = run_on_new_worker(&cluster, &[options, &["--retries", "1"]].concat(), "[ $ALLOT_ATTEMPT = 3 ]");
    machines::cut_power(&cluster, "w", &mut worker);
    let _worker = machines::boot(&cluster, "w", 0);
    cluster.allot(&["wait", "0"]).ok();
}

#[test]
fn a_loss_uses_no_retry_of_a_command() {
    assert_a_loss_uses_no_retry(&[]);
}

#[test]
fn a_loss_uses_no_retry_of_a_task() {
    assert_a_loss_uses_no_retry(&["--array", "1-1"]);
}

#[test]
fn an_attempt_that_was_given_up_does_not_write_over_the_next() {
    let cluster = Cluster::new(SHORT_TIMEOUT);
    let mut first = cluster.worker("w", 0, "");
    let script = format!("echo attempt $ALLOT_ATTEMPT; [ $ALLOT_ATTEMPT = 2 ] || {{ {}; echo late; }}", until("go"));
    let id = cluster.detach(&["--output", "out"], &script);
    let written = || fs::read_to_string(cluster.sandbox.path("out")).unwrap_or_default();
    wait_for("the first line", || written().contains("attempt 1").then_some(()));
    cluster.wait_for_tasks(&id, "running", 1);
    machines::lose(&cluster, &mut first);
    let _other = cluster.worker("other", 0, "");
    cluster.allot(&["requeue", &id]).ok();
    cluster.allot(&["wait", &id]).ok();
    cluster.sandbox.write("go", "");
    wait_for("the late line", || written().contains("late").then_some(()));
    assert_eq!(written(), "attempt 1\nattempt 2\nlate\n");
}

fn assert_every_lost_worker_is_named(options: &[&str]) {
    let cluster = Cluster::new(SHORT_TIMEOUT);
    let mut workers = ["a", "b"].map(|name| cluster.worker(name, 1, ""));
    let id = cluster.detach(&[options, &["--gpus", "1"]].concat(), &until("never"));
    cluster.wait_for_tasks(&id, "running", 2);
    for worker in &mut workers {
        machines::lose(&cluster, worker);
    }
    let names = format!("waiting for workers {}, {}, which are lost", workers[0].id, workers[1].id);
    assert_has(&cluster.allot(&["why", &id]).stdout, &[&names]);
}

#[test]
fn a_gang_names_every_lost_worker_that_it_waits_for() {
    assert_every_lost_worker_is_named(&["--gang", "2"]);
}

#[test]
fn an_array_names_every_lost_worker_that_it_waits_for() {
    assert_every_lost_worker_is_named(&["--array", "1-2"]);
}

#[test]
fn work_that_only_a_lost_worker_can_start_waits_for_it_after_the_master_has_restarted() {
    let mut cluster = Cluster::new(&format!("spark.deploy.recoveryDirectory store\n{SHORT_TIMEOUT}"));
    let (mut good, _bad) = (machines::start(&cluster, "good", 0), machines::start(&cluster, "bad", 0));
    cluster.sandbox.executable("good/data/train", "#!/bin/sh\n");
    machines::lose(&cluster, &mut good);
    cluster.master.stop(Signal::TERM).ok();
    cluster.start_master();
    let id = cluster.allot(&["run", "--detach", "--chdir", LOCAL_DISK, "/proc/self/cwd/train"]).ok().stdout;
    let expected = format!("it is yet to be tried on {}", good.id);
    wait_for("a failed start", || cluster.allot(&["why", id.trim()]).stdout.contains(&expected).then_some(()));
    let _good = machines::start(&cluster, "good", 0);
    cluster.allot(&["wait", id.trim()]).ok();
}

#[test]
fn a_task_appends_to_its_output_file_after_a_loss() {
    let cluster = Cluster::new("");
    let output = cluster.sandbox.path("o{task}.log");
    let mut worker = run_on_new_worker(&cluster, &["--array", "1-1", "--output", &output], "true");
    machines::cut_power(&cluster, "w", &mut worker);
    let _worker = machines::boot(&cluster, "w", 0);
    cluster.allot(&["wait", "0"]).ok();
    assert_eq!(fs::read_to_string(cluster.sandbox.path("o1.log")).unwrap(), "attempt 1\nattempt 2\n");
}
