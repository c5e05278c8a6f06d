//! Work that leaves its GPUs idle.

use serde_json::json;

use super::Machine;
use crate::changing::event_script::{event, with_script_and};
use crate::cluster::until;
use crate::sandbox::{assert_has, wait_for};

#[test]
fn idle_work_is_flagged_everywhere_until_it_works_again() {
    let cluster = with_script_and("cat >>events", "spark.allot.scheduler.idleWarning 1s");
    let machine = Machine::new(&cluster.sandbox, "t4");
    let _worker = machine.worker(&cluster, "");
    let (id, _) = cluster.start(&["--gpus", "0.5"], "done");
    assert_eq!(event(&cluster, "application_idle")["id"], id);
    assert_has(&cluster.allot(&["ps"]).ok().stdout, &["GPUs idle"]);
    assert_has(&cluster.page("/metrics"), &["allot_idle_applications 1", "allot_idle_gpus 0.5"]);
    machine.set(0, "utilisation", json!(40));
    wait_for("the flag to go", || cluster.json(&["ps"])[0]["idle_ms"].is_null().then_some(()));
}

#[test]
fn the_timeout_kills_idle_work_after_a_warning_and_spares_busy_work() {
    let cluster = with_script_and("cat >/dev/null", "spark.allot.scheduler.idleTimeout 1s");
    let machine = Machine::new(&cluster.sandbox, "t4");
    machine.set(0, "utilisation", json!(1));
    let _worker = machine.worker(&cluster, "");
    let busy = cluster.detach(&["--gpus", "1", "--where", "gpu.address=0"], &until("go"));
    let ended = cluster.attach(&["--gpus", "1", "--where", "gpu.address=1"], "sleep 1000").finish();
    ended.says(143, &["and it is killed after 1 s", "Allot killed it: its GPUs were idle"]);
    assert_eq!(cluster.state(&busy), "running");
}
