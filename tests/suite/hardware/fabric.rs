//! HGX machines, whose cards answer NVML before CUDA can use them.

use serde_json::{Value, json};

use super::{Machine, cluster_of};
use crate::cluster::Cluster;
use crate::sandbox::assert_has;

const UNFORGIVING: &str = "spark.allot.worker.health.cleanChecks=1000000";

fn set_state(machine: &Machine, state: Value) {
    machine.change(|it| {
        for card in it["cards"].as_array_mut().unwrap() {
            card["fabric_state"] = state.clone();
        }
    });
}

#[test]
fn work_waits_for_the_fabric_and_starts_as_soon_as_it_is_ready() {
    let (cluster, machine, _worker) = cluster_of("hgx-h100", UNFORGIVING);
    let waiting = cluster.detach(&["--gpus", "8"], "true");
    assert_has(&cluster.why(&waiting), &["has not joined its NVSwitch fabric", "nvidia-fabricmanager"]);
    set_state(&machine, json!([3, 0]));
    cluster.allot(&["wait", &waiting]).ok();
}

#[test]
fn a_card_that_is_joining_or_has_failed_to_is_faulty() {
    let (cluster, machine, _worker) = cluster_of("hgx-h100", UNFORGIVING);
    set_state(&machine, json!([3, 0]));
    machine.set(1, "fabric_state", json!([2, 0]));
    machine.set(2, "fabric_state", json!([3, 23]));
    cluster.wait_for_health("hffhhhhh");
}

#[test]
fn the_status_of_a_card_without_a_fabric_means_nothing() {
    let (cluster, _machine, _worker) = cluster_of("container", UNFORGIVING);
    assert_eq!(cluster.column("health"), json!(["healthy"]));
}

#[test]
fn cards_that_do_not_tell_their_state_are_judged_by_whether_cuda_starts() {
    let cluster = Cluster::new("");
    let machine = Machine::new(&cluster.sandbox, "hgx-a100");
    machine.write("proc/driver/nvidia-nvswitch/devices/0000:c0:00.0/information", "");
    machine.change(|it| it["cuda_error"] = json!(802));
    let _worker = machine.worker(&cluster, UNFORGIVING);
    assert_eq!(cluster.column("health"), Value::from(["faulty"; 8]));
    machine.change(|it| it["cuda_error"] = json!(0));
    cluster.wait_for_health("hhhhhhhh");
}
