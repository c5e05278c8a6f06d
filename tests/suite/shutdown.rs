//! A worker's machine is shut down, as a stand-in for `systemctl` says.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::arrays::sorted;
use crate::cluster::{Cluster, until};
use crate::sandbox::{Process, Sandbox, WORKER, is_alive};

/// What `systemctl is-system-running` prints for the workers of [`spawn_worker`].
pub(crate) fn set_system_state(sandbox: &Sandbox, state: &str) {
    fs::create_dir_all(sandbox.path("bin")).unwrap();
    let script = format!("#!/bin/sh\n[ \"$*\" = is-system-running ] && echo {state}\n[ {state} = running ]\n");
    sandbox.executable("bin/systemctl", &script);
}

pub(crate) fn spawn_worker(sandbox: &Sandbox, command: &mut Command) -> Process {
    sandbox.spawn(command.env("PATH", format!("{}:{}", sandbox.path("bin"), std::env::var("PATH").unwrap())))
}

/// The worker `w`, whose machine turns out to be shutting down when it is stopped.
fn worker_to_shut_down(cluster: &Cluster) -> Process {
    set_system_state(&cluster.sandbox, "stopping");
    let worker = spawn_worker(&cluster.sandbox, &mut cluster.sandbox.command(WORKER, &cluster.worker_args("w", 1, "")));
    worker.wait_for_stderr("registered as ");
    worker
}

/// Runs until TERM at its first attempt, and then exits with 0.
fn interrupted_once() -> String {
    format!("[ -e pid ] && exec echo again; trap 'exit 0' TERM; echo $$ >pid; {}", until("never"))
}

#[test]
fn a_command_starts_elsewhere_at_once_when_its_machine_shuts_down() {
    let cluster = Cluster::new("spark.worker.timeout 1h");
    let mut worker = worker_to_shut_down(&cluster);
    let id = cluster.detach(&["--gpus", "1"], &interrupted_once());
    cluster.sandbox.pid_in("pid");
    let _other = cluster.worker("other", 1, "");
    worker.stop(Signal::TERM).says(0, &["executors left running: 0"]);
    cluster.allot(&["wait", &id]).ok();
    assert_eq!(cluster.allot(&["logs", &id]).ok().stdout, "again\n");
}

/// Runs an array to its end through a shutdown, and returns what its tasks have written to the file `ran`.
fn array_through_a_shutdown(tasks: &str, script: &str) -> String {
    let cluster = Cluster::new("spark.worker.timeout 1h");
    let mut worker = worker_to_shut_down(&cluster);
    let id = cluster.detach(&["--gpus", "1", "--array", tasks], script);
    cluster.sandbox.pid_in("pid");
    worker.stop(Signal::TERM).ok();
    let _other = cluster.worker("other", 1, "");
    cluster.allot(&["wait", &id]).ok();
    fs::read_to_string(cluster.sandbox.path("ran")).unwrap()
}

#[test]
fn an_array_goes_on_elsewhere_and_repeats_only_the_task_that_was_cut_short() {
    let script = format!("echo $ALLOT_TASK_ID >>ran; [ $ALLOT_TASK_ID = 1 ] || exit 0; {}", interrupted_once());
    assert_eq!(sorted(&array_through_a_shutdown("0-3", &script)), ["0", "1", "1", "2", "3"]);
}

#[test]
fn tasks_that_had_not_started_at_a_shutdown_keep_their_attempt_number() {
    let script = format!("echo $ALLOT_TASK_ID:$ALLOT_ATTEMPT >>ran; {}", interrupted_once());
    assert_eq!(sorted(&array_through_a_shutdown("0-2", &script)), ["0:1", "0:2", "1:1", "2:1"]);
}

#[test]
fn without_a_master_the_work_is_still_ended_and_is_reported_later() {
    let mut cluster = Cluster::new("spark.worker.timeout 1h");
    let mut worker = worker_to_shut_down(&cluster);
    let id = cluster.detach(&["--on-worker-lost", "fail"], &interrupted_once());
    let pid = cluster.sandbox.pid_in("pid");
    cluster.master.stop(Signal::KILL);
    worker.stop(Signal::TERM).ok();
    assert!(!is_alive(pid));
    cluster.start_master();
    let _worker = cluster.worker("w", 1, "");
    cluster.allot(&["wait", &id]).says(125, &["its machine was shut down"]);
}
