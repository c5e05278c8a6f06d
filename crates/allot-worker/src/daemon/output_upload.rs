//! Sends the end of each ended executor's output to the master, for the history.
//!
//! A mark in the executor's folder says that it has yet to be sent, so the next link or the next worker does that.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use allot_client::{ClientError, Connection};
use allot_proto::v1::worker_service_client::WorkerServiceClient;
use allot_proto::v1::{ExecutorName, ExecutorOutput, KeepOutputRequest};
use prost::Message;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::disk::executor_dir::{self, ExecutorDir};
use crate::disk::kept_output;
use crate::disk::work_dir::ENDED;

/// Beyond this many, the oldest wait for the next worker.
const MOST_QUEUED: usize = 10_000;
const BATCH_EXECUTORS: usize = 500;
const BATCH_BYTES: usize = 1 << 20;
/// A batch up to this size cannot delay a heartbeat, and so goes on the link's connection. Another connection would
/// cost the master a handshake, and as much memory as the link does.
const SMALL_BYTES: usize = 32 << 10;
/// The connection for larger batches is closed when there has been nothing to send for this long.
const LINGER: Duration = Duration::from_secs(2);
/// What ends within this time goes together.
const PAUSE: Duration = Duration::from_millis(100);
const FIRST_PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Batch {
    /// The first few of the queue.
    names: Vec<ExecutorName>,
    outputs: Vec<ExecutorOutput>,
    /// Those of them that need not be tried again once the outputs are sent.
    done: Vec<ExecutorDir>,
    is_full: bool,
}

/// The executors whose output has yet to be sent, oldest first. Clones share them.
#[derive(Clone)]
pub(crate) struct UnsentOutputs {
    work_dir: PathBuf,
    queue: watch::Sender<VecDeque<ExecutorName>>,
}

impl UnsentOutputs {
    /// Begins with what earlier workers have left.
    pub(crate) fn find(work_dir: &Path) -> Self {
        let folders = std::fs::read_dir(work_dir.join(ENDED)).into_iter().flatten().flatten();
        let keys = folders.filter_map(|folder| folder.file_name().into_string().ok());
        let names = keys.filter_map(|key| ExecutorDir::new(work_dir, key).unsent_name());
        Self { work_dir: work_dir.into(), queue: watch::Sender::new(names.collect()) }
    }

    fn folder(&self, name: &ExecutorName) -> ExecutorDir {
        ExecutorDir::new(&self.work_dir, executor_dir::key(name))
    }

    pub(crate) fn add(&self, name: &ExecutorName) {
        self.folder(name).mark_unsent(name);
        self.queue.send_modify(|queue| {
            if queue.len() >= MOST_QUEUED {
                queue.pop_front();
            }
            queue.push_back(name.clone());
        });
    }

    pub(crate) async fn all_sent(&self) {
        let _ = self.queue.subscribe().wait_for(VecDeque::is_empty).await;
    }

    fn read_batch(&self, max_bytes: u64) -> Batch {
        let waiting: Vec<_> = self.queue.borrow().iter().take(BATCH_EXECUTORS).cloned().collect();
        let (mut batch, mut bytes) = (Batch::default(), 0);
        for name in waiting {
            let folder = self.folder(&name);
            match (max_bytes > 0).then(|| kept_output::read(&folder, max_bytes)) {
                Some(Ok(output)) => {
                    bytes += output.encoded_len();
                    batch.outputs.push(ExecutorOutput { name: Some(name.clone()), output: Some(output) });
                    batch.done.push(folder);
                }
                Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => {
                    tracing::warn!("cannot read the output of {}, so the next worker sends it: {error}", folder.key);
                }
                _ => batch.done.push(folder),
            }
            batch.names.push(name);
            batch.is_full = bytes >= BATCH_BYTES || batch.names.len() == BATCH_EXECUTORS;
            if batch.is_full {
                break;
            }
        }
        batch
    }

    fn remove(&self, batch: &Batch) {
        for folder in &batch.done {
            folder.mark_sent();
        }
        self.queue.send_modify(|queue| {
            for name in &batch.names {
                if queue.front() == Some(name) {
                    queue.pop_front();
                }
            }
        });
    }

    async fn some_unsent(&self) {
        let _ = self.queue.subscribe().wait_for(|queue| !queue.is_empty()).await;
    }

    /// Never returns. `identity` says who this worker is, and `max_bytes` is how much the master takes of each.
    pub(crate) async fn send_forever(self, link: Connection, identity: KeepOutputRequest, max_bytes: u64) {
        loop {
            self.some_unsent().await;
            let for_large = link.second().await;
            while timeout(LINGER, self.some_unsent()).await.is_ok() {
                let reader = self.clone();
                let Ok(mut batch) = spawn_blocking(move || reader.read_batch(max_bytes)).await else { return };
                if !batch.outputs.is_empty() {
                    let request = KeepOutputRequest { outputs: std::mem::take(&mut batch.outputs), ..identity.clone() };
                    let master = if request.encoded_len() <= SMALL_BYTES { &link } else { &for_large };
                    send_until_taken(master, request).await;
                }
                self.remove(&batch);
                if !batch.is_full {
                    sleep(PAUSE).await;
                }
            }
        }
    }
}

async fn send_until_taken(master: &Connection, request: KeepOutputRequest) {
    let (mut pause, mut has_warned) = (FIRST_PAUSE_AFTER_FAILURE, false);
    loop {
        let send = async {
            WorkerServiceClient::new(master.channel().await?).keep_output(request.clone()).await?;
            Ok::<_, ClientError>(())
        };
        let problem = match timeout(CALL_TIMEOUT, send).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it does not answer".into(),
        };
        // The first failure is most often the end of the link, which is logged by itself.
        if pause > FIRST_PAUSE_AFTER_FAILURE && !std::mem::replace(&mut has_warned, true) {
            tracing::warn!("the master does not take output for its history, so that waits here: {problem}");
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}
