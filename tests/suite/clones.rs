//! A copy of a work directory never becomes the worker that it was copied from.

use std::fs::{self, File};
use std::time::SystemTime;

use rustix::process::Signal;
use serde_json::Value;

use crate::cluster::{Cluster, until};

const OTHER_HOST: &str = "spark.allot.worker.host=clone";
const OTHER_MACHINE: &str = "spark.allot.worker.host=clone\nspark.allot.worker.lockDir=clone.locks";

/// A cluster whose worker `w` has been stopped, and that worker's id.
fn with_stopped_worker() -> (Cluster, String) {
    let (cluster, mut worker) = Cluster::with_gpus(1);
    cluster.allot(&["run", "true"]).ok();
    worker.process.stop(Signal::TERM).ok();
    (cluster, worker.id)
}

fn put_copy_in_its_place(cluster: &Cluster) {
    cluster.sandbox.run("sh", &["-c", "mv w original && cp -a original w"]).ok();
}

fn edit_identity(cluster: &Cluster, edit: impl FnOnce(&mut Value)) {
    let mut identity = serde_json::from_slice(&fs::read(cluster.sandbox.path("w/worker.json")).unwrap()).unwrap();
    edit(&mut identity);
    cluster.sandbox.write("w/worker.json", identity.to_string());
}

fn make_it_of_the_first_release(cluster: &Cluster) {
    edit_identity(cluster, |identity| drop(identity.as_object_mut().unwrap().remove("machine").unwrap()));
}

#[track_caller]
fn assert_refused(cluster: &Cluster, id: &str, properties: &str) {
    let ended = cluster.spawn_worker("w", 1, properties).finish();
    ended.says(1, &[&format!("it is a copy of the work directory of {id}"), "delete it", "/w/same-machine"]);
}

#[test]
fn a_refused_copy_costs_the_original_no_work() {
    let (cluster, mut worker) = Cluster::with_gpus(1);
    let id = cluster.detach(&["--on-worker-lost", "fail"], &format!("echo $$ >pid; {}", until("go")));
    cluster.sandbox.pid_in("pid");
    worker.process.stop(Signal::TERM).ok();
    put_copy_in_its_place(&cluster);
    assert_refused(&cluster, &worker.id, OTHER_MACHINE);
    cluster.sandbox.run("sh", &["-c", "rm -r w && mv original w"]).ok();
    let _worker = cluster.worker("w", 1, "");
    cluster.sandbox.write("go", "");
    cluster.allot(&["wait", &id]).ok();
}

#[test]
fn a_copy_is_refused_even_with_the_same_settings() {
    let (cluster, id) = with_stopped_worker();
    put_copy_in_its_place(&cluster);
    assert_refused(&cluster, &id, "");
}

#[test]
fn the_same_files_are_refused_on_another_machine() {
    let (cluster, id) = with_stopped_worker();
    assert_refused(&cluster, &id, OTHER_MACHINE);
}

#[test]
fn a_renamed_host_keeps_its_id_through_a_reboot() {
    let (cluster, id) = with_stopped_worker();
    edit_identity(&cluster, |identity| identity["machine"]["boot_id"] = "earlier".into());
    assert_eq!(cluster.worker("w", 1, OTHER_HOST).id, id);
}

#[test]
fn a_worker_keeps_its_id_with_another_lock_folder() {
    let (cluster, id) = with_stopped_worker();
    assert_eq!(cluster.worker("w", 1, "spark.allot.worker.lockDir=other.locks").id, id);
}

#[test]
fn an_administrator_can_vouch_for_one_copy() {
    let (cluster, id) = with_stopped_worker();
    put_copy_in_its_place(&cluster);
    cluster.sandbox.write("w/same-machine", "");
    let mut worker = cluster.worker("w", 1, "");
    assert_eq!(worker.id, id);
    worker.process.stop(Signal::TERM).ok();
    assert_refused(&cluster, &id, OTHER_MACHINE);
}

#[test]
fn a_folder_of_the_first_release_opens_in_a_recreated_container() {
    let (cluster, id) = with_stopped_worker();
    make_it_of_the_first_release(&cluster);
    assert_eq!(cluster.worker("w", 1, OTHER_HOST).id, id);
}

#[test]
fn a_folder_of_the_first_release_is_refused_on_a_host_that_started_after_its_last_use() {
    let (cluster, id) = with_stopped_worker();
    make_it_of_the_first_release(&cluster);
    File::open(cluster.sandbox.path("w/lock")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_refused(&cluster, &id, OTHER_HOST);
}

#[test]
fn a_copy_of_a_folder_of_the_first_release_is_refused() {
    let (cluster, id) = with_stopped_worker();
    make_it_of_the_first_release(&cluster);
    put_copy_in_its_place(&cluster);
    assert_refused(&cluster, &id, OTHER_MACHINE);
}
