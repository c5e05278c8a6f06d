//! Sends the end of each ended executor's output to the master, for the history.
//!
//! A mark in the executor's folder says that it has yet to be sent, so the next link or the next worker does that.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::Duration;

use allot_client::{ClientError, Connection};
use allot_proto::v1::worker_service_client::WorkerServiceClient;
use allot_proto::v1::{ExecutorName, ExecutorOutput, KeepOutputRequest};
use prost::Message;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::disk::executor_dir::{self, ExecutorDir};
use crate::disk::kept_output;
use crate::disk::work_dir::ENDED;

/// Beyond this many, the oldest wait for the next worker.
const MOST_QUEUED: usize = 10_000;
const BATCH_EXECUTORS: usize = 500;
const BATCH_BYTES: usize = 1 << 20;
/// Each batch makes the master sync its disk, so what ends within this time goes together.
const PAUSE: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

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

    /// The next few, and the output of those that still have it.
    fn read_batch(&self, max_bytes: u64) -> (Vec<ExecutorName>, Vec<ExecutorOutput>) {
        let waiting: Vec<_> = self.queue.borrow().iter().take(BATCH_EXECUTORS).cloned().collect();
        let (mut names, mut outputs, mut bytes) = (Vec::new(), Vec::new(), 0);
        for name in waiting {
            if max_bytes > 0
                && let Ok(output) = kept_output::read(&self.folder(&name), max_bytes)
            {
                bytes += output.encoded_len();
                outputs.push(ExecutorOutput { name: Some(name.clone()), output: Some(output) });
            }
            names.push(name);
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        (names, outputs)
    }

    fn remove(&self, names: &[ExecutorName]) {
        for name in names {
            self.folder(name).mark_sent();
        }
        self.queue.send_modify(|queue| {
            for name in names {
                if queue.front() == Some(name) {
                    queue.pop_front();
                }
            }
        });
    }

    /// Never returns. `request` says who this worker is, and `max_bytes` is how much the master takes of each.
    pub(crate) async fn send_forever(self, master: Connection, request: KeepOutputRequest, max_bytes: u64) {
        loop {
            let _ = self.queue.subscribe().wait_for(|queue| !queue.is_empty()).await;
            let reader = self.clone();
            let Ok((names, outputs)) = tokio::task::spawn_blocking(move || reader.read_batch(max_bytes)).await else {
                return;
            };
            let send = async {
                if !outputs.is_empty() {
                    let mut stub = WorkerServiceClient::new(master.channel().await?);
                    stub.keep_output(KeepOutputRequest { outputs, ..request.clone() }).await?;
                }
                Ok::<_, ClientError>(())
            };
            if let Ok(Ok(())) = timeout(CALL_TIMEOUT, send).await {
                self.remove(&names);
                sleep(PAUSE).await;
            } else {
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}
