//! Driven applications over gRPC alone, as a framework other than Spark would have them, and draining.

use allot_client::{Client, Driver};
use allot_core::Exit;
use allot_proto::v1::{self, DriveResponse, ExecutorState};
use rustix::process::Signal;
use serde_json::json;

use crate::cluster::{Cluster, until};
use crate::sandbox::{assert_has, wait_for};

pub(crate) fn target(profile_id: u32, gpus: &str, count: u32) -> v1::ExecutorTarget {
    let request =
        v1::Request { cores: 2, memory_mib: 100, resources: [("gpu".into(), gpus.into())].into(), criteria: None };
    v1::ExecutorTarget { profile_id, request: Some(request), count: Some(count), together: 0 }
}

pub(crate) async fn submit(cluster: &Cluster, script: &str, count: u32) -> (String, Client) {
    let client = Client::new(&cluster.masters(&cluster.own_token("admin")), |_| {});
    let (argv, directory) = (["sh", "-c", script].map(String::from).into(), cluster.sandbox.path(""));
    let env = [("ALLOT_TEST_SANDBOX".into(), cluster.sandbox.root.to_str().unwrap().into())].into();
    let submission = v1::SubmitRequest {
        command: Some(v1::Command { argv, directory, env, ..Default::default() }),
        driven: Some(v1::Driven { request: target(0, "1", count).request, count: Some(count), ..Default::default() }),
        ..Default::default()
    };
    (client.submit(submission).await.unwrap().id, client)
}

async fn hear(driver: &mut Driver, is_wanted: impl Fn(&DriveResponse) -> bool) -> DriveResponse {
    let listen = async {
        loop {
            match driver.next().await.unwrap() {
                response if is_wanted(&response) => return response,
                response => assert_eq!(response.exit, None, "{response:?}"),
            }
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), listen).await.expect("the response never came")
}

async fn hear_of(driver: &mut Driver, index: u32, state: ExecutorState) -> v1::Executor {
    let is_it = |executor: &v1::Executor| executor.index == index && executor.state() == state;
    hear(driver, |response| response.executors.iter().any(is_it)).await.executors.into_iter().find(is_it).unwrap()
}

#[tokio::test]
async fn executors_follow_the_targets_through_a_restart_of_the_master() {
    let (mut cluster, _worker) = Cluster::with_gpus(3);
    let script = "echo $ALLOT_EXECUTOR_ID $ALLOT_PROFILE_ID $ALLOT_CORES $ALLOT_MEMORY_MIB $CUDA_VISIBLE_DEVICES; \
                  echo $$ >$ALLOT_EXECUTOR_ID.pid; exec sleep 1000";
    let (id, client) = submit(&cluster, script, 1).await;
    let mut driver = client.drive(&id);
    hear_of(&mut driver, 0, ExecutorState::Running).await;

    driver.set_target(target(7, "2", 2));
    let wait = hear(&mut driver, |response| !response.waits.is_empty()).await.waits.remove(0);
    assert!(wait.profile_id == 7 && !wait.is_hopeless);
    assert_has(&wait.reason.unwrap().summary, &["waiting for 2 gpu", "(profile 7)"]);
    cluster.sandbox.pid_in("1.pid");
    assert_eq!(cluster.allot(&["logs", &id, "--executor", "1"]).ok().stdout, "1 7 2 100 1,2\n");
    cluster.allot(&["logs", &id, "--executor", "2"]).says(2, &["has no executor 2"]);

    cluster.master.stop(Signal::KILL);
    driver.set_target(target(7, "2", 0));
    driver.stop(1);
    cluster.start_master();
    assert_eq!(hear_of(&mut driver, 1, ExecutorState::Ended).await.dismissal(), v1::Dismissal::Unwanted);
    cluster.wait_for_cards(&[1.0, 0.0, 0.0]);

    driver.set_target(target(8, "4", 1));
    assert!(hear(&mut driver, |response| !response.waits.is_empty()).await.waits[0].is_hopeless);
    driver.end(Exit::Code(0).into());
    hear(&mut driver, |response| response.exit.is_some()).await;
    let app = cluster.json(&["show", &id]);
    assert_eq!((&app["state"], app["executors"].as_array().unwrap().len()), (&json!("finished"), 2));
    assert_eq!(cluster.json(&["status"])["resources"]["gpu"]["used"], 0.0);
    assert_eq!(cluster.allot(&["logs", "-f", &id]).ok().stdout.lines().count(), 2);
}

#[tokio::test]
async fn a_driver_that_never_comes_or_goes_silent_fails_its_application() {
    let cluster = Cluster::new("spark.allot.master.driverTimeout 1s");
    let _worker = cluster.worker("w", 2, "");
    let ((absent, _), (silent, client)) =
        (submit(&cluster, "sleep 1000", 1).await, submit(&cluster, "sleep 1000", 1).await);
    let mut driver = client.drive(&silent);
    driver.next().await.unwrap();
    for id in [absent, silent] {
        cluster.allot(&["wait", &id]).says(125, &["its driver was not heard from for 1s"]);
    }
    cluster.wait_for_cards(&[0.0, 0.0]);
}

#[tokio::test]
async fn only_a_driven_application_can_be_driven() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let ((id, client), command) = (submit(&cluster, "true", 0).await, cluster.detach(&[], "true"));
    assert_has(&client.drive(&command).next().await.unwrap_err().to_string(), &["has no driver"]);
    let mut driver = client.drive(&id);
    driver.set_target(target(1, "lots", 1));
    assert_has(&driver.next().await.unwrap_err().to_string(), &["the amount of gpu is \"lots\""]);
    cluster.allot(&["rerun", &id]).says(2, &["submit it again"]);
}

#[test]
fn a_drained_worker_finishes_what_runs_and_takes_nothing_more_until_it_is_uncordoned() {
    let (mut cluster, worker) = Cluster::with_gpus(2);
    let command = cluster.detach(&["--gpus", "1"], &until("go"));
    let array = cluster.detach(&["--gpus", "1", "--array", "1-5"], &until("go"));
    cluster.wait_for_tasks(&array, "running", 1);
    let mut drain = cluster.spawn(&["drain", "w"]);
    drain.wait_for_stderr("waiting for the work on");
    // Only once the tasks that were granted ahead are back does the array wait for the worker.
    wait_for("the reason", || cluster.allot(&["why", &array]).stdout.contains("1 worker draining").then_some(()));
    cluster.master.stop(Signal::KILL);
    cluster.start_master();
    cluster.sandbox.write("go", "");
    assert_has(&drain.finish().ok().stdout, &["draining"]);
    assert_eq!((cluster.state(&command), cluster.state(&array)), ("finished".into(), "waiting".into()));

    assert_eq!(cluster.json(&["uncordon", &worker.id])["state"], "alive");
    cluster.allot(&["wait", &array]).ok();
    cluster.allot(&["drain", "nobody"]).says(2, &["there is no worker \"nobody\""]);
}

#[tokio::test]
async fn a_held_driven_application_keeps_its_executors_and_gets_no_more() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let other = cluster.detach(&["--gpus", "1"], &until("go"));
    let (id, client) = submit(&cluster, "sleep 600", 2).await;
    let mut driver = client.drive(&id);
    hear_of(&mut driver, 0, ExecutorState::Running).await;
    cluster.allot(&["hold", &id]).ok();
    cluster.sandbox.write("go", "");
    cluster.allot(&["wait", &other]).ok();
    cluster.wait_for_cards(&[0.0, 1.0]);
    assert_has(&cluster.allot(&["why", &id]).ok().stdout, &["it is held"]);
    cluster.allot(&["release", &id]).ok();
    hear_of(&mut driver, 1, ExecutorState::Running).await;
}

#[tokio::test]
async fn an_executor_of_a_driven_application_can_be_entered() {
    let (cluster, _worker) = Cluster::with_gpus(2);
    let (id, _client) = submit(&cluster, "echo $$ >pid$ALLOT_EXECUTOR_ID; sleep 600", 2).await;
    cluster.sandbox.pid_in("pid1");
    let seen =
        cluster.allot(&["exec", &id, "--executor", "1", "printenv", "ALLOT_EXECUTOR_ID", "CUDA_VISIBLE_DEVICES"]);
    assert_eq!(seen.ok().stdout, "1\n1\n");
}
