//! A single master's store: damage, a full disk, and backups.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::{Cluster, own_host, until};
use crate::samples::with_sample;
use crate::sandbox::{MASTER, assert_has, is_alive, skip_where_not_permitted, wait_for};

fn states(cluster: &Cluster) -> Vec<Value> {
    cluster.json(&["apps"]).as_array().unwrap().iter().map(|app| app["state"].clone()).collect()
}

#[test]
fn a_store_in_use_newer_or_damaged_is_refused_and_left_alone() {
    let mut cluster = Cluster::within(with_sample("format-2"), "spark.deploy.recoveryDirectory store");
    cluster.run_master(&[]).says(1, &["another master is using"]);
    cluster.master.stop(Signal::TERM).ok();
    let whole = fs::read(cluster.sandbox.path("store/master.db")).unwrap();
    let changed = |at: usize, byte| [&whole[..at], &[byte], &whole[at + 1..]].concat();
    // This application is waiting, whereas one that has ended may already have left for the history. The unused part of
    // a page may hold an earlier copy of its name, so every copy is changed.
    let mut other_name = whole.clone();
    for (at, _) in whole.windows(12).enumerate().filter(|(_, bytes)| bytes == b"queued-array") {
        other_name[at] = b'Q';
    }
    assert!(other_name != whole);
    let cases = [
        (b"not a database ".repeat(100), "not a database"),
        (Vec::new(), "the file is empty"),
        (whole[..whole.len() - 4096].to_vec(), "left as it is"),
        (other_name, "its checksum is wrong"),
        // The last byte of `user_version` in SQLite's header.
        (changed(63, 99), "has format 99, which is later than this release"),
    ];
    for (bytes, complaint) in cases {
        let file = cluster.sandbox.write("store/master.db", &bytes);
        cluster.run_master(&[]).says(1, &[complaint]);
        cluster.run_master(&["--backup", "copy"]).says(1, &["cannot read"]);
        assert!(fs::read(file).unwrap() == bytes && !cluster.sandbox.root.join("copy").exists());
    }
}

#[test]
fn commits_that_a_damaged_write_ahead_log_has_lost_are_missed() {
    let mut cluster = Cluster::new("");
    (0..10).for_each(|_| drop(cluster.detach(&["--conf", "spark.allot.waitForWorkers=true"], "true")));
    cluster.master.stop(Signal::KILL);
    let mut log = fs::read(cluster.sandbox.path("store/master.db-wal")).unwrap();
    let middle = log.len() / 2;
    log[middle] ^= 1;
    let file = cluster.sandbox.write("store/master.db-wal", &log);
    cluster.run_master(&[]).says(1, &["lacks its latest commits", "--backup"]);
    assert!(fs::read(file).unwrap() == log);
    cluster.run_master(&["--backup", "rest"]).ok();
}

/// A cluster whose master has a disk of 2 MiB, as `disk` in its own mount namespace.
pub(crate) fn on_small_disk() -> Option<Cluster> {
    let mut cluster = Cluster::new("");
    let mount = "mkdir -p disk && mount -t tmpfs -o size=2m none disk";
    if cluster.sandbox.run("unshare", &["-rm", "sh", "-c", mount]).status != 0 {
        skip_where_not_permitted("a mount namespace");
        return None;
    }
    let serve = format!("{mount} && exec {MASTER} -h {} -p 0 --conf spark.deploy.recoveryDirectory=disk", own_host());
    cluster.master = cluster.sandbox.spawn(&mut cluster.sandbox.command("unshare", &["-rm", "sh", "-c", &serve]));
    cluster.address = cluster.master.word_after("listening on ");
    for name in ["admin.token", "worker.token"] {
        let hidden = format!("/proc/{}/cwd/disk/{name}", cluster.master.child.id());
        fs::copy(hidden, cluster.sandbox.path(&format!("store/{name}"))).unwrap();
    }
    Some(cluster)
}

#[test]
fn a_full_disk_refuses_new_work_and_loses_none() {
    let Some(cluster) = on_small_disk() else { return };
    let _worker = cluster.worker("w", 1, "");
    let mut running = cluster.attach(&["--gpus", "1"], &format!("echo $PPID >executor; {}; echo done", until("go")));
    let (executor, queued) = (cluster.sandbox.pid_in("executor"), cluster.detach(&["--gpus", "1"], "true"));

    let filler = format!("/proc/{}/cwd/disk/filler", cluster.master.child.id());
    fs::write(&filler, vec![0; 2 << 20]).unwrap_err();
    let mut refused = cluster.attach(&["--detach", "--env", &format!("PAD={}", "x".repeat(50_000))], "touch ran");
    refused.wait_for_stderr("disk is full");
    refused.stop(Signal::KILL);
    cluster.sandbox.write("go", "");
    wait_for("the command to end", || (!is_alive(executor)).then_some(()));
    assert_eq!(states(&cluster), ["running", "waiting"]);
    assert_has(&cluster.allot(&["why", &queued]).stdout, &["the master cannot write its store"]);

    fs::remove_file(filler).unwrap();
    assert_eq!(running.finish().ok().stdout, "done\n");
    cluster.allot(&["wait", &queued]).ok();
    assert!(states(&cluster).len() == 2 && !cluster.sandbox.root.join("ran").exists());
}

#[test]
fn work_from_before_a_restore_is_stopped_when_its_forgotten_worker_returns() {
    let (mut cluster, mut worker) = Cluster::with_gpus(1);
    cluster.detach(&["--gpus", "1", "--on-worker-lost", "fail"], &format!("echo $$ >pid; {}", until("never")));
    let pid = cluster.sandbox.pid_in("pid");
    worker.process.stop(Signal::KILL);
    cluster.master.stop(Signal::TERM);
    cluster.run_master(&["--backup", "copy"]).ok();
    fs::remove_dir_all(cluster.sandbox.path("store")).unwrap();
    cluster.run_master(&["--restore", "copy"]).ok();
    cluster.start_master();
    cluster.allot(&["forget", "--force", "w"]).ok();
    let _worker = cluster.worker("w", 1, "");
    cluster.wait_for_cards(&[0.0]);
    assert!(!is_alive(pid));
}

#[test]
fn a_restored_backup_takes_up_what_it_knows_and_leaves_later_work_alone() {
    let (mut cluster, worker) = Cluster::with_gpus(3);
    let script = |name| format!("echo {name} >>started; echo $$ >{name}; {}; echo {name}", until("go"));
    let old = cluster.attach(&[], "echo old").finish().ok();
    let mut known = cluster.attach(&["--gpus", "1"], &script("known"));
    cluster.sandbox.pid_in("known");
    let job = cluster.detach(&["--gpus", "1", "--array", "1-1"], &script("job"));
    cluster.wait_for_tasks(&job, "running", 1);
    cluster.run_master(&["--backup", "copy"]).says(0, &["workers: 1, applications: 3"]);
    cluster.run_master(&["--backup", "copy"]).says(1, &["name a new file"]);
    cluster.run_master(&["--restore", "copy"]).says(1, &["another master is using"]);
    cluster.detach(&["--gpus", "1"], &script("later"));
    let (first_try, later) = (cluster.sandbox.pid_in("job"), cluster.sandbox.pid_in("later"));

    // The worker sees an epoch that the backup has never had.
    for _ in 0..2 {
        cluster.master.stop(Signal::KILL);
        cluster.start_master();
        cluster.wait_for_worker(&worker.id, "connected", json!(true));
    }
    cluster.master.stop(Signal::KILL);
    cluster.run_master(&["--restore", "copy"]).says(1, &["has a store already"]);
    fs::remove_dir_all(cluster.sandbox.path("store")).unwrap();
    cluster.run_master(&["--backup", "other"]).says(1, &["there is no store"]);
    cluster.run_master(&["--restore", "master.conf"]).says(1, &["cannot read master.conf"]);
    cluster.run_master(&["--restore", "copy"]).ok();
    cluster.start_master();

    wait_for("the job's task to start again", || (cluster.sandbox.pid_in("job") != first_try).then_some(()));
    assert!(!is_alive(first_try) && is_alive(later));
    cluster.wait_for_cards(&[1.0; 3]);
    assert_eq!(cluster.allot(&["logs", "0"]).ok().stdout, old.stdout);
    cluster.sandbox.write("go", "");
    assert_eq!(known.finish().ok().stdout, "known\n");
    cluster.allot(&["wait", &job]).ok();
    cluster.wait_for_cards(&[0.0; 3]);
    assert_eq!(fs::read_to_string(cluster.sandbox.path("started")).unwrap(), "known\njob\nlater\njob\n");
}
