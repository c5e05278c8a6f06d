//! Does for executors that are preparing what they cannot do themselves: they have no token with which to fetch a
//! snapshot, and nothing that they start outlasts them. An executor asks again until it is answered, so nothing is lost
//! when the link or the worker goes.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use allot_client::{ClientError, Connection};
use allot_proto::executor::v1::preparation_request::Kind;
use allot_proto::executor::v1::{PreparationReply, PreparationRequest};
use allot_proto::v1::worker_service_client::WorkerServiceClient;
use allot_proto::v1::{ExecutorName, FetchSnapshotRequest};
use allot_snapshot::{Manifest, Receiver, Retention, download};
use futures_util::TryStreamExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use crate::disk::cache;
use crate::disk::executor_dir::{self, ExecutorDir};
use crate::executor::frames::Frames;
use crate::executor::launch::container::pause_process;

const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(200);

enum Failure {
    /// The executor is to ask again.
    Passing,
    Lasting(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Lasting(error.to_string())
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        if error.is_transient() { Self::Passing } else { Self::Lasting(error.to_string()) }
    }
}

pub(crate) struct PreparationService {
    work_dir: PathBuf,
    listener: UnixListener,
    cache_bytes: u64,
    /// Snapshots are fetched one at a time, so that what several need is fetched once.
    turn: Mutex<()>,
}

/// A cache that cannot be swept at the moment is swept for the next snapshot.
fn make_room(work_dir: &Path, max_bytes: u64, manifest: Manifest) -> io::Result<Receiver> {
    cache::remove_stores_of_earlier_boots(work_dir);
    let store = cache::store(work_dir);
    let usage = store.lock_shared().and_then(|_lock| store.usage())?;
    if usage + store.growth(&manifest) > max_bytes {
        store.sweep(&Retention { max_bytes, max_age: Duration::MAX, pinned: HashSet::new() }, Some(&manifest))?;
    }
    Receiver::new(store, manifest)
}

impl PreparationService {
    pub(crate) fn bind(work_dir: &Path, cache_bytes: u64) -> io::Result<Arc<Self>> {
        let (path, _folder) = cache::socket(work_dir)?;
        let _ = std::fs::remove_file(&path);
        let listener = UnixListener::bind(path)?;
        Ok(Arc::new(Self { work_dir: work_dir.into(), listener, cache_bytes, turn: Mutex::new(()) }))
    }

    async fn fetch(&self, master: &Connection, request: FetchSnapshotRequest, id: &str) -> Result<(), Failure> {
        let _turn = self.turn.lock().await;
        if cache::store(&self.work_dir).has(id) {
            return Ok(());
        }
        let stub = WorkerServiceClient::new(master.channel().await?);
        let fetch = |part| {
            let (mut stub, request) = (stub.clone(), FetchSnapshotRequest { part: Some(part), ..request.clone() });
            async move {
                let pieces = stub.fetch_snapshot(request).await.map_err(ClientError::from)?.into_inner();
                Ok(pieces.map_ok(|piece| piece.data).map_err(|status| ClientError::from(status).into()))
            }
        };
        let (work_dir, max_bytes) = (self.work_dir.clone(), self.cache_bytes);
        download::<Failure, _, _>(id, fetch, move |manifest| make_room(&work_dir, max_bytes, manifest)).await?;
        tracing::info!("fetched the snapshot {id:.12}");
        Ok(())
    }

    async fn start_podman(&self, name: &ExecutorName) -> io::Result<()> {
        let folder = ExecutorDir::new(&self.work_dir, executor_dir::key(name));
        pause_process::start(&folder.live).await
    }

    async fn answer(
        self: Arc<Self>,
        stream: UnixStream,
        master: Connection,
        identity: FetchSnapshotRequest,
    ) -> Option<()> {
        let mut frames = Frames::new(stream);
        let PreparationRequest { name, kind } = frames.receive().await?;
        let work = async {
            match kind {
                Some(Kind::FetchSnapshot(id)) => {
                    self.fetch(&master, FetchSnapshotRequest { executor: name, ..identity }, &id).await
                }
                Some(Kind::StartPodman(_)) => Ok(self.start_podman(&name.unwrap_or_default()).await?),
                None => Err(Failure::Lasting("the worker is older than its executor; restart it".into())),
            }
        };
        let failure = tokio::select! {
            result = work => match result {
                Ok(()) => String::new(),
                Err(Failure::Lasting(reason)) => reason,
                Err(Failure::Passing) => return None,
            },
            // The executor has been stopped.
            _ = frames.receive::<PreparationRequest>() => return None,
        };
        frames.send(&PreparationReply { failure }).await.ok()
    }

    /// Never returns. `identity` says who this worker is.
    pub(crate) async fn serve(self: Arc<Self>, master: Connection, identity: FetchSnapshotRequest) {
        let mut calls = JoinSet::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept() => match accepted {
                    Ok((stream, _)) => drop(calls.spawn(self.clone().answer(stream, master.clone(), identity.clone()))),
                    Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await,
                },
                Some(_) = calls.join_next() => {}
            }
        }
    }
}
