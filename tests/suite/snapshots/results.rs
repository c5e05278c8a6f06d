//! `allot cp`, and what becomes of a copy.

use std::os::unix::fs::symlink;

use rustix::process::Signal;

use crate::cluster::{Cluster, Worker};
use crate::sandbox::{assert_has, wait_for};

fn with_project() -> (Cluster, Worker) {
    let (cluster, worker) = Cluster::with_gpus(0);
    cluster.project(&[("main.py", "first")]);
    (cluster, worker)
}

#[test]
fn files_come_back_during_the_run_and_after_restarts_of_both_daemons() {
    let (mut cluster, mut worker) = with_project();
    let script = format!(
        "mkdir -p out/deep; seq 300000 >out/deep/n; ln -s deep/n out/last; echo >{}; sleep 600",
        cluster.sandbox.path("written")
    );
    cluster.in_snapshot(&["--detach"], &script).ok();
    cluster.lines_in("written", 1);
    let numbers = cluster.sandbox.run("seq", &["300000"]).stdout;
    cluster.allot(&["cp", "0:out", "."]).ok();
    assert!(cluster.read("out/last") == numbers);
    cluster.allot(&["kill", "0"]).ok();
    worker.process.stop(Signal::KILL);
    cluster.crash_and_restart_master();
    let _worker = cluster.worker("w", 0, "");
    cluster.allot(&["cp", "0:out/deep/n", "renamed"]).ok();
    assert!(cluster.read("renamed") == numbers);
}

#[test]
fn a_later_attempt_on_the_same_worker_finds_its_checkpoint() {
    let (cluster, _worker) = with_project();
    let ended = cluster.in_snapshot(&["--retries", "1"], "cat checkpoint || { echo saved >checkpoint; exit 1; }");
    assert_eq!(ended.ok().stdout, "saved\n");
}

#[test]
fn the_results_of_an_array_come_from_all_its_workers() {
    let cluster = Cluster::new("");
    let _workers = ["v", "w"].map(|name| cluster.worker(name, 1, ""));
    cluster.project(&[("main.py", "")]);
    let both = cluster.sandbox.path("both");
    let script = format!(
        "mkdir out; echo >>{both}; until [ $(wc -l <{both}) = 2 ]; do sleep 0.05; done; echo {{task}} | tee out/last >out/{{task}}"
    );
    cluster.in_snapshot(&["--array", "1-2", "--gpus", "1"], &script).ok();
    cluster.allot(&["cp", "0:out", "got"]).says(0, &["got/last\" was written on several workers"]);
    assert_eq!([cluster.read("got/1"), cluster.read("got/2")], ["1\n", "2\n"]);
}

#[test]
fn copying_everything_back_does_not_undo_later_edits() {
    let (cluster, _worker) = with_project();
    cluster.in_snapshot(&[], "echo done >result; mkdir .venv; touch .venv/pyvenv.cfg").ok();
    cluster.project(&[("main.py", "edited")]);
    cluster.allot(&["cp", "0:", "project"]).says(0, &["left out \".venv\""]);
    assert_eq!([cluster.read("project/main.py"), cluster.read("project/result")], ["edited", "done\n"]);
}

#[test]
fn nothing_outside_the_copy_comes_back() {
    let (cluster, _worker) = with_project();
    cluster.in_snapshot(&[], "ln -s /etc etc; ln -s ../../../key key").ok();
    for path in ["0:etc/passwd", "0:key"] {
        cluster.allot(&["cp", path, "got"]).says(1, &["leads out"]);
    }
    for path in ["0:../manifest", "0:/etc/passwd"] {
        cluster.allot(&["cp", path, "got"]).says(2, &["not within the snapshot"]);
    }
    assert_has(&cluster.allot(&["cp", "0:.", "got"]).ok().stderr, &["got/etc\": it is a link that leads out"]);
    assert_eq!(std::fs::read_dir(cluster.sandbox.path("got")).unwrap().count(), 1);
}

#[test]
fn what_cannot_be_copied_says_why() {
    let (cluster, _worker) = with_project();
    cluster.in_snapshot(&[], "true").ok();
    cluster.allot(&["run", "true"]).ok();
    cluster.in_snapshot(&["--detach", "--hold"], "true").ok();
    for (source, words) in
        [("0:absent", "has no \"absent\""), ("1:x", "--snapshot"), ("2:x", "has not started"), ("x", "ID:PATH")]
    {
        cluster.allot(&["cp", source, "."]).says(2, &[words]);
    }
    cluster.with(&cluster.user("other"), &["cp", "0:main.py", "."]).says(1, &["is another user's"]);
}

#[test]
fn a_copy_outlasts_the_limit_on_logs_and_goes_with_its_age() {
    let cluster = Cluster::new("");
    cluster.project(&[("main.py", "")]);
    let mut worker = cluster.worker("w", 0, "spark.allot.worker.retainedExecutors=1");
    cluster.in_snapshot(&[], "true").ok();
    cluster.allot(&["run", "true"]).ok();
    let count = |folder: &str| std::fs::read_dir(cluster.sandbox.path(folder)).unwrap().count();
    wait_for("the first logs to go", || (count("w/live") == 0 && count("w/ended") == 1).then_some(()));
    cluster.allot(&["cp", "0:main.py", "."]).ok();
    worker.process.stop(Signal::TERM);
    let _worker = cluster.worker("w", 0, "spark.worker.cleanup.appDataTtl=1s\nspark.worker.cleanup.interval=1s");
    wait_for("the copy to go", || (count("w/copies") == 0).then_some(()));
    cluster.allot(&["cp", "0:main.py", "."]).says(1, &["has been deleted"]);
}

#[test]
fn links_at_the_destination_are_neither_written_through_nor_reset() {
    let (cluster, _worker) = with_project();
    let link = |target: &str, name: &str| symlink(target, cluster.sandbox.path(name)).unwrap();
    cluster.project(&[("../elsewhere/model", "mine")]);
    link("../elsewhere", "project/out");
    link("main.py", "project/latest");
    cluster.in_snapshot(&[], "mkdir -p out/deep; echo theirs | tee out/model out/deep/n").ok();
    std::fs::remove_file(cluster.sandbox.path("project/latest")).unwrap();
    link("out/model", "project/latest");
    cluster.allot(&["cp", "0:", "project"]).says(0, &["out\": it is a link here"]);
    assert_eq!(cluster.read("project/latest"), "mine");
    cluster.allot(&["cp", "0:out", "project"]).ok();
    assert_eq!(cluster.read("elsewhere/model"), "theirs\n");
}

#[test]
fn after_a_power_cut_an_attempt_finds_the_snapshots_files_whole_beside_its_own() {
    let (cluster, _worker) = with_project();
    let power_cut = "touch -r main.py checkpoint; : >main.py; touch -r checkpoint main.py; echo earlier >../boot";
    let script = format!("if [ -e checkpoint ]; then cat main.py; else {power_cut}; exit 1; fi");
    assert_eq!(cluster.in_snapshot(&["--retries", "1"], &script).ok().stdout, "first");
}

#[test]
fn the_rerun_of_an_array_goes_on_in_its_copy_across_a_restart() {
    let (mut cluster, _worker) = with_project();
    let script = "mkdir -p out; echo >>out/{task}; test $(wc -l <out/{task}) = {task}";
    assert_ne!(cluster.in_snapshot(&["--array", "1-3"], script).status, 0);
    assert_ne!(cluster.allot(&["rerun", "0"]).status, 0);
    cluster.allot(&["rerun", "--detach", "--hold", "1"]).ok();
    cluster.crash_and_restart_master();
    cluster.allot(&["release", "2"]).ok();
    cluster.allot(&["wait", "2"]).ok();
    cluster.allot(&["cp", "2:out", "."]).ok();
    assert_eq!(["out/1", "out/2", "out/3"].map(|name| cluster.read(name).len()), [1, 2, 3]);
}

#[test]
fn a_half_written_file_does_not_replace_a_whole_one() {
    let (cluster, _worker) = with_project();
    let script =
        format!("printf half >model; echo >{}; while touch model; do sleep 0.1; done", cluster.sandbox.path("written"));
    cluster.in_snapshot(&["--detach"], &script).ok();
    cluster.lines_in("written", 1);
    cluster.sandbox.write("model", "a whole one");
    cluster.allot(&["cp", "0:model", "."]).says(0, &["is being written"]);
    assert_eq!(cluster.read("model"), "a whole one");
    cluster.allot(&["cp", "0:model", "other"]).says(0, &["may be unfinished"]);
}

#[test]
fn a_change_that_keeps_length_and_time_comes_back_and_so_does_an_absolute_link() {
    let (cluster, _worker) = with_project();
    cluster
        .in_snapshot(&[], "printf other >x; touch -r main.py x; cp -p x main.py; mkdir d; ln -s $PWD/main.py d/link")
        .ok();
    cluster.allot(&["cp", "0:", "project"]).ok();
    assert_eq!(cluster.read("project/d/link"), "other");
}
