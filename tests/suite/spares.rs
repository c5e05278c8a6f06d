//! What is made ahead or used again for speed: the spare executor process, and a slot process's pipes.

use std::fs;
use std::io::{ErrorKind, Write};

use rustix::process::Signal;

use crate::cgroups::executor_cgroup;
use crate::cluster::{Cluster, until};
use crate::sandbox::{assert_has, have, is_alive, send, wait_for};

/// The one that waits, once it has opened its journal.
pub(crate) fn spare(cluster: &Cluster) -> i32 {
    let waits = |pid: &i32| {
        let folder = fs::read_link(format!("/proc/{pid}/cwd")).unwrap_or_default();
        folder.starts_with(cluster.sandbox.path("w/spare")) && folder.join("journal").exists()
    };
    wait_for("a spare", || cluster.sandbox.processes().into_iter().find(waits))
}

fn folders(cluster: &Cluster) -> usize {
    fs::read_dir(cluster.sandbox.path("w/spare")).unwrap().count()
}

#[test]
fn the_spare_takes_the_next_work_under_its_name_and_is_replaced() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let first = spare(&cluster);
    let id = cluster.detach(&["--gpus", "1"], &format!("echo $PPID >parent; {}", until("go")));
    assert_eq!(cluster.sandbox.pid_in("parent"), first);
    let title = fs::read_to_string(format!("/proc/{first}/cmdline")).unwrap();
    let words: Vec<_> = title.split('\0').filter(|word| !word.is_empty()).collect();
    assert!(matches!(words[..], ["allot-executor", key] if key.ends_with(&format!("_{id}_0"))), "{words:?}");
    assert_ne!(spare(&cluster), first);
    cluster.sandbox.write("go", "");
    cluster.allot(&["wait", &id]).ok();
}

#[test]
fn a_spare_that_is_killed_or_loses_its_folder_costs_no_work_and_leaves_nothing() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let pid = spare(&cluster);
    let cgroup = executor_cgroup(pid);
    send(pid, Signal::KILL);
    wait_for("it to die", || (!is_alive(pid)).then_some(()));
    cluster.attach(&["--gpus", "1"], "true").finish().ok();
    assert!(cgroup.is_none_or(|it| !it.exists()));

    let pid = spare(&cluster);
    assert_eq!(folders(&cluster), 1);
    fs::remove_dir_all(cluster.sandbox.path("w/spare")).unwrap();
    cluster.attach(&["--gpus", "1"], "true").finish().ok();
    wait_for("it to leave", || (!is_alive(pid)).then_some(()));

    for name in ["spec", "socket", "stdout"] {
        let pid = spare(&cluster);
        fs::remove_file(format!("/proc/{pid}/cwd/{name}")).unwrap();
        let parent = cluster.attach(&["--gpus", "1"], "echo $PPID").finish().ok().stdout;
        assert_ne!(parent.trim().parse::<i32>().unwrap(), pid);
    }
}

#[test]
fn a_process_outside_that_has_a_task_s_output_cannot_write_to_the_next_one_s() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let script = "echo $$ >pid{task}; until [ -e go{task} ]; do sleep 0.01; done; echo task {task}";
    let mut run = cluster.attach(&["--gpus", "1", "--array", "1-2"], script);
    let path = format!("/proc/{}/fd/1", cluster.sandbox.pid_in("pid1"));
    let mut outside = fs::File::options().write(true).open(path).unwrap();
    cluster.sandbox.write("go1", "");
    cluster.sandbox.pid_in("pid2");
    assert_eq!(outside.write_all(b"late\n").unwrap_err().kind(), ErrorKind::BrokenPipe);
    cluster.sandbox.write("go2", "");
    assert_eq!(run.finish().ok().stdout, "task 1\ntask 2\n");
}

#[test]
fn a_spare_goes_with_its_worker() {
    let cluster = Cluster::new("");
    for signal in [Signal::KILL, Signal::TERM] {
        let mut worker = cluster.worker("w", 1, "");
        let pid = spare(&cluster);
        let cgroup = executor_cgroup(pid);
        assert_eq!(folders(&cluster), 1);
        worker.process.stop(signal);
        wait_for("it to leave", || (!is_alive(pid)).then_some(()));
        assert!(cgroup.is_none_or(|it| !it.exists()));
    }
    assert_eq!(folders(&cluster), 0);
}

#[test]
fn a_task_finds_its_outputs_empty_and_blocking_whatever_the_one_before_did() {
    if !have(&["python3", "--version"]) {
        return;
    }
    let (cluster, _worker) = Cluster::with_gpus(1);
    let script = "echo $PPID; python3 -c 'import os; print(os.get_blocking(1), os.get_blocking(2), end=str({task})); \
                  os.set_blocking(1, False); os.set_blocking(2, False)'";
    let stdout = cluster.attach(&["--gpus", "1", "--array", "1-3"], script).finish().ok().stdout;
    let slot = stdout.lines().next().unwrap();
    assert_has(&stdout, &["True True1", "True True2", "True True3"]);
    assert_eq!(stdout.matches(&format!("{slot}\n")).count(), 3, "one slot ran them all: {stdout}");
}

#[test]
fn results_reach_the_master_while_an_executor_has_plenty_more_and_falls_silent() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let script = format!("[ {{task}} -le 200 ] || {}", until("go"));
    let id = cluster.detach(&["--gpus", "1", "--array", "1-100000"], &script);
    cluster.wait_for_tasks(&id, "finished", 200);
    cluster.allot(&["kill", &id]).ok();
}
