//! `allot drain`, `allot cordon` and `allot uncordon`.

use std::time::Duration;

use allot_client::Client;
use allot_proto::v1::{CordonRequest, UncordonRequest, Worker, WorkerState};

use crate::args::{OneWorker, WorkerOrDevice};
use crate::commands::present;
use crate::output::console;
use crate::output::json;
use crate::output::tables;

const LOOK_AGAIN: Duration = Duration::from_millis(500);

/// Returns the worker once it is empty, or at once with `no_wait`.
pub(crate) async fn drain(client: &Client, name: &str, no_wait: bool) -> anyhow::Result<Worker> {
    let mut worker = client.drain(name).await?;
    let id = worker.id.clone();
    if worker.used_cores > 0 && !no_wait {
        console::say(format_args!("waiting for the work on {id} to end or move; Ctrl-C leaves it draining"));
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

pub(crate) fn parse_device(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once(':').filter(|(resource, address)| !resource.is_empty() && !address.is_empty());
    parts
        .map(|(resource, address)| (resource.into(), address.into()))
        .ok_or("write it like gpu:3; a reason needs --reason")
}

/// Without a reason, lifts the cordon. Prints the worker or the device as it then stands.
pub(crate) async fn cordon(client: &Client, target: WorkerOrDevice, reason: Option<String>) -> anyhow::Result<u8> {
    let (OneWorker { worker, format }, (resource, address)) = (target.worker, target.device.unwrap_or_default());
    let (worker, device) = match reason {
        Some(reason) => {
            client.cordon(&CordonRequest { worker, resource, address, reason }).await.map(|it| (it.worker, it.device))
        }
        None => client.uncordon(&UncordonRequest { worker, resource, address }).await.map(|it| (it.worker, it.device)),
    }?;
    match device {
        Some(device) => present(&format, &device, json::device, |it| tables::devices(std::slice::from_ref(it))),
        None => present(&format, &worker.unwrap_or_default(), json::worker, tables::worker),
    }
}
