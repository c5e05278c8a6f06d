//! Claims on devices when the lock folder is tampered with.

use std::fs;

use rustix::process::Signal;

use crate::cluster::{Cluster, Worker, until};
use crate::sandbox::{WORKER, assert_has, skip_where_not_permitted};

const SHARED: &str = "spark.allot.worker.lockDir=locks";
const REFUSAL: &str = "not offering gpu 0: held by";

fn with_running_work() -> (Cluster, Worker) {
    let cluster = Cluster::new("");
    let worker = cluster.worker("first", 1, SHARED);
    cluster.detach(&["--gpus", "0.5"], &format!("echo $$ >pid; {}", until("done")));
    cluster.sandbox.pid_in("pid");
    (cluster, worker)
}

fn remove_folder(cluster: &Cluster) {
    fs::remove_dir_all(cluster.sandbox.path("locks")).unwrap();
}

#[track_caller]
fn assert_second_worker_is_refused(cluster: &Cluster) {
    let second = cluster.worker("second", 1, SHARED);
    assert_has(&second.process.wait_for_stderr("registered"), &[REFUSAL]);
}

#[test]
fn removing_the_folder_frees_no_device() {
    let (cluster, _first) = with_running_work();
    remove_folder(&cluster);
    assert_second_worker_is_refused(&cluster);
}

#[test]
fn removing_the_files_frees_no_device() {
    let (cluster, _first) = with_running_work();
    for file in fs::read_dir(cluster.sandbox.path("locks")).unwrap() {
        fs::remove_file(file.unwrap().path()).unwrap();
    }
    assert_second_worker_is_refused(&cluster);
}

#[test]
fn work_keeps_its_claim_without_its_worker_and_without_the_folder() {
    let (cluster, mut first) = with_running_work();
    first.process.stop(Signal::KILL);
    remove_folder(&cluster);
    assert_second_worker_is_refused(&cluster);
}

#[test]
fn the_worker_goes_on_starting_work_without_the_folder() {
    let (cluster, _first) = with_running_work();
    remove_folder(&cluster);
    cluster.attach(&["--gpus", "0.5"], "true").finish().ok();
}

#[test]
fn a_restarted_worker_takes_its_own_device_back_without_the_folder() {
    let (cluster, mut first) = with_running_work();
    first.process.stop(Signal::KILL);
    remove_folder(&cluster);
    let _first = cluster.worker("first", 1, SHARED);
    cluster.wait_for_cards(&[0.5]);
}

#[test]
fn the_device_is_free_for_another_when_its_work_and_its_worker_have_gone() {
    let (cluster, mut first) = with_running_work();
    remove_folder(&cluster);
    let second = cluster.worker("second", 1, &format!("{SHARED}\nspark.allot.worker.discoveryInterval=100ms"));
    first.process.stop(Signal::KILL);
    cluster.sandbox.write("done", "");
    second.process.wait_for_stderr("1 are offered now");
}

/// As on distributions where only root may write to `/run/lock`, so that the next worker takes a folder in `/tmp`.
#[test]
fn removing_the_default_folder_frees_no_device() {
    let cluster = Cluster::new("");
    let sandbox = &cluster.sandbox;
    if sandbox.run("unshare", &["--mount", "mount", "-t", "tmpfs", "none", "/run"]).status != 0 {
        return skip_where_not_permitted("mount namespaces");
    }
    sandbox.write("gpus.json", r#"{"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "count": 1}"#);
    // The test's own folder and the program may be below /tmp, so what is needed is copied first.
    let script = r#"
        mount -t tmpfs none /run; cp "$0" gpus.json /run; cd /run; mount -t tmpfs none /tmp
        mkdir -m 755 /run/lock; mkdir -m 1777 /run/lock/allot
        for name in first second; do
            ./allot-worker "$1" -d $name --conf spark.worker.resourcesFile=gpus.json --conf spark.allot.worker.detect=false 2>$name.log &
            until grep -qs ' offers ' $name.log; do sleep 0.05; done
            rm -rf /run/lock/allot
        done
        cat second.log
    "#;
    assert_has(
        &sandbox.run("unshare", &["--mount", "sh", "-ec", script, WORKER, &cluster.address]).ok().stdout,
        &[REFUSAL],
    );
}
