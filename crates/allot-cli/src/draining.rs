//! `allot drain`.

use std::time::Duration;

use allot_client::Client;
use allot_proto::v1::{Worker, WorkerState};

use crate::terminal;

const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// Returns the worker once it is empty, or at once with `no_wait`.
pub(crate) async fn drain(client: &Client, name: &str, no_wait: bool) -> anyhow::Result<Worker> {
    let mut worker = client.drain(name).await?;
    let id = worker.id.clone();
    if worker.used_cores > 0 && !no_wait {
        terminal::say(format_args!("waiting for the work on {id} to end or move; Ctrl-C leaves it draining"));
    }
    while worker.used_cores > 0 && !no_wait {
        match worker.state() {
            WorkerState::Draining => tokio::time::sleep(LOOK_AGAIN).await,
            WorkerState::Lost => {
                anyhow::bail!(
                    "{id} is lost, so its work cannot be seen to end; it stays out of service, and `allot forget` drops it"
                )
            }
            _ => anyhow::bail!("{id} was put back in service before it was empty"),
        }
        // A master that is away for a moment changes nothing.
        if let Ok(workers) = client.workers().await {
            let found = workers.into_iter().find(|worker| worker.id == id);
            worker = found.ok_or_else(|| anyhow::anyhow!("the master no longer knows {id}"))?;
        }
    }
    Ok(worker)
}
