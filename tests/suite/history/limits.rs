//! What leaves the history, and when.

use rustix::process::Signal;
use serde_json::json;

use super::{names, submit_and_kill, wait_for_archived, wait_for_stored};
use crate::cluster::{Cluster, until};
use crate::sandbox::wait_for;

#[test]
fn an_application_goes_at_the_greatest_age() {
    let cluster = Cluster::new("spark.allot.history.maxAge 1s");
    let id = submit_and_kill(&cluster, &[]);
    wait_for("it to go", || (cluster.allot(&["show", &id]).status == 2).then_some(()));
    wait_for("it not to be counted", || (cluster.json(&["status"])["apps"]["killed"] == 0).then_some(()));
}

#[test]
fn the_oldest_applications_go_at_the_greatest_size() {
    let cluster = Cluster::new("spark.allot.history.maxSize 1m");
    let long = "x".repeat(100_000);
    for _ in 0..15 {
        let id = cluster.allot(&[&["run", "--detach"], &super::WAITS[..], &["echo", &long]].concat()).ok().stdout;
        cluster.allot(&["kill", id.trim()]).ok();
    }
    wait_for_stored(&cluster, 0);
    wait_for("the size", || (cluster.json(&["status"])["history_bytes"].as_u64().unwrap() <= 1 << 20).then_some(()));
    assert_eq!(["0", "14"].map(|id| cluster.allot(&["show", id]).status), [2, 0]);
}

#[test]
fn output_goes_before_the_applications_that_wrote_it() {
    let cluster = Cluster::new("spark.allot.history.maxSize 1m");
    let _worker = cluster.worker("w", 0, "");
    for _ in 0..3 {
        cluster.attach(&[], "head -c 600k /dev/zero").finish().ok();
    }
    wait_for_stored(&cluster, 0);
    wait_for_archived(&cluster, "store", "outputs WHERE number = 2", 1);
    wait_for_archived(&cluster, "store", "outputs", 1);
    assert_eq!(cluster.json(&["status"])["apps"]["finished"], 3);
}

#[test]
fn only_as_many_as_the_site_retains_are_listed_and_counted() {
    let cluster = Cluster::new("spark.deploy.retainedApplications 2");
    for name in ["a", "b", "c"] {
        submit_and_kill(&cluster, &["--name", name]);
    }
    wait_for_stored(&cluster, 0);
    assert_eq!(names(&cluster.json(&["apps", "--limit", "9"])), ["b", "c"]);
    assert_eq!(cluster.json(&["apps", "--name", "a"]), json!([]));
    assert_eq!(cluster.json(&["status"])["apps"]["killed"], 2);
}

#[test]
fn a_client_that_was_away_gets_its_result_however_many_have_ended_since() {
    let mut cluster = Cluster::new("spark.deploy.retainedApplications 1");
    let _worker = cluster.worker("w", 0, "");
    let mut run = cluster.attach(&[], &format!("echo before; {}; echo after; exit 7", until("go")));
    run.wait_for_stdout("before");
    run.signal(Signal::STOP);
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    cluster.sandbox.write("go", "");
    wait_for_stored(&cluster, 0);
    for _ in 0..2 {
        cluster.attach(&[], "true").finish().ok();
    }
    wait_for_stored(&cluster, 0);
    run.signal(Signal::CONT);
    let ended = run.finish();
    assert_eq!((ended.status, &*ended.stdout), (7, "before\nafter\n"));
}

#[test]
fn a_script_that_waits_for_its_work_in_turn_gets_every_result() {
    let cluster = Cluster::new("spark.deploy.retainedApplications 1");
    let _worker = cluster.worker("w", 0, "");
    for status in [3, 4, 5] {
        cluster.attach(&[], &format!("exit {status}")).finish();
    }
    wait_for_stored(&cluster, 0);
    assert_eq!(["0", "1", "2"].map(|id| cluster.allot(&["wait", id]).status), [3, 4, 5]);
}

#[test]
fn an_age_without_a_unit_is_refused_and_not_taken_for_seconds() {
    let refused = Cluster::new("").run_master(&["--conf", "spark.allot.history.maxAge=365"]);
    refused.says(2, &["spark.allot.history.maxAge", "such as 365d"]);
}
