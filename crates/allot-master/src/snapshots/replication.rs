//! While this master stands by: copies the leader's snapshots. In a folder that they share, none is ever missing.

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use allot_proto::store::v1::archive_service_client::ArchiveServiceClient;
use allot_proto::store::v1::{CopySnapshotRequest, ListSnapshotsRequest, SnapshotList};
use allot_snapshot::{Receiver, blocking, download};
use futures_util::TryStreamExt;
use tokio::time::{Instant, sleep};
use tonic::Response;

use super::{EXPIRY_INTERVAL, Pins, Snapshots};

const INTERVAL: Duration = Duration::from_millis(250);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

type Failure = Box<dyn Error + Send + Sync>;
type Stub = ArchiveServiceClient<allot_client::Channel>;

impl Snapshots {
    async fn copy(&self, stub: &Stub, list: &SnapshotList, id: &str) -> Result<(), Failure> {
        let fetch = |part| {
            let (mut stub, request) =
                (stub.clone(), CopySnapshotRequest { folder: list.folder.clone(), part: Some(part) });
            async move { Ok(stub.copy_snapshot(request).await?.into_inner().map_ok(|piece| piece.data).err_into()) }
        };
        let (snapshots, SnapshotList { folder, ids }) = (self.clone(), list.clone());
        // What the leader has is taken even without room.
        let begin = move |manifest| {
            snapshots.make_room(&folder, &manifest, ids.into_iter().collect())?;
            Receiver::new(snapshots.store(&folder)?, manifest)
        };
        download::<Failure, _, _>(id, fetch, begin).await
    }

    /// Returns whether it has all of them now. One that fails does not hold up the others.
    async fn copy_missing(&self, stub: &Stub, lists: &[SnapshotList]) -> Result<bool, Failure> {
        let mut has_all = true;
        for list in lists {
            let (store, ids) = (self.store(&list.folder)?, list.ids.clone());
            for id in blocking(move || Ok(Vec::from_iter(ids.into_iter().filter(|id| !store.has(id))))).await? {
                if let Err(error) = self.copy(stub, list, &id).await {
                    tracing::warn!("cannot copy the snapshot {id:.12} from the leader: {error}");
                    has_all = false;
                }
            }
        }
        Ok(has_all)
    }

    /// What the leader lacks stays until it is old, since this master may have taken it while it led.
    pub(crate) async fn follow(&self, mut stub: Stub) -> Result<Infallible, Failure> {
        let (mut version, mut lists) = (0, Vec::new());
        let (mut retry_at, mut expire_at) = (None, Instant::now());
        loop {
            // A leader that does not answer this must not keep the history from being copied.
            let Ok(listed) = stub.list_snapshots(ListSnapshotsRequest { version }).await.map(Response::into_inner)
            else {
                sleep(INTERVAL).await;
                continue;
            };
            if listed.version != version {
                (version, lists, retry_at) = (listed.version, listed.lists, Some(Instant::now()));
            }
            if retry_at.is_some_and(|time| time <= Instant::now()) {
                retry_at = (!self.copy_missing(&stub, &lists).await?).then(|| Instant::now() + PAUSE_AFTER_FAILURE);
            }
            if expire_at <= Instant::now() {
                expire_at = Instant::now() + EXPIRY_INTERVAL;
                self.expire(Pins::from_iter(
                    lists.iter().map(|it| (it.folder.clone(), it.ids.iter().cloned().collect())),
                ))
                .await;
            }
            sleep(INTERVAL).await;
        }
    }
}
