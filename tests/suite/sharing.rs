//! Who gets which device: across applications, across workers, and across workers on one host.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::{Cluster, until};
use crate::sandbox::{assert_has, repository};

const ONE_HOST: &str = "spark.allot.worker.lockDir=host.locks";

fn gpus_of(cluster: &Cluster, id: &str) -> Value {
    let workers = cluster.json(&["workers"]);
    workers.as_array().unwrap().iter().find(|worker| worker["id"] == id).unwrap()["resources"]["gpu"].clone()
}

#[test]
fn two_applications_share_a_card_and_the_other_card_stays_whole() {
    let (cluster, worker) = Cluster::with_gpus(2);
    let [a, b] = ["0.25", "1/2"].map(|share| cluster.detach(&["--gpus", share], &until("go")));
    let holders = json!([{"app": a, "amount": 0.25, "user": "admin", "deadline_unix_ms": null}, {"app": b, "amount": 0.5, "user": "admin", "deadline_unix_ms": null}]);
    let device = |address, used, holders| {
        json!({"worker": worker.id, "resource": "gpu", "address": address, "used": used, "health": "healthy",
               "attributes": {}, "holders": holders, "reason": null, "cordon": null, "utilisation_percent": null,
               "memory_used_mib": null, "processes": []})
    };
    assert_eq!(cluster.json(&["devices"]), json!([device("0", 0.75, holders), device("1", 0.0, json!([]))]));
    assert_eq!(cluster.allot(&["run", "--gpus", "1", "printenv", "CUDA_VISIBLE_DEVICES"]).ok().stdout, "1\n");
}

#[test]
fn gpus_fpgas_and_quantities_are_granted_together() {
    let cluster = Cluster::new("");
    let _plain = cluster.worker("plain", 4, "");
    let file = repository().join("config/resources.json");
    let _rich = cluster.worker("rich", 0, &format!("spark.worker.resourcesFile={}", file.display()));
    let request = ["run", "--gpus", "0.5", "--resource", "fpga=1", "--resource", "licence=3", "printenv"];
    assert_eq!(
        cluster.allot(&[&request[..], &["ALLOT_RESOURCES"]].concat()).json(),
        json!({"gpu": {"addresses": ["0"], "share": 0.5}, "fpga": {"addresses": ["0000:3b:00.1"], "share": 1.0},
               "licence": {"count": 3}})
    );
    cluster.detach(&["--resource", "licence=3"], &until("go"));
    cluster.attach(&["--detach", "--resource", "licence=2"], "true").finish().says(0, &["needs 2 licence, has 1 free"]);
    cluster.attach(&["--resource", "licence=0.5"], "true").finish().says(125, &["whole numbers only"]);
}

#[test]
fn many_commands_on_several_workers_never_meet_on_a_card() {
    let cluster = Cluster::new("");
    let _workers = [cluster.worker("a", 2, ""), cluster.worker("b", 1, "")];
    // The executor's folder tells the task its worker. `mkdir` fails if another task is on the same card.
    let script = "card=$(readlink /proc/$PPID/cwd | sed 's,/live/.*,,')-$CUDA_VISIBLE_DEVICES
                  mkdir $card && sleep 0.05 && rmdir $card && basename $card";
    let mut runs: Vec<_> = (0..24).map(|_| cluster.attach(&["--gpus", "1"], script)).collect();
    for run in &mut runs {
        let card = run.finish().ok().stdout;
        assert!(["a-0\n", "a-1\n", "b-0\n"].contains(&&*card), "{card}");
    }
}

#[test]
fn what_can_never_fit_is_refused_with_the_numbers_unless_it_asks_to_wait() {
    let cluster = Cluster::new("");
    cluster.attach(&[], "true").finish().says(125, &["no worker has registered", "waitForWorkers"]);
    let _small = cluster.worker("small", 2, "");
    let refused = cluster.attach(&["--gpus", "4", "--cpus", "17", "--memory", "9g"], "true").finish();
    refused.says(125, &["needs 4 gpu, has 2; needs 17 cores, has 16; needs 9 GiB of memory, has 8 GiB"]);
    let mut patient =
        cluster.attach(&["--gpus", "4", "--conf", "spark.allot.waitForWorkers=true"], "printenv CUDA_VISIBLE_DEVICES");
    patient.wait_for_stderr("waiting for a new worker");
    let _large = cluster.worker("large", 4, "");
    assert_eq!(patient.finish().ok().stdout, "0,1,2,3\n");
}

#[test]
fn what_must_wait_says_for_what_without_being_asked() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let holder = cluster.detach(&["--gpus", "1"], &until("go"));
    let mut run = cluster.attach(&["--gpus", "1"], "echo ran");
    let reason = ["waiting for 1 gpu, 1 core", &format!("needs 1 gpu, has 0 free (held by {holder} of admin on 0)")];
    assert_has(&run.wait_for_stderr("held by"), &reason);
    assert_has(&cluster.allot(&["why", "1"]).ok().stdout, &reason);
    cluster.sandbox.write("go", "");
    assert_eq!(run.finish().ok().stdout, "ran\n");
}

#[test]
fn a_full_queue_refuses_more() {
    let cluster = Cluster::new("spark.allot.master.maxWaiting 1");
    let options = ["--detach", "--conf", "spark.allot.waitForWorkers=true"];
    cluster.attach(&options, "true").finish().ok();
    cluster.attach(&options, "true").finish().says(125, &["the queue is full at 1", "maxWaiting"]);
}

#[test]
fn two_workers_on_one_host_never_offer_the_same_device() {
    let cluster = Cluster::new("");
    let amount = |n| format!("{ONE_HOST}\nspark.worker.resource.gpu.amount={n}");
    let first = cluster.worker("first", 4, &amount(1));
    let second = cluster.worker("second", 4, &amount(2));
    let held_by_first = format!("gpu 0: held by worker {} (pid {}", first.id, first.process.child.id());
    cluster.spawn_worker("greedy", 4, &amount(2)).finish().says(2, &["amount is \"2\"", &held_by_first, &second.id]);
    let rest = cluster.worker("rest", 4, ONE_HOST);
    rest.process.wait_for_stderr(&format!("not offering {held_by_first}"));
    let offered = [&first, &second, &rest].map(|worker| gpus_of(&cluster, &worker.id));
    assert_eq!(offered, [json!(["0"]), json!(["1", "2"]), json!(["3"])]);
}

#[test]
fn workers_that_start_at_the_same_moment_divide_the_devices() {
    let cluster = Cluster::new("");
    let settings = format!("{ONE_HOST}\nspark.worker.resource.gpu.amount=1");
    let workers: Vec<_> = (0..6).map(|n| cluster.spawn_worker(&format!("w{n}"), 6, &settings)).collect();
    let mut offered: Vec<_> =
        workers.iter().map(|it| gpus_of(&cluster, &it.word_after("registered as "))[0].to_string()).collect();
    offered.sort();
    assert_eq!(offered.concat(), r#""0""1""2""3""4""5""#);
}

#[test]
fn a_dead_workers_running_command_keeps_its_device_from_the_next_worker() {
    let cluster = Cluster::new("");
    let mut dead = cluster.worker("dead", 2, ONE_HOST);
    cluster.detach(&["--gpus", "1"], &format!("echo $$ >pid; {}", until("go")));
    cluster.sandbox.pid_in("pid");
    dead.process.stop(Signal::KILL);
    let next = cluster.worker("next", 2, ONE_HOST);
    assert_eq!(gpus_of(&cluster, &next.id), json!(["1"]));
}

#[test]
fn a_work_directory_serves_one_worker_and_its_copy_none() {
    let cluster = Cluster::new("spark.worker.timeout 3s");
    let worker = cluster.worker("w", 1, "");
    cluster.spawn_worker("w", 1, "").finish().says(1, &["another worker is using it", "--work-dir"]);
    cluster.sandbox.run("sh", &["-c", "mkdir linked away && ln -s ../away linked/live"]).ok();
    cluster
        .spawn_worker("linked", 1, "")
        .finish()
        .says(1, &["live/, which must not be a link", "whole work directory"]);
    cluster.sandbox.run("cp", &["-a", "w", "copy"]).ok();
    cluster.spawn_worker("copy", 1, "").finish().says(1, &["it is a copy of", &worker.id]);

    // Of a copy that an administrator has vouched for, only the master can tell.
    cluster.sandbox.write("copy/same-machine", "");
    let identity = std::fs::read_to_string(cluster.sandbox.path("copy/worker.json")).unwrap();
    cluster.sandbox.write("copy/worker.json", identity.replace("/w\"", "/copy\""));
    let clone = cluster.spawn_worker("copy", 3, "").finish();
    clone.says(
        1,
        &["keeps trying", &format!("refused this worker: another worker with the id {} is connected", worker.id)],
    );
    assert_eq!(gpus_of(&cluster, &worker.id), json!(["0"]));
}
