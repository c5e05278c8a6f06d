//! What masters and workers keep of snapshots.

use std::fs;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use crate::cluster::Cluster;
use crate::history::standbys::{STORE, add_master};
use crate::masters::on_etcd_with;
use crate::sandbox::wait_for;
use crate::store::on_small_disk;

impl Cluster {
    /// Makes the snapshots in a folder look as if they had not been used for an hour.
    fn age_snapshots(&self, folder: &str) {
        let stores = fs::read_dir(self.sandbox.path(folder)).unwrap().flatten();
        for manifest in stores.flat_map(|store| fs::read_dir(store.path().join("manifests"))).flatten() {
            let file = fs::File::open(manifest.unwrap().path()).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(3600)).unwrap();
        }
    }

    /// Gives the project one file of 600 KB that is full of this letter.
    fn fill_project(&self, letter: &str) {
        self.project(&[("data", &letter.repeat(600_000))]);
    }
}

#[test]
fn a_worker_fetches_a_snapshot_once_for_all_its_work() {
    let (cluster, mut worker) = Cluster::with_gpus(0);
    cluster.project(&[("x", "x")]);
    for kind in [["--gang", "4"], ["--array", "1-20"]] {
        cluster.in_snapshot(&kind, "test -s x").ok();
    }
    assert_eq!(worker.process.stop(Signal::TERM).stderr.matches("fetched the snapshot").count(), 1);
}

#[test]
fn a_workers_cache_stays_within_its_size() {
    let cluster = Cluster::new("");
    let _worker = cluster.worker("w", 0, "spark.allot.worker.snapshotCacheSize=1m");
    for letter in ["a", "b", "c"] {
        cluster.fill_project(letter);
        assert_eq!(cluster.in_snapshot(&[], "head -c1 data").ok().stdout, letter);
        assert_eq!(cluster.count_stored("w/cache", "files"), 1);
        cluster.age_snapshots("w/cache");
    }
}

#[test]
fn a_snapshot_makes_way_for_its_users_next_only_once_its_work_has_ended() {
    let cluster = Cluster::new("spark.allot.snapshot.maxSizePerUser 1m");
    let _worker = cluster.worker("w", 0, "");
    cluster.fill_project("a");
    cluster.in_snapshot(&["--detach", "--hold"], "true").ok();
    cluster.age_snapshots("store/snapshots");
    cluster.fill_project("b");
    cluster.in_snapshot(&[], "true").says(125, &["maxSizePerUser"]);
    cluster.allot(&["release", "0"]).ok();
    cluster.allot(&["wait", "0"]).ok();
    wait_for("room", || (cluster.in_snapshot(&[], "true").status == 0).then_some(()));
    cluster.allot(&["rerun", "0"]).says(2, &["does not have the snapshot"]);
}

#[test]
fn work_whose_snapshot_the_master_has_lost_fails_with_the_way_out() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.project(&[("x", "x")]);
    for kind in [&[][..], &["--array", "1-2"]] {
        let id = cluster.in_snapshot(&[kind, &["--detach", "--hold"]].concat(), "true").ok().stdout;
        fs::remove_dir_all(cluster.sandbox.path("store/snapshots")).unwrap();
        cluster.allot(&["release", id.trim()]).ok();
        cluster.wait_for_state(id.trim(), "failed");
        assert!(cluster.reason(id.trim()).contains("submit the work anew"));
    }
}

#[test]
fn a_snapshot_survives_a_failover_once_the_standby_has_copied_it() {
    let Some((_etcd, mut cluster)) = on_etcd_with(&[], STORE) else { return };
    let _standby = add_master(&mut cluster, "second");
    let _worker = cluster.worker("w", 0, "");
    cluster.project(&[("x", "kept")]);
    cluster.in_snapshot(&["--detach", "--hold"], "cat x").ok();
    wait_for("the copy", || (cluster.count_stored("second/snapshots", "manifests") == 1).then_some(()));
    cluster.master.stop(Signal::KILL);
    cluster.allot(&["release", "0"]).ok();
    assert_eq!(cluster.allot(&["logs", "-f", "0"]).ok().stdout, "kept");
}

#[test]
fn a_snapshot_cannot_fill_the_disk_of_the_masters_store() {
    let Some(cluster) = on_small_disk() else { return };
    let _worker = cluster.worker("w", 0, "");
    cluster.project(&[("data", &"a".repeat(2 << 20))]);
    cluster.in_snapshot(&["--detach"], "true").says(125, &["MiB are free"]);
    cluster.allot(&["run", "true"]).ok();
}
