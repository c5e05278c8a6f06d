//! Asks the worker for what only it can do, and waits while it is away.

use std::path::Path;
use std::time::Duration;

use allot_proto::executor::v1::preparation_request::Kind;
use allot_proto::executor::v1::{PreparationReply, PreparationRequest, Spec};
use tokio::net::UnixStream;

use crate::disk::cache;
use crate::executor::frames::Frames;

const PAUSE: Duration = Duration::from_millis(500);

async fn try_once(work_dir: &Path, request: &PreparationRequest) -> Option<PreparationReply> {
    let (socket, _folder) = cache::socket(work_dir).ok()?;
    let mut frames = Frames::new(UnixStream::connect(socket).await.ok()?);
    frames.send(request).await.ok()?;
    frames.receive().await
}

/// Fails with the cause and the way out.
pub(super) async fn ask_worker(work_dir: &Path, spec: &Spec, kind: Kind) -> Result<(), String> {
    let request = PreparationRequest { name: spec.name.clone(), kind: Some(kind) };
    loop {
        match try_once(work_dir, &request).await {
            Some(PreparationReply { failure }) => return if failure.is_empty() { Ok(()) } else { Err(failure) },
            None => tokio::time::sleep(PAUSE).await,
        }
    }
}
