//! Faults and cordons.

use allot_proto::v1::TaskReport;
use prost::Message;
use rustix::process::Signal;
use serde_json::json;

use super::{Machine, cluster_of};
use crate::cluster::{Cluster, until};
use crate::sandbox::{WORKER, assert_has, repository, wait_for};

const UNFORGIVING: &str = "spark.allot.worker.health.cleanChecks=1000000";
const FORGIVING: &str = "spark.allot.worker.health.cleanChecks=2";

#[test]
fn a_hardware_error_takes_a_card_out_across_restarts_and_an_applications_does_not() {
    let (mut cluster, machine, mut worker) = cluster_of("pairs", UNFORGIVING);
    let (running, _) = cluster.hold(&["--gpus", "0.5", "--where", "gpu.address=0"], "done");
    machine.set(3, "events", json!([31, 13]));
    worker.process.wait_for_stderr("GPU-9a120003 had Xid 13, which is taken for an application's error");
    // The first card has no ECC, and would refuse to announce anything if it were asked for that too.
    machine.set(0, "fields", json!([[230, 0]]));
    machine.set(0, "events", json!([43, 119]));
    machine.set(1, "events", json!([0]));
    machine.set(2, "ecc_errors", json!(1));
    let ecc = "an uncorrectable memory error (ECC)";
    let reasons = json!(["Xid 119 (its system processor)", ecc, ecc, null]);
    cluster.wait_for_column("reason", reasons.clone());
    assert_eq!(cluster.cards(&["--gpus", "0.5"]), "3");
    let waiting = cluster.detach(&["--gpus", "2"], "");
    assert_has(&cluster.why(&waiting), &["needs 2 gpu, has 1 free", "gpu 0 is faulty: Xid 119"]);
    assert_has(&cluster.why(&running), &[&format!("gpu 0 of {} is faulty: Xid 119", worker.id)]);
    assert_eq!(cluster.json(&["status"])["unavailable_devices"], json!({"faulty": 3}));

    worker.process.stop(Signal::KILL);
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    let mut worker = machine.worker(&cluster, UNFORGIVING);
    assert_eq!((cluster.column("reason"), cluster.state(&waiting)), (reasons, "waiting".into()));

    worker.process.stop(Signal::TERM);
    let _worker = machine.worker(&cluster, &format!("{FORGIVING}\nspark.allot.worker.health.ignoredXids=119"));
    cluster.wait_for_health("hhhh");
    cluster.allot(&["wait", &waiting]).ok();
    assert_eq!(cluster.state(&running), "running");
    cluster.sandbox.write("done", "");
    machine.set(0, "events", json!([43, 119, 119, 31]));
    cluster.master.wait_for_stderr("is faulty: Xid 31");
}

#[test]
fn a_card_that_falls_off_the_bus_or_needs_a_reset_stays_listed_until_it_is_well() {
    let properties = format!("{FORGIVING}\nspark.worker.resource.gpu.amount=4");
    let (cluster, machine, mut worker) = cluster_of("pairs", &properties);
    machine.set(1, "error", json!(15));
    machine.set(2, "fields", json!([[144, 0], [230, 1]]));
    cluster.wait_for_health("hffh");
    assert_eq!(cluster.addresses(&["--gpus", "2"]), "0,3");

    worker.process.stop(Signal::KILL);
    let _worker = machine.worker(&cluster, &properties);
    let table = cluster.allot(&["devices"]).ok().stdout;
    assert_has(&table, &["it has fallen off the bus", "the driver asks for a reset"]);
    machine.set(1, "error", json!(0));
    machine.set(2, "fields", json!([]));
    assert_eq!(cluster.addresses(&["--gpus", "4"]), "0,1,2,3");
}

#[test]
fn stored_faults_open_and_follow_their_cards_and_a_damaged_file_is_refused() {
    let cluster = Cluster::new("");
    let (machine, file) = (Machine::new(&cluster.sandbox, "pairs"), cluster.sandbox.path("pairs/faults.json"));
    let settings = format!("{UNFORGIVING}\nspark.allot.worker.resource.gpu.healthScript=/bin/true");
    std::fs::create_dir(cluster.sandbox.path("pairs")).unwrap();
    std::fs::write(&file, "[{").unwrap();
    let args = machine.worker_args(&cluster, &settings);
    cluster.sandbox.spawn(&mut cluster.sandbox.command(WORKER, &args)).finish().says(1, &["faults.json is damaged"]);
    std::fs::copy(repository().join("tests/stored/faults-1.json"), file).unwrap();
    let _worker = machine.worker(&cluster, &settings);
    assert_eq!(
        cluster.column("reason"),
        json!([null, "Xid 48 (an uncorrectable memory error)", null, "its fan has stopped"])
    );
}

#[test]
fn faults_and_cordons_stay_with_a_card_however_it_is_divided() {
    let (cluster, machine, _worker) = cluster_of("mig", UNFORGIVING);
    machine.set(0, "events", json!([48]));
    cluster.allot(&["cordon", "mig", "gpu:1"]).ok();
    cluster.wait_for_health("fffc");
    machine.change(|it| {
        it["cards"][0]["mig"] = json!(false);
        (it["cards"][1]["mig"], it["cards"][1]["slots"]) = (json!(true), json!([{"uuid": "MIG-x"}, {"uuid": "MIG-y"}]));
    });
    cluster.wait_for_health("fcc");
    cluster.allot(&["uncordon", "mig", "gpu:1"]).ok();
    cluster.wait_for_health("fhh");
    assert_has(
        &cluster.allot(&["cordon", "mig", "gpu:0", "--reason", "RMA"]).ok().stdout,
        &["Xid 48", "cordoned: RMA"],
    );
}

#[test]
fn a_hung_driver_stops_neither_heartbeats_nor_results_nor_work_without_cards() {
    let cluster = Cluster::new("spark.worker.timeout 2s");
    let machine = Machine::new(&cluster.sandbox, "pairs");
    let settings = format!("{FORGIVING}\nspark.allot.worker.health.timeout=3s");
    let mut worker = machine.worker(&cluster, &settings);
    let (running, _) = cluster.hold(&["--gpus", "1"], "done");
    machine.change(|it| it["hangs"] = json!(true));
    cluster.sandbox.write("done", "");
    cluster.allot(&["wait", &running]).ok();
    // That takes longer than the master waits for a heartbeat.
    cluster.wait_for_column("reason", ["NVIDIA's driver has not answered for 3s"; 4].into());
    assert_eq!(cluster.told(&[], "fine"), "fine");
    assert!(!cluster.master.wait_for_stderr("").contains("disconnected"));

    worker.process.stop(Signal::TERM).ok();
    let worker = machine.worker(&cluster, &format!("{settings}\nspark.allot.worker.discoveryTimeout=200ms"));
    worker.process.wait_for_stderr("NVIDIA's driver has not answered");
    cluster.wait_for_health("ffff");
    machine.change(|it| it["hangs"] = json!(false));
    assert_eq!(cluster.cards(&["--gpus", "4"]), "0,1,2,3");
}

/// Each task prints its card, and ends once there is a file for that.
fn sweep(cluster: &Cluster) -> String {
    let script = format!("echo $CUDA_VISIBLE_DEVICES; {}", until("go-$CUDA_VISIBLE_DEVICES"));
    let id = cluster.detach(&["--gpus", "1", "--array", "1-40"], &script);
    cluster.wait_for_tasks(&id, "running", 4);
    id
}

#[test]
fn an_array_starts_nothing_more_on_a_faulty_card_even_while_the_master_is_away() {
    let (mut cluster, machine, worker) = cluster_of("pairs", UNFORGIVING);
    let id = sweep(&cluster);
    cluster.master.stop(Signal::KILL);
    let live = std::fs::read_dir(cluster.sandbox.path("pairs/live")).unwrap().next().unwrap().unwrap().path();
    let has_closed = || {
        let results = std::fs::read(live.join("results")).unwrap();
        let mut rest = results.as_slice();
        std::iter::from_fn(|| TaskReport::decode_length_delimited(&mut rest).ok()).any(|report| report.closing)
    };
    machine.set(1, "events", json!([79]));
    worker.process.wait_for_stderr("gpu 1 is faulty");
    wait_for("the executor to start no more tasks", || has_closed().then_some(()));
    cluster.start_master();
    finish_without_card_1(&cluster, &id);
}

#[test]
fn an_array_leaves_a_cordoned_card_and_goes_on_with_the_others_while_a_long_task_ends() {
    let (cluster, _machine, _worker) = cluster_of("pairs", "");
    let id = sweep(&cluster);
    cluster.allot(&["cordon", "pairs", "gpu:1"]).ok();
    finish_without_card_1(&cluster, &id);
}

fn finish_without_card_1(cluster: &Cluster, id: &str) {
    [0, 2, 3].iter().for_each(|card| _ = cluster.sandbox.write(&format!("go-{card}"), ""));
    cluster.wait_for_tasks(id, "finished", 39);
    cluster.sandbox.write("go-1", "");
    let tasks = cluster.json(&["wait", id])["tasks"].clone();
    assert_eq!([&tasks["finished"], &tasks["retried"]], [40, 0]);
    assert_eq!(cluster.allot(&["logs", id]).ok().stdout.matches('1').count(), 1);
}

#[test]
fn a_health_script_judges_any_resource_from_the_start() {
    let cluster = Cluster::new("");
    let script = "#!/bin/sh\n[ ! -e hang-$1 ] || sleep 1000\n[ ! -e bad-$1 ] || { echo checking; cat bad-$1; exit 1; }";
    let settings = |script: &str| {
        format!(
            "spark.allot.worker.resource.gpu.healthScript={script}\nspark.allot.worker.health.interval=100ms\n\
             spark.allot.worker.health.timeout=3s\n{FORGIVING}"
        )
    };
    cluster
        .spawn_worker("w", 3, &settings("absent.sh"))
        .finish()
        .says(2, &["healthScript", "absent.sh does not exist"]);
    let check = [vec!["--check".to_owned()], cluster.worker_args("w", 3, &settings("absent.sh"))].concat();
    cluster.sandbox.spawn(&mut cluster.sandbox.command(WORKER, &check)).finish().says(2, &["absent.sh does not exist"]);
    cluster.sandbox.write("bad-0", "fan \u{1b}[2Jstopped");
    let _worker = cluster.worker("w", 3, &settings(&cluster.sandbox.executable("check.sh", script)));
    assert_eq!(cluster.column("reason"), json!(["fan  [2Jstopped", null, null]));
    assert_eq!(cluster.cards(&["--gpus", "2"]), "1,2");
    std::fs::rename(cluster.sandbox.path("bad-0"), cluster.sandbox.path("hang-2")).unwrap();
    wait_for("the hung check", || {
        (cluster.column("reason")[2] == "its health script did not end within 3s").then_some(())
    });
    std::fs::remove_file(cluster.sandbox.path("hang-2")).unwrap();
    cluster.wait_for_health("hhh");
}

#[test]
fn cordons_have_reasons_outlast_the_master_and_stop_nothing() {
    let (mut cluster, worker) = Cluster::with_gpus(2);
    let (running, _) = cluster.hold(&["--gpus", "0.5"], "done");
    let device = cluster.json(&["cordon", "w", "gpu:0", "--reason", "fan \u{1b}[2J"]);
    assert_eq!([&device["health"], &device["cordon"]], ["cordoned", "fan \u{1b}[2J"]);
    assert_eq!(cluster.json(&["cordon", "w", "gpu:0"])["cordon"], device["cordon"]);
    assert_eq!(cluster.cards(&["--gpus", "0.5"]), "1");
    assert_has(
        &cluster.allot(&["cordon", &worker.id, "--reason", "new kernel"]).ok().stdout,
        &["cordoned: new kernel"],
    );
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    cluster.wait_for_health("cc");
    let waiting = cluster.detach(&["--gpus", "2"], "");
    assert_has(&cluster.why(&waiting), &["1 worker cordoned", "cordoned: new kernel"]);

    cluster.allot(&["uncordon", "w"]).ok();
    let shown = cluster.why(&waiting) + &cluster.allot(&["devices"]).ok().stdout;
    assert!(shown.contains("gpu 0 is cordoned: fan") && !shown.contains('\u{1b}'), "{shown}");
    assert_eq!(cluster.state(&running), "running");
    cluster.sandbox.write("done", "");
    assert_eq!(cluster.json(&["uncordon", "w", "gpu:0"])["health"], "healthy");
    cluster.allot(&["wait", &waiting]).ok();
    cluster.allot(&["cordon", "w", "gpu:7"]).says(2, &["has no device \"gpu:7\"", "allot devices"]);
    cluster.allot(&["cordon", "w", "broken fan"]).says(2, &["like gpu:3", "--reason"]);
}
