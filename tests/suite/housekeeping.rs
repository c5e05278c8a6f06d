//! Disk stays bounded: old folders go, and logs are capped.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::cluster::{Cluster, until};
use crate::sandbox::{Process, WORKER, assert_has, skip_where_not_permitted, wait_for};

const SMALL_CAP: &str = "spark.allot.worker.maxLogSize=1m";

fn folders(cluster: &Cluster, part: &str) -> Vec<std::path::PathBuf> {
    fs::read_dir(cluster.sandbox.path(part)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[track_caller]
fn wait_for_ended(cluster: &Cluster, count: usize) {
    wait_for("the folders", || (folders(cluster, "w/ended").len() == count).then_some(()));
}

#[test]
fn folders_of_ended_executors_go_by_number_and_by_age_and_running_ones_stay() {
    let cluster = Cluster::new("spark.deploy.retainedApplications 4\nspark.allot.history.outputSize 0");
    let mut worker = cluster.worker("w", 0, "spark.allot.worker.retainedExecutors=2");
    let running = cluster.detach(&[], &format!("echo alive; {}", until("go")));
    for number in 1..=6 {
        cluster.attach(&[], &format!("echo {number}")).finish().ok();
    }
    wait_for("the last to be put away", || (folders(&cluster, "w/live").len() == 1).then_some(()));
    wait_for_ended(&cluster, 2);
    assert_eq!(cluster.allot(&["logs", "5"]).ok().stdout, "5\n");
    cluster.allot(&["logs", "4"]).says(1, &["may have been deleted", "spark.worker.cleanup"]);
    cluster.allot(&["logs", "2"]).says(2, &["there is no application"]);

    worker.process.stop(Signal::TERM);
    let _worker = cluster.worker("w", 0, "spark.worker.cleanup.appDataTtl=1\nspark.worker.cleanup.interval=100ms");
    cluster.attach(&[], "true").finish().ok();
    wait_for("the last to be put away", || (folders(&cluster, "w/live").len() == 1).then_some(()));
    wait_for_ended(&cluster, 0);
    assert_eq!(cluster.allot(&["logs", &running]).ok().stdout, "alive\n");
}

#[test]
fn a_log_keeps_its_end_within_the_cap_and_readers_are_told() {
    let cluster = Cluster::new("");
    let _worker = cluster.worker("w", 0, SMALL_CAP);
    let all: String = (1..=900_000).map(|number| format!("{number}\n")).collect();
    for (options, file, complaint) in
        [(&[][..], "stdout", "no longer kept"), (&["--array", "1-1"], "tasks.log", "outgrew")]
    {
        let id = cluster.detach(options, "seq 900000");
        cluster.allot(&["wait", &id]).ok();
        let logs = cluster.allot(&["logs", &id]);
        logs.says(1, &[complaint, "spark.allot.worker.maxLogSize"]);
        assert!(
            all.ends_with(&logs.stdout) && (500_000..=1 << 20).contains(&logs.stdout.len()),
            "{}",
            logs.stdout.len()
        );
        let log =
            wait_for("the log", || folders(&cluster, "w/ended").iter().find_map(|it| it.join(file).metadata().ok()));
        assert!(log.len() >= all.len() as u64 && log.blocks() * 512 < 3 << 19, "{log:?}");
    }
}

#[test]
fn a_slow_reader_puts_the_cut_off_but_not_for_ever() {
    let cluster = Cluster::new("");
    let _worker = cluster.worker("w", 0, "spark.allot.worker.maxLogSize=12m");
    for (id, mebibytes, is_whole) in [("0", 30, true), ("1", 200, false)] {
        // The first part is below the cap, and more than the buffers on its way can hold.
        let script = format!("head -c 11M /dev/zero; {}; head -c {}M /dev/zero", until(id), mebibytes - 11);
        let mut client = cluster.client(&["run", "sh", "-c", &script]);
        let client = client.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let is_read = |log: &fs::File| log.metadata().unwrap().len() == 11 << 20 && log.try_lock().is_err();
        let logs = || folders(&cluster, "w/live").into_iter().filter_map(|it| fs::File::open(it.join("stdout")).ok());
        wait_for("the reader to fall behind", || logs().find(is_read));
        cluster.sandbox.write(id, "");
        cluster.allot(&["wait", id]).ok();
        let output = client.wait_with_output().unwrap();
        assert_eq!((output.stdout.len() == mebibytes << 20, output.status.success()), (is_whole, is_whole));
        if !is_whole {
            assert_has(&String::from_utf8_lossy(&output.stderr), &["bytes of stdout are no longer kept"]);
        }
    }
}

#[test]
fn a_worker_that_cannot_start_anything_fails_nothing_and_comes_back_by_itself() {
    let (cluster, worker) = Cluster::with_gpus(0);
    fs::remove_dir(cluster.sandbox.path("w/live")).unwrap();
    let ids = [cluster.detach(&[], "true"), cluster.detach(&[], "true"), cluster.detach(&["--array", "1-3"], "true")];
    for id in &ids {
        let reason = format!("{}: cannot start executors: No such file", worker.id);
        wait_for("the reason", || cluster.allot(&["why", id]).stdout.contains(&reason).then_some(()));
    }
    assert_has(&cluster.allot(&["workers"]).stdout, &["(cannot start work)"]);
    fs::create_dir(cluster.sandbox.path("w/live")).unwrap();
    ids.iter().for_each(|id| drop(cluster.allot(&["wait", id]).ok()));
}

#[test]
fn the_oldest_logs_go_when_all_together_are_too_large() {
    let cluster = Cluster::new("");
    let _worker = cluster.worker("w", 0, "spark.allot.worker.retainedLogSize=5m");
    for _ in 0..4 {
        cluster.attach(&[], "head -c 2M /dev/zero").finish().ok();
    }
    wait_for("the last to be put away", || folders(&cluster, "w/live").is_empty().then_some(()));
    wait_for_ended(&cluster, 2);
    assert_eq!(["1", "2"].map(|id| cluster.allot(&["logs", id]).status), [1, 0]);
}

/// A worker whose work directory is on a disk of 24 MiB, and the path of that disk.
fn worker_on_a_small_disk(cluster: &Cluster) -> Option<(Process, String)> {
    let mount = "mkdir -p small && mount -t tmpfs -o size=24m none small";
    if cluster.sandbox.run("unshare", &["-rm", "sh", "-c", mount]).status != 0 {
        skip_where_not_permitted("a mount namespace");
        return None;
    }
    let serve = format!("{mount} && exec {WORKER} {}", cluster.worker_args("small", 0, "").join(" "));
    let worker = cluster.sandbox.spawn(&mut cluster.sandbox.command("unshare", &["-rm", "sh", "-c", &serve]));
    worker.wait_for_stderr("registered as ");
    let disk = format!("/proc/{}/cwd/small", worker.child.id());
    Some((worker, disk))
}

#[test]
fn a_worker_deletes_its_old_logs_before_they_fill_its_disk() {
    let cluster = Cluster::new("");
    let Some((_worker, disk)) = worker_on_a_small_disk(&cluster) else { return };
    let free = || rustix::fs::statvfs(&disk).map(|disk| disk.f_bavail * disk.f_frsize).unwrap();
    for _ in 0..8 {
        assert_eq!(cluster.attach(&[], "head -c 5M /dev/zero").finish().ok().stdout.len(), 5 << 20);
        wait_for("room for the next", || (free() >= 6 << 20).then_some(()));
    }
}

#[test]
fn a_worker_with_a_full_disk_is_flagged_and_work_waits_for_it() {
    let cluster = Cluster::new("");
    let Some((_worker, disk)) = worker_on_a_small_disk(&cluster) else { return };
    let filler = format!("{disk}/filler");
    fs::write(&filler, vec![1; 24 << 20]).unwrap_err();
    let ids = [cluster.detach(&[], "echo hi"), cluster.detach(&["--array", "1-1"], "echo hi")];
    for id in &ids {
        wait_for("the reason", || cluster.allot(&["why", id]).stdout.contains("its disk is full").then_some(()));
    }
    fs::remove_file(filler).unwrap();
    for id in &ids {
        assert_eq!(cluster.allot(&["logs", "-f", id]).ok().stdout, "hi\n");
    }
}

#[test]
fn a_running_array_starts_no_more_tasks_on_a_disk_that_is_nearly_full() {
    let cluster = Cluster::new("");
    let Some((_worker, disk)) = worker_on_a_small_disk(&cluster) else { return };
    let id = cluster.detach(&["--array", "1-100000", "--max-running", "1"], "echo $$ >pid; echo hi");
    cluster.sandbox.pid_in("pid");
    fs::write(format!("{disk}/filler"), vec![1; 23 << 20]).unwrap();
    wait_for("it to stop", || cluster.allot(&["why", &id]).stdout.contains("its disk is full").then_some(()));
    wait_for("the flag", || cluster.allot(&["workers"]).stdout.contains("its disk is full").then_some(()));
}

#[test]
fn a_worker_that_is_long_gone_is_forgotten_unless_it_is_awaited_drained_or_cordoned() {
    let cluster = Cluster::new("spark.worker.timeout 2s\nspark.allot.master.forgetWorkersAfter 1s");
    let mut busy = cluster.worker("busy", 0, "");
    cluster.detach(&[], &format!("echo $$ >pid; {}", until("never")));
    cluster.sandbox.pid_in("pid");
    let [mut cordoned, mut drained, mut idle] = ["cordoned", "drained", "idle"].map(|name| cluster.worker(name, 0, ""));
    cluster.allot(&["cordon", "cordoned"]).ok();
    cluster.allot(&["drain", "drained"]).ok();
    for worker in [&mut busy, &mut cordoned, &mut drained, &mut idle] {
        worker.process.stop(Signal::TERM);
    }
    let hosts = || {
        json!(cluster.json(&["workers"]).as_array().unwrap().iter().map(|it| it["host"].clone()).collect::<Vec<_>>())
    };
    wait_for("the idle one to be forgotten", || (hosts() == json!(["busy", "cordoned", "drained"])).then_some(()));
    cluster.allot(&["forget", "busy", "cordoned", "drained"]).ok();
    assert_eq!(hosts(), json!([]));
}
