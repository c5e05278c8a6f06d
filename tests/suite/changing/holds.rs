//! `--hold`, `allot hold` and `allot release`.

use super::KINDS;
use crate::cluster::{Cluster, until};
use crate::sandbox::assert_has;

#[test]
fn held_work_of_every_kind_starts_only_when_it_is_released_even_after_a_crash() {
    let (mut cluster, worker) = Cluster::with_gpus(0);
    let ids = KINDS.map(|(kind, _)| cluster.detach(&[kind, &["--hold"]].concat(), "true"));
    cluster.crash_and_restart_master();
    cluster.wait_for_worker(&worker.id, "connected", true.into());
    cluster.attach(&[], "true").finish().ok();
    for id in &ids {
        assert_eq!(cluster.reason(id), format!("held; `allot release {id}` lets it start\n"));
        cluster.allot(&["release", id]).ok();
        cluster.allot(&["wait", id]).ok();
    }
}

#[test]
fn a_held_array_finishes_what_runs_and_gives_its_card_back() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let id = cluster.detach(&["--gpus", "1", "--array", "1-3"], &until("go"));
    cluster.wait_for_tasks(&id, "running", 1);
    cluster.allot(&["hold", &id]).ok();
    // The worker's link carries the hold ahead of this.
    cluster.attach(&[], "true").finish().ok();
    cluster.sandbox.write("go", "");
    cluster.wait_for_state(&id, "waiting");
    cluster.wait_for_cards(&[0.0]);
    assert_eq!(cluster.json(&["show", &id])["tasks"]["finished"], 1);
    cluster.allot(&["release", &id]).ok();
    cluster.allot(&["wait", &id]).ok();
}

#[test]
fn a_command_that_is_held_and_requeued_stays_stopped() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let id = cluster.detach(&["--gpus", "1"], "echo >>starts; sleep 600");
    cluster.lines_in("starts", 1);
    assert_has(&cluster.allot(&["hold", &id]).ok().stdout, &["goes on running"]);
    cluster.allot(&["requeue", &id]).ok();
    cluster.wait_for_state(&id, "waiting");
    assert_has(&cluster.reason(&id), &["held"]);
}

#[test]
fn only_an_administrator_ends_an_administrators_hold_and_the_owner_reads_why() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let ana = cluster.user("ana");
    let id = cluster.detach_as(&ana, &["--hold"], "true");
    cluster.allot(&["hold", &id, "--reason", "the disk is full"]).ok();
    cluster.with(&ana, &["hold", &id]).ok();
    cluster.with(&ana, &["release", &id]).says(1, &["was held by admin"]);
    assert_has(&cluster.with(&ana, &["why", &id]).ok().stdout, &["admin held it: the disk is full"]);
    cluster.allot(&["release", &id]).ok();
    cluster.allot(&["wait", &id]).ok();
}

#[test]
fn held_work_counts_towards_the_limit_on_waiting_work() {
    let cluster = Cluster::new("spark.allot.master.maxWaitingPerUser 1");
    let _worker = cluster.worker("w", 0, "");
    cluster.detach(&["--hold"], "true");
    cluster.attach(&["--hold", "--detach"], "true").finish().says(125, &["maxWaitingPerUser"]);
}
