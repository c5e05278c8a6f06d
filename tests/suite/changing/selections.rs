//! Picking applications by id, name and filter, and killing tasks.

use serde_json::json;

use crate::cluster::{Cluster, until};
use crate::sandbox::assert_has;

#[test]
fn a_filter_without_a_user_reaches_only_the_callers_own_work_even_for_an_administrator() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let (own, anas) =
        (cluster.detach(&["--hold"], "true"), cluster.detach_as(&cluster.user("ana"), &["--hold"], "true"));
    assert_eq!(cluster.json(&["kill", "--state", "waiting"])["ids"], json!([own]));
    assert_eq!(cluster.json(&["kill", "--user", "ana"])["ids"], json!([anas]));
}

#[test]
fn no_change_reaches_a_colleagues_work_or_comes_from_a_viewer() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach_as(&cluster.user("ana"), &["--pty"], "sleep 600");
    let changes: [&[&str]; 9] = [
        &["kill", &id],
        &["kill", "--user", "ana"],
        &["hold", &id],
        &["release", &id],
        &["requeue", &id],
        &["update", &id, "--priority", "-1"],
        &["signal", &id, "TERM"],
        &["exec", &id, "true"],
        &["attach", &id],
    ];
    for token in [cluster.user("bo"), cluster.new_token(&["eye", "--role", "viewer"])] {
        for change in changes {
            let ended = cluster.with(&token, change);
            assert!(
                ended.status != 0 && (ended.stderr.contains("another user's") || ended.stderr.contains("role")),
                "{change:?}: {ended:?}"
            );
        }
    }
    let app = cluster.json(&["show", &id]);
    assert_eq!((&app["state"], &app["changes"]), (&json!("running"), &json!([])));
}

#[test]
fn nothing_selected_is_refused_rather_than_taken_for_everything() {
    let cluster = Cluster::new("");
    cluster.allot(&["kill"]).says(2, &["no application is selected"]);
    cluster.allot(&["kill", ""]).says(2, &["a value is required"]);
}

#[test]
fn a_name_is_the_callers_latest_application_of_that_name() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.detach(&["--hold", "--name", "fit-1"], "true");
    let latest = cluster.detach(&["--name", "fit-1"], "echo latest");
    cluster.detach_as(&cluster.user("ana"), &["--name", "fit-1"], "true");
    assert_eq!(cluster.json(&["wait", "fit-1"])["id"], latest);
    assert_eq!(cluster.allot(&["logs", "fit-1"]).ok().stdout, "latest\n");
    cluster.allot(&["show", "fit-2"]).says(2, &["there is no application \"fit-2\""]);
}

#[test]
fn one_bad_id_does_not_keep_the_others_from_being_killed() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach(&[], "sleep 600");
    cluster.allot(&["kill", "999", &id]).says(1, &["there is no application \"999\""]);
    assert_eq!(cluster.state(&id), "killed");
}

#[test]
fn the_owner_reads_who_killed_the_work_and_why_after_a_crash() {
    let (mut cluster, _worker) = Cluster::with_gpus(0);
    let ana = cluster.user("ana");
    let id = cluster.detach_as(&ana, &[], "sleep 600");
    cluster.allot(&["kill", &id, "--reason", "the rack is moving"]).ok();
    cluster.crash_and_restart_master();
    cluster.with(&ana, &["wait", &id]).says(143, &["killed by admin", "admin killed it: the rack is moving"]);
    let change = &cluster.with(&ana, &["show", &id, "--json"]).json()["changes"][0];
    assert_eq!([&change["user"], &change["action"], &change["reason"]], ["admin", "killed it", "the rack is moving"]);
}

#[test]
fn killed_tasks_end_wherever_they_are_and_are_not_retried_while_the_others_go_on() {
    let (mut cluster, _worker) = Cluster::with_gpus(2);
    let script = format!("echo $ALLOT_TASK_ID >>started; {}", until("go"));
    let id = cluster.detach(&["--gpus", "1", "--array", "1-10", "--retries", "3"], &script);
    cluster.lines_in("started", 2);
    // One runs, one has been granted ahead, and the others have never been granted.
    assert_has(&cluster.allot(&["kill", &id, "--task", "2-3,7-9"]).ok().stdout, &["killed tasks 2-3,7-9"]);
    cluster.crash_and_restart_master();
    cluster.wait_for_tasks(&id, "killed", 5);
    cluster.sandbox.write("go", "");
    cluster.allot(&["wait", &id]).says(1, &["5 of 10 tasks finished, 5 killed"]);
    assert_eq!(cluster.lines_in("started", 6), ["1", "10", "2", "4", "5", "6"]);
    assert_eq!(cluster.json(&["show", &id])["stages"][0]["unfinished_tasks"], "2-3,7-9");
}

#[test]
fn tasks_that_cannot_be_killed_are_refused_with_the_cause() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let (command, array) = (cluster.detach(&["--hold"], "true"), cluster.detach(&["--hold", "--array", "1-2"], "true"));
    cluster.allot(&["kill", &command, "--task", "0"]).says(2, &["only an array or a job"]);
    cluster.allot(&["kill", &array, "--task", "5"]).says(2, &["none of those tasks"]);
}

#[test]
fn waiting_for_a_name_gives_the_status_of_a_failure_that_is_over_already() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    cluster.attach(&["--name", "sweep"], "exit 3").finish();
    cluster.detach(&["--name", "sweep"], "true");
    cluster.allot(&["wait", "--name", "sweep"]).says(3, &["exited with status 3"]);
}

#[test]
fn a_wait_that_times_out_leaves_the_work_alone() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach(&[], "sleep 600");
    cluster.allot(&["wait", "--mine", "--timeout", "100ms"]).says(124, &[&id]);
    assert_eq!(cluster.state(&id), "running");
}

#[test]
fn killing_every_other_task_of_a_huge_array_is_refused() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach(&["--hold", "--array", "1-1000000"], "true");
    cluster.allot(&["kill", &id, "--task", "1-1000000:2"]).says(2, &["10000 separate ranges"]);
}

#[test]
fn waiting_for_a_mistyped_name_is_no_success() {
    Cluster::new("").allot(&["wait", "--name", "trian"]).says(125, &["no application named \"trian\""]);
}
