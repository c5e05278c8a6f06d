//! Every method, with every role.

use std::collections::BTreeSet;

use allot_proto::v1::cluster_service_client::ClusterServiceClient;
use allot_proto::v1::worker_service_client::WorkerServiceClient;
use allot_proto::v1::{self, DESCRIPTOR, link_request};
use prost::Message;
use tonic::{Code, Request};

use crate::cluster::{Cluster, until};
use crate::sandbox::assert_has;

/// Each role with what it may call. `GetLeader` goes without saying.
const ALLOWED: [(&str, &str); 4] = [
    (
        "viewer",
        "GetCaller GetStatus GetApplication ListApplications ListQueue ListWorkers ListDevices ListUsage ListTeams GetWebLink Watch",
    ),
    (
        "user",
        "viewer Submit Rerun Drive Kill Requeue Change Exec ReadLogs ReadTaskLogs WriteStdin Forward GetSnapshotLimits PutSnapshot ReadFiles",
    ),
    ("admin", "user Drain Cordon Uncordon Forget CreateToken ListTokens RevokeToken SetTeam RemoveTeam"),
    ("worker", "GetCaller Link Relay KeepOutput FetchSnapshot"),
];

fn allowed(word: &'static str) -> BTreeSet<&'static str> {
    match ALLOWED.iter().find(|(role, _)| *role == word) {
        Some((_, words)) => words.split(' ').flat_map(allowed).chain(["GetLeader"]).collect(),
        None => [word].into(),
    }
}

async fn call(cluster: &Cluster, token: Option<&str>, path: &str) -> Code {
    let mut grpc = tonic::client::Grpc::new(cluster.channel(token).await);
    grpc.ready().await.unwrap();
    let (request, codec) = (Request::new(tokio_stream::once(())), tonic_prost::ProstCodec::<(), ()>::default());
    grpc.streaming(request, path.parse().unwrap(), codec).await.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn every_method_in_the_descriptor_is_open_to_its_roles_and_no_other() {
    let cluster = Cluster::new("");
    let tokens = ALLOWED.map(|(role, _)| (role, cluster.new_token(&[&format!("a-{role}"), "--role", role])));
    let forged = format!("{}{}", &tokens[2].1[..39], "0".repeat(48));
    let mut seen = BTreeSet::new();
    for service in prost_types::FileDescriptorSet::decode(DESCRIPTOR).unwrap().file.iter().flat_map(|it| &it.service) {
        for method in service.method.iter().map(|it| it.name()).chain(["OfALaterRelease"]) {
            let path = format!("/allot.v1.{}/{method}", service.name());
            for token in [None, Some(&*forged)] {
                assert_eq!(call(&cluster, token, &path).await, Code::Unauthenticated, "{path}");
            }
            for (role, token) in &tokens {
                let code = call(&cluster, Some(token), &path).await;
                assert_ne!(code, Code::Unauthenticated, "{role} {path}");
                assert_eq!(code != Code::PermissionDenied, allowed(role).contains(method), "{role} {path}: {code}");
            }
            seen.insert(method.to_owned());
        }
    }
    let listed = ALLOWED.iter().flat_map(|(role, _)| allowed(role)).chain(["OfALaterRelease"]);
    assert_eq!(seen, listed.map(String::from).collect(), "every method needs its roles here");
}

#[tokio::test]
async fn a_user_has_only_their_own_work_and_a_viewer_sees_no_secret() {
    let (cluster, _worker) = Cluster::with_gpus(1);
    let [ana, bo] = ["ana", "bo"].map(|name| cluster.new_token(&[name]));
    let (laptop, viewer) =
        (cluster.new_token(&["laptop", "--user", "ana"]), cluster.new_token(&["v", "--role", "viewer"]));
    let mut bos = ClusterServiceClient::new(cluster.channel(Some(&bo)).await);
    let mut changes = bos.watch(v1::WatchRequest::default()).await.unwrap().into_inner();
    cluster.with(&ana, &["run", "--detach", "sh", "-c", &format!("echo hunter2; {}", until("go"))]).ok();
    cluster.with(&ana, &["run", "--array", "1-2", "sh", "-c", "echo hunter2 >&2; exit 1"]);

    for args in [["show", "0"], ["why", "0"], ["logs", "0"], ["logs", "1"], ["kill", "0"], ["rerun", "1"]] {
        cluster.with(&bo, &args).says(1, &["is another user's"]);
    }
    let (app_id, denied) = (|| "0".to_owned(), Some(Code::PermissionDenied));
    let code = |status: Option<tonic::Status>| status.map(|it| it.code());
    assert_eq!(code(bos.read_logs(v1::ReadLogsRequest { app_id: app_id(), ..Default::default() }).await.err()), denied);
    assert_eq!(
        code(bos.read_task_logs(v1::ReadTaskLogsRequest { app_id: "1".into(), ..Default::default() }).await.err()),
        denied
    );
    assert_eq!(
        code(bos.write_stdin(v1::WriteStdinRequest { app_id: app_id(), ..Default::default() }).await.err()),
        denied
    );
    assert_eq!(code(bos.watch(v1::WatchRequest { app_id: app_id() }).await.err()), denied);
    assert_eq!(
        code(bos.drive(tokio_stream::once(v1::DriveRequest { app_id: app_id(), ..Default::default() })).await.err()),
        denied
    );

    let as_ana = v1::SubmitRequest {
        idempotency_key: "key".into(),
        command: Some(v1::Command { argv: vec!["true".into()], ..Default::default() }),
        owner: Some(v1::Owner { user: "ana".into(), account: "root".into() }),
        ..Default::default()
    };
    let own = bos.submit(as_ana.clone()).await.unwrap().into_inner().application.unwrap();
    let anas = ClusterServiceClient::new(cluster.channel(Some(&ana)).await).submit(as_ana).await.unwrap();
    assert_eq!((&*own.user, &*anas.into_inner().application.unwrap().user), ("bo", "ana"));
    loop {
        if let Some(v1::watch_response::Change::Application(first)) = changes.message().await.unwrap().unwrap().change {
            break assert_eq!(first.id, own.id);
        }
    }
    assert_eq!(cluster.with(&bo, &["apps", "--json"]).json().as_array().unwrap().len(), 1);

    let seen = cluster.with(&viewer, &["apps", "--json"]).json();
    assert_eq!(seen[1]["user"], "ana");
    assert!(!seen.to_string().contains("hunter2") && cluster.json(&["apps"]).to_string().contains("hunter2"));
    cluster.with(&viewer, &["logs", "0"]).says(1, &["has the role viewer", "needs user or admin"]);
    cluster.with(&laptop, &["kill", "0"]).ok();
    assert_has(
        &cluster.master.wait_for_stderr(" killed app-"),
        &["admin made the token bo for bo as user", "ana submitted app-", "ana (token laptop) killed"],
    );
}

#[tokio::test]
async fn a_worker_cannot_speak_for_another_even_while_that_one_is_away() {
    let (mut cluster, mut worker) = Cluster::with_gpus(1);
    let id = cluster.detach(&["--gpus", "1"], &until("go"));
    cluster.wait_for_tasks(&id, "running", 1);
    worker.process.stop(rustix::process::Signal::KILL);
    cluster.master.stop(rustix::process::Signal::KILL);
    cluster.start_master();
    let mut workers = WorkerServiceClient::new(cluster.channel(Some(&cluster.own_token("worker"))).await);
    for key in ["", "another"] {
        let inventory = Some(v1::Inventory { cores: 1, ..Default::default() });
        let register = v1::Register { worker_id: worker.id.clone(), key: key.into(), inventory, ..Default::default() };
        let first = v1::LinkRequest { message: Some(link_request::Message::Register(register)) };
        assert_eq!(workers.link(tokio_stream::once(first)).await.unwrap_err().code(), Code::PermissionDenied);
    }
    assert_eq!(cluster.worker("w", 1, "").id, worker.id);
}

#[tokio::test]
async fn a_user_at_a_limit_is_told_which_and_others_are_served() {
    let limits = "maxConnectionsPerUser 2,maxStreamsPerUser 3,maxWaitingPerUser 1".split(',');
    let limits: String = limits.map(|it| format!("spark.allot.master.{it}\n")).collect();
    let cluster = Cluster::new(&limits);
    let [ana, bo, cy] = ["ana", "bo", "cy"].map(|name| cluster.new_token(&[name]));
    let watch = async |channel| ClusterServiceClient::new(channel).watch(v1::WatchRequest::default()).await;
    let (one, two) = (cluster.channel(Some(&ana)).await, cluster.channel(Some(&ana)).await);
    let mut open =
        vec![watch(one.clone()).await.unwrap(), watch(one.clone()).await.unwrap(), watch(two).await.unwrap()];
    cluster.with(&ana, &["status"]).says(1, &["ana has 2 connections open", "maxConnectionsPerUser"]);
    assert_has(watch(one.clone()).await.unwrap_err().message(), &["ana has 3 calls and streams open"]);
    open.clear();
    while watch(one.clone()).await.is_err() {
        tokio::task::yield_now().await;
    }

    let submit = |token, priority| {
        cluster
            .with(token, &["run", "--detach", "--conf=spark.allot.waitForWorkers=true", "--priority", priority, "true"])
    };
    submit(&bo, "6").ok();
    submit(&cy, "5").ok();
    submit(&cy, "0").says(125, &["you have 1 applications waiting", "maxWaitingPerUser"]);
}
