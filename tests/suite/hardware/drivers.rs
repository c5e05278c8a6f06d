//! Drivers that are missing, old, peculiar, or upgraded under a running worker.

use serde_json::json;

use super::{Machine, cluster_of};
use crate::sandbox::{Sandbox, assert_has, wait_for};

const VERSION_MISMATCH: u32 = 18;

#[test]
fn an_upgrade_under_a_running_worker_takes_its_cards_out() {
    let (cluster, machine, _worker) = cluster_of("t4", "");
    machine.change(|it| it["init_error"] = json!(VERSION_MISMATCH));
    cluster.wait_for_health("ff");
    assert_has(cluster.column("reason")[0].as_str().unwrap(), &["new programs cannot use it", "upgrade; reboot"]);
}

#[test]
fn the_cards_return_when_new_programs_can_use_the_driver_again() {
    let (cluster, machine, _worker) = cluster_of("t4", "spark.allot.worker.health.cleanChecks=1000000");
    machine.change(|it| it["init_error"] = json!(VERSION_MISMATCH));
    cluster.wait_for_health("ff");
    machine.change(|it| it["init_error"] = json!(0));
    cluster.wait_for_health("hh");
}

#[test]
fn cards_without_the_library_get_a_warning() {
    let sandbox = Sandbox::new();
    let machine = Machine::new(&sandbox, "desktop");
    machine.bind_to_nvidia("0000:01:00.0");
    // Ahead of any real one on the search path.
    machine.write("libnvidia-ml.so.1", "no library");
    machine.discover(&sandbox, "gpu", &[]).says(0, &["the driver has cards but libnvidia-ml.so.1 cannot be loaded"]);
}

#[test]
fn a_driver_before_510_gets_a_warning() {
    let sandbox = Sandbox::new();
    let machine = Machine::new(&sandbox, "t4");
    machine.change(|it| it["driver"] = json!("470.256.02"));
    machine.discover(&sandbox, "gpu", &[]).says(0, &["driver 470", "install 510 or later"]);
}

/// More than there is room for at the first try.
fn many_processes_are_read_under(driver: &str) {
    let (cluster, machine, _worker) = cluster_of("t4", "");
    machine.change(|it| {
        it["driver"] = json!(driver);
        it["cards"][0]["processes"] = (0..100).map(|number| json!([5_000_000 + number, 10 + number])).collect();
    });
    let third = || cluster.column("processes")[0][2].clone();
    wait_for("the processes", || (third()["pid"] == 5_000_002).then_some(()));
    assert_eq!(third()["memory_mib"], 12);
}

#[test]
fn processes_are_read_from_a_driver_with_long_records() {
    many_processes_are_read_under("535.54.03");
}

#[test]
fn processes_are_read_from_the_driver_without_the_latest_call() {
    many_processes_are_read_under("535.98");
}

#[test]
fn an_empty_mig_slot_may_be_an_invalid_argument() {
    let sandbox = Sandbox::new();
    let machine = Machine::new(&sandbox, "mig");
    machine.set(0, "empty_slot_error", json!(2));
    assert_eq!(machine.discover(&sandbox, "gpu", &[]).ok().stderr, "");
}
