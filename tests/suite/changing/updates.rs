//! `allot update` and `allot signal`.

use allot_proto::v1;
use rustix::process::Signal;

use super::KINDS;
use crate::cluster::{Cluster, until};
use crate::sandbox::assert_has;

#[test]
fn an_extended_limit_holds_without_a_master_or_a_worker_for_every_kind() {
    let (mut cluster, mut worker) = Cluster::with_gpus(0);
    let script = format!("trap 'echo >>heard' USR1; echo >>started; {}", until("go"));
    let ids = KINDS.map(|(kind, _)| cluster.detach(&[kind, &["--time-limit", "4s"]].concat(), &script));
    let witness =
        cluster.detach(&["--time-limit", "5s"], "trap 'echo >late; exit' TERM; echo >>started; sleep 600 & wait");
    cluster.lines_in("started", 6);
    for id in &ids {
        assert_has(&cluster.allot(&["update", id, "--time-limit", "+1h"]).ok().stdout, &["by 1h to 1h 4s"]);
        // This follows the new limit to the executor.
        cluster.allot(&["signal", id, "USR1"]).ok();
    }
    cluster.lines_in("heard", 5);
    cluster.master.stop(Signal::KILL);
    worker.process.stop(Signal::KILL);
    cluster.lines_in("late", 1);
    cluster.sandbox.write("go", "");
    cluster.start_master();
    let _worker = cluster.worker("w", 0, "");
    cluster.allot(&["wait", &witness]).says(143, &["time limit"]);
    for id in &ids {
        assert_eq!(cluster.allot(&["wait", id, "--json"]).json()["time_limit_ms"], 3_604_000);
    }
}

#[test]
fn a_limit_that_is_set_while_the_worker_is_away_applies_when_it_returns() {
    let (cluster, mut worker) = Cluster::with_gpus(0);
    let id = cluster.detach(&[], "echo >>started; sleep 600");
    cluster.lines_in("started", 1);
    worker.process.stop(Signal::KILL);
    cluster.wait_for_worker(&worker.id, "connected", false.into());
    cluster.allot(&["update", &id, "--time-limit", "4s"]).says(0, &["not connected"]);
    let _worker = cluster.worker("w", 0, "");
    cluster.allot(&["wait", &id]).says(143, &["time limit of 4s"]);
}

#[test]
fn a_task_that_is_past_a_new_limit_keeps_its_old_one_and_the_next_gets_the_new() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let script = "trap 'exit 0' USR1; echo >>started; sleep 600 & wait";
    let id = cluster.detach(&["--array", "1-2", "--max-running", "1"], script);
    cluster.lines_in("started", 1);
    cluster.allot(&["update", &id, "--time-limit", "1ms"]).ok();
    cluster.allot(&["signal", &id, "USR1"]).ok();
    cluster.allot(&["wait", &id]).says(1, &["1 of 2 tasks finished", "time limit of 1ms"]);
}

#[test]
fn a_limit_that_would_bring_the_stop_signal_at_once_is_refused() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach(&["--time-limit", "2h", "--signal", "USR1@1h"], "echo >started; sleep 600");
    cluster.lines_in("started", 1);
    cluster.allot(&["update", &id, "--time-limit", "1h"]).says(2, &["its signal comes 1h ahead"]);
    cluster.allot(&["update", &id, "--time-limit", "3600001ms"]).says(2, &["would stop it at once"]);
}

#[test]
fn a_limit_that_has_passed_already_is_refused_as_a_slip() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach(&["--time-limit", "1h"], "echo >started; sleep 600");
    cluster.lines_in("started", 1);
    cluster.allot(&["update", &id, "--time-limit", "1ms"]).says(2, &["would stop it at once", "+TIME"]);
}

#[test]
fn a_new_priority_reorders_the_queue_and_outlasts_a_crash() {
    let (mut cluster, _worker) = Cluster::with_gpus(1);
    cluster.detach(&["--gpus", "1"], &until("go"));
    let ids = ["first", "second"].map(|name| cluster.detach(&["--gpus", "1"], &format!("printf {name} >>order")));
    cluster.allot(&["update", &ids[1], "--priority", "3"]).ok();
    cluster.crash_and_restart_master();
    cluster.sandbox.write("go", "");
    cluster.allot(&["wait", &ids[0], &ids[1]]).ok();
    assert_eq!(std::fs::read_to_string(cluster.sandbox.path("order")).unwrap(), "secondfirst");
}

#[test]
fn a_priority_from_an_update_passes_other_users_only_if_an_administrator_gave_it() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let [ana, bo] = ["ana", "bo"].map(|name| cluster.user(name));
    cluster.detach(&["--gpus", "1"], &until("go"));
    let [_, later] = [&bo, &ana].map(|token| cluster.detach_as(token, &["--gpus", "1"], "true"));
    let next = || cluster.json(&["ps", "--state", "waiting"])[0]["user"].clone();
    cluster.with(&ana, &["update", &later, "--priority", "3"]).ok();
    assert_eq!(next(), "bo");
    cluster.allot(&["update", &later, "--priority", "3"]).ok();
    assert_eq!(next(), "ana");
}

#[test]
fn a_lower_limit_on_running_tasks_frees_cards_as_tasks_end_and_a_higher_one_takes_them() {
    let (cluster, _worker) = Cluster::with_gpus(3);
    let id = cluster.detach(&["--gpus", "1", "--array", "1-20"], &until("go$ALLOT_TASK_ID"));
    cluster.wait_for_tasks(&id, "running", 3);
    cluster.allot(&["update", &id, "--max-running", "1"]).ok();
    cluster.attach(&[], "touch go2 go3").finish().ok();
    cluster.wait_for_cards(&[1.0, 0.0, 0.0]);
    cluster.allot(&["update", &id, "--max-running", "2"]).ok();
    cluster.wait_for_tasks(&id, "running", 2);
    cluster.allot(&["update", &id, "--max-running", "none"]).ok();
    cluster.wait_for_tasks(&id, "running", 3);
}

#[tokio::test]
async fn a_submission_that_is_repeated_after_an_update_is_still_the_same() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let client = allot_client::Client::new(&cluster.masters(&cluster.own_token("admin")), |_| {});
    let command = Some(v1::Command { argv: vec!["true".into()], ..Default::default() });
    let request = v1::SubmitRequest { idempotency_key: "k".into(), command, hold: true, ..Default::default() };
    let id = client.submit(request.clone()).await.unwrap().id;
    cluster.allot(&["update", &id, "--priority", "1", "--time-limit", "1h"]).ok();
    assert_eq!(client.submit(request.clone()).await.unwrap().id, id);
    assert!(client.submit(v1::SubmitRequest { priority: 1, ..request }).await.is_err());
}

#[test]
fn a_signal_needs_something_that_runs() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let id = cluster.detach(&["--hold"], "true");
    cluster.allot(&["signal", &id, "usr1"]).says(2, &["nothing of it runs"]);
    cluster.allot(&["signal", &id, "USR9"]).says(2, &["write a signal such as"]);
}
