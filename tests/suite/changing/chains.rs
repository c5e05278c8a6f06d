//! `--after`, `--after-any`, and stages that are gangs.

use super::KINDS;
use crate::cluster::{Cluster, until};
use crate::sandbox::assert_has;

const PIPELINE: &str = r#"
    [[stage]]
    name = "prepare"
    command = ["sh", "-c", "echo prepared"]

    [[stage]]
    name = "train"
    after = "prepare"
    gang = 2
    task = { gpus = 1 }
    command = ["sh", "-c", "echo rank $RANK of $WORLD_SIZE; echo >>members; . ./then"]

    [[stage]]
    name = "evaluate"
    after = "train"
    command = ["sh", "-c", "echo evaluated"]
"#;

fn pipeline(cluster: &Cluster, then: &str) -> String {
    cluster.sandbox.write("then", then);
    cluster.sandbox.write("job.toml", PIPELINE)
}

#[test]
fn every_kind_of_work_starts_after_what_it_follows_even_across_a_crash() {
    let (mut cluster, _worker) = Cluster::with_gpus(0);
    let first = cluster.detach(&["--name", "prepare"], &format!("{}; touch prepared", until("go")));
    let ids = KINDS.map(|(kind, _)| cluster.detach(&[kind, &["--after", "prepare"]].concat(), "test -e prepared"));
    cluster.crash_and_restart_master();
    assert_eq!(cluster.reason(&ids[2]), format!("waiting for {first} to finish\n"));
    cluster.sandbox.write("go", "");
    cluster.allot(&["wait", &ids[0], &ids[1], &ids[2]]).ok();
}

#[test]
fn a_failure_runs_down_a_chain_at_once_as_far_as_success_is_needed() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let (first, slow) = (cluster.detach(&[], &format!("{}; false", until("go"))), cluster.detach(&["--hold"], "true"));
    let second = cluster.detach(&["--array", "1-2", "--after", &format!("{slow},{first}")], "true");
    let third = cluster.detach(&["--after", &second], "true");
    let cleanup = cluster.detach(&["--after-any", &third], "true");
    cluster.sandbox.write("go", "");
    cluster.allot(&["wait", &cleanup]).ok();
    assert_eq!(cluster.reason(&second), format!("it never started, because its dependency {first} failed\n"));
    assert_eq!(cluster.state(&third), "failed");
}

#[test]
fn work_in_the_history_counts_by_how_it_ended() {
    let (mut cluster, _worker) = Cluster::with_gpus(0);
    let (finished, killed) = (cluster.detach(&[], "true"), cluster.detach(&["--hold"], "true"));
    cluster.allot(&["wait", &finished]).ok();
    cluster.allot(&["kill", &killed]).ok();
    cluster.crash_and_restart_master();
    cluster.attach(&["--after", &finished, "--after-any", &killed], "true").finish().ok();
    cluster.attach(&["--after", &killed], "true").finish().says(125, &[&format!("its dependency {killed} was killed")]);
}

#[test]
fn following_what_does_not_exist_is_refused() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    // The first is the number that it would get itself.
    for unknown in ["0", "app-20200101000000-0007", "prepare"] {
        cluster.attach(&["--after", unknown], "true").finish().says(125, &["there is no application"]);
    }
}

#[test]
fn a_gang_runs_between_two_stages_and_its_output_is_the_jobs() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let ended = cluster.allot(&["submit", &pipeline(&cluster, "")]).ok();
    let lines = ["prepared\n", "rank 0 of 2\n", "rank 1 of 2\n", "evaluated\n"];
    assert_has(&ended.stdout, &lines);
    assert_has(&cluster.allot(&["logs", "job"]).ok().stdout, &lines);
    assert_eq!(cluster.allot(&["logs", "job", "--stage", "train", "--task", "1"]).ok().stdout, lines[2]);
}

#[test]
fn a_gang_that_fails_skips_the_later_stages_and_a_rerun_begins_with_it() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    cluster
        .allot(&["submit", &pipeline(&cluster, "exit 3")])
        .says(1, &["stage train: its gang", "status 3", "skipped: evaluate"]);
    cluster.sandbox.write("then", "");
    let again = cluster.allot(&["rerun", "job"]).ok().stdout;
    assert!(again.contains("rank 1") && again.contains("evaluated") && !again.contains("prepared"), "{again}");
}

#[test]
fn killing_a_job_after_a_crash_ends_its_gang() {
    let (mut cluster, _worker) = Cluster::with_gpus(2);
    cluster.allot(&["submit", "--detach", &pipeline(&cluster, "sleep 600")]).ok();
    cluster.lines_in("members", 2);
    cluster.crash_and_restart_master();
    cluster.allot(&["kill", "job"]).ok();
    assert_eq!([cluster.state("job"), cluster.state("job/train")], ["killed", "killed"]);
}

#[test]
fn a_change_to_a_selection_reaches_a_jobs_gang_once() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    cluster.allot(&["submit", "--detach", &pipeline(&cluster, "sleep 600")]).ok();
    cluster.lines_in("members", 2);
    cluster.allot(&["update", "job", "--time-limit", "1h"]).ok();
    cluster.allot(&["update", "--mine", "--time-limit", "+1h"]).ok();
    assert_eq!(cluster.json(&["show", "job/train"])["time_limit_ms"], 7_200_000);
}

#[test]
fn a_gang_that_could_never_fit_is_refused_with_its_job() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    cluster.allot(&["submit", &pipeline(&cluster, "")]).says(2, &["stage train", "could never hold 2 members"]);
}

#[test]
fn a_stages_gang_that_has_room_is_never_said_to_wait() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let file = cluster.sandbox.write("job.toml", "[[stage]]\nname = 'a'\ngang = 2\ncommand = ['sleep', '600']");
    assert_eq!(cluster.allot(&["submit", "--detach", &file]).ok().stderr, "");
    assert_eq!(cluster.json(&["show", "job"])["tasks"]["running"], 1);
}

#[test]
fn releasing_a_job_releases_a_gang_that_was_held_by_itself() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    cluster.allot(&["submit", "--detach", &pipeline(&cluster, "sleep 600")]).ok();
    cluster.lines_in("members", 2);
    cluster.allot(&["hold", "job/train"]).ok();
    cluster.allot(&["requeue", "job/train"]).ok();
    cluster.allot(&["release", "job"]).ok();
    cluster.lines_in("members", 4);
}

#[test]
fn a_task_number_in_the_arguments_of_a_gang_is_refused() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let file = cluster.sandbox.write("job.toml", "[[stage]]\nname = 'a'\ngang = 2\ncommand = ['echo', '{task}']");
    cluster.allot(&["submit", &file]).says(2, &["$RANK"]);
}

#[test]
fn detached_work_that_follows_a_failure_says_that_it_has_failed() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.attach(&["--name", "first"], "false").finish();
    cluster.attach(&["--detach", "--after", "first"], "true").finish().says(0, &["has failed", "its dependency"]);
}

#[test]
fn a_job_that_is_one_gang_says_why_it_failed() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let file = cluster.sandbox.write("job.toml", "[[stage]]\nname = 'a'\ngang = 2\ncommand = ['false']");
    cluster.allot(&["submit", &file]).says(1, &["its gang", "status 1"]);
}

#[test]
fn a_limit_that_would_stop_a_jobs_gang_at_once_is_refused_for_the_whole_job() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    cluster.allot(&["submit", "--detach", &pipeline(&cluster, "sleep 600")]).ok();
    cluster.lines_in("members", 2);
    cluster.allot(&["update", "job", "--time-limit", "1ms"]).says(2, &["would stop it at once"]);
}
