//! `allot workers`, `drain`, `cordon`, `uncordon` and `forget`.

use allot_client::Client;
use allot_proto::v1::{CordonRequest, DeviceUsage, UncordonRequest, Worker};
use clap::Args;

use crate::output::{Format, console, json, tables};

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
        worker = client.wait_until_empty(worker).await?;
    }
    print_worker(&args.worker.format, &worker)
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
