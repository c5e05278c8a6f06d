//! What follows a failed start, a stop and a crash.

use std::fs::File;

use super::machines::{self, LOCAL_DISK};
use crate::cluster::{Cluster, until};
use crate::sandbox::wait_for;

const NEEDED_KILL: &str = "KILL was needed";

#[test]
fn input_is_sent_again_after_a_failed_start() {
    let cluster = Cluster::new("");
    let good = machines::start(&cluster, "good", 1);
    cluster.detach(&["--gpus", "1"], &until("go"));
    let bad = cluster.worker("bad", 1, "");
    let input: String = (0..100_000).map(|number| format!("{number}\n")).collect();
    let file = File::open(cluster.sandbox.write("input", &input)).unwrap();
    let mut run =
        cluster.sandbox.spawn(cluster.client(&["run", "--gpus", "1", "--chdir", LOCAL_DISK, "cat"]).stdin(file));
    run.wait_for_stderr("is waiting");
    cluster.sandbox.write("go", "");
    let ended = run.finish();
    ended.says(0, &[&format!("it could not start on {}", bad.id), &format!("starts again on {}", good.id)]);
    assert!(ended.stdout == input, "{} of {} bytes", ended.stdout.len(), input.len());
}

/// What the client says when work with this handler for TERM is killed.
fn words_after_kill(options: &[&str], grace: &str, handler: &str) -> String {
    let cluster = Cluster::new("");
    let _worker = cluster.worker("w", 0, &format!("spark.allot.worker.killGrace={grace}"));
    let mut run = cluster.attach(options, &format!("trap '{handler}' TERM; echo ready; {}", until("never")));
    run.wait_for_stdout("ready");
    cluster.allot(&["kill", "0"]).ok();
    run.finish().stderr
}

#[test]
fn a_command_that_outlasts_the_grace_period_is_said_to_have_needed_kill() {
    let said = words_after_kill(&[], "200ms", "");
    assert!(said.contains(NEEDED_KILL), "{said}");
}

#[test]
fn a_gang_that_outlasts_the_grace_period_is_said_to_have_needed_kill() {
    let said = words_after_kill(&["--gang", "2"], "200ms", "");
    assert!(said.contains(NEEDED_KILL), "{said}");
}

#[test]
fn an_array_that_outlasts_the_grace_period_is_said_to_have_needed_kill() {
    let said = words_after_kill(&["--array", "1-1"], "200ms", "");
    assert!(said.contains(NEEDED_KILL), "{said}");
}

#[test]
fn a_command_that_saves_in_time_is_not_said_to_have_needed_kill() {
    let said = words_after_kill(&[], "1h", "exit 0");
    assert!(said.contains("killed") && !said.contains(NEEDED_KILL), "{said}");
}

#[test]
fn a_command_that_crashes_at_once_is_retried_after_growing_pauses() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach(&["--retries", "1000"], "exit 1");
    let is_backing_off = || cluster.allot(&["why", &id]).stdout.contains("because it keeps failing at once");
    wait_for("the reason", || is_backing_off().then_some(()));
    let attempts = wait_for("six attempts", || {
        cluster.json(&["show", &id])["attempts"].as_array().filter(|attempts| attempts.len() >= 6).cloned()
    });
    for (next, least_ms) in [(3, 250), (4, 500), (5, 1000)] {
        let pause_ms =
            attempts[next]["started_unix_ms"].as_u64().unwrap() - attempts[next - 1]["ended_unix_ms"].as_u64().unwrap();
        // The times are whole milliseconds of another clock than the one that measures the pause.
        assert!(pause_ms + 10 >= least_ms, "attempt {} came after {pause_ms} ms", next + 1);
    }
}
