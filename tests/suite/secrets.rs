//! Environments leave the master's files when they are no longer needed, and the cluster's key can be replaced.

use std::fs;

use rustix::process::Signal;

use crate::cluster::{Cluster, until};
use crate::history::{WAITS, submit_and_kill, wait_for_stored};
use crate::masters::on_etcd_with;
use crate::sandbox::wait_for;

const SECRET: &str = "open-sesame";

/// Long enough to need pages of its own.
fn variable() -> String {
    format!("PASSWORD={}", SECRET.repeat(2000))
}

fn is_in_the_files(cluster: &Cluster) -> bool {
    cluster.sandbox.run("grep", &["-rqF", SECRET, "store"]).status == 0
}

#[test]
fn the_environment_of_a_command_leaves_the_files_of_a_running_master() {
    let cluster = Cluster::new("");
    let id = cluster.detach(&[&["--env", &variable()], &WAITS[..]].concat(), "true");
    assert!(is_in_the_files(&cluster));
    cluster.allot(&["kill", &id]).ok();
    wait_for("it to be wiped", || (!is_in_the_files(&cluster)).then_some(()));
}

#[test]
fn an_environment_is_wiped_at_the_next_start_if_the_master_was_killed_first() {
    let mut cluster = Cluster::new("");
    submit_and_kill(&cluster, &["--env", &variable()]);
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    assert!(!is_in_the_files(&cluster));
}

#[test]
fn the_environment_of_a_failed_array_goes_when_that_leaves_the_history() {
    let mut cluster = Cluster::new("");
    submit_and_kill(&cluster, &["--env", &variable(), "--array", "1-2"]);
    wait_for_stored(&cluster, 0);
    cluster.master.stop(Signal::TERM).ok();
    assert!(is_in_the_files(&cluster));
    cluster.sandbox.write("master.conf", "spark.deploy.recoveryDirectory store\nspark.allot.history.maxAge 1s");
    cluster.start_master();
    wait_for("it to be wiped", || (!is_in_the_files(&cluster)).then_some(()));
}

#[test]
fn the_environment_of_a_command_leaves_etcds_keys_when_it_ends() {
    let Some((etcd, cluster)) = on_etcd_with(&[], "") else { return };
    let dump = format!("etcdctl --endpoints {} get --prefix /allot | grep -qF {SECRET}", etcd.url);
    let is_in_etcd = || cluster.sandbox.run("sh", &["-c", &dump]).status == 0;
    let id = cluster.detach(&[&["--env", &variable()], &WAITS[..]].concat(), "true");
    assert!(is_in_etcd());
    cluster.allot(&["kill", &id]).ok();
    assert!(!is_in_etcd());
}

/// Whether the master lets in a caller who trusts its present certificate and has this token.
async fn is_let_in(cluster: &Cluster, token: &str) -> bool {
    let mut stub =
        allot_proto::v1::cluster_service_client::ClusterServiceClient::new(cluster.channel(Some(token)).await);
    stub.get_caller(allot_proto::v1::GetCallerRequest {}).await.is_ok()
}

#[tokio::test]
async fn after_the_key_is_replaced_no_earlier_token_gets_in() {
    let mut cluster = Cluster::new("");
    let old = [cluster.own_token("admin"), cluster.own_token("worker"), cluster.new_token(&["ana"])];
    cluster.run_master(&["--replace-key"]).says(1, &["another master is using"]);
    cluster.master.stop(Signal::TERM).ok();
    cluster.run_master(&["--replace-key"]).says(0, &["must be made again: ana"]);
    cluster.start_master();
    assert!(is_let_in(&cluster, &cluster.own_token("admin")).await);
    for token in &old {
        assert!(!is_let_in(&cluster, token).await);
    }
}

#[test]
fn work_goes_on_while_the_key_is_replaced_on_etcd() {
    let Some((_etcd, mut cluster)) = on_etcd_with(&[], "spark.deploy.recoveryDirectory store") else { return };
    let mut worker = cluster.worker("w", 0, "");
    let (id, old) = (cluster.detach(&[], &format!("echo $$ >>pid; {}", until("go"))), cluster.own_token("admin"));
    cluster.sandbox.pid_in("pid");
    cluster.run_master(&["--replace-key"]).says(1, &["stop all masters first"]);
    worker.process.stop(Signal::TERM);
    cluster.master.stop(Signal::TERM).ok();
    cluster.run_master(&["--replace-key"]).ok();
    cluster.start_master();
    cluster.master.wait_for_stderr("leading in epoch");
    assert_ne!(cluster.own_token("admin"), old);
    let _worker = cluster.worker("w", 0, "");
    cluster.sandbox.write("go", "");
    cluster.allot(&["wait", &id]).ok();
    assert_eq!(fs::read_to_string(cluster.sandbox.path("pid")).unwrap().lines().count(), 1);
}
