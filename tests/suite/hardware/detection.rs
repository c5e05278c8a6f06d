//! What is found with no setting, how it is named to work, and how it comes and goes.

use std::fs;

use serde_json::{Value, json};

use super::trees::KFD;
use super::{Machine, cluster_of};
use crate::cluster::Cluster;
use crate::sandbox::{Sandbox, WORKER, assert_has};

const VARIABLES: &str = "${CUDA_VISIBLE_DEVICES-unset}/${ROCR_VISIBLE_DEVICES-unset}/${HIP_VISIBLE_DEVICES-unset}";

fn of_each(listing: &Value, attribute: &str) -> Value {
    let addresses = listing["addresses"].as_array().unwrap().iter();
    addresses.map(|address| listing["attributes"][address.as_str().unwrap()][attribute].clone()).collect()
}

#[test]
fn links_are_found_through_a_switch_and_by_their_far_ends() {
    let sandbox = Sandbox::new();
    let eight = Machine::new(&sandbox, "switch").discover(&sandbox, "gpu", &[]).json();
    assert_eq!(eight["attributes"]["3"]["linked"], "0,1,2,4,5,6,7");
    assert_eq!(of_each(&eight, "pci_switch"), json!([0, 0, 2, 2, 4, 4, 6, 6]));

    let machine = Machine::new(&sandbox, "pairs");
    machine.plug_in("0000:3a:00.0", 1, &[]);
    let four = machine.discover(&sandbox, "gpu", &[]).json();
    assert_eq!(of_each(&four, "linked"), json!(["2", "3", "0", "1"]));
    assert_eq!(
        four["attributes"]["2"],
        json!({"vendor": "nvidia", "uuid": "GPU-9a120002", "model": "Test 40G PCIe", "memory_mib": 40960,
            "compute_capability": "8.0", "driver": "550.54.15", "pci_id": "0000:3a:00.0", "numa_node": 1,
            "pci_switch": 2, "linked": "0", "nodes": machine.root.join("dev/nvidia1")})
    );
}

#[test]
fn mig_instances_are_found_past_a_gap_and_their_card_is_not() {
    let sandbox = Sandbox::new();
    let machine = Machine::new(&sandbox, "mig");
    let minors = "config 1\ngpu0/gi9/access 84\ngpu1/gi9/access 219\ngpu1/gi9/ci0/access 220\n";
    machine.write("proc/driver/nvidia-caps/mig-minors", minors);
    let found = machine.discover(&sandbox, "gpu", &[]).json();
    assert_eq!(found["addresses"], json!(["MIG-aaaa", "MIG-bbbb", "MIG-cccc", "1"]));
    // The first two share one GPU instance.
    assert_eq!(of_each(&found, "memory_mib"), json!([20096, 20096, 9728, 81920]));
    let nodes = ["nvidia1", "nvidia-caps/nvidia-cap219", "nvidia-caps/nvidia-cap220"];
    let nodes = nodes.map(|name| format!("{}/dev/{name}", machine.root.display())).join(",");
    assert_eq!(
        found["attributes"]["MIG-cccc"],
        json!({"vendor": "nvidia", "uuid": "MIG-cccc", "model": "Test 80G MIG 1g.10gb", "profile": "1g.10gb",
            "mig": true, "memory_mib": 9728, "parent": "GPU-31900000", "card": 0, "gpu_instance": 9,
            "driver": "550.54.15", "pci_id": "0000:1a:00.0", "nodes": nodes})
    );
    let under = |list| machine.discover(&sandbox, "gpu", &[("CUDA_VISIBLE_DEVICES", list)]).json()["addresses"].clone();
    assert_eq!(under("MIG-cc,1"), json!(["MIG-cccc", "1"]));
    assert_eq!(under("0"), json!(["MIG-aaaa", "MIG-bbbb", "MIG-cccc"]));
    // The start of two cards' UUIDs names neither.
    assert_eq!(under("GPU-3190,1"), json!([]));
}

#[test]
fn mig_instances_go_by_uuid_and_work_is_warned_when_it_cannot_see_them_all() {
    let (cluster, machine, _worker) = cluster_of("mig", "");
    assert_eq!(cluster.cards(&["--gpus", "1"]), "GPU-31900001");
    assert_eq!(cluster.cards(&["--gpu-memory", "9g"]), "MIG-cccc");
    let run = |options: &[&str]| cluster.attach(options, "echo $CUDA_VISIBLE_DEVICES").finish().ok();
    let apart = ["--gpus", "2", "--where", "gpu.address=MIG-aaaa|MIG-cccc"];
    assert_has(&run(&apart).stderr, &["warning: it was given 2 GPUs, but a process sees only 1", "550.54.15"]);
    assert_eq!(run(&["--gpus", "2"]).stdout, "GPU-31900001,MIG-aaaa\n");

    machine.change(|it| it["driver"] = json!("570.86.15"));
    crate::sandbox::wait_for("the new driver", || {
        (cluster.column("attributes")[0]["driver"] == "570.86.15").then_some(())
    });
    assert_eq!(run(&apart).stderr, "");
    let together = run(&["--array", "1", "--gpus", "2", "--where", "gpu.gpu_instance=2"]);
    assert_has(&together.stderr, &["sees only 1: one compute instance of each GPU instance"]);
}

#[test]
fn amd_cards_and_partitions_are_found_and_an_unreadable_one_costs_only_itself() {
    let sandbox = Sandbox::new();
    let machine = Machine::without_nvidia(&sandbox).with_amd_gpus();
    let found = machine.discover(&sandbox, "gpu", &[]).json();
    assert_eq!(
        found["attributes"]["0"],
        json!({"vendor": "amd", "uuid": "GPU-00000000000000aa", "model": "Test Instinct", "architecture": "gfx90a",
            "memory_mib": 65536, "pci_id": "0000:1b:00.0", "numa_node": 0, "pci_switch": "0000:00:00.1", "linked": "2",
            "nodes": machine.root.join("dev/dri/renderD128")})
    );
    let partitions = ["GPU-00000000000000cc/131", "GPU-00000000000000cc/132"];
    assert_eq!(of_each(&found, "identity"), json!([null, "0000:2b:00.0", null, partitions[0], partitions[1]]));
    assert_eq!(of_each(&found, "model"), json!(["Test Instinct", "gfx803", "gfx90a", "gfx942", "gfx942"]));
    assert_eq!(found["attributes"]["4"]["pci_id"], "0000:4b:00.0");

    let under = |env: &[_]| machine.discover(&sandbox, "gpu", env).json()["addresses"].clone();
    assert_eq!(under(&[("ROCR_VISIBLE_DEVICES", "4,GPU-00000000000000bb,4,0")]), json!(["4", "2"]));
    assert_eq!(under(&[("ROCR_VISIBLE_DEVICES", "2,3"), ("HIP_VISIBLE_DEVICES", "1")]), json!(["3"]));
    assert_eq!(under(&[("CUDA_VISIBLE_DEVICES", "1")]), json!(["1"]));

    fs::remove_file(machine.root.join(KFD).join("topology/nodes/2/properties")).unwrap();
    let ended = machine.discover(&sandbox, "gpu", &[]);
    assert_has(&ended.stderr, &["AMD GPU 1 cannot be used", "nodes/2 cannot be read"]);
    let found = ended.json();
    assert_eq!(
        (&found["addresses"], of_each(&found, "runtime_name")),
        (&json!(["0", "2", "3", "4"]), json!([null, 1, 2, 3]))
    );
}

#[test]
fn amd_cards_are_named_at_one_level_and_inherited_variables_are_removed() {
    let cluster = Cluster::new("");
    let machine = Machine::without_nvidia(&cluster.sandbox).with_amd_gpus();
    let _worker = machine.worker(&cluster, "");
    let mut command = cluster.client(&["run", "--gpus", "2", "--", "sh", "-c", &format!("echo {VARIABLES}")]);
    command.envs(["CUDA", "ROCR", "HIP"].map(|it| (format!("{it}_VISIBLE_DEVICES"), "1")));
    assert_eq!(cluster.sandbox.spawn(&mut command).finish().ok().stdout, "unset/0,2/0,1\n");
    assert_eq!(cluster.told(&[], VARIABLES), "//");
    let by_uuid =
        |address| cluster.told(&["--gpus", "1", "--gpu-uuids", "--array", "1", "--where", address], VARIABLES);
    assert_eq!(by_uuid("gpu.address=2"), "unset/GPU-00000000000000bb/0");
    // Partitions share theirs.
    assert_eq!(by_uuid("gpu.address=4"), "unset/4/0");

    fs::remove_file(machine.root.join(KFD).join("topology/nodes/2/properties")).unwrap();
    cluster.wait_for_health("hfhhh");
    crate::sandbox::wait_for("its new number", || (cluster.column("attributes")[4]["runtime_name"] == 3).then_some(()));
    assert_eq!(cluster.told(&["--gpus", "1", "--where", "gpu.address=4"], VARIABLES), "unset/3/0");
}

#[test]
fn an_unreadable_partition_changes_neither_its_sibling_nor_what_the_workers_variable_means() {
    let cluster = Cluster::new("");
    let machine = Machine::without_nvidia(&cluster.sandbox).with_amd_gpus();
    let mut command = cluster.sandbox.command(crate::sandbox::WORKER, &machine.worker_args(&cluster, ""));
    let _worker = machine.start(&cluster, command.env("ROCR_VISIBLE_DEVICES", "3,4"));
    cluster.allot(&["cordon", "driver-not-loaded", "gpu:4"]).ok();
    fs::remove_file(machine.root.join(KFD).join("topology/nodes/4/properties")).unwrap();
    crate::sandbox::wait_for("its new number", || (cluster.column("attributes")[1]["runtime_name"] == 3).then_some(()));
    cluster.wait_for_health("fc");
}

#[test]
fn beside_nvidias_cards_amds_are_a_resource_of_their_own() {
    let cluster = Cluster::new("");
    let _worker = Machine::new(&cluster.sandbox, "pairs").with_amd_gpus().worker(&cluster, "");
    assert_eq!(cluster.told(&["--gpus", "4"], VARIABLES), "0,1,2,3//unset");
    assert_eq!(cluster.told(&["--resource", "amdgpu=2"], VARIABLES), "unset/0,2/0,1");
}

#[test]
fn both_families_of_fpga_are_found_and_a_late_shell_name_is_picked_up() {
    let cluster = Cluster::new("");
    let machine = Machine::without_nvidia(&cluster.sandbox).with_fpgas();
    let found = machine.discover(&cluster.sandbox, "fpga", &[]).json();
    assert_eq!(found["addresses"], json!(["0000:5e:00.1", "dfl-port.2", "dfl-port.3"]));
    assert_eq!(of_each(&found, "identity"), json!(["0000:5e:00.1", "0000:af:00.0/0", "0000:af:00.0/1"]));
    assert_eq!(of_each(&found, "vendor"), json!(["xilinx", "intel", "intel"]));
    assert_eq!(of_each(&found, "serial"), json!(["XFL1", null, null]));
    assert_eq!(of_each(&found, "numa_node"), json!([0, 1, 1]));

    let _worker = machine.worker(&cluster, "");
    let get = |constraint| ["--resource", "fpga=1", "--where", constraint, "--conf=spark.allot.waitForWorkers=true"];
    assert_eq!(cluster.told(&get("fpga.afu_id=d8424dc4"), "$ALLOT_RESOURCE_FPGA"), "dfl-port.2");
    let mut waiting = cluster.attach(&get("fpga.model~u250"), "echo $ALLOT_RESOURCE_FPGA");
    waiting.wait_for_stderr("waiting for a new worker");
    machine.write("sys/bus/pci/devices/0000:5e:00.1/rom.u.0/VBNV", "xilinx_u250_gen3x16\n");
    assert_eq!(waiting.finish().ok().stdout, "0000:5e:00.1\n");

    machine.write("sys/class/fpga_region/region1/dfl-port.3/errors/errors", "0x20\n");
    cluster.wait_for_health("hhf");
    assert_has(
        cluster.column("reason")[2].as_str().unwrap(),
        &["errors 0x20", "write 0x20 to", "dfl-port.3/errors/errors"],
    );
    cluster.allot(&["cordon", "driver-not-loaded", "fpga:0000:5e:00.1"]).ok();
    cluster.wait_for_health("chf");
}

#[test]
fn an_xrt_card_takes_no_work_until_it_is_ready() {
    let cluster = Cluster::new("");
    let machine = Machine::without_nvidia(&cluster.sandbox).with_fpgas();
    let ready = "sys/bus/pci/devices/0000:5e:00.1/ready";
    machine.write(ready, "0x0\n");
    let _worker = machine.worker(&cluster, "");
    assert_eq!(cluster.column("health")[0], "faulty");
    machine.write(ready, "0x1\n");
    cluster.wait_for_health("hhh");
}

#[test]
fn cards_come_and_go_and_a_cordon_follows_its_card() {
    let (cluster, machine, _worker) = cluster_of("pairs", "");
    let (holder, _) = cluster.hold(&["--gpus", "1", "--where", "gpu.address=3"], "done");
    cluster.allot(&["cordon", "pairs", "gpu:2"]).ok();
    let mut first = Value::Null;
    machine.change(|it| first = it["cards"].as_array_mut().unwrap().remove(0));
    cluster.wait_for_column("address", json!(["1", "2", "3"]));
    cluster.sandbox.write("done", "");
    cluster.allot(&["wait", &holder]).ok();
    // The cordon has followed its card.
    cluster.wait_for_column("address", json!(["0", "1", "2"]));
    cluster.wait_for_health("hch");

    machine.change(|it| it["cards"].as_array_mut().unwrap().insert(0, first));
    cluster.wait_for_health("hhch");
    machine.change(|it| {
        (it["cards"][0]["mig"], it["cards"][0]["slots"]) = (json!(true), json!([{"uuid": "MIG-new"}]));
    });
    cluster.wait_for_column("address", json!(["MIG-new", "1", "2", "3"]));
}

#[test]
fn a_script_is_asked_again_and_what_it_lists_is_described_and_watched_by_the_driver() {
    let cluster = Cluster::new("");
    let (machine, sandbox) = (Machine::new(&cluster.sandbox, "pairs"), &cluster.sandbox);
    let list = |listing: Value| machine.write("listing", listing.to_string());
    list(json!({"name": "gpu", "addresses": ["1", "GPU-9a120002"], "attributes": {"1": {"model": "Mine"}}}));
    let script = sandbox.executable("find.sh", &format!("#!/bin/sh\ncat {}/listing", machine.root.display()));
    let settings = "spark.allot.worker.discoveryInterval=100ms\nspark.worker.resource.gpu.amount=2";
    let worker = machine.worker(&cluster, &format!("{settings}\nspark.worker.resource.gpu.discoveryScript={script}"));
    let described = cluster.column("attributes");
    assert_eq!(
        [&described[0]["model"], &described[0]["uuid"], &described[1]["model"]],
        ["Mine", "GPU-9a120001", "Test 40G PCIe"]
    );
    machine.set(2, "fields", json!([[145, 1]]));
    cluster.wait_for_health("hf");

    machine.write("listing", "nonsense");
    worker.process.wait_for_stderr("what it said before still holds");
    assert_eq!(cluster.cards(&["--gpus", "1"]), "1");
    list(json!({"name": "gpu", "addresses": ["3"]}));
    cluster.wait_for_column("address", json!(["3"]));
    worker.process.wait_for_stderr("found 1 address (3)");
}

#[test]
fn memory_on_a_gh200s_card_is_not_offered_as_the_machines() {
    let sandbox = Sandbox::new();
    let machine = Machine::without_nvidia(&sandbox);
    let info = rustix::system::sysinfo();
    let on_card_mib = ((info.totalram * u64::from(info.mem_unit)) >> 20) - 3072;
    // The second card is not ready, and names the node of the processors.
    for (card, node, cpus, mib) in [("0009:01:00.0", 1, "", on_card_mib), ("0019:01:00.0", 0, "0-71", 3072)] {
        machine.write(&format!("proc/driver/nvidia/gpus/{card}/numa_status"), format!("Node:      {node}\n"));
        let folder = format!("sys/devices/system/node/node{node}");
        machine.write(&format!("{folder}/cpulist"), format!("{cpus}\n"));
        machine.write(&format!("{folder}/meminfo"), format!("Node {node} MemTotal:       {} kB\n", mib << 10));
    }
    assert_eq!(sandbox.run(WORKER, &["--check", "--json", &machine.root_setting()]).json()["memory_mib"], 2048);
}
