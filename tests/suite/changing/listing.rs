//! `allot ps`, and who holds a device.

use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::sandbox::assert_has;

fn column(entries: &Value, key: &str) -> Vec<Value> {
    entries.as_array().unwrap().iter().map(|entry| entry[key].clone()).collect()
}

#[test]
fn the_queue_is_in_the_order_of_its_turns_with_a_reason_for_each() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let held = cluster.detach(&["--hold"], "true");
    let running = cluster.detach(&["--gpus", "1"], "sleep 600");
    let follower = cluster.detach(&["--after", &running], "true");
    let [low, high] = ["0", "1"].map(|priority| cluster.detach(&["--gpus", "1", "--priority", priority], "true"));
    let queue = cluster.json(&["ps"]);
    assert_eq!(column(&queue, "id"), [running, high, low, held, follower]);
    assert_eq!(column(&queue, "reason"), ["on w", "waiting for gpu", "waiting for gpu", "held", "after 1"]);
}

#[test]
fn a_colleague_sees_the_user_the_request_and_the_times_and_nothing_of_what_runs() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let options =
        ["--gpus", "2", "--time-limit", "2h", "--name", "secret", "--where", "host!=secret", "--output", "secret"];
    cluster.detach_as(&cluster.user("ana"), &options, "sleep 600 # secret");
    let bo = cluster.user("bo");
    let [table, json, devices] =
        [&["ps"][..], &["ps", "--json"], &["devices"]].map(|args| cluster.with(&bo, args).ok().stdout);
    assert_has(&table, &["ana", "running", "2 gpu", "1h59m"]);
    assert_has(&devices, &["(ana, 1h59m left)"]);
    assert!(!(table + &json + &devices).contains("secret"));
    assert_eq!(cluster.with(&bo, &["ps", "--name", "secret", "--json"]).json(), json!([]));
}

#[test]
fn the_queue_fits_100_columns_whatever_the_names_are() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let user = cluster.user(&"u".repeat(30));
    for _ in 0..2 {
        let options = [
            "--gang",
            "2",
            "--gpus",
            "1",
            "--cpus",
            "4",
            "--memory",
            "1500m",
            "--time-limit",
            "400d",
            "--name",
            &"模型".repeat(30),
        ];
        cluster.detach_as(&user, &options, "sleep 600");
    }
    let table = cluster.allot(&["ps"]).ok().stdout;
    assert!(
        table.contains("START") && table.lines().all(|line| unicode_width::UnicodeWidthStr::width(line) <= 100),
        "{table}"
    );
}

#[test]
fn a_start_is_estimated_as_far_as_time_limits_tell() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let limits: [&[&str]; 6] = [
        &["--gpus", "1", "--time-limit", "1h"],
        &["--gpus", "1", "--time-limit", "3h"],
        &["--gpus", "1", "--time-limit", "1h"],
        &["--gpus", "2", "--time-limit", "4h"],
        &["--gpus", "2"],
        &["--gpus", "1"],
    ];
    for options in limits {
        cluster.detach(options, "sleep 600");
    }
    let queue = cluster.json(&["ps"]);
    let start = queue[0]["started_unix_ms"].as_u64().unwrap();
    let hours: Vec<_> = column(&queue, "estimated_start_unix_ms")
        .iter()
        .map(|time| Some((time.as_u64()? - start) / 3_600_000))
        .collect();
    assert_eq!(hours, [None, None, Some(1), Some(3), Some(7), None]);
}

#[test]
fn work_is_not_said_to_be_behind_work_that_wants_other_cards() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let on =
        |address: &str| cluster.detach(&["--gpus", "1", "--where", &format!("gpu.address={address}")], "sleep 600");
    let [_, _, other, ours] = ["0", "1", "0", "1"].map(on);
    assert!(!cluster.reason(&ours).contains(&format!("behind {other}")));
    assert_has(&cluster.reason(&cluster.detach(&["--gpus", "1"], "true")), &[&format!("behind {other}")]);
}
