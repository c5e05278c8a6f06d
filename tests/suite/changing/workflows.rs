//! What workflow engines and checkpointing libraries need: an outcome in one word, and retries for the time limit alone.

use rustix::process::Signal;

use super::KINDS;
use crate::cluster::{Cluster, until};

#[test]
fn the_outcome_is_one_of_three_words() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let [finished, failed] = ["true", "false"].map(|script| cluster.detach(&[], script));
    let [held, killed] = [(); 2].map(|()| cluster.detach(&["--hold"], "true"));
    cluster.allot(&["kill", &killed]).ok();
    cluster.allot(&["wait", &finished, &failed]);
    let words = [finished, failed, held, killed].map(|id| cluster.allot(&["outcome", &id]).ok().stdout);
    assert_eq!(words, ["success\n", "failed\n", "running\n", "failed\n"]);
}

#[test]
fn the_outcome_waits_for_a_master_that_is_down() {
    let (mut cluster, _worker) = Cluster::with_gpus(1);
    let id = cluster.detach(&["--hold"], "true");
    cluster.master.stop(Signal::KILL);
    let mut asking = cluster.spawn(&["outcome", &id]);
    asking.wait_for_stderr("trying again");
    cluster.start_master();
    assert_eq!(asking.finish().ok().stdout, "running\n");
}

#[test]
fn retries_for_the_time_limit_are_not_used_by_another_failure_even_after_a_restart() {
    let (mut cluster, _worker) = Cluster::with_gpus(1);
    let script =
        format!("[ $ALLOT_ATTEMPT != 1 ] || {{ {}; }}; echo $ALLOT_ATTEMPT >>$ALLOT_APP_ID; false", until("never"));
    let options = ["--hold", "--retries=5", "--retry-on=time-limit", "--time-limit=2s"];
    let ids = KINDS.map(|(kind, _)| cluster.detach(&[&options, kind].concat(), &script));
    cluster.crash_and_restart_master();
    cluster.allot(&["release", "--mine"]).ok();
    for id in ids {
        cluster.wait_for_state(&id, "failed");
        let mut attempts = cluster.lines_in(&id, 1);
        attempts.dedup();
        assert_eq!(attempts, ["2"], "{id}");
    }
}
