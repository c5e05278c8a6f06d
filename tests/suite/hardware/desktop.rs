//! A GNOME desktop with one RTX card, and other machines on a desk.

use serde_json::json;

use super::{Machine, cluster_of};
use crate::cluster::{Cluster, Worker};
use crate::sandbox::{Process, assert_has};

/// The card has a program of the desktop's, with both kinds of context and this much memory.
fn with_program(mib: u32) -> (Cluster, Worker, Process) {
    let cluster = Cluster::new("");
    let machine = Machine::new(&cluster.sandbox, "desktop");
    let program = machine.stranger(&cluster.sandbox, "sh");
    machine.set(0, "processes", json!([[program.child.id(), mib]]));
    machine.set(0, "graphics", json!([[program.child.id(), mib]]));
    let worker = machine.worker(&cluster, "");
    (cluster, worker, program)
}

#[test]
fn a_terminal_does_not_block_the_only_card() {
    let (cluster, _worker, _terminal) = with_program(50);
    assert_eq!(cluster.column("health"), json!(["healthy"]));
    assert_eq!(cluster.cards(&["--gpus", "1"]), "0");
}

#[test]
fn a_renderer_blocks_it_and_the_reason_names_the_settings() {
    let (cluster, _worker, _renderer) = with_program(6000);
    let waiting = cluster.detach(&["--gpus", "1"], "");
    assert_has(&cluster.why(&waiting), &["gpu 0 is occupied", "ignoredProcesses", "foreignProcesses"]);
}

#[test]
fn a_ryzens_own_gpu_beside_the_card_sets_no_variable_of_amds() {
    let cluster = Cluster::new("");
    let _worker = Machine::new(&cluster.sandbox, "desktop").with_ryzen().worker(&cluster, "");
    assert_eq!(cluster.told(&["--gpus", "1"], "${ROCR_VISIBLE_DEVICES-unset}"), "unset");
}

#[test]
fn gb10_is_shared_out_by_the_memory_of_its_machine() {
    let cluster = Cluster::new("");
    let machine = Machine::new(&cluster.sandbox, "gb10");
    let own = std::fs::read_to_string("/proc/meminfo").unwrap();
    machine.write("proc/meminfo", format!("MemTotal: {} kB\n{}", 120 << 20, own.split_once('\n').unwrap().1));
    let _worker = machine.worker(&cluster, "");
    assert_has(
        &cluster.told(&["--gpu-memory", "30g", "--where", "gpu.unified_memory=true"], "$ALLOT_RESOURCES"),
        &["0.25"],
    );
}

#[test]
fn a_card_in_exclusive_mode_is_not_shared() {
    let cluster = Cluster::new("");
    let machine = Machine::new(&cluster.sandbox, "desktop");
    machine.set(0, "compute_mode", json!(3));
    let _worker = machine.worker(&cluster, "");
    cluster.attach(&["--gpus", "0.25"], "true").finish().says(125, &["indivisible", "ask for 1"]);
}

#[test]
fn under_mps_an_exclusive_card_is_shared_and_goes_by_its_uuid() {
    let cluster = Cluster::new("");
    let machine = Machine::new(&cluster.sandbox, "desktop");
    machine.set(0, "compute_mode", json!(3));
    machine.write("tmp/nvidia-mps/control", "");
    let _worker = machine.worker(&cluster, "");
    assert_has(&cluster.cards(&["--gpus", "0.25"]), &["GPU-de5c0000"]);
}

#[test]
fn a_card_in_prohibited_mode_takes_no_work_until_that_is_changed() {
    let (cluster, machine, _worker) = cluster_of("desktop", "spark.allot.worker.health.cleanChecks=1000000");
    machine.set(0, "compute_mode", json!(2));
    cluster.wait_for_health("f");
    machine.set(0, "compute_mode", json!(0));
    cluster.wait_for_health("h");
}
