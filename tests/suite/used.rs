//! The CPU time and the memory that work has used. `hardware/used.rs` has the same for GPUs.

use rustix::process::Signal;
use serde_json::Value;

use crate::cluster::{Cluster, until};
use crate::sandbox::{assert_has, have, wait_for};

/// Takes this much CPU time by its own count, and so on any machine.
fn burn(seconds: f64) -> String {
    format!("python3 -c 'import time\nwhile time.process_time() < {seconds}: pass'")
}

/// Holds 100 MiB in each of two processes until the file `go` exists. With `shared`, those are the same pages.
fn hold_memory(shared: bool) -> String {
    let (allocate, fork) = ("data = bytearray(b\"x\") * (100 << 20)", "os.fork()");
    let steps = if shared { [allocate, fork] } else { [fork, allocate] }.join("\n");
    format!("python3 -c 'import os, time\n{steps}\nwhile not os.path.exists(\"go\"): time.sleep(0.001)'")
}

fn number(usage: &Value, field: &str) -> u64 {
    usage[field].as_u64().unwrap_or(0)
}

fn cluster() -> Option<(Cluster, crate::cluster::Worker)> {
    have(&["python3", "--version"]).then(|| Cluster::with_gpus(1))
}

#[test]
fn each_attempt_has_its_cpu_time_and_the_application_their_sum() {
    let Some((cluster, _worker)) = cluster() else { return };
    cluster.attach(&["--retries", "1"], &format!("{}; exit 1", burn(0.3))).finish();
    let app = cluster.json(&["show", "0"]);
    let attempts = [0, 1].map(|attempt| number(&app["attempts"][attempt]["usage"], "cpu_ms"));
    assert!(attempts.iter().all(|ms| (300..600).contains(ms)), "{app}");
    assert_eq!(number(&app["usage"], "cpu_ms"), attempts.iter().sum::<u64>());
}

#[test]
fn the_cpu_time_of_an_array_is_summed_up() {
    let Some((cluster, _worker)) = cluster() else { return };
    cluster.attach(&["--array", "1-4"], &burn(0.25)).finish().ok();
    let usage = &cluster.json(&["show", "0"])["usage"];
    assert!((1000..2000).contains(&number(usage, "cpu_ms")), "{usage}");
}

#[test]
fn a_peak_too_short_for_a_sample_is_shown_beside_the_reservation() {
    let Some((cluster, _worker)) = cluster() else { return };
    cluster.attach(&["--memory", "1g", "--gpus", "1"], "python3 -c 'bytearray(b\"x\") * (200 << 20)'").finish().ok();
    let usage = &cluster.json(&["show", "0"])["usage"];
    assert!(
        (200..260).contains(&number(usage, "peak_memory_mib")) && usage["reserved"]["memory_mib"] == 1024,
        "{usage}"
    );
    assert_has(&cluster.allot(&["show", "0"]).ok().stdout, &["of CPU time", "of memory at most, with 1 GiB reserved"]);
    assert_eq!(cluster.json(&["usage"])["users"][0]["used"]["peak_memory_mib"], usage["peak_memory_mib"]);
}

#[test]
fn the_memory_of_several_processes_is_added_up_and_outlasts_the_worker() {
    let Some((cluster, mut worker)) = cluster() else { return };
    cluster.detach(&[], &format!("{}; {}", hold_memory(false), until("end")));
    let peak = || number(&cluster.json(&["show", "0"])["usage"], "peak_memory_mib");
    wait_for("a sample of both", || (peak() >= 200).then_some(()));
    worker.process.stop(Signal::KILL);
    for file in ["go", "end"] {
        cluster.sandbox.write(file, "");
    }
    let _worker = cluster.worker("w", 1, "");
    cluster.allot(&["wait", "0"]).ok();
    assert!((200..260).contains(&peak()), "{}", peak());
}

#[test]
fn memory_that_processes_share_counts_once() {
    let Some((cluster, _worker)) = cluster() else { return };
    cluster.detach(&[], &hold_memory(true));
    let usage = || cluster.json(&["show", "0"])["usage"].clone();
    let first = wait_for("a sample", || Some(usage()).filter(|usage| number(usage, "peak_memory_mib") >= 100));
    let later = wait_for("another", || Some(usage()).filter(|usage| usage["cpu_ms"] != first["cpu_ms"]));
    assert!(number(&later, "peak_memory_mib") < 160, "{later}");
}
