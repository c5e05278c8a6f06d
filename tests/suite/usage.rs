//! `allot usage`. The sums themselves are tested in `allot-core`, where time stands still.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::sandbox::{assert_has, wait_for};

/// Past use decays from one report to the next.
fn without_past_use(mut report: Value) -> Value {
    for user in report["users"].as_array_mut().unwrap() {
        user["past_use"].take();
    }
    report
}

#[test]
fn device_hours_outlast_their_applications_and_a_restart_and_are_shown_only_to_those_who_may_see_them() {
    let mut cluster = Cluster::new("spark.deploy.retainedApplications 2");
    let _worker = cluster.worker("w", 2, "");
    assert_eq!(cluster.allot(&["usage"]).ok().stdout, "no device was held\n");
    cluster.allot(&["usage", "--user", "typo"]).says(0, &["nothing is on record for \"typo\""]);
    let [vision, speech] = ["vision", "speech"].map(|user| cluster.new_token(&[user]));
    cluster.with(&vision, &["run", "--gpus", "2", "--name", "train", "sleep", "0.2"]).ok();
    cluster.with(&speech, &["run", "--gpus", "0.25", "sleep", "0.1"]).ok();
    let hours = |id: &str, devices: f64| {
        let app = cluster.json(&["show", id]);
        devices * (app["ended_unix_ms"].as_f64().unwrap() - app["started_unix_ms"].as_f64().unwrap()) / 3.6e6
    };
    let before = cluster.json(&["usage"]);
    for (row, (user, hours)) in [("vision", hours("0", 2.0)), ("speech", hours("1", 0.25))].into_iter().enumerate() {
        for list in ["users", "applications"] {
            assert_eq!(before[list][row]["user"], user);
            assert!(
                (before[list][row]["device_hours"]["gpu"].as_f64().unwrap() - hours).abs() * 3.6e6 < 2.0,
                "{before}"
            );
        }
    }
    assert_has(
        &cluster.allot(&["usage"]).ok().stdout,
        &["USER    PAST USE  GPU-HOURS  GPU USED  CORE-HOURS  CPU USED\nvision  ", "%     0.0", "train"],
    );

    wait_for("both to be forgotten", || {
        cluster.allot(&["run", "true"]).ok();
        (cluster.json(&["usage"])["applications"] == json!([])).then_some(())
    });
    let after = without_past_use(cluster.json(&["usage", "--since", "1d"]));
    let ms = |report: &Value, row: usize| report["users"][row]["device_hours"]["gpu"].as_f64().unwrap() * 3.6e6;
    assert!((0..2).all(|row| (ms(&before, row) - ms(&after, row)).abs() < 3.0), "{before} {after}");
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    assert_eq!(without_past_use(cluster.json(&["usage"])), after);

    assert_eq!(
        without_past_use(cluster.with(&speech, &["usage", "--json"]).json())["users"],
        json!([after["users"][1]])
    );
    assert_eq!(without_past_use(cluster.json(&["usage", "--user", "vision"]))["users"], json!([after["users"][0]]));
    cluster.with(&speech, &["usage", "--user", "vision"]).says(2, &["only the usage of speech"]);
    for period in ["--until=2d", "--since=9999-12-31"] {
        assert_eq!(cluster.json(&["usage", period])["users"], json!([]));
    }
    cluster.allot(&["usage", "--since", "2026-02-30"]).says(2, &["write a date such as"]);
    cluster.allot(&["usage", "--since", "1d", "--until", "2d"]).says(2, &["swap them"]);
}
