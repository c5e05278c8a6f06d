//! `allot workers`, `drain`, `cordon`, `uncordon` and `forget`.

use std::time::Duration;

use allot_client::Client;
use allot_proto::v1::{CordonRequest, DeviceUsage, UncordonRequest, Worker, WorkerState};
use clap::Args;

use crate::output::{Format, console, json, tables};

const LOOK_AGAIN: Duration = Duration::from_millis(500);

#[derive(Debug, Args)]
struct OneWorker {
    /// The worker's id or host name
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    worker: String,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Args)]
pub(super) struct WorkerOrDevice {
    #[command(flatten)]
    worker: OneWorker,
    /// Only this device, as in gpu:3
    #[arg(value_name = "RESOURCE:ADDRESS", value_parser = parse_device)]
    device: Option<DeviceName>,
}

#[derive(Debug, Args)]
pub(super) struct DrainArgs {
    #[command(flatten)]
    worker: OneWorker,
    /// Return as soon as the master has the request
    #[arg(long)]
    no_wait: bool,
}

#[derive(Debug, Args)]
pub(super) struct CordonArgs {
    #[command(flatten)]
    target: WorkerOrDevice,
    /// Why; shown in lists, and to those who wait
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(Debug, Args)]
pub(super) struct ForgetArgs {
    /// The ids or host names of the workers
    #[arg(required = true, value_name = "WORKER", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    workers: Vec<String>,
    #[command(flatten)]
    format: Format,
    /// Also if it has work and has not been silent for spark.worker.timeout
    #[arg(long)]
    force: bool,
}

#[derive(Debug, Clone, Default)]
struct DeviceName {
    resource: String,
    address: String,
}

fn parse_device(text: &str) -> Result<DeviceName, &'static str> {
    match text.split_once(':') {
        Some((resource, address)) if !resource.is_empty() && !address.is_empty() => {
            Ok(DeviceName { resource: resource.into(), address: address.into() })
        }
        _ => Err("write it like gpu:3; a reason needs --reason"),
    }
}

pub(super) async fn list(client: &Client, format: Format) -> anyhow::Result<()> {
    let workers = client.workers().await?;
    Ok(format.print(|| json::list::<_, json::Worker>(&workers), || tables::workers(&workers))?)
}

pub(super) async fn drain(client: &Client, args: DrainArgs) -> anyhow::Result<()> {
    let mut worker = client.drain(&args.worker.worker).await?;
    if !args.no_wait {
        worker = wait_until_empty(client, worker).await?;
    }
    print_worker(&args.worker.format, &worker)
}

async fn wait_until_empty(client: &Client, mut worker: Worker) -> anyhow::Result<Worker> {
    let id = worker.id.clone();
    // A shuffle service holds only memory.
    let has_work = |worker: &Worker| worker.used_cores > 0 || worker.used_memory_mib > 0;
    if has_work(&worker) {
        console::say(format_args!("waiting for the work on {id} to end or move; Ctrl-C leaves it draining"));
    }
    let mut has_named_services = false;
    while has_work(&worker) {
        if worker.used_cores == 0 && !std::mem::replace(&mut has_named_services, true) {
            console::say("only Spark's shuffle services are left, until their files are no longer needed");
        }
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

pub(super) async fn cordon(client: &Client, CordonArgs { target, reason }: CordonArgs) -> anyhow::Result<()> {
    let OneWorker { worker, format } = target.worker;
    let DeviceName { resource, address } = target.device.unwrap_or_default();
    let response =
        client.cordon(&CordonRequest { worker, resource, address, reason: reason.unwrap_or_default() }).await?;
    print_device_or_worker(&format, response.device, response.worker)
}

pub(super) async fn uncordon(client: &Client, target: WorkerOrDevice) -> anyhow::Result<()> {
    let OneWorker { worker, format } = target.worker;
    let DeviceName { resource, address } = target.device.unwrap_or_default();
    let response = client.uncordon(&UncordonRequest { worker, resource, address }).await?;
    print_device_or_worker(&format, response.device, response.worker)
}

pub(super) async fn forget(client: &Client, args: ForgetArgs) -> anyhow::Result<()> {
    for name in &args.workers {
        let worker = client.forget(name, args.force).await?;
        let text = || console::plain_lines(format!("{} is forgotten", worker.id));
        args.format.print(|| json::Worker::from(&worker), text)?;
    }
    Ok(())
}

fn print_worker(format: &Format, worker: &Worker) -> anyhow::Result<()> {
    Ok(format.print(|| json::Worker::from(worker), || tables::worker(worker))?)
}

fn print_device_or_worker(format: &Format, device: Option<DeviceUsage>, worker: Option<Worker>) -> anyhow::Result<()> {
    match device {
        Some(device) => {
            Ok(format.print(|| json::Device::from(&device), || tables::devices(std::slice::from_ref(&device)))?)
        }
        None => print_worker(format, &worker.unwrap_or_default()),
    }
}
