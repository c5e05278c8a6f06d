//! `allot replay`.

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::sandbox::{ALLOT, Ended, Sandbox};

/// Ana fills a machine for two hours, and Bo needs half of it after ten minutes, for ten.
const TRACE: &str = "user,submit,duration,gpus\nana,0,7200,4\nana,0,7200,4\nbo,600,600,4\n";

fn replay(trace: impl AsRef<[u8]>, options: &str) -> Ended {
    let sandbox = Sandbox::new();
    let file = sandbox.write("trace", trace);
    sandbox.run(ALLOT, &[&["replay", &file, "--json"], &options.split(' ').collect::<Vec<_>>()[..]].concat())
}

fn column(report: &Value, field: &str) -> Value {
    report["groups"].as_array().unwrap().iter().map(|group| group[field].clone()).collect()
}

#[test]
fn without_quotas_the_latecomer_waits_for_the_end() {
    assert_eq!(column(&replay(TRACE, "--machines 1:gpu=8").json(), "longest_wait_ms"), json!([0, 6_600_000]));
}

#[test]
fn with_quotas_the_borrower_waits_instead_and_pays_for_the_preemption() {
    let report =
        replay(TRACE, "--machines 1:gpu=8 --quota ana:gpu=4 --team speech:bo --quota speech:gpu=4 --preemptible")
            .json();
    assert_eq!(
        [column(&report, "longest_wait_ms"), column(&report, "preemptions")],
        [json!([900_000, 0]), json!([1, 0])]
    );
}

#[test]
fn work_that_cannot_run_is_counted_and_explained() {
    let ended = replay(TRACE, "--machines 1:gpu=8 --limit bo:gpu=2");
    ended.says(0, &["the limit of team bo is 2 gpu"]);
    let report = ended.json();
    assert_eq!(column(&report, "never_ran"), json!([0, 1]));
    assert_eq!(column(&report, "mean_wait_ms"), json!([0, null]));
}

#[test]
fn a_preemption_loses_no_more_work_than_was_done() {
    let report = replay(TRACE, "--machines 1:gpu=8 --quota bo:gpu=4 --preemptible --preemption-cost 10h").json();
    assert_eq!(report["all"]["longest_wait_ms"], 1_200_000);
}

#[test]
fn the_history_of_a_real_cluster_can_be_replayed_on_a_smaller_one() {
    let (cluster, _worker) = Cluster::with_gpus(4);
    for kind in [&[][..], &["--gang", "2"], &["--array", "1-2"]] {
        cluster.attach(&[kind, &["--gpus", "1"]].concat(), "sleep 0.3").finish().ok();
    }
    cluster.detach(&["--hold"], "true");
    let history = cluster.allot(&["apps", "--json"]).ok().stdout;
    let all = replay(history, "--machines 1:gpu=1").json()["all"].take();
    assert_eq!([&all["finished"], &all["never_ran"]], [3, 1], "the command and the two tasks run, and the gang cannot");
    assert!(all["longest_wait_ms"].as_u64().unwrap() >= 100, "{all}");
}

#[test]
fn a_file_as_a_spreadsheet_saves_it_reads_like_a_clean_one() {
    let saved =
        format!("\u{feff}{}\r\n,,,\r\n", TRACE.replace("user", "User").replace(',', ", ").replace('\n', "\r\n"));
    assert_eq!(replay(saved, "--machines 1:gpu=8").json(), replay(TRACE, "--machines 1:gpu=8").json());
}

#[test]
fn a_slip_is_refused_with_its_cause() {
    for (trace, options, cause) in [
        (TRACE.replace(',', ";"), "--machines 1:gpu=8", "with no column user"),
        (TRACE.replace("600,4", "-1,4"), "--machines 1:gpu=8", "line 4: duration is \"-1\""),
        (TRACE.replace("600,4", "1e18,4"), "--machines 1:gpu=8", "more than a hundred years"),
        ("[]".into(), "--machines 1:gpu=8", "no work that has run"),
        ("{}".into(), "--machines 1:gpu=8", "allot apps --json"),
        (TRACE.into(), "--machines 8", "as in 16:gpu=8"),
        (TRACE.into(), "--machines 1:gpu=8 --quota gpu=4", "the team's name and a colon"),
        (TRACE.into(), "--machines 1:gpu=8 --team a:bo --team b:bo", "is in two teams"),
    ] {
        replay(trace, options).says(2, &[cause]);
    }
}
