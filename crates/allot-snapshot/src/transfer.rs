//! Copies a snapshot from one store to another: from the master to a worker or to a standby.

use std::io;
use std::pin::pin;

use allot_proto::v1::{FilePositions, SnapshotPart};
use futures_util::{Stream, TryStreamExt};

use crate::manifest::{MAX_MANIFEST_BYTES, Manifest};
use crate::{Receiver, Sender, Store};

/// Runs the work on a thread that may block.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// The sending side. It may block, and fails with `NotFound` if the store lacks the snapshot.
pub fn read_part(store: &Store, part: &SnapshotPart) -> io::Result<Sender> {
    let Some(FilePositions { positions }) = &part.files else {
        let path = store.manifest_path(&part.id)?;
        let size = path.metadata()?.len();
        return Ok(Sender::new([(path, size)]));
    };
    let manifest = store.manifest(&part.id)?;
    Ok(Sender::new(manifest.files_at(positions)?.into_iter().map(|entry| (store.content(entry), entry.size))))
}

/// The receiving side. `fetch` asks the other for a part, and `begin` makes room for the snapshot and may block.
pub async fn download<E, S, F>(
    id: &str,
    fetch: impl Fn(SnapshotPart) -> F,
    begin: impl FnOnce(Manifest) -> io::Result<Receiver> + Send + 'static,
) -> Result<(), E>
where
    E: From<io::Error>,
    S: Stream<Item = Result<Vec<u8>, E>>,
    F: Future<Output = Result<S, E>>,
{
    let (mut pieces, mut encoded) = (pin!(fetch(SnapshotPart { id: id.into(), files: None }).await?), Vec::new());
    while let Some(piece) = pieces.try_next().await?.filter(|_| encoded.len() <= MAX_MANIFEST_BYTES) {
        encoded.extend(piece);
    }
    let wanted = id.to_owned();
    let mut receiver = blocking(move || match Manifest::decode(encoded)? {
        manifest if manifest.id() == wanted => begin(manifest),
        _ => Err(io::Error::new(io::ErrorKind::InvalidData, "its manifest does not match its id")),
    })
    .await?;
    if !receiver.is_complete() {
        let files = Some(FilePositions { positions: receiver.awaited() });
        let mut pieces = pin!(fetch(SnapshotPart { id: id.into(), files }).await?);
        while let Some(piece) = pieces.try_next().await? {
            receiver = blocking(move || receiver.write(&piece).map(|()| receiver)).await?;
        }
    }
    Ok(blocking(|| receiver.finish().map(drop)).await?)
}
