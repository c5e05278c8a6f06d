//! A card vanishes under running work, and the driver numbers the others anew.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{Machine, cluster_of};
use crate::cluster::{Cluster, Worker};
use crate::sandbox::wait_for;

const WHICH: &str = "$CUDA_VISIBLE_DEVICES/$ALLOT_RESOURCE_GPU";

/// Work holds the second of four cards when this one vanishes.
fn after_losing(card: usize) -> (Cluster, Machine, Worker) {
    let (cluster, machine, worker) = cluster_of("pairs", "");
    cluster.hold(&["--gpus", "1", "--where", "gpu.address=1"], "done");
    machine.change(|it| _ = it["cards"].as_array_mut().unwrap().remove(card));
    // A reading that the removal has cut in two may also have three cards.
    let left: Vec<_> = (0..4).filter(|it| *it != card).map(|it| format!("GPU-9a12000{it}")).collect();
    wait_for("the other three cards", || (uuids(&cluster, |_| true) == left).then_some(()));
    cluster.wait_for_health("hhh");
    (cluster, machine, worker)
}

fn uuids(cluster: &Cluster, is_wanted: impl Fn(&&Value) -> bool) -> Vec<String> {
    let devices = cluster.json(&["devices"]);
    let wanted = devices.as_array().unwrap().iter().filter(is_wanted);
    let mut uuids: Vec<String> = wanted.map(|device| device["attributes"]["uuid"].as_str().unwrap().into()).collect();
    uuids.sort();
    uuids
}

fn held_uuids(cluster: &Cluster) -> Vec<String> {
    uuids(cluster, |device| device["used"] != 0.0)
}

#[test]
fn the_grant_stays_with_its_card() {
    let (cluster, _machine, _worker) = after_losing(0);
    assert_eq!(held_uuids(&cluster), ["GPU-9a120001"]);
}

#[test]
fn the_idle_cards_are_given_out_under_their_real_numbers() {
    let (cluster, _machine, _worker) = after_losing(0);
    assert_eq!(cluster.told(&["--gpus", "2"], WHICH), "1,2/1,2");
}

#[test]
fn the_card_that_has_taken_the_number_of_a_held_one_is_free() {
    let (cluster, _machine, _worker) = after_losing(1);
    assert_eq!(cluster.told(&["--gpus", "3"], WHICH), "0,1,2/0,1,2");
}

#[test]
fn a_restarted_worker_still_knows_which_card_is_held() {
    let (cluster, machine, mut worker) = after_losing(0);
    worker.process.stop(Signal::KILL);
    let _worker = machine.worker(&cluster, "");
    assert_eq!(held_uuids(&cluster), ["GPU-9a120001"]);
    assert_eq!(cluster.told(&["--gpus", "2", "--array", "1"], WHICH), "1,2/1,2");
}

#[test]
fn the_addresses_are_the_drivers_again_when_the_work_has_ended() {
    let (cluster, _machine, _worker) = after_losing(0);
    cluster.sandbox.write("done", "");
    cluster.wait_for_column("address", json!(["0", "1", "2"]));
}
