//! `allot-master` and `allot-worker`.

pub(crate) mod check;
pub(crate) mod local_cluster;
pub(crate) mod logging;
pub(crate) mod systemd;

use std::process::ExitCode;

use allot_config::{
    Credentials, LogFormat, MasterSettings, Masters, Role, Settings, Sources, WorkerSettings, service_dir, state_dir,
};
use allot_master::{Controls, Master};
use allot_worker::{Worker, WorkerOptions};
use clap::{CommandFactory, Parser};
use tokio::runtime::Builder;
use tokio::task::spawn_blocking;

use crate::args::{self, MasterArgs, WorkerArgs};
use crate::daemon::systemd::Reloads;
use crate::exit::{self, conclude};
use crate::output::console;
use crate::output::tables;
use crate::signals::Stops;

/// In Spark `-h` names the host. Without a value it asks for help.
fn help<Args: CommandFactory>() -> anyhow::Result<u8> {
    console::print(Args::command().render_help())?;
    Ok(0)
}

/// Loads a daemon's settings, and begins its log in time for their warnings.
pub(crate) fn load_and_log(sources: &Sources) -> anyhow::Result<Settings> {
    logging::log_everything(LogFormat::Text);
    let settings = Settings::load(sources)?;
    logging::log_everything(settings.log_format()?);
    console::warn_all(settings.warnings());
    Ok(settings)
}

fn refuse_reload(error: &anyhow::Error, status: &str) {
    tracing::error!("the settings stay as they were: {error}");
    systemd::ready(&format!("{status}; the last reload failed: {error}"));
}

/// Runs `allot-master`.
pub fn master_main() -> ExitCode {
    conclude(Builder::new_multi_thread(), exit::status, master(MasterArgs::parse()))
}

fn master_view(settings: &Settings) -> anyhow::Result<MasterSettings> {
    Ok(settings.master(|_| service_dir("master").unwrap_or_else(|| state_dir().join("master")))?)
}

pub(crate) fn announce_web_ui(master: &Master) {
    if let Some(address) = master.web_address() {
        tracing::info!("the web UI is on {address}; `allot ui` prints a link to it");
    }
}

fn reload_master(sources: &Sources, at_start: &Settings, controls: &Controls) -> anyhow::Result<()> {
    let settings = args::load(sources)?;
    let format = settings.log_format()?;
    controls.reload(master_view(&settings)?)?;
    logging::log_everything(format);
    for key in settings.needing_restart(at_start) {
        tracing::warn!("{key} has changed, which takes a restart");
    }
    Ok(())
}

async fn master(args: MasterArgs) -> anyhow::Result<u8> {
    if args.host == Some(None) {
        return help::<MasterArgs>();
    }
    let mut reloads = Reloads::listen()?;
    let sources = (args.settings.sources(&[Role::Master]))
        .flag(Role::Master, "--host", args.host.flatten().as_deref())
        .flag(Role::Master, "--port", args.port.as_deref())
        .flag(Role::Master, "--webui-port", args.webui_port.as_deref());
    if let Some(file) = &args.backup {
        let contents = allot_master::back_up(&master_view(&args::load(&sources)?)?, file).await?;
        console::say(format_args!("wrote {} ({contents})", file.display()));
        return Ok(0);
    } else if let Some(file) = &args.restore {
        let contents = allot_master::restore(&master_view(&args::load(&sources)?)?, file).await?;
        console::say(format_args!("restored {} ({contents}); now start the master", file.display()));
        return Ok(0);
    }
    let at_start = load_and_log(&sources)?;
    let settings = master_view(&at_start)?;
    allot_worker::raise_open_files_limit();
    let stops = Stops::listen(false)?;
    let folder = settings.access.as_ref().and_then(|access| access.folder.clone());
    let master = Master::bind(settings).await?;
    let (status, controls) = (format!("listening on {}", master.address()), master.controls());
    announce_web_ui(&master);
    tracing::info!("{status}");
    folder.inspect(|folder| tracing::info!("admin.token and worker.token are in {}", folder.display()));
    systemd::ready(&status);
    let reload = async {
        loop {
            reloads.next().await;
            match reload_master(&sources, &at_start, &controls) {
                Ok(()) => {
                    tracing::info!("reloaded the settings");
                    systemd::ready(&status);
                }
                Err(error) => refuse_reload(&error, &status),
            }
        }
    };
    tokio::select! {
        ended = master.run(stops.first()) => ended?,
        never = systemd::keep_watch(async || controls.ping().await) => match never {},
        () = reload => {}
    }
    tracing::info!("stopped; running work goes on");
    Ok(0)
}

/// Runs `allot-worker`.
pub fn worker_main() -> ExitCode {
    // A Spark driver on a worker reaches the worker's own program through a link of this name.
    if std::env::args_os().next().is_some_and(|name| std::path::Path::new(&name).ends_with("allot")) {
        return crate::client_main();
    }
    allot_worker::become_executor_if_asked()
        .unwrap_or_else(|| conclude(Builder::new_current_thread(), exit::status, worker(WorkerArgs::parse())))
}

/// All that a worker runs with.
#[derive(Clone)]
struct Charter {
    settings: WorkerSettings,
    masters: Masters,
    log_format: LogFormat,
}

impl Charter {
    fn read(all: &Settings) -> anyhow::Result<Self> {
        let masters = all.masters()?;
        for problem in all.spark_homes()?.iter().filter_map(|home| allot_spark::Spark::at(home).err()) {
            console::say(format_args!(
                "warning: {problem}, so it is passed over for the driver's path (spark.allot.worker.sparkHome)"
            ));
        }
        let mut settings = all.worker()?;
        settings.work_dir = settings.work_dir.or_else(|| service_dir("worker"));
        Ok(Self { settings, masters, log_format: all.log_format()? })
    }

    /// Finds out what is wrong with the settings while the worker that has the old ones still runs.
    async fn read_again(&self, sources: &Sources) -> anyhow::Result<(Self, WorkerOptions)> {
        let next = Self::read(&args::load(sources)?)?;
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
        let settings = args::load(&sources)?;
        return Charter::read(&settings).and_then(|_| check::check(&settings, args.json)).map(|()| 0);
    }
    let mut reloads = Reloads::listen()?;
    let mut charter = Charter::read(&load_and_log(&sources)?)?;
    let (mut worker, mut failure) = (charter.start(WorkerOptions::default())?, None);
    let mut stops = Stops::listen(false)?;
    loop {
        let (status, mut next) = (status_of(&worker), None);
        tracing::info!("{status}");
        failure.take().map_or_else(|| systemd::ready(&status), |error| refuse_reload(&error, &status));
        let stop = async {
            while next.is_none() {
                let reload = async {
                    reloads.next().await;
                    charter.read_again(&sources).await
                };
                tokio::select! {
                    _ = stops.next() => return,
                    read = reload => next = read.inspect_err(|it| refuse_reload(it, &status)).ok(),
                }
            }
        };
        let left = tokio::select! {
            left = worker.run(&charter.masters, stop) => left?,
            never = systemd::keep_watch(async || {}) => match never {},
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
                charter = next;
                started
            }
            Err(error) => {
                failure = Some(error);
                charter.start(WorkerOptions::default())?
            }
        };
    }
}
