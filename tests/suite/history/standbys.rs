//! The history with several masters.

use allot_proto::store::v1::ExchangeRequest;
use allot_proto::store::v1::archive_service_client::ArchiveServiceClient;
use rustix::process::Signal;

use super::{names, submit_and_kill, wait_for_archived};
use crate::cluster::{Cluster, own_host};
use crate::masters::on_etcd_with;
use crate::sandbox::{MASTER, Process};

pub(crate) const STORE: &str = "spark.deploy.recoveryDirectory store\n";

/// Starts another master with a folder of its own. Workers and clients get its address too.
pub(crate) fn add_master(cluster: &mut Cluster, folder: &str) -> Process {
    let folder = format!("spark.deploy.recoveryDirectory={folder}");
    let args = ["-h", &own_host(), "-p", "0", "--properties-file", "master.conf", "--conf", &folder];
    let master = cluster.sandbox.spawn(&mut cluster.sandbox.command(MASTER, &args));
    cluster.address = format!("{},{}", cluster.address, master.word_after("listening on "));
    master
}

#[test]
fn a_standby_copies_the_history_with_its_output_and_its_lines() {
    let Some((_etcd, mut cluster)) = on_etcd_with(&[], STORE) else { return };
    let mut worker = cluster.worker("w", 0, "");
    cluster.sandbox.write("lines", "only\n");
    cluster.attach(&["--each-line", "lines"], "echo {entry}; exit 1").finish();
    wait_for_archived(&cluster, "store", "outputs", 1);
    worker.process.stop(Signal::TERM);
    let _standby = add_master(&mut cluster, "second");
    for table in ["applications", "outputs"] {
        wait_for_archived(&cluster, "second", table, 1);
    }
    wait_for_archived(&cluster, "second", "blobs", 2);
    cluster.master.stop(Signal::KILL);
    assert_eq!(cluster.allot(&["logs", "0"]).ok().stdout, "only\n");
}

#[test]
fn a_leader_that_missed_some_history_gets_it_from_a_master_that_returns() {
    let Some((etcd, mut cluster)) = on_etcd_with(&[], STORE) else { return };
    // One this large leaves etcd within seconds.
    cluster.sandbox.write("lines", "a line of some length\n".repeat(5000));
    submit_and_kill(&cluster, &["--name", "early", "--each-line", "lines"]);
    crate::sandbox::wait_for("it to leave etcd", || etcd.blob_keys(&cluster.sandbox).is_empty().then_some(()));
    cluster.master.stop(Signal::TERM).ok();
    let second = add_master(&mut cluster, "second");
    second.wait_for_stderr("the history here lacks 1 of the latest applications");
    second.wait_for_stderr("leading in epoch");
    submit_and_kill(&cluster, &["--name", "late"]);
    assert_eq!(names(&cluster.json(&["apps"])), ["late"]);
    let _first_again = add_master(&mut cluster, "store");
    for folder in ["store", "second"] {
        wait_for_archived(&cluster, folder, "applications", 2);
    }
    assert_eq!(names(&cluster.json(&["apps"])), ["early", "late"]);
}

#[test]
fn a_backup_that_is_taken_where_the_history_is_not_says_so() {
    let Some((etcd, cluster)) = on_etcd_with(&[], STORE) else { return };
    cluster.sandbox.write("lines", "a line of some length\n".repeat(5000));
    submit_and_kill(&cluster, &["--each-line", "lines"]);
    crate::sandbox::wait_for("it to leave etcd", || etcd.blob_keys(&cluster.sandbox).is_empty().then_some(()));
    let backup = cluster.run_master(&["--conf", "spark.deploy.recoveryDirectory=elsewhere", "--backup", "copy"]);
    backup.says(0, &["WITHOUT THE HISTORY", "elsewhere"]);
}

#[tokio::test]
async fn only_a_master_may_copy_the_history() {
    let cluster = Cluster::new("");
    for token in ["admin", "worker"] {
        let mut stub = ArchiveServiceClient::new(cluster.channel(Some(&cluster.own_token(token))).await);
        let refusal = stub.exchange(ExchangeRequest::default()).await.unwrap_err();
        assert_eq!(refusal.code(), tonic::Code::PermissionDenied);
    }
}
