//! What work has used of its GPUs.

use serde_json::json;

use super::cluster_of;
use crate::sandbox::{assert_has, wait_for};

#[test]
fn utilisation_and_card_memory_are_shown_beside_the_gpu_time_that_was_reserved() {
    let (cluster, machine, _worker) = cluster_of("t4", "");
    machine.set(0, "utilisation", json!(40));
    cluster.wait_for_column("utilisation_percent", json!([40, 0]));
    let (id, pid) = cluster.start(&["--gpus", "1"], "done");
    machine.set(0, "processes", json!([[pid, 5120]]));
    wait_for("a sample", || (cluster.json(&["show", &id])["usage"]["peak_gpu_memory_mib"] == 5120).then_some(()));
    machine.set(0, "processes", json!([]));
    cluster.sandbox.write("done", "");
    let percent = cluster.json(&["wait", &id])["usage"]["gpu_utilisation_percent"].as_f64().unwrap();
    assert!((39.5..=40.0).contains(&percent), "{percent}");
    assert_has(
        &cluster.allot(&["show", &id]).ok().stdout,
        &["40% of the", "of GPU time reserved", "5 GiB of a card's memory"],
    );
    crate::history::wait_for_stored(&cluster, 0);
    assert_has(cluster.allot(&["usage"]).ok().stdout.lines().nth(1).unwrap(), &[" 40% "]);
}
