//! The calls that carry snapshots to the master and on to workers, and files back from their copies.

use allot_core::{ExecutorId, WorkerId};
use allot_proto::v1::put_snapshot_request::Message as Request;
use allot_proto::v1::put_snapshot_response::Message as Response;
use allot_proto::v1::relay_request::Message as Answer;
use allot_proto::v1::relay_response::Call;
use allot_proto::{Invalid, v1};
use allot_snapshot::{Receiver, blocking};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tokio::time::{Duration, timeout};
use tonic::{Status, Streaming};

use super::relay::Relays;
use super::worker_service::first;
use crate::auth::caller::Caller;
use crate::engine::{Handle, RelayTarget};
use crate::rejection::Rejection;
use crate::snapshots::{self, Snapshots, folder_of};
use crate::state::State;
use crate::state::entry::Entry;
use crate::state::identity::hash;

/// A client that has stalled must not keep its user's old snapshots from being deleted.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

async fn take_files(mut receiver: Receiver, mut requests: Streaming<v1::PutSnapshotRequest>) -> Result<String, Status> {
    while !receiver.is_complete() {
        let request = timeout(LONGEST_SILENCE, requests.message()).await.unwrap_or(Ok(None))?;
        let Some(Request::Data(data)) = request.and_then(|request| request.message) else { break };
        receiver = blocking(move || receiver.write(&data).map(|()| receiver)).await.map_err(snapshots::rejection)?;
    }
    Ok(blocking(|| receiver.finish()).await.map_err(snapshots::rejection)?)
}

pub(super) async fn put(
    engine: &Handle,
    snapshots: Snapshots,
    caller: Caller,
    mut requests: Streaming<v1::PutSnapshotRequest>,
) -> Result<BoxStream<'static, Result<v1::PutSnapshotResponse, Status>>, Status> {
    if caller.driver_priority.is_some() {
        return Err(Rejection::OnlyADriver.into());
    }
    let Some(Request::Manifest(manifest)) = first(&mut requests).await?.message else {
        return Err(Rejection::from(Invalid::missing("manifest")).into());
    };
    let (user, folder) = (caller.token.user.clone(), folder_of(&caller.token.user));
    let pinned = engine.query(move |state| Ok(state.submissions.snapshots_in(&folder))).await?;
    let store = snapshots.clone();
    let (receiver, reservation) =
        blocking(move || store.receive(&user, manifest, pinned)).await.map_err(snapshots::rejection)?;
    let missing = Response::Missing(v1::FilePositions { positions: receiver.awaited() });
    let stored = async move {
        let id = take_files(receiver, requests).await?;
        drop(reservation);
        snapshots.note_change();
        Ok(Response::Id(id))
    };
    let responses = stream::iter([Ok(missing)]).chain(stream::once(stored));
    Ok(responses.map_ok(|message| v1::PutSnapshotResponse { message: Some(message) }).boxed())
}

/// The folder that has the snapshot. All workers have the same token, so each gets only what its own executors need.
fn folder_for_worker(state: &State, request: &v1::FetchSnapshotRequest, id: &str) -> Result<String, Rejection> {
    let worker: WorkerId = request.worker_id.parse()?;
    if state.origins.get(&worker).is_none_or(|origin| origin.key_hash != hash(&request.key)) {
        return Err(Rejection::WrongWorkerKey(worker));
    }
    let executor = ExecutorId::try_from(request.executor.as_ref().ok_or(Invalid::missing("executor"))?)?;
    let is_there = state.cluster.executor(&executor).is_some_and(|it| it.is_live() && it.worker == worker);
    let app = state.cluster.application(executor.app.number()).filter(|_| is_there);
    let app = app.filter(|app| state.submission(app).snapshot().is_some_and(|snapshot| snapshot.id == id));
    app.map(|app| folder_of(&app.spec.user)).ok_or(Rejection::NoSuchExecutor(executor.app.to_string()))
}

pub(super) async fn fetch(
    engine: &Handle,
    snapshots: &Snapshots,
    mut request: v1::FetchSnapshotRequest,
) -> Result<BoxStream<'static, Result<v1::FetchSnapshotResponse, Rejection>>, Rejection> {
    let part = request.part.take().unwrap_or_default();
    let id = part.id.clone();
    let folder = engine.query(move |state| folder_for_worker(state, &request, &id)).await?;
    Ok(snapshots.read(folder, part).await?.map_ok(|data| v1::FetchSnapshotResponse { data }).boxed())
}

pub(super) async fn read_files(
    engine: &Handle,
    relays: &Relays,
    caller: Caller,
    request: v1::ReadFilesRequest,
) -> Result<BoxStream<'static, Result<v1::ReadFilesResponse, Rejection>>, Rejection> {
    let target = RelayTarget { app_id: request.app_id.clone(), index: Some(request.executor_index) };
    let executor = engine.locate(caller, target, None).await?;
    let copy_of = |entry: Entry<'_>| {
        let (id, submission) = (&entry.app().id, entry.submission());
        let lack =
            || Rejection::Invalid(format!("{id} does not run in a snapshot, so its files are where it wrote them"));
        submission.snapshot().filter(|_| !submission.runs_spark()).map(|_| submission.copy_of(id)).ok_or_else(lack)
    };
    let app_id = engine.look_up_for_follower(&executor.name.app_id, copy_of).await?;
    let answers = relays
        .join(engine, &executor, Call::ReadFiles(v1::ReadFilesRequest { app_id, ..request }), stream::empty())
        .await?;
    Ok(answers.try_filter_map(async |answer| Ok(if let Answer::Files(it) = answer { Some(it) } else { None })).boxed())
}
