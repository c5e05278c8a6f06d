//! `allot-worker`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use allot_config::{Credentials, LogFormat, Masters, Role, Settings, Sources, WorkerSettings, service_dir};
use allot_proto::v1;
use allot_worker::{Examination, Severity, Worker, WorkerOptions, examine};
use clap::{Args, Parser};
use serde::Serialize;
use tokio::runtime::Builder;
use tokio::task::spawn_blocking;

use super::systemd::{self, Reloads};
use super::{help, load_and_log, logging, refuse_reload};
use crate::exit::{self, conclude};
use crate::output::{Format, console, json, tables};
use crate::settings::{self, SettingsArgs};
use crate::signals::Stops;

#[derive(Debug, Args)]
pub(crate) struct MachineArgs {
    /// Cores to offer [default: all]
    #[arg(short, long, value_name = "N", allow_negative_numbers = true)]
    cores: Option<String>,
    /// Memory to offer, such as 64g [default: all but 1g]
    #[arg(short, long, value_name = "SIZE")]
    memory: Option<String>,
    /// Where the worker keeps its id, its executors' records and their logs
    #[arg(short = 'd', long, value_name = "DIR")]
    work_dir: Option<String>,
}

impl MachineArgs {
    pub(crate) fn add_to(&self, sources: Sources) -> Sources {
        (sources.flag(Role::Worker, "--cores", self.cores.as_deref()))
            .flag(Role::Worker, "--memory", self.memory.as_deref())
            .flag(Role::Worker, "--work-dir", self.work_dir.as_deref())
    }
}

/// An Allot worker: finds this machine's devices, and runs what the master places on them.
#[derive(Debug, Parser)]
#[command(name = "allot-worker", version, disable_help_flag = true, args_override_self = true)]
pub(crate) struct WorkerArgs {
    /// host:port or spark://host:port, or a comma list [default: spark.master, else 127.0.0.1:7077]
    master: Option<String>,
    /// The name to be shown under; if it is given, Spark and gangs use it as an address [default: the host name]
    #[arg(short = 'h', long, num_args = 0..=1)]
    host: Option<Option<String>>,
    #[command(flatten)]
    machine: MachineArgs,
    /// Read the settings, discover, print what would be offered, and exit
    #[arg(long)]
    check: bool,
    /// Print the result of --check as JSON
    #[arg(long, requires = "check")]
    json: bool,
    /// Accepted for Spark's scripts; a worker opens no port
    #[arg(short, long)]
    port: Option<String>,
    /// Accepted for Spark's scripts; a worker opens no port
    #[arg(long, value_name = "PORT")]
    webui_port: Option<String>,
    /// Print help; so does -h alone
    #[arg(long, action = clap::ArgAction::Help)]
    help: (),
    #[command(flatten)]
    settings: SettingsArgs,
}

pub(crate) fn main() -> ExitCode {
    conclude(Builder::new_current_thread(), exit::status, worker(WorkerArgs::parse()))
}

#[derive(Serialize)]
struct CheckJson {
    #[serde(flatten)]
    inventory: json::Inventory,
    properties: BTreeMap<String, String>,
}

/// `--check`: discovery with no master and no locks.
fn check(settings: &Settings, format: Format) -> anyhow::Result<u8> {
    WorkerConfig::read(settings)?;
    let properties = settings.properties()?;
    let Examination { inventory, diagnoses } = examine(&settings.worker()?);
    let inventory = inventory?;
    for diagnosis in diagnoses.iter().filter(|it| it.severity > Severity::Ok) {
        console::warn(&diagnosis.text);
    }
    format.print(
        || CheckJson { inventory: v1::Inventory::from(&inventory).into(), properties },
        || tables::inventory(&inventory),
    )?;
    Ok(0)
}

/// All that a worker runs with.
#[derive(Clone)]
struct WorkerConfig {
    settings: WorkerSettings,
    masters: Masters,
    log_format: LogFormat,
}

impl WorkerConfig {
    fn read(all: &Settings) -> anyhow::Result<Self> {
        let masters = all.masters()?;
        for problem in all.spark_homes()?.iter().filter_map(|home| allot_spark::Spark::at(home).err()) {
            console::warn(format_args!(
                "{problem}, so it is passed over for the driver's path (spark.allot.worker.sparkHome)"
            ));
        }
        let mut settings = all.worker()?;
        settings.work_dir = settings.work_dir.or_else(|| service_dir("worker"));
        Ok(Self { settings, masters, log_format: all.log_format()? })
    }

    /// Finds out what is wrong with the settings while the worker that has the old ones still runs.
    async fn read_again(&self, sources: &Sources) -> anyhow::Result<(Self, WorkerOptions)> {
        let next = Self::read(&settings::load(sources)?)?;
        // With other folders it would be another worker, and lose sight of its executors and its claims.
        anyhow::ensure!(
            (&next.settings.work_dir, &next.settings.lock_dir) == (&self.settings.work_dir, &self.settings.lock_dir),
            "spark.allot.worker.dir or spark.allot.worker.lockDir has changed; drain this worker and restart it"
        );
        next.masters.credentials.as_ref().and_then(Credentials::named).transpose().map_err(anyhow::Error::msg)?;
        spawn_blocking(|| Ok(WorkerOptions::tried(&next.settings).map(|options| (next, options))?)).await?
    }

    fn start(&self, options: WorkerOptions) -> anyhow::Result<Worker> {
        let worker = Worker::start(&self.settings, options)?;
        logging::log_everything(self.log_format);
        Ok(worker)
    }
}

fn status_of(worker: &Worker) -> String {
    format!("worker {} offers {}", worker.id(), tables::offer(worker.inventory()))
}

/// A worker reloads by starting over within its process, which touches running work as little as a restart does.
async fn worker(args: WorkerArgs) -> anyhow::Result<u8> {
    if args.host == Some(None) {
        return help::<WorkerArgs>();
    }
    let sources = (args.machine.add_to(args.settings.sources(&[Role::Worker])))
        .master_argument(args.master.as_deref())
        .flag(Role::Worker, "--host", args.host.flatten().as_deref())
        .flag(Role::Worker, "--port", args.port.as_deref())
        .flag(Role::Worker, "--webui-port", args.webui_port.as_deref());
    if args.check {
        return check(&settings::load(&sources)?, Format { json: args.json });
    }
    let mut reloads = Reloads::listen()?;
    let mut config = WorkerConfig::read(&load_and_log(&sources)?)?;
    let (mut worker, mut failure) = (config.start(WorkerOptions::default())?, None);
    let mut stops = Stops::listen(false)?;
    loop {
        let (status, mut next) = (status_of(&worker), None);
        tracing::info!("{status}");
        match failure.take() {
            Some(error) => refuse_reload(&error, &status),
            None => systemd::ready(&status),
        }
        let stop = async {
            while next.is_none() {
                let reload = async {
                    reloads.next().await;
                    config.read_again(&sources).await
                };
                tokio::select! {
                    _ = stops.next() => return,
                    read = reload => match read {
                        Ok(read) => next = Some(read),
                        Err(error) => refuse_reload(&error, &status),
                    },
                }
            }
        };
        let left = tokio::select! {
            left = worker.run(&config.masters, stop) => left?,
            never = systemd::notify_watchdog(async || {}) => match never {},
        };
        let Some((next, options)) = next else {
            tracing::info!("stopped; executors left running: {left}");
            return Ok(0);
        };
        // The old one's tasks let go of what they hold only when the runtime comes to them.
        tokio::task::yield_now().await;
        worker = match next.start(options) {
            Ok(started) => {
                tracing::info!("reloaded the settings");
                config = next;
                started
            }
            Err(error) => {
                failure = Some(error);
                config.start(WorkerOptions::default())?
            }
        };
    }
}
