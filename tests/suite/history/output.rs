//! Output that the history keeps, for when its worker is gone.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use super::{archive_files, wait_for_archived};
use crate::cluster::{Cluster, Worker, peers_of, until};
use crate::sandbox::{is_alive, wait_for};

fn remove_once_sent(cluster: &Cluster, mut worker: Worker, outputs: u32) {
    wait_for_archived(cluster, "store", "outputs", outputs);
    worker.process.stop(Signal::KILL);
    cluster.wait_for_worker(&worker.id, "connected", json!(false));
}

#[test]
fn short_output_needs_no_connection_of_its_own() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.detach(&[], &format!("{}; echo short", until("go")));
    cluster.sandbox.write("go", "");
    wait_for_archived(&cluster, "store", "outputs", 1);
    assert_eq!(peers_of(&cluster.address).len(), 1);
}

#[test]
fn the_connection_for_long_output_is_closed_again() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.detach(&[], "seq 100000");
    wait_for_archived(&cluster, "store", "outputs", 1);
    wait_for("the link to be left alone", || (peers_of(&cluster.address).len() == 1).then_some(()));
}

#[test]
fn output_whose_commit_fails_is_sent_again() {
    let (cluster, worker) = Cluster::with_gpus(0);
    let archive = rusqlite::Connection::open(&archive_files(&cluster, "store")[0]).unwrap();
    let refuse = "CREATE TRIGGER refuse BEFORE INSERT ON outputs BEGIN SELECT RAISE(ABORT, 'not today'); END";
    archive.execute_batch(refuse).unwrap();
    cluster.attach(&[], "echo kept").finish().ok();
    worker.process.wait_for_stderr("not today");
    archive.execute_batch("DROP TRIGGER refuse").unwrap();
    remove_once_sent(&cluster, worker, 1);
    assert_eq!(cluster.allot(&["logs", "0"]).ok().stdout, "kept\n");
}

#[test]
fn each_attempt_of_a_command_can_be_read_when_the_worker_is_gone() {
    let (cluster, worker) = Cluster::with_gpus(0);
    cluster.attach(&["--retries", "1"], "echo out $ALLOT_ATTEMPT; echo err >&2; exit 1").finish();
    remove_once_sent(&cluster, worker, 2);
    assert_eq!(cluster.json(&["logs", "0"]), json!({"stdout": "out 2\n", "stderr": "err\n"}));
    cluster.allot(&["forget", "w"]).ok();
    assert_eq!(cluster.allot(&["logs", "0", "--executor", "0"]).ok().stdout, "out 1\n");
}

#[test]
fn a_member_of_a_gang_can_be_read_when_the_worker_is_gone() {
    let (cluster, worker) = Cluster::with_gpus(0);
    cluster.attach(&["--gang", "2"], "echo rank $RANK").finish().ok();
    remove_once_sent(&cluster, worker, 2);
    assert_eq!(cluster.allot(&["logs", "0", "--task", "1"]).ok().stdout, "rank 1\n");
}

#[test]
fn a_command_that_wrote_nothing_has_nothing_missing() {
    let (cluster, worker) = Cluster::with_gpus(0);
    cluster.attach(&[], "true").finish().ok();
    remove_once_sent(&cluster, worker, 0);
    assert_eq!(cluster.allot(&["logs", "0"]).ok().stdout, "");
}

#[test]
fn of_long_output_the_end_is_kept_and_the_reader_is_told() {
    let cluster = Cluster::new("spark.allot.history.outputSize 64k");
    let worker = cluster.worker("w", 0, "");
    let all = cluster.attach(&[], "seq 100000; echo last >&2").finish().ok().stdout;
    remove_once_sent(&cluster, worker, 1);
    let logs = cluster.allot(&["logs", "0"]);
    logs.says(1, &["last\n", "the history has only its end"]);
    assert!(all.ends_with(&logs.stdout) && logs.stdout.len() == (64 << 10) - "last\n".len());
}

#[test]
fn of_an_array_the_output_of_the_failed_tasks_is_kept() {
    let (cluster, worker) = Cluster::with_gpus(0);
    cluster.attach(&["--array", "1-3", "--max-running", "1"], "echo task {task}; [ {task} != 2 ]").finish();
    remove_once_sent(&cluster, worker, 1);
    assert_eq!(cluster.allot(&["logs", "0", "--task", "2"]).ok().stdout, "task 2\n");
    cluster.allot(&["logs", "0", "--task", "1"]).says(1, &["only the end of what the first failed tasks wrote"]);
}

#[test]
fn the_history_answers_when_the_worker_has_deleted_the_log() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.attach(&[], "echo kept").finish().ok();
    wait_for_archived(&cluster, "store", "outputs", 1);
    let folder = wait_for("its folder", || fs::read_dir(cluster.sandbox.path("w/ended")).unwrap().next());
    wait_for("it to go", || fs::remove_dir_all(folder.as_ref().unwrap().path()).ok());
    assert_eq!(cluster.allot(&["logs", "0"]).ok().stdout, "kept\n");
}

#[test]
fn work_that_ended_while_both_daemons_were_away_has_its_output_kept() {
    let (mut cluster, mut worker) = Cluster::with_gpus(0);
    cluster.detach(&[], &format!("echo $PPID >executor; {}; echo late", until("go")));
    let executor = cluster.sandbox.pid_in("executor");
    cluster.master.stop(Signal::KILL);
    worker.process.stop(Signal::KILL);
    cluster.sandbox.write("go", "");
    wait_for("the command to end", || (!is_alive(executor)).then_some(()));
    cluster.start_master();
    let worker = cluster.worker("w", 0, "");
    cluster.allot(&["wait", "0"]).ok();
    remove_once_sent(&cluster, worker, 1);
    assert_eq!(cluster.allot(&["logs", "0"]).ok().stdout, "late\n");
}

#[tokio::test]
async fn a_worker_cannot_put_words_into_the_output_of_another() {
    use allot_proto::v1::worker_service_client::WorkerServiceClient;
    use allot_proto::v1::{ExecutorName, ExecutorOutput, KeepOutputRequest, KeptOutput};

    let (cluster, _worker) = Cluster::with_gpus(0);
    let app_id = cluster.detach(&[], &format!("{}; echo true", until("go")));
    let other = cluster.worker("other", 0, "");
    let cluster_id = cluster.json(&["status"])["cluster_id"].as_str().unwrap().into();
    let output = ExecutorOutput {
        name: Some(ExecutorName { cluster_id, app_id, index: 0 }),
        output: Some(KeptOutput { stdout: b"forged".into(), ..Default::default() }),
    };
    let key = fs::read_to_string(cluster.sandbox.path("other/key")).unwrap().trim().into();
    let mut stub = WorkerServiceClient::new(cluster.channel(Some(&cluster.own_token("worker"))).await);
    stub.keep_output(KeepOutputRequest { worker_id: other.id.clone(), key, outputs: vec![output] }).await.unwrap();
    let stored = super::count_rows(super::archive_files(&cluster, "store").remove(0), "outputs");
    assert_eq!(stored, Some(0));
}
