//! Shuffle files that outlive their executors.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::json;

use super::site::{Site, Spark};
use crate::sandbox::{assert_has, send, wait_for};

const DYNAMIC: &str = "spark.executor.resource.gpu.amount=1 spark.task.resource.gpu.amount=1 spark.executor.instances=0 \
    spark.dynamicAllocation.enabled=true spark.dynamicAllocation.executorIdleTimeout=1s \
    spark.dynamicAllocation.maxExecutors=1";
const TWO_WORDS: &str = "'spark.executor.extraJavaOptions=--add-exports java.base/sun.nio.ch=ALL-UNNAMED'";
const SERVICE: &str = "spark.shuffle.service.enabled=true";

pub(super) fn an_idle_application_gives_its_gpu_back_and_keeps_its_shuffle_files(spark: Spark) {
    let site = Site::new(spark, "");
    let (cluster, mut worker) = (&site.cluster, site.worker("w", 1, "spark.local.dir=disk"));
    let mut driver = site.driver(&format!("{DYNAMIC} {SERVICE}"));
    assert_eq!(driver.ask(json!(["shuffled_sum"])), json!([499_500, 4]));
    cluster.wait_for_cards(&[0.0]);
    assert_eq!(cluster.json(&["workers"])[0]["used"]["memory_mib"], 512);
    let files = || cluster.sandbox.run("find", &["disk", "-type", "f", "-printf", "%f\n"]).ok().stdout;
    wait_for("only shuffle files to be left", || files().lines().all(|it| it.starts_with("shuffle_")).then_some(()));
    let folder = std::fs::read_dir(cluster.sandbox.path("disk")).unwrap().next().unwrap().unwrap();
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_has(&cluster.allot(&["logs", &driver.id, "--executor", "0"]).stderr, &["auth enabled = true"]);

    worker.process.stop(Signal::KILL);
    let _worker = site.worker("w", 1, "spark.local.dir=disk");
    assert_eq!(driver.ask(json!(["shuffled_sum"])), json!([499_500, 4]));
    let id = driver.id.clone();
    driver.finish().ok();
    site.wait_for_state(&id, "finished");
    wait_for("the files to go", || files().is_empty().then_some(()));
}

#[test]
fn spark_4_is_told_when_shuffle_files_are_lost() {
    let Some(spark) = Spark::installed("4") else { return };
    let site = Site::new(spark, "");
    let _worker = site.worker("w", 1, "");
    // A single failure to fetch would end the job.
    let mut driver = site.driver(&format!("{SERVICE} spark.stage.maxConsecutiveAttempts=1 {TWO_WORDS}"));
    assert_eq!(driver.ask(json!(["shuffled_sum"])), json!([499_500, 4]));
    send(site.processes_with("deploy.ExternalShuffleService")[0], Signal::KILL);
    driver.process.wait_for_stderr("Allot: the shuffle service on ");
    assert_eq!(driver.ask(json!(["shuffled_sum"])), json!([499_500, 8]));
}

#[test]
fn spark_4_drain_waits_for_shuffle_files_and_other_workers_read_them_meanwhile() {
    let Some(spark) = Spark::installed("4") else { return };
    let site = Site::new(spark, "");
    let (cluster, first) = (&site.cluster, site.worker("first", 1, ""));
    let mut driver = site.driver(SERVICE);
    assert_eq!(driver.ask(json!(["shuffled_sum"])), json!([499_500, 4]));
    let _second = site.worker("second", 1, "");
    let mut drain = cluster.spawn(&["drain", &first.id]);
    wait_for("its executor to go", || (cluster.json(&["show", "0"])["executors"][1]["state"] == "ended").then_some(()));
    assert_eq!(driver.ask(json!(["shuffled_sum"])), json!([499_500, 4]));
    assert_has(&cluster.allot(&["why", "0"]).stdout, &["stays until its files are no longer needed"]);
    assert!(drain.child.try_wait().unwrap().is_none());
    driver.ask(json!(["forget_shuffle"]));
    drain.finish().ok();
}

#[test]
fn spark_4_without_the_service_says_why_an_idle_executor_is_kept() {
    let Some(spark) = Spark::installed("4") else { return };
    let site = Site::new(spark, "");
    let _worker = site.worker("w", 1, "");
    let mut driver = site.driver(DYNAMIC);
    driver.ask(json!(["shuffled_sum"]));
    let why = "1 executor is idle, and kept because of shuffle files; set spark.shuffle.service.enabled=true";
    wait_for(why, || site.cluster.allot(&["why", "0"]).stdout.contains(why).then_some(()));
}
