//! The service that standbys call, to keep their archives and the leader's alike and to copy its snapshots.

use allot_proto::store::v1::archive_service_server::ArchiveService;
use allot_proto::store::v1::{
    CopySnapshotRequest, CopySnapshotResponse, ExchangeRequest, ExchangeResponse, ListSnapshotsRequest,
    ListSnapshotsResponse,
};
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status};

use crate::archive::Archive;
use crate::auth::caller::Caller;
use crate::engine::Handle;
use crate::rejection::Rejection;
use crate::snapshots::Snapshots;

/// A batch may end with a job of the largest size.
pub(crate) const MAX_EXCHANGE_BYTES: usize = 2 * allot_proto::MAX_SUBMISSION_BYTES;

pub(crate) struct ArchiveApi {
    pub(crate) engine: Handle,
    pub(crate) snapshots: Snapshots,
}

#[tonic::async_trait]
impl ArchiveService for ArchiveApi {
    type CopySnapshotStream = BoxStream<'static, Result<CopySnapshotResponse, Status>>;

    async fn list_snapshots(
        &self,
        request: Request<ListSnapshotsRequest>,
    ) -> Result<Response<ListSnapshotsResponse>, Status> {
        Caller::of(&request)?.require_master("ListSnapshots")?;
        let (snapshots, version) = (self.snapshots.clone(), self.snapshots.version());
        let list = move || if request.get_ref().version == version { Vec::new() } else { snapshots.list() };
        let lists = tokio::task::spawn_blocking(list).await.map_err(|_| Rejection::Interrupted)?;
        Ok(Response::new(ListSnapshotsResponse { version, lists }))
    }

    async fn copy_snapshot(
        &self,
        request: Request<CopySnapshotRequest>,
    ) -> Result<Response<Self::CopySnapshotStream>, Status> {
        Caller::of(&request)?.require_master("CopySnapshot")?;
        let CopySnapshotRequest { folder, part } = request.into_inner();
        let pieces = self.snapshots.read(folder, part.unwrap_or_default()).await?;
        Ok(Response::new(pieces.map_ok(|data| CopySnapshotResponse { data }).err_into().boxed()))
    }

    async fn exchange(&self, request: Request<ExchangeRequest>) -> Result<Response<ExchangeResponse>, Status> {
        Caller::of(&request)?.require_master("Exchange")?;
        let request = request.into_inner();
        let cluster_id = self.engine.query(|state| Ok(state.header.cluster_id.clone())).await?;
        let exchange = move |archive: &Archive| {
            let mut batch = None;
            if request.cluster_id == cluster_id {
                let imported = request.batch.map_or(Ok(()), |batch| archive.import(batch));
                imported.map_err(|error| Rejection::NotStored(error.to_string()))?;
                batch = archive.export(&request.marks)?;
            }
            Ok::<_, Rejection>(ExchangeResponse { cluster_id, marks: archive.marks()?, batch })
        };
        Ok(Response::new(self.engine.archive()?.run(exchange).await?))
    }
}
