//! The gRPC interface, as a program other than our CLI meets it.

use allot_client::Channel;
use allot_proto::v1::cluster_service_client::ClusterServiceClient;
use allot_proto::v1::watch_response::Change;
use allot_proto::v1::worker_service_client::WorkerServiceClient;
use allot_proto::v1::{self, ApplicationState};
use rustix::process::Signal;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::cluster::Cluster;
use crate::sandbox::assert_has;

async fn channel(cluster: &Cluster) -> Channel {
    cluster.channel(Some(&cluster.own_token("admin"))).await
}

fn submission(argv: &[&str]) -> v1::SubmitRequest {
    let command = Some(v1::Command { argv: argv.iter().map(|word| word.to_string()).collect(), ..Default::default() });
    v1::SubmitRequest { command, wait_for_workers: true, ..Default::default() }
}

#[tokio::test]
async fn health_covers_the_server_and_each_service() {
    let cluster = Cluster::new("");
    let mut health = HealthClient::new(channel(&cluster).await);
    for service in ["", "allot.v1.ClusterService", "allot.v1.WorkerService"] {
        let response = health.check(HealthCheckRequest { service: service.into() }).await.unwrap();
        assert_eq!(response.into_inner().status(), ServingStatus::Serving);
    }
}

#[tokio::test]
async fn a_watch_sees_workers_arrive_and_applications_go_through_their_states() {
    let cluster = Cluster::new("");
    let mut client = ClusterServiceClient::new(channel(&cluster).await);
    let mut changes = client.watch(v1::WatchRequest::default()).await.unwrap().into_inner();
    let mut next = async || changes.message().await.unwrap().unwrap().change.unwrap();
    assert_eq!(next().await, Change::Started(true));
    client.submit(submission(&["true"])).await.unwrap();
    assert!(matches!(next().await, Change::Application(app) if app.state() == ApplicationState::Waiting));
    let worker = cluster.worker("w", 0, "");
    assert!(matches!(next().await, Change::Worker(seen) if seen.id == worker.id && seen.connected));
    let mut states = Vec::new();
    while states.last() != Some(&ApplicationState::Finished) {
        let Change::Application(app) = next().await else { panic!("only the application changes") };
        states.push(app.state());
    }
    states.dedup();
    assert_eq!(states, [ApplicationState::Running, ApplicationState::Finished]);
}

#[tokio::test]
async fn pages_hold_every_item_once_and_stay_under_the_message_limit() {
    let cluster = Cluster::new("");
    let _workers = [cluster.worker("a", 1500, ""), cluster.worker("b", 0, ""), cluster.worker("c", 3, "")];
    let mut client = ClusterServiceClient::new(channel(&cluster).await);
    let devices = cluster.json(&["devices"]);
    let addresses: Vec<_> = devices.as_array().unwrap().iter().map(|it| it["address"].as_str().unwrap()).collect();
    assert_eq!(addresses, (0..1500).chain(0..3).map(|n| n.to_string()).collect::<Vec<_>>());

    let first =
        client.list_workers(v1::ListWorkersRequest { page_size: 2, page_token: "".into() }).await.unwrap().into_inner();
    let request = v1::ListWorkersRequest { page_size: 2, page_token: first.next_page_token };
    let second = client.list_workers(request).await.unwrap().into_inner();
    assert_eq!((first.workers.len(), &*second.workers[0].host, &*second.next_page_token), (2, "c", ""));

    let request = Some(v1::Request { cores: 99, ..Default::default() });
    for _ in 0..4 {
        client
            .submit(v1::SubmitRequest { request: request.clone(), ..submission(&["x", &"y".repeat(1_500_000)]) })
            .await
            .unwrap();
    }
    assert_eq!(cluster.json(&["apps"]).as_array().unwrap().len(), 4);
    cluster.allot(&["kill", "2"]).ok();
    let killed = v1::ListApplicationsRequest { states: vec![ApplicationState::Killed.into()], ..Default::default() };
    assert_eq!(client.list_applications(killed).await.unwrap().into_inner().applications.len(), 1);
    let bad = v1::ListApplicationsRequest { page_token: "?".into(), ..Default::default() };
    assert_eq!(client.list_applications(bad).await.unwrap_err().code(), Code::InvalidArgument);
}

/// A command with an environment, and always the same idempotency key.
fn keyed(edit: fn(&mut v1::Command)) -> v1::SubmitRequest {
    let mut request = v1::SubmitRequest { idempotency_key: "k".into(), ..submission(&["true"]) };
    let command = request.command.as_mut().unwrap();
    command.env.insert("SHELL_PID".into(), "1".into());
    edit(command);
    request
}

async fn submit(cluster: &Cluster, request: v1::SubmitRequest) -> Result<String, Code> {
    let response = ClusterServiceClient::new(channel(cluster).await).submit(request).await;
    response.map(|it| it.into_inner().application.unwrap().id).map_err(|status| status.code())
}

/// Runs `check` on the keyed command as it waits, after a restart, after it has ended and after another restart.
async fn through_its_life(check: impl AsyncFn(&Cluster, &str)) {
    let mut cluster = Cluster::new("");
    let id = submit(&cluster, keyed(|_| {})).await.unwrap();
    for is_to_end in [false, true] {
        if is_to_end {
            cluster.allot(&["kill", &id]).ok();
        }
        check(&cluster, &id).await;
        cluster.master.stop(Signal::KILL);
        cluster.start_master();
        check(&cluster, &id).await;
    }
}

#[tokio::test]
async fn a_repeated_submission_is_one_application_whatever_its_environment() {
    through_its_life(async |cluster, id| {
        assert_eq!(submit(cluster, keyed(|_| {})).await.as_deref(), Ok(id));
        assert_eq!(submit(cluster, keyed(|it| it.env.clear())).await.as_deref(), Ok(id));
    })
    .await;
}

#[tokio::test]
async fn an_idempotency_key_is_refused_for_a_different_request() {
    through_its_life(async |cluster, _| {
        for request in [
            keyed(|it| it.argv = vec!["false".into()]),
            keyed(|it| it.directory = "/tmp".into()),
            keyed(|it| it.time_limit_ms = 1000),
            v1::SubmitRequest { priority: 1, ..keyed(|_| {}) },
            v1::SubmitRequest { retries: 1, ..keyed(|_| {}) },
        ] {
            assert_eq!(submit(cluster, request.clone()).await, Err(Code::AlreadyExists), "{request:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn bad_submissions_are_refused_with_the_cause() {
    let cluster = Cluster::new("");
    let mut client = ClusterServiceClient::new(channel(&cluster).await);
    let asking = |name: &str, amount: &str| {
        let request = Some(v1::Request { resources: [(name.into(), amount.into())].into(), ..Default::default() });
        v1::SubmitRequest { request, ..submission(&["true"]) }
    };
    let job = |change: fn(&mut v1::Stage)| {
        let size = Some(v1::stage::Size::Count(2));
        let mut stage =
            v1::Stage { name: "a".into(), command: submission(&["true"]).command, size, ..Default::default() };
        change(&mut stage);
        v1::SubmitRequest { job: Some(v1::Job { stages: vec![stage], stop_after: None }), ..Default::default() }
    };
    for (request, code, cause) in [
        (
            v1::SubmitRequest { job: Some(Default::default()), ..Default::default() },
            Code::InvalidArgument,
            "has 0 stages",
        ),
        (v1::SubmitRequest { retries: 1, ..job(|_| {}) }, Code::InvalidArgument, "set them in each stage"),
        (job(|stage| stage.after = vec!["a".into()]), Code::InvalidArgument, "a follows a"),
        (job(|stage| stage.size = None), Code::InvalidArgument, "stage a: it has no `count`"),
        (job(|stage| stage.lines = "x\n".into()), Code::InvalidArgument, "there is no line 0"),
        (job(|stage| stage.max_running = Some(0)), Code::InvalidArgument, "limit on running tasks is 0"),
        (job(|stage| stage.profile.get_or_insert_default().task_cpus = "0".into()), Code::InvalidArgument, "above 0"),
        (job(|_| {}), Code::FailedPrecondition, "stage a: no worker"),
        (v1::SubmitRequest::default(), Code::InvalidArgument, "`command` is not set"),
        (submission(&[]), Code::InvalidArgument, "no program"),
        (submission(&["a\0b"]), Code::InvalidArgument, "NUL"),
        (submission(&["x", &"y".repeat(3 << 20)]), Code::InvalidArgument, "limit of 2097152"),
        (asking("gpu", "1.5"), Code::InvalidArgument, "cannot span devices"),
        (asking("gpu", &"é".repeat(100_000)), Code::InvalidArgument, "write a whole number"),
        (asking("", "1"), Code::InvalidArgument, "is blank"),
        (v1::SubmitRequest { wait_for_workers: false, ..asking("gpu", "1") }, Code::FailedPrecondition, "no worker"),
    ] {
        let status = client.submit(request).await.unwrap_err();
        assert_eq!(status.code(), code, "{status}");
        assert_has(status.message(), &[cause]);
    }
}

#[tokio::test]
async fn a_worker_that_lists_a_device_twice_or_too_many_is_refused() {
    let cluster = Cluster::new("");
    let mut client = WorkerServiceClient::new(cluster.channel(Some(&cluster.own_token("worker"))).await);
    for (addresses, cause) in [(vec![0, 0], "listed twice"), ((0..4097).collect(), "more than the 4096")] {
        let devices = addresses.iter().map(|n| v1::Device { address: n.to_string(), ..Default::default() }).collect();
        let inventory =
            v1::Inventory { resources: [("gpu".into(), v1::DeviceList { devices })].into(), ..Default::default() };
        let register = v1::Register { worker_id: "w".into(), inventory: Some(inventory), ..Default::default() };
        let message = v1::LinkRequest { message: Some(v1::link_request::Message::Register(register)) };
        assert_has(client.link(tokio_stream::once(message)).await.unwrap_err().message(), &[cause]);
    }
    assert_eq!(cluster.json(&["workers"]), serde_json::json!([]));
}

#[tokio::test]
async fn a_registration_that_arrives_after_a_later_one_is_ignored() {
    let cluster = Cluster::new("");
    let mut client = WorkerServiceClient::new(cluster.channel(Some(&cluster.own_token("worker"))).await);
    let mut register = async |attempt, cores| {
        let inventory = Some(v1::Inventory { cores, ..Default::default() });
        let register = v1::Register { worker_id: "w".into(), attempt, inventory, ..Default::default() };
        let message = v1::LinkRequest { message: Some(v1::link_request::Message::Register(register)) };
        client.link(tokio_stream::once(message)).await.map(drop).map_err(|status| status.code())
    };
    assert_eq!((register(2, 8).await, register(1, 4).await), (Ok(()), Err(Code::Aborted)));
    assert_eq!(cluster.json(&["workers"])[0]["cores"], 8);
}
