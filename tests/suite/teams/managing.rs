//! `allot team`, and where teams are shown.

use serde_json::json;

use super::Lab;
use crate::cluster::{Cluster, until};
use crate::history::wait_for_stored;
use crate::sandbox::{assert_has, wait_for};

/// Ana holds three GPUs, of which one is borrowed.
fn borrowing() -> Lab {
    let lab = Lab::new(4);
    lab.cluster.detach_as(&lab.ana, &["--gpus", "3", "--preemptible"], &until("go"));
    lab
}

#[test]
fn teams_and_their_members_outlast_a_restart() {
    let mut lab = borrowing();
    lab.cluster.allot(&["team", "set", "vision", "--limit", "gpu=3,memory=1g", "--weight", "2"]).ok();
    lab.cluster.crash_and_restart_master();
    let mut vision = lab.cluster.with(&lab.bo, &["team", "list", "--json"]).json()[1].take();
    assert!(vision["past_use"].take().is_number());
    let expected = json!({"name": "vision", "quota": {"gpu": 2.0}, "effective_quota": {"gpu": 2.0}, "limit": {"gpu": 3.0, "memory": 1024.0},
        "weight": 2, "members": ["ana"], "used": {"gpu": 3.0, "cpu": 1.0}, "borrowed": {"gpu": 1.0}, "past_use": null, "waiting": 0});
    assert_eq!(vision, expected);
}

#[test]
fn the_history_keeps_an_applications_team_when_that_is_removed() {
    let lab = Lab::new(2);
    lab.cluster.with(&lab.ana, &["run", "true"]).ok();
    wait_for_stored(&lab.cluster, 0);
    lab.cluster.allot(&["team", "remove", "vision"]).ok();
    assert_eq!(lab.cluster.json(&["show", "0"])["team"], "vision");
}

#[test]
fn the_metrics_and_the_web_ui_say_what_is_borrowed() {
    let lab = borrowing();
    assert_has(
        &lab.cluster.page("/metrics"),
        &[
            r#"allot_team_borrowed{team="vision",resource="gpu"} 1"#,
            r#"allot_team_borrowed{team="speech",resource="gpu"} 0"#,
        ],
    );
    assert_has(&lab.cluster.page("/teams"), &["vision", r#""Holds">3 gpu, 1 cpu<"#, r#""Borrowed">1 gpu<"#]);
}

#[test]
fn usage_is_summed_up_by_team() {
    let lab = borrowing();
    let usage = wait_for("past use", || {
        Some(lab.cluster.json(&["usage"])).filter(|it| it["teams"][0]["past_use"].as_f64() > Some(0.0))
    });
    assert_eq!([&usage["teams"][0]["team"], &usage["users"][0]["team"]], ["vision"; 2]);
}

#[test]
fn work_that_waits_under_a_quota_starts_when_the_quota_is_raised() {
    let lab = Lab::new(4);
    lab.cluster.detach_as(&lab.ana, &["--gpus", "2"], &until("go"));
    let id = lab.cluster.detach_as(&lab.ana, &["--gpus", "1"], "true");
    assert_has(&lab.cluster.allot(&["ps"]).ok().stdout, &["team's quota"]);
    lab.cluster.allot(&["team", "set", "speech", "--quota", "gpu=1"]).ok();
    lab.cluster.allot(&["wait", &id]).ok();
}

#[test]
fn once_its_teams_are_removed_a_cluster_is_open_to_all() {
    let lab = Lab::new(2);
    lab.cluster
        .with(&lab.ana, &["run", "--gpus", "2", "true"])
        .says(125, &["team vision can count on 1 gpu", "--preemptible"]);
    for team in ["vision", "speech"] {
        lab.cluster.allot(&["team", "remove", team]).ok();
    }
    lab.cluster.with(&lab.ana, &["run", "--gpus", "2", "true"]).ok();
}

#[test]
fn quotas_that_exceed_the_cluster_get_a_warning() {
    let lab = Lab::new(4);
    let warning = "the teams' quotas add up to 8 gpu, and the cluster has 4 gpu";
    lab.cluster.allot(&["team", "set", "vision", "--quota", "gpu=6"]).says(0, &[warning]);
    assert_has(&lab.cluster.allot(&["status"]).ok().stdout, &[warning]);
    assert_has(&lab.cluster.allot(&["team", "list"]).ok().stdout, &["3 gpu (set to 6 gpu)"]);
}

#[test]
fn a_second_token_does_not_move_its_user_to_another_team() {
    let lab = Lab::new(2);
    lab.cluster
        .allot(&["token", "create", "laptop", "--user", "ana", "--team", "speech"])
        .says(2, &["ana is in team vision", "--add ana"]);
}

#[test]
fn a_slip_is_refused_with_its_cause_and_makes_no_team() {
    let cluster = Cluster::new("");
    for (words, cause) in [
        ("team set a --quota 8", "is not NAME=AMOUNT"),
        ("team set a --quota gpu=0.5", "write a whole number"),
        ("team set a --quota gpu=1,gpu=2", "gpu is named twice"),
        ("team set a --quota memory=64", "unit"),
        ("team set a --quota gpu=8 --limit gpu=4", "the limit of 4 gpu is below the quota of 8 gpu"),
        ("team set a --weight 0", "--weight"),
        ("team set a --weight 0.5", "write a whole number of 1 or more"),
        ("team set a --quota gpu=18446744073709551615", "up to 4294967295"),
        ("team set a --add bo --remove bo", "both added and removed"),
        ("token create w --role worker --team a", "so it has no team"),
        ("team set a/b", "cannot name a team"),
        ("team set a --add <b>", "cannot name a user"),
        ("team remove a", "there is no team"),
        ("token create ana --team a", "there is no team"),
    ] {
        let ended = cluster.allot(&words.split(' ').collect::<Vec<_>>());
        assert!(ended.status > 0 && ended.stderr.contains(cause), "{words}: {}", ended.stderr);
    }
    assert_eq!(cluster.json(&["team", "list"]), json!([]));
}
