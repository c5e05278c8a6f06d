//! What becomes of a Spark application when its executors, its workers, the master or its driver go.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::site::{Driver, Site, Spark};
use crate::sandbox::{assert_has, send, wait_for};

const ONE_GPU: &str = "spark.executor.resource.gpu.amount=1 spark.task.resource.gpu.amount=1";

/// Starts a job, and returns the executor in which its second stage is held.
fn hold(site: &Site, driver: &mut Driver, name: &str) -> Value {
    driver.tell(json!(["held_sum", name]));
    let index = site.cluster.sandbox.pid_in(name);
    site.cluster.json(&["show", &driver.id])["executors"][index as usize].clone()
}

/// Lets the job go on, checks its result, and returns how often the held task was tried before.
fn release(site: &Site, driver: &mut Driver, name: &str) -> u64 {
    site.cluster.sandbox.write(&format!("{name}.go"), "");
    let answer = driver.answer();
    assert_eq!(answer["sum"], 499_500, "{answer}");
    answer["attempt"].as_u64().unwrap()
}

#[track_caller]
fn wait_for_executor(site: &Site, driver: &Driver, executor: &Value, state: &str) -> Value {
    let index = executor["index"].as_u64().unwrap() as usize;
    wait_for(&format!("executor {index} to be {state}"), || {
        Some(site.cluster.json(&["show", &driver.id])["executors"][index].clone()).filter(|it| it["state"] == state)
    })
}

pub(super) fn jobs_outlast_killed_executors_and_restarts_and_a_killed_driver_is_failed(spark: Spark) {
    let mut site = Site::new(spark, "");
    let (mut worker, mut driver) = (site.worker("w", 1, ""), site.driver(ONE_GPU));

    let executor = hold(&site, &mut driver, "restarts");
    site.cluster.master.stop(Signal::KILL);
    worker.process.stop(Signal::KILL);
    send(site.processes_with("spark bridge")[0], Signal::KILL);
    driver.process.wait_for_stderr("starting another");
    site.cluster.start_master();
    let worker = site.worker("w", 1, "");
    assert_eq!(release(&site, &mut driver, "restarts"), 0);

    assert_eq!(hold(&site, &mut driver, "crash"), executor);
    send(site.processes_with("--executor-id 0")[0], Signal::KILL);

    assert_has(&driver.process.wait_for_stderr("exited caused by one of the running tasks"), &["ended by signal 9"]);
    release(&site, &mut driver, "crash");

    // Without spark.decommission.enabled, a drain waits for the running task and then stops the executor.
    let executor = hold(&site, &mut driver, "drain");
    let mut drain = site.cluster.spawn(&["drain", &worker.id]);
    driver.process.wait_for_stderr("is draining, so executor 1 finishes its tasks");
    let _other = site.worker("other", 1, "");
    assert_eq!(release(&site, &mut driver, "drain"), 0);
    drain.finish().ok();
    assert_eq!(wait_for_executor(&site, &driver, &executor, "ended")["dismissal"], "drain");

    driver.process.stop(Signal::KILL);
    assert_eq!(
        site.wait_for_state(&driver.id, "failed")["reason"],
        "its driver died without stopping its Spark context"
    );
    site.cluster.wait_for_cards(&[0.0, 0.0]);
}

pub(super) fn lost_and_drained_workers_cost_no_task_an_attempt(spark: Spark) {
    let site = Site::new(spark, "spark.worker.timeout 4s");
    let mut first = site.worker("first", 1, "");
    let mut driver = site.driver(&format!(
        "{ONE_GPU} spark.task.maxFailures=1 spark.decommission.enabled=true spark.storage.decommission.enabled=true \
         spark.storage.decommission.shuffleBlocks.enabled=true \
         spark.storage.decommission.replicationReattemptInterval=1s"
    ));

    // As when a machine fails: the executor's connection closes long before its worker is missed.
    hold(&site, &mut driver, "loss");
    let second = site.worker("second", 1, "");
    first.process.stop(Signal::KILL);
    send(site.processes_with("--executor-id 0")[0], Signal::KILL);
    driver.process.wait_for_stderr("Lost executor 0");
    release(&site, &mut driver, "loss");

    let executor = hold(&site, &mut driver, "drain");
    assert_eq!(executor["worker"], second.id);
    let _third = site.worker("third", 1, "");
    assert_eq!(site.cluster.json(&["drain", "--no-wait", &second.id])["state"], "draining");
    driver.process.wait_for_stderr("is draining");
    assert_eq!(release(&site, &mut driver, "drain"), 0);
    assert_eq!(wait_for_executor(&site, &driver, &executor, "ended")["exit"], json!({"code": 0}));
    assert_has(&site.cluster.allot(&["logs", &driver.id, "--executor", "1"]).stderr, &["Migrated migrate_shuffle"]);

    // The JVM stops its context in good order when it is sent TERM, which is neither a success nor a failure.
    driver.process.stop(Signal::TERM);
    assert_eq!(site.wait_for_state(&driver.id, "killed")["reason"], "its driver was stopped by SIGTERM");
}

pub(super) fn preemption_takes_the_idle_executor_first_and_costs_no_task_an_attempt(spark: Spark) {
    let site = Site::new(spark, "spark.allot.scheduler.minRunTime 0s\nspark.allot.scheduler.decommissionTimeout 5s");
    let _worker = site.worker("w", 2, "");
    let mut driver = site
        .driver(&format!("{ONE_GPU} spark.executor.instances=2 spark.task.maxFailures=1 spark.allot.preemptible=true"));
    let busy = hold(&site, &mut driver, "work");
    let executors = || site.cluster.json(&["show", &driver.id])["executors"].clone();
    let index = busy["index"].as_u64().unwrap() as usize;
    let other_is_idle = format!("(idle: {})", 1 - index);
    wait_for("the other executor to be idle", || {
        site.cluster.reason(&driver.id).contains(&other_is_idle).then_some(())
    });

    let first = site.cluster.detach(&["--gpus", "1", "--priority", "1"], &crate::cluster::until("go"));
    site.cluster.wait_for_state(&first, "running");

    assert_eq!([&executors()[index]["cause"], &executors()[1 - index]["cause"]], [&Value::Null, &json!("preempted")]);

    // The task outlasts the timeout.
    site.cluster.allot(&["run", "--gpus", "1", "--priority", "1", "true"]).ok();
    driver.process.wait_for_stderr("is preempted, so it gets no more tasks");
    release(&site, &mut driver, "work");
}
