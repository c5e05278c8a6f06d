//! Where output goes, and picking a part of it.

use rustix::process::Signal;

use super::KINDS;
use crate::cluster::{Cluster, until};
use crate::sandbox::assert_has;

#[test]
fn the_id_and_the_name_are_filled_into_the_output_path_of_every_kind() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    for ((kind, _), task) in KINDS.into_iter().zip([0, 1, 2]) {
        let id = cluster
            .detach(&[kind, &["--name", "../{task}", "--output", "logs/{name}/{id}-{task}"]].concat(), "echo out");
        assert_eq!(cluster.lines_in(&format!("logs/..__task_/{id}-{task}"), 1), ["out"]);
    }
}

#[test]
fn the_logs_of_a_command_with_an_output_file_say_where_that_is() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach(&["--output", "{id}.log", "--time-limit", "90min"], "true");
    cluster.allot(&["logs", &id]).says(1, &[&cluster.sandbox.path(&format!("{id}.log"))]);
    assert_has(&cluster.allot(&["show", &id]).ok().stdout, &["1h 30m", &format!("{id}.log")]);
}

#[test]
fn any_attempt_of_every_kind_can_be_read() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    for ((kind, _), task) in KINDS.into_iter().zip(["0", "0", "2"]) {
        let id = cluster.detach(&[kind, &["--retries", "2"]].concat(), "echo $ALLOT_ATTEMPT; [ \"$RANK\" = 1 ]");
        cluster.allot(&["wait", &id]);
        assert_eq!(cluster.allot(&["logs", &id, "--task", task, "--attempt", "2"]).ok().stdout, "2\n");
    }
    cluster.allot(&["logs", "0"]).says(0, &["attempt 3, the latest"]);
    cluster.allot(&["logs", "0", "--attempt", "4"]).says(2, &["no attempt 4; its latest is 3"]);
}

#[test]
fn a_tail_is_followed_by_what_comes_next_without_a_gap_or_a_repeat() {
    for kind in [&[][..], &["--array", "1"]] {
        let (mut cluster, _worker) = Cluster::with_gpus(0);
        let id = cluster.detach(kind, &format!("seq 100000; {}; echo end", until("go")));
        cluster.spawn(&["logs", "-f", &id]).wait_for_stdout("100000\n");
        let mut follower = cluster.spawn(&["logs", "-f", "--tail", "2", &id]);
        follower.wait_for_stdout("100000\n");
        cluster.crash_and_restart_master();
        cluster.sandbox.write("go", "");
        assert_eq!(follower.finish().ok().stdout, "99999\n100000\nend\n");
    }
}

#[test]
fn the_history_gives_a_tail_too() {
    let (cluster, mut worker) = Cluster::with_gpus(0);
    cluster.attach(&[], "seq 5; printf 6").finish().ok();
    worker.process.stop(Signal::TERM);
    assert_eq!(cluster.allot(&["logs", "0", "--tail", "2"]).ok().stdout, "5\n6");
}
