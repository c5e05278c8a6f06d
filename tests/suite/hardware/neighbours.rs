//! What protects work from its neighbours with no setting.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use serde_json::{Value, json};

use super::enforcement::{LOOK, may_divide};
use super::{Machine, cluster_of};
use crate::cluster::{Cluster, Worker};
use crate::sandbox::{WORKER, assert_has, have, repository, skip_where_not_permitted};

const NOBODY: u32 = 65534;
const THIRD_CARD: [&str; 4] = ["--gpus", "1", "--where", "gpu.address=2"];

/// Four cards with device files, whose UUIDs the stand-in CUDA can give. Their minors run against their indices.
pub(crate) fn machine_with_device_files(cluster: &Cluster) -> Option<Machine> {
    let machine = Machine::new(&cluster.sandbox, "pairs");
    for card in 0..4 {
        machine.set(card, "uuid", json!(format!("GPU-0000000{card}-0000-0000-0000-000000000000")));
    }
    if !((may_divide(Some("devices")) || may_divide(None)) && machine.make_device_files()) {
        skip_where_not_permitted("device files and cgroups");
        return None;
    }
    have(&["python3", "--version"]).then_some(machine)
}

fn with_device_files(properties: &str) -> Option<(Cluster, Machine, Worker)> {
    let cluster = Cluster::new("");
    let machine = machine_with_device_files(&cluster)?;
    let worker = machine.worker(&cluster, properties);
    Some((cluster, machine, worker))
}

/// For each task, the indices of the cards that a CUDA program finds after this shell command.
fn cuda_finds(cluster: &Cluster, machine: &Machine, options: &[&str], preamble: &str) -> Vec<String> {
    // A card that an earlier run has used is closed until the driver says that nothing is left on it.
    cluster.wait_for_health("hhhh");
    let script = format!("{preamble}; python3 {}", repository().join("tests/gpu/cuda_report.py").display());
    let mut run = cluster.client(&[&["run"], options, &["--", "sh", "-c", &script]].concat());
    let printed = cluster.sandbox.spawn(machine.under(&mut run)).finish().ok().stdout;
    let indices = |line| serde_json::from_str::<Vec<String>>(line).unwrap().iter().map(|uuid| &uuid[7..8]).collect();
    let mut found: Vec<String> = printed.lines().map(indices).collect();
    found.sort();
    found
}

#[test]
fn a_program_that_ignores_its_address_stays_on_its_card() {
    let Some((cluster, machine, _worker)) = with_device_files("") else { return };
    for preamble in ["unset CUDA_VISIBLE_DEVICES", "export CUDA_VISIBLE_DEVICES=0"] {
        assert_eq!(cuda_finds(&cluster, &machine, &THIRD_CARD, preamble), ["2"]);
    }
}

#[test]
fn a_program_that_copies_its_address_stays_on_its_card() {
    let Some((cluster, machine, _worker)) = with_device_files("") else { return };
    let copy = "export CUDA_VISIBLE_DEVICES=$ALLOT_RESOURCE_GPU";
    assert_eq!(cuda_finds(&cluster, &machine, &THIRD_CARD, copy), ["2"]);
    assert_eq!(cuda_finds(&cluster, &machine, &["--gpus", "1", "--array", "1-4"], copy), ["0", "1", "2", "3"]);
    assert_eq!(cuda_finds(&cluster, &machine, &["--gpus", "1", "--gang", "4"], copy), ["0", "1", "2", "3"]);
}

#[test]
fn a_member_of_a_gang_can_use_its_address_as_a_device_number() {
    let Some((cluster, _machine, _worker)) = with_device_files("") else { return };
    let told =
        cluster.told(&["--gang", "4", "--gpus", "1"], "$CUDA_VISIBLE_DEVICES $((ALLOT_RESOURCE_GPU - LOCAL_RANK))");
    assert_eq!(told, ["0,1,2,3 0"; 4].join("\n"));
}

#[test]
fn a_container_can_be_given_the_card_by_a_name_that_holds_outside() {
    for properties in ["", "spark.allot.worker.enforce=none"] {
        let Some((cluster, _machine, _worker)) = with_device_files(properties) else { return };
        assert_has(&cluster.told(&THIRD_CARD, "$NVIDIA_VISIBLE_DEVICES"), &["GPU-00000002-"]);
    }
}

#[test]
fn the_address_on_the_host_is_still_told() {
    let Some((cluster, _machine, _worker)) = with_device_files("") else { return };
    let told: Value = serde_json::from_str(&cluster.told(&THIRD_CARD, "\"$ALLOT_RESOURCES\"")).unwrap();
    assert_eq!(told, json!({"gpu": {"addresses": ["0"], "host_addresses": ["2"], "share": 1.0}}));
}

#[test]
fn each_of_many_short_tasks_can_open_its_own_card_and_no_other() {
    let Some((cluster, _machine, _worker)) = with_device_files("") else { return };
    let script = format!("echo \"$({LOOK}) $ALLOT_RESOURCES\"");
    for line in cluster.attach(&["--gpus", "0.5", "--array", "1-100"], &script).finish().ok().stdout.lines() {
        let told: Value = serde_json::from_str(line.rsplit_once(' ').unwrap().1).unwrap();
        let card: u32 = told["gpu"]["host_addresses"][0].as_str().unwrap_or("0").parse().unwrap();
        assert!(line.starts_with(&format!("{} 0 0 ", 3 - card)), "{line}");
    }
}

#[test]
fn the_members_of_a_gang_can_open_each_others_cards_and_no_more() {
    let Some((cluster, _machine, _worker)) = with_device_files("") else { return };
    let options = ["--gang", "2", "--gpus", "1", "--where", "gpu.address=1|3", "--tag"];
    let printed = cluster.attach(&options, &format!("echo \"$({LOOK}) $LOCAL_RANK\"")).finish().ok().stdout;
    assert_has(&printed, &["[0] 02 0,1 0 0\n", "[1] 02 0,1 1 1\n"]);
}

#[test]
fn members_with_several_cards_can_open_all_and_are_shown_their_own() {
    let Some((cluster, machine, _worker)) = with_device_files("") else { return };
    let options = ["--gang", "2", "--gpus", "2"];
    assert_eq!(cuda_finds(&cluster, &machine, &options, "true"), ["02", "13"]);
    assert_eq!(cuda_finds(&cluster, &machine, &options, "unset CUDA_VISIBLE_DEVICES"), ["0123", "0123"]);
}

#[test]
fn none_turns_it_off() {
    let Some((cluster, _machine, _worker)) = with_device_files("spark.allot.worker.enforce=none") else { return };
    assert_eq!(cluster.attach(&THIRD_CARD, LOOK).finish().ok().stdout, "0123 2 2\n");
}

#[test]
fn a_worker_that_cannot_enforce_runs_work_and_says_so_once() {
    let cluster = Cluster::new("spark.allot.auth off");
    let (machine, sandbox) = (Machine::new(&cluster.sandbox, "pairs"), &cluster.sandbox);
    fs::set_permissions(&sandbox.root, PermissionsExt::from_mode(0o777)).unwrap();
    let program = sandbox.path("allot-worker");
    assert!(std::process::Command::new("cp").args([WORKER, &program]).status().unwrap().success());
    let mut command = sandbox.command(&program, &machine.worker_args(&cluster, "spark.allot.auth=off"));
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY);
    }
    let worker = machine.start(&cluster, &mut command);
    let said = "work can open devices that it was not given, because the worker is not root";
    assert_has(&cluster.allot(&["workers", "--conf=spark.allot.auth=off"]).ok().stdout, &[said]);
    assert_eq!(cluster.cards(&[&THIRD_CARD[..], &["--conf=spark.allot.auth=off"]].concat()), "2");
    assert_eq!(worker.process.wait_for_stderr(said).matches(said).count(), 1);
}

#[test]
fn work_whose_account_may_not_open_its_card_is_told_why() {
    if !rustix::process::geteuid().is_root() {
        return skip_where_not_permitted("processes of another account");
    }
    let cluster = Cluster::new("");
    let machine = Machine::without_nvidia(&cluster.sandbox).with_radeon();
    fs::set_permissions(&cluster.sandbox.root, PermissionsExt::from_mode(0o755)).unwrap();
    fs::set_permissions(machine.root.join("dev/dri/renderD129"), PermissionsExt::from_mode(0o666)).unwrap();
    std::os::unix::fs::chown(machine.root.join("dev/kfd"), None, Some(1)).unwrap();
    fs::set_permissions(machine.root.join("dev/kfd"), PermissionsExt::from_mode(0o660)).unwrap();
    let _worker = machine.worker(&cluster, "spark.allot.worker.defaultAccount=nobody");
    let said = ["the account nobody may not open", "dev/kfd; add it to the group "];
    assert_has(&cluster.warnings(), &said);
    cluster.attach(&["--gpus", "1"], "true").finish().says(125, &said);
}

#[test]
fn the_kernel_is_told_to_kill_what_is_furthest_over_its_reservation() {
    let (cluster, _machine, _worker) = cluster_of("t4", "spark.allot.worker.memory=100g");
    let adjustment =
        |options: &[&str]| cluster.told(options, "$(cat /proc/self/oom_score_adj)").parse::<u32>().unwrap();
    assert_eq!(adjustment(&[]), 1000);
    let [for_1g, for_2g] = ["1g", "2g"].map(|size| 1000 - adjustment(&["--memory", size]));
    assert!(for_1g > 0 && for_2g.abs_diff(2 * for_1g) <= 1, "{for_1g} {for_2g}");
    assert_eq!(adjustment(&["--memory", "1g", "--array", "1"]), 1000 - for_1g);
}

#[test]
fn the_executor_is_not_killed_with_its_work() {
    let (cluster, _machine, _worker) = cluster_of("t4", "");
    let own = fs::read_to_string("/proc/self/oom_score_adj").unwrap();
    let script = format!("until [ $(cat /proc/$PPID/oom_score_adj) = {} ]; do sleep 0.01; done", own.trim());
    cluster.attach(&["--time-limit", "60s"], &script).finish().ok();
}
