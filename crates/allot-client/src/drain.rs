//! Waiting for a worker that is being drained.

use std::time::Duration;

use allot_proto::v1::{Worker, WorkerState};

use crate::rpc::{Client, ClientError};

const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// A shuffle service holds only memory.
fn has_work(worker: &Worker) -> bool {
    worker.used_cores > 0 || worker.used_memory_mib > 0
}

impl Client {
    /// Takes what [`Self::drain`] has returned, and returns that worker once it has no work.
    pub async fn wait_until_empty(&self, mut worker: Worker) -> Result<Worker, ClientError> {
        let id = worker.id.clone();
        if has_work(&worker) {
            self.say(&format!("waiting for the work on {id} to end or move; Ctrl-C leaves it draining"));
        }
        let mut has_named_services = false;
        while has_work(&worker) {
            if worker.used_cores == 0 && !std::mem::replace(&mut has_named_services, true) {
                self.say("only Spark's shuffle services are left, until their files are no longer needed");
            }
            match worker.state() {
                WorkerState::Draining => tokio::time::sleep(LOOK_AGAIN).await,
                WorkerState::Lost => {
                    return Err(ClientError::Failed(format!(
                        "{id} is lost, so its work cannot be seen to end; it stays out of service, and `allot forget` \
                         drops it"
                    )));
                }
                _ => return Err(ClientError::Failed(format!("{id} was put back in service before it was empty"))),
            }
            // A master that is away for a moment changes nothing.
            if let Ok(workers) = self.workers().await {
                let found = workers.into_iter().find(|worker| worker.id == id);
                worker = found.ok_or_else(|| ClientError::Failed(format!("the master no longer knows {id}")))?;
            }
        }
        Ok(worker)
    }
}
