//! `scripts/test-gpu`, so that it is known to run. The stand-in is its CUDA too.

use std::path::Path;

use serde_json::json;

use super::{Machine, machine_with_device_files};
use crate::cluster::Cluster;
use crate::sandbox::{ALLOT, Ended, assert_has, repository};

fn check(cluster: &Cluster, machine: &Machine, enforce: &str) -> Ended {
    let (script, enforce) =
        (repository().join("scripts/test-gpu"), format!("--conf=spark.allot.worker.enforce={enforce}"));
    let settings = ["--conf=spark.allot.worker.lockDir=locks", &machine.root_setting(), &enforce];
    let mut command = cluster.sandbox.command(script.to_str().unwrap(), &settings);
    cluster.sandbox.spawn(machine.under(&mut command).env("ALLOT_BIN", Path::new(ALLOT).parent().unwrap())).finish()
}

#[test]
fn it_passes_on_the_stand_in() {
    let cluster = Cluster::new("");
    let Some(machine) = machine_with_device_files(&cluster) else { return };
    let passed = [
        "gpu 3 is GPU-00000003-",
        "ignores or copies",
        "over its share",
        "a gang",
        "every check that was run has passed",
    ];
    assert_has(&check(&cluster, &machine, "auto").ok().stdout, &passed);
}

#[test]
fn it_fails_when_cuda_counts_otherwise() {
    let cluster = Cluster::new("");
    let Some(machine) = machine_with_device_files(&cluster) else { return };
    machine.change(|it| it["cuda_counts_backwards"] = json!(true));
    check(&cluster, &machine, "none").says(1, &["gpu 0 should be GPU-00000000-", "but CUDA saw ['00000003-"]);
}
