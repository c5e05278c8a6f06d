//! `allot rerun` of commands and gangs, and with other options.

use crate::cluster::Cluster;
use crate::sandbox::ALLOT;

const DESCRIBE: &str = "echo $SEED $ALLOT_CPUS $CUDA_VISIBLE_DEVICES $WORLD_SIZE; exit 3";

#[test]
fn a_command_that_failed_runs_again_from_the_history_with_its_environment_and_other_resources() {
    let (mut cluster, _worker) = Cluster::with_gpus(2);
    cluster.attach(&["--name", "fit", "--env", "SEED=7", "--gpus", "1", "--cpus", "3"], DESCRIBE).finish();
    cluster.crash_and_restart_master();
    let again = cluster.allot(&["rerun", "fit", "--gpus", "2"]);
    assert_eq!((again.status, again.stdout.as_str()), (3, "7 3 0,1\n"));
}

#[test]
fn a_gang_runs_again_with_another_size() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.attach(&["--name", "fit", "--gang", "2"], "echo $WORLD_SIZE").finish().ok();
    assert_eq!(cluster.allot(&["rerun", "fit", "--gang", "3"]).ok().stdout, "3\n3\n3\n");
}

#[test]
fn the_rest_of_an_array_runs_again_with_other_resources_and_variables() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    cluster.attach(&["--name", "fit", "--array", "1", "--env", "SEED=7"], DESCRIBE).finish();
    assert_eq!(cluster.allot(&["rerun", "fit", "--gpus", "2", "--cpus", "2", "--env", "SEED=8"]).stdout, "8 2 0,1\n");
}

#[test]
fn a_command_that_finished_needs_its_own_variables_again_since_they_were_dropped() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.attach(&["--name", "fit", "--env", "SEED=7"], "echo $SEED").finish().ok();
    cluster.allot(&["rerun", "fit"]).says(2, &["no longer kept", "add --env SEED=VALUE"]);
    let again = cluster.allot(&["rerun", "fit", "--env", "SEED=8"]);
    again.says(0, &["that of this shell"]);
    assert_eq!(again.stdout, "8\n");
}

#[test]
fn an_administrators_environment_never_goes_into_another_users_work() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach_as(&cluster.user("ana"), &[], "true");
    cluster.allot(&["wait", &id]).ok();
    cluster.allot(&["rerun", &id]).says(2, &["must not go to another user"]);
}

#[test]
fn a_command_with_a_clean_environment_does_not_get_the_callers() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.attach(&["--name", "fit", "--clean-env"], "echo ${SEED:-none}").finish().ok();
    let again = cluster.sandbox.spawn(cluster.client(&["rerun", "fit"]).env("SEED", "7")).finish();
    assert_eq!(again.ok().stdout, "none\n");
}

#[test]
fn a_command_that_runs_again_reads_the_callers_input() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.attach(&["--name", "fit"], "cat").finish().ok();
    cluster.sandbox.write("input", "data\n");
    let mut shell = cluster.sandbox.command("sh", &["-c", "\"$0\" rerun fit <input", ALLOT]);
    assert_eq!(cluster.sandbox.spawn(shell.env("ALLOT_MASTER", &cluster.address)).finish().ok().stdout, "data\n");
}

#[test]
fn a_new_limit_must_leave_time_before_the_stop_signal() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.attach(&["--name", "fit", "--time-limit", "2h", "--signal", "USR1@1h"], "true").finish().ok();
    cluster.allot(&["rerun", "fit", "--time-limit", "1h"]).says(2, &["sent at the start"]);
}
