//! `allot exec`. Terminals have tests of their own.

use std::fs::File;

use rustix::process::Signal;

use super::KINDS;
use crate::cluster::{Cluster, until};
use crate::sandbox::{is_alive, wait_for};

#[test]
fn a_command_has_the_card_the_variables_and_the_directory_of_the_task_that_it_is_beside() {
    let (cluster, _worker) = Cluster::with_gpus(5);
    let describe = "echo $ALLOT_APP_ID $ALLOT_TASK_ID $CUDA_VISIBLE_DEVICES $SEED $PWD $(umask)";
    for ((kind, count), task) in KINDS.into_iter().zip(["0", "1", "2"]) {
        let script = format!("{describe} >>$ALLOT_APP_ID; sleep 600");
        let id = cluster.detach(&[kind, &["--gpus", "1", "--env", "SEED=7"]].concat(), &script);
        let own = cluster.lines_in(&id, count).pop().unwrap();
        cluster.wait_for_tasks(&id, "running", count as u64);
        assert_eq!(cluster.allot(&["exec", &id, "--task", task, "--", "sh", "-c", describe]).ok().stdout, own + "\n");
    }
}

#[test]
fn input_both_outputs_and_the_status_pass_through() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach(&[], "echo >started; sleep 600");
    cluster.lines_in("started", 1);
    let input: Vec<u8> = (0..12_000_000_u32).map(|at| (at % 251) as u8).collect();
    let mut client = cluster.client(&["exec", &id, "--", "sh", "-c", "cat; echo done >&2; exit 3"]);
    let ended =
        cluster.sandbox.spawn(client.stdin(File::open(cluster.sandbox.write("input", &input)).unwrap())).finish();
    assert_eq!((ended.status, ended.stderr.as_str()), (3, "done\n"));
    assert!(ended.bytes == input);
}

#[test]
fn a_command_ends_with_the_work_and_the_card_is_free_only_then() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let id = cluster.detach(&["--gpus", "1"], &format!("echo >started; {}", until("go")));
    cluster.lines_in("started", 1);
    let mut beside = cluster.spawn(&["exec", &id, "--", "sh", "-c", "trap '' TERM HUP; echo $$ >pid; exec sleep 600"]);
    let pid = cluster.sandbox.pid_in("pid");
    cluster.sandbox.write("go", "");
    cluster.allot(&["wait", &id]).ok();
    assert!(!is_alive(pid));
    assert_eq!(beside.finish().status, 137);
}

#[test]
fn a_command_whose_client_dies_is_ended_even_with_input_unread_and_the_work_goes_on() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach(&[], "echo >started; sleep 600");
    cluster.lines_in("started", 1);
    let mut client =
        cluster.client(&["exec", &id, "--", "sh", "-c", "head -c 1 >/dev/null; echo $$ >pid; exec sleep 600"]);
    let mut client = cluster.sandbox.spawn(client.stdin(File::open("/dev/zero").unwrap()));
    let pid = cluster.sandbox.pid_in("pid");
    client.stop(Signal::KILL);
    wait_for("the command to end", || (!is_alive(pid)).then_some(()));
    assert_eq!(cluster.state(&id), "running");
}

#[test]
fn work_that_is_older_than_its_worker_can_be_entered_and_its_owner_reads_who_did() {
    let (cluster, mut worker) = Cluster::with_gpus(0);
    let id = cluster.detach_as(&cluster.user("ana"), &[], "echo >started; sleep 600");
    cluster.lines_in("started", 1);
    worker.process.stop(Signal::KILL);
    let _worker = cluster.worker("w", 0, "");
    cluster.allot(&["exec", &id, "true"]).ok();
    assert_eq!(cluster.json(&["show", &id])["changes"][0]["action"], "ran a command beside it");
}

#[test]
fn what_cannot_be_entered_or_started_says_why() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let (held, running) = (cluster.detach(&["--hold"], "true"), cluster.detach(&["--array", "1"], "sleep 600"));
    cluster.wait_for_tasks(&running, "running", 1);
    cluster.allot(&["exec", &held, "true"]).says(125, &["is not running: held"]);
    cluster.allot(&["exec", &running, "--task", "2", "true"]).says(125, &["task 2 of", "is not running"]);
    cluster.allot(&["exec", &running, "no-such-program"]).says(125, &["cannot run \"no-such-program\""]);
    cluster.allot(&["exec", &running, "--pty", "no-such-program"]).says(125, &["cannot run \"no-such-program\""]);
    cluster.allot(&["attach", &running]).says(125, &["has no terminal"]);
}
