//! Disk stays bounded: old folders go, and logs are capped.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use rustix::process::Signal;

use crate::cluster::{Cluster, until};
use crate::sandbox::{assert_has, wait_for};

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
    let cluster = Cluster::new("spark.deploy.retainedApplications 4");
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
