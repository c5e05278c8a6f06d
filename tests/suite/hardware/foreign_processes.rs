//! What is really on a card.

use serde_json::json;

use super::trees::KFD;
use super::{Machine, cluster_of};
use crate::cluster::Cluster;
use crate::sandbox::{assert_has, wait_for};

/// Above the most that Linux gives out, like one from outside a container.
const UNSEEN: u32 = 5_000_000;

#[test]
fn load_and_holders_are_shown_and_a_card_with_a_stranger_is_avoided() {
    let (cluster, machine, _worker) = cluster_of("pairs", "spark.allot.worker.ignoredProcesses=a-rather-long-server");
    let (id, ours) = cluster.start(&["--gpus", "0.5"], "done");
    let sandbox = &cluster.sandbox;
    std::os::unix::fs::symlink("/bin/sh", sandbox.path("a-rather-long-server")).unwrap();
    let [server, stranger] =
        [&sandbox.path("a-rather-long-server"), "sh"].map(|program| machine.stranger(sandbox, program));
    machine.change(|it| {
        (it["cards"][0]["processes"], it["cards"][0]["utilisation"]) =
            (json!([[ours, 10240], [UNSEEN, 1024]]), json!(87));
        it["cards"][1]["processes"] = json!([[stranger.child.id(), 512]]);
        it["cards"][2]["processes"] = json!([[server.child.id(), 30]]);
        it["cards"][3]["processes"] = json!([[ours, 400]]);
    });
    cluster.wait_for_health("hoho");
    let first = cluster.json(&["devices"])[0].clone();
    assert_eq!([&first["utilisation_percent"], &first["memory_used_mib"]], [87, 11264]);
    assert_eq!(
        first["processes"][0],
        json!({"pid": ours, "name": "sh", "memory_mib": 10240, "app": id, "foreign": false})
    );
    let strange = format!("process {} (sh) is not Allot's", stranger.child.id());
    let astray = format!("process {ours} (sh) is of {id}, which was not given it");
    assert_has(
        &cluster.allot(&["devices"]).ok().stdout,
        &["87%", "11/40 GiB", &format!("{id} (0.5, admin)"), &strange, &astray],
    );

    assert_eq!(cluster.cards(&["--gpus", "0.5"]), "0");
    let waiting = cluster.detach(&["--gpus", "2"], "");
    assert_has(&cluster.why(&waiting), &[&format!("gpu 1 is occupied: {strange}")]);
    machine.set(1, "processes", json!([]));
    cluster.allot(&["wait", &waiting]).ok();
    sandbox.write("done", "");
}

#[test]
fn a_card_that_still_shows_the_last_job_is_not_handed_out_whatever_the_policy() {
    // No check but the one at a job's end can have seen the process.
    let settings = "spark.allot.worker.foreignProcesses=ignore\nspark.allot.worker.health.interval=1h";
    let cluster = Cluster::new("");
    let machine = Machine::new(&cluster.sandbox, "pairs");
    machine.set(1, "processes", json!([[UNSEEN, 512]]));
    let _worker = machine.worker(&cluster, settings);
    assert_has(&cluster.allot(&["devices"]).ok().stdout, &["not ours: process 5000000"]);
    let (first, pid) = cluster.start(&["--gpus", "4"], "done");
    let next = cluster.detach(&["--gpus", "4"], "");
    machine.set(2, "processes", json!([[pid, 9000]]));
    cluster.sandbox.write("done", "");
    cluster.allot(&["wait", &first]).ok();
    assert_eq!(cluster.json(&["show", &next])["executors"], json!([]));
    let left = format!("gpu 2 is occupied: process {pid} is left from the last job");
    wait_for("the reason", || cluster.why(&next).contains(&left).then_some(()));
    // A query that fails clears nothing.
    machine.change(|it| (it["cards"][2]["processes"], it["cards"][0]["utilisation"]) = (json!(null), json!(5)));
    cluster.wait_for_column("utilisation_percent", json!([5, 0, null, 0]));
    assert_has(&cluster.why(&next), &[&left]);
    machine.set(2, "processes", json!([]));
    cluster.allot(&["wait", &next]).ok();
}

#[test]
fn amds_load_processes_and_errors_come_from_its_files() {
    let cluster = Cluster::new("");
    let machine = Machine::without_nvidia(&cluster.sandbox).with_amd_gpus();
    let card = "sys/bus/pci/devices/0000:3b:00.0";
    machine.write(&format!("{card}/ras/umc_err_count"), "ue: 4\nce: 9\n");
    let _worker = machine.worker(&cluster, "spark.allot.worker.health.cleanChecks=1000000");
    machine.write(&format!("{card}/gpu_busy_percent"), "55\n");
    machine.write(&format!("{KFD}/proc/{UNSEEN}/vram_1001"), "0\n");
    machine.write(&format!("{KFD}/proc/{UNSEEN}/queues/0/gpuid"), "1002\n");
    machine.write(&format!("{KFD}/proc/{UNSEEN}/vram_1005"), format!("{}\n", 3 << 20));
    cluster.wait_for_health("hohho");
    cluster.wait_for_column("utilisation_percent", json!([0, 0, 55, null, null]));
    cluster.wait_for_column("memory_used_mib", json!([0, 0, 0, 0, 3]));
    machine.write(&format!("{card}/ras/umc_err_count"), "ue: 5\nce: 9\n");
    cluster.wait_for_health("hofho");
}
