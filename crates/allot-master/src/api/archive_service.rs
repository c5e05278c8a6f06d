//! The service that standbys call, to keep their archives and the leader's alike.

use allot_proto::store::v1::archive_service_server::ArchiveService;
use allot_proto::store::v1::{ExchangeRequest, ExchangeResponse};
use tonic::{Request, Response, Status};

use crate::archive::Archive;
use crate::auth::caller::Caller;
use crate::engine::Handle;
use crate::rejection::Rejection;

/// A batch may end with a job of the largest size.
pub(crate) const MAX_EXCHANGE_BYTES: usize = 2 * allot_proto::MAX_SUBMISSION_BYTES;

pub(crate) struct ArchiveApi(pub(crate) Handle);

#[tonic::async_trait]
impl ArchiveService for ArchiveApi {
    async fn exchange(&self, request: Request<ExchangeRequest>) -> Result<Response<ExchangeResponse>, Status> {
        Caller::of(&request)?.require_master("Exchange")?;
        let request = request.into_inner();
        let cluster_id = self.0.query(|state| Ok(state.header.cluster_id.clone())).await?;
        let exchange = move |archive: &Archive| {
            let mut batch = None;
            if request.cluster_id == cluster_id {
                let imported = request.batch.map_or(Ok(()), |batch| archive.import(batch));
                imported.map_err(|error| Rejection::NotStored(error.to_string()))?;
                batch = archive.export(&request.marks)?;
            }
            Ok::<_, Rejection>(ExchangeResponse { cluster_id, marks: archive.marks()?, batch })
        };
        Ok(Response::new(self.0.archive()?.run(exchange).await?))
    }
}
