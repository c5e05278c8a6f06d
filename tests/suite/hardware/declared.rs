//! Devices that a file or a script lists, against what is really there.

use serde_json::json;

use super::Machine;
use crate::cluster::{Cluster, until};
use crate::sandbox::assert_has;

/// The setting for a resources file with these GPUs.
pub(super) fn listing(cluster: &Cluster, addresses: &[&str]) -> String {
    let entry = json!([{"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "addresses": addresses}]);
    format!("spark.worker.resourcesFile={}", cluster.sandbox.write("declared.json", entry.to_string()))
}

#[test]
fn a_gpu_that_the_driver_does_not_have_is_left_out_with_a_warning() {
    let cluster = Cluster::new("");
    let settings = listing(&cluster, &["0", "1", "GPU-0badcafe"]) + "\nspark.worker.resource.gpu.amount=3";
    let _worker = Machine::new(&cluster.sandbox, "desktop").worker(&cluster, &settings);
    assert_eq!(cluster.column("address"), json!(["0"]));
    assert_has(&cluster.warnings(), &["gpu 1 from", "gpu GPU-0badcafe from", "its driver has no such device"]);
}

#[test]
fn without_a_driver_what_is_declared_is_believed() {
    let cluster = Cluster::new("");
    let _worker = Machine::without_nvidia(&cluster.sandbox).worker(&cluster, &listing(&cluster, &["0", "1"]));
    assert_eq!(cluster.column("address"), json!(["0", "1"]));
}

#[test]
fn a_tools_complaint_is_no_address_and_the_last_good_list_is_kept() {
    let cluster = Cluster::new("");
    let machine = Machine::without_nvidia(&cluster.sandbox);
    let print = |address: &str| machine.write("listing", json!({"name": "gpu", "addresses": [address]}).to_string());
    print("0");
    let script = cluster.sandbox.executable("find.sh", &format!("#!/bin/sh\ncat {}/listing", machine.root.display()));
    let settings =
        format!("spark.allot.worker.discoveryInterval=100ms\nspark.worker.resource.gpu.discoveryScript={script}");
    let worker = machine.worker(&cluster, &settings);
    for complaint in
        ["No devices were found", "NVIDIA-SMI has failed with error 9", "[N/A]", "ERROR", "index", "Error:255", "-1"]
    {
        print(complaint);
        worker.process.wait_for_stderr(&format!("the script lists {complaint:?}, which reads like a message"));
        assert_eq!(cluster.column("address"), json!(["0"]));
    }
}

#[test]
fn an_indivisible_attribute_that_is_no_flag_is_refused() {
    let cluster = Cluster::new("");
    let id = json!({"componentName": "spark.worker", "resourceName": "npu"});
    let entry = json!([{"id": id, "addresses": ["0"], "attributes": {"0": {"indivisible": "yes"}}}]);
    let setting = format!("spark.worker.resourcesFile={}", cluster.sandbox.write("npu.json", entry.to_string()));
    cluster.spawn_worker("w", 0, &setting).finish().says(2, &["indivisible of npu 0", "true or false"]);
}

fn with_indivisible_gpus(count: u32) -> (Cluster, crate::cluster::Worker) {
    let cluster = Cluster::new("");
    let worker = cluster.worker("w", count, "spark.allot.worker.resource.gpu.indivisible=true");
    (cluster, worker)
}

#[test]
fn a_share_of_an_indivisible_resource_is_refused() {
    let (cluster, _worker) = with_indivisible_gpus(2);
    for kind in [&[][..], &["--array", "1-2"], &["--gang", "2"]] {
        cluster.attach(&[kind, &["--gpus", "0.5"]].concat(), "true").finish().says(125, &["indivisible"]);
    }
}

#[test]
fn a_share_goes_to_a_worker_whose_devices_can_be_divided() {
    let (cluster, _worker) = with_indivisible_gpus(1);
    let other = cluster.worker("z", 4, "");
    let id = cluster.detach(&["--gpus", "0.5"], &until("done"));
    assert_eq!(cluster.json(&["show", &id])["executors"][0]["worker"], other.id);
}

#[test]
fn tasks_take_turns_on_an_indivisible_device_of_their_executors() {
    let (cluster, _worker) = with_indivisible_gpus(1);
    // Without a worker that could divide one, it would be refused.
    let _other = cluster.worker("z", 1, "");
    cluster.allot(&["cordon", "z"]).ok();
    let job = r#"
        [[stage]]
        name = "all"
        command = ["sh", "-c", "mkdir in-use && sleep 0.05 && rmdir in-use"]
        tasks = 4
        task = { gpus = 0.5 }
        executor = { gpus = 1 }
    "#;
    cluster.allot(&["submit", &cluster.sandbox.write("job.toml", job)]).ok();
}

#[test]
fn a_request_by_memory_takes_an_indivisible_card_whole() {
    let cluster = Cluster::new("");
    let _worker =
        Machine::new(&cluster.sandbox, "t4").worker(&cluster, "spark.allot.worker.resource.gpu.indivisible=true");
    assert_has(&cluster.told(&["--gpu-memory", "1g"], "$ALLOT_RESOURCES"), &["\"share\":1"]);
}
