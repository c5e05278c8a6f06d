//! A Ryzen with one Radeon, Strix Halo and MI300.

use std::fs;

use serde_json::json;

use super::Machine;
use crate::cluster::Cluster;
use crate::sandbox::{Sandbox, assert_has};

fn ryzen_with_radeon(sandbox: &Sandbox) -> Machine {
    Machine::without_nvidia(sandbox).with_ryzen().with_radeon()
}

#[test]
fn only_the_radeon_is_offered_and_it_keeps_its_number() {
    let cluster = Cluster::new("");
    let _worker = ryzen_with_radeon(&cluster.sandbox).worker(&cluster, "");
    let told = cluster.told(&["--gpus", "1", "--array", "1-2"], "$ROCR_VISIBLE_DEVICES/$HIP_VISIBLE_DEVICES");
    assert_eq!(told, "1/0\n1/0");
    assert_has(&cluster.warnings(), &["AMD GPU 0 (gfx1036) is not offered"]);
}

#[test]
fn a_ryzen_alone_offers_no_gpu() {
    let sandbox = Sandbox::new();
    let found = Machine::without_nvidia(&sandbox).with_ryzen().discover(&sandbox, "gpu", &[]).json();
    assert_eq!(found["addresses"], json!([]));
}

#[test]
fn a_small_gpu_is_offered_if_a_file_lists_it() {
    let cluster = Cluster::new("");
    let machine = ryzen_with_radeon(&cluster.sandbox);
    let _worker = machine.worker(&cluster, &super::declared::listing(&cluster, &["0", "1"]));
    assert_eq!(cluster.column("address"), json!(["0", "1"]));
}

#[test]
fn strix_halo_is_offered() {
    let sandbox = Sandbox::new();
    let found = Machine::without_nvidia(&sandbox).with_strix_halo().discover(&sandbox, "gpu", &[]).json();
    assert_eq!(found["addresses"], json!(["0"]));
}

#[test]
fn a_gpu_whose_render_file_is_missing_is_left_out_and_not_counted() {
    let cluster = Cluster::new("");
    let machine = Machine::without_nvidia(&cluster.sandbox).with_amd_gpus();
    fs::remove_file(machine.root.join("dev/dri/renderD128")).unwrap();
    let _worker = machine.worker(&cluster, "");
    assert_eq!(cluster.column("address"), json!(["1", "2", "3", "4"]));
    assert_eq!(cluster.told(&["--gpus", "1", "--where", "gpu.address=1"], "$ROCR_VISIBLE_DEVICES"), "0");
}

#[test]
fn partitions_with_ids_of_their_own_have_their_card_as_parent_and_not_its_load() {
    let cluster = Cluster::new("");
    let _worker = Machine::without_nvidia(&cluster.sandbox).with_mi300().worker(&cluster, "");
    let second = cluster.json(&["devices"])[1].clone();
    assert_eq!(
        [&second["attributes"]["parent"], &second["attributes"]["uuid"], &second["utilisation_percent"]],
        [&json!("0000:4b:00.0"), &json!("GPU-0000000000000031"), &json!(null)]
    );
}

#[test]
fn a_deferred_memory_error_is_a_fault() {
    let cluster = Cluster::new("");
    let machine = Machine::without_nvidia(&cluster.sandbox).with_mi300();
    let _worker = machine.worker(&cluster, "spark.allot.worker.health.cleanChecks=1000000");
    machine.write("sys/bus/pci/devices/0000:4b:00.0/ras/umc_err_count", "ue: 0\nce: 0\nde: 1\n");
    cluster.wait_for_health("ff");
}
