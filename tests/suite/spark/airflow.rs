//! Airflow's real `SparkSubmitHook`, with nothing but a token in its environment.

use super::site::{Site, Spark, script};
use crate::sandbox::{assert_has, have, repository, wait_for};

const WAITS: &str = "open('MARKER', 'w'); import time; time.sleep(1000)";

/// Has the hook run this code, and kills it if it waits. Then checks what Airflow and Allot make of it.
#[track_caller]
fn check(mode: &str, code: &str, outcome: &str, state: &str) {
    let python = repository().join("target/tools/airflow/bin/python3").to_str().unwrap().to_owned();
    let has_tools = have(&[&python, "-c", "import airflow.providers"]) && have(&["/usr/bin/curl", "--version"]);
    let Some(spark) = Spark::installed("4").filter(|_| has_tools) else { return };
    let site = Site::new(spark, "");
    let (cluster, _worker, _) = (&site.cluster, site.worker("w", 0, ""), site.install());
    site.add_defaults("spark.dynamicAllocation.enabled true\nspark.executor.instances 0");
    let port = cluster.master.word_after("submissions on ").rsplit(':').next().unwrap().to_owned();
    let code = code.replace("MARKER", &cluster.sandbox.path("kill"));
    let program = format!("{} {}", script("ends.py"), shlex::try_quote(&code).unwrap());
    let mut airflow = site
        .installed_command(&python, &format!("{} {} {port} {mode} {program}", script("with_airflow.py"), site.url()));
    airflow.env("ALLOT_TOKEN", cluster.new_token(&["airflow"])).env_remove("PYTHONDONTWRITEBYTECODE");
    assert_has(&cluster.sandbox.spawn(&mut airflow).finish().ok().stdout, &[&format!("outcome: {outcome}")]);
    assert_eq!(site.wait_for_state("0", state)["user"], "airflow");
    wait_for("all its work to end", || (cluster.json(&["status"])["apps"]["running"] == 0).then_some(()));
}

#[test]
fn spark_4_success_in_client_mode() {
    check("client", "sc.stop()", "succeeded", "finished");
}

#[test]
fn spark_4_failure_in_client_mode() {
    check("client", "sc.stop(); sys.exit(1)", "raised AirflowException", "failed");
}

#[test]
fn spark_4_kill_in_client_mode() {
    check("client", WAITS, "raised AirflowException", "failed");
}

#[test]
fn spark_4_success_in_cluster_mode() {
    check("cluster", "sc.stop()", "FINISHED", "finished");
}

#[test]
fn spark_4_failure_in_cluster_mode() {
    check("cluster", "sc.stop(); sys.exit(1)", "FAILED", "failed");
}

#[test]
fn spark_4_kill_in_cluster_mode() {
    check("cluster", WAITS, "KILLED", "killed");
}
