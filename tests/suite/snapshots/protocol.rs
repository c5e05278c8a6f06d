//! What a client or a worker cannot do by speaking the protocol itself.

use allot_proto::v1::cluster_service_client::ClusterServiceClient;
use allot_proto::v1::put_snapshot_request::Message as Request;
use allot_proto::v1::put_snapshot_response::Message as Response;
use allot_proto::v1::worker_service_client::WorkerServiceClient;
use allot_proto::v1::{self, FileEntry, FileKind};
use prost::Message;
use tonic::{Code, Status};

use crate::cluster::Cluster;

/// The SHA-256 of `abc`.
const ABC: [u8; 32] = *b"\xba\x78\x16\xbf\x8f\x01\xcf\xea\x41\x41\x40\xde\x5d\xae\x22\x23\xb0\x03\x61\xa3\x96\x17\x7a\x9c\xb4\x10\xff\x61\xf2\x00\x15\xad";

/// Puts a snapshot with the file `abc` at this path. Returns the positions that were missing.
async fn put(cluster: &Cluster, token: &str, path: &str, data: &[u8]) -> Result<Vec<u32>, Status> {
    let file =
        FileEntry { path: path.into(), kind: FileKind::File.into(), size: 3, sha256: ABC.into(), ..Default::default() };
    let messages =
        [Request::Manifest(v1::Manifest { entries: vec![file] }.encode_to_vec()), Request::Data(data.into())];
    let requests = tokio_stream::iter(messages.map(|message| v1::PutSnapshotRequest { message: Some(message) }));
    let mut stub = ClusterServiceClient::new(cluster.channel(Some(token)).await);
    let mut responses = stub.put_snapshot(requests).await?.into_inner();
    let Some(Response::Missing(missing)) = responses.message().await?.unwrap().message else { panic!("no list") };
    responses.message().await.map(|_| missing.positions)
}

#[tokio::test]
async fn only_what_its_own_user_has_sent_before_is_left_out() {
    let cluster = Cluster::new("");
    let [ana, bo] = ["ana", "bo"].map(|name| cluster.user(name));
    assert_eq!(put(&cluster, &ana, "x", b"abc").await.unwrap(), [0]);
    assert_eq!(put(&cluster, &ana, "y", b"").await.unwrap(), [0; 0]);
    assert_eq!(put(&cluster, &bo, "x", b"").await.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn content_that_does_not_match_its_hash_is_not_stored() {
    let cluster = Cluster::new("");
    assert_eq!(put(&cluster, &cluster.user("ana"), "x", b"bad").await.unwrap_err().code(), Code::Aborted);
    assert_eq!(cluster.count_stored("store/snapshots", "files"), 0);
}

#[tokio::test]
async fn a_manifest_that_leads_out_is_refused() {
    let cluster = Cluster::new("");
    assert_eq!(put(&cluster, &cluster.user("ana"), "../x", b"abc").await.unwrap_err().code(), Code::InvalidArgument);
}

/// The id of a snapshot of the administrator's, whose work is held.
fn held_snapshot(cluster: &Cluster) -> String {
    cluster.project(&[("x", "secret")]);
    cluster.in_snapshot(&["--detach", "--hold"], "true").ok();
    cluster.json(&["show", "0"])["snapshot"]["id"].as_str().unwrap().into()
}

#[tokio::test]
async fn work_cannot_name_another_users_snapshot() {
    let (cluster, _worker) = Cluster::with_gpus(0);
    let snapshot = v1::Snapshot { id: held_snapshot(&cluster), root: "/".into(), ..Default::default() };
    let command = v1::Command { argv: vec!["true".into()], snapshot: Some(snapshot), ..Default::default() };
    let mut stub = ClusterServiceClient::new(cluster.channel(Some(&cluster.user("bo"))).await);
    let refusal = stub.submit(v1::SubmitRequest { command: Some(command), ..Default::default() }).await.unwrap_err();
    assert_eq!(refusal.code(), Code::NotFound);
}

#[tokio::test]
async fn a_worker_cannot_fetch_a_snapshot_that_none_of_its_executors_needs() {
    let (cluster, worker) = Cluster::with_gpus(0);
    let part = Some(v1::SnapshotPart { id: held_snapshot(&cluster), files: None });
    let other = cluster.detach(&[], "sleep 600");
    let mut stub = WorkerServiceClient::new(cluster.channel(Some(&cluster.own_token("worker"))).await);
    for app_id in [cluster.json(&["show", "0"])["id"].as_str().unwrap().into(), other] {
        let executor = Some(v1::ExecutorName { app_id, ..Default::default() });
        let request = v1::FetchSnapshotRequest {
            worker_id: worker.id.clone(),
            key: cluster.read("w/key"),
            executor,
            part: part.clone(),
        };
        assert_eq!(stub.fetch_snapshot(request).await.unwrap_err().code(), Code::FailedPrecondition);
    }
}
