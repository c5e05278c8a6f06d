//! `allot-master` and `allot-worker`.

use std::process::ExitCode;

use allot_config::{Role, state_dir};
use allot_master::Master;
use allot_worker::{Worker, WorkerOptions};
use clap::{CommandFactory, Parser};
use tokio::runtime::Builder;

use crate::args::{self, MasterArgs, WorkerArgs};
use crate::failure::{self, conclude};
use crate::signals::Stops;
use crate::{check, tables, terminal};

/// In Spark `-h` names the host. Without a value it asks for help.
fn help<Args: CommandFactory>() -> anyhow::Result<u8> {
    terminal::print(Args::command().render_help())?;
    Ok(0)
}

/// Runs `allot-master`.
pub fn master_main() -> ExitCode {
    conclude(Builder::new_multi_thread(), failure::status, master(MasterArgs::parse()))
}

async fn master(args: MasterArgs) -> anyhow::Result<u8> {
    if args.host == Some(None) {
        return help::<MasterArgs>();
    }
    let sources = (args.settings.sources(&[Role::Master]))
        .flag(Role::Master, "--host", args.host.flatten().as_deref())
        .flag(Role::Master, "--port", args.port.as_deref())
        .flag(Role::Master, "--webui-port", args.webui_port.as_deref());
    let settings = args::load(&sources)?.master(|_| state_dir().join("master"))?;
    if let Some(file) = &args.backup {
        let contents = allot_master::back_up(&settings, file).await?;
        terminal::say(format_args!("wrote {} ({contents})", file.display()));
        return Ok(0);
    } else if let Some(file) = &args.restore {
        let contents = allot_master::restore(&settings, file).await?;
        terminal::say(format_args!("restored {} ({contents}); now start the master", file.display()));
        return Ok(0);
    }
    terminal::log_everything();
    allot_worker::raise_open_files_limit();
    let stops = Stops::listen(false)?;
    let folder = settings.access.as_ref().and_then(|access| access.folder.clone());
    let master = Master::bind(settings).await?;
    tracing::info!("listening on {}", master.address());
    folder.inspect(|folder| tracing::info!("admin.token and worker.token are in {}", folder.display()));
    master.run(stops.first()).await?;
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
        .unwrap_or_else(|| conclude(Builder::new_current_thread(), failure::status, worker(WorkerArgs::parse())))
}

async fn worker(args: WorkerArgs) -> anyhow::Result<u8> {
    if args.host == Some(None) {
        return help::<WorkerArgs>();
    }
    let sources = (args.machine.add_to(args.settings.sources(&[Role::Worker])))
        .master_argument(args.master.as_deref())
        .flag(Role::Worker, "--host", args.host.flatten().as_deref())
        .flag(Role::Worker, "--port", args.port.as_deref())
        .flag(Role::Worker, "--webui-port", args.webui_port.as_deref());
    let settings = args::load(&sources)?;
    let masters = settings.masters()?;
    for problem in settings.spark_homes()?.iter().filter_map(|home| allot_spark::Spark::at(home).err()) {
        terminal::say(format_args!(
            "warning: {problem}, so it is passed over for the driver's path (spark.allot.worker.sparkHome)"
        ));
    }
    if args.check {
        return check::check(&settings, args.json).map(|()| 0);
    }
    terminal::log_everything();
    let worker = Worker::start(&settings.worker()?, WorkerOptions::default())?;
    let stops = Stops::listen(false)?;
    tracing::info!("worker {} offers {}", worker.id(), tables::offer(worker.inventory()));
    let left = worker.run(&masters, stops.first()).await?;
    tracing::info!("stopped; executors left running: {left}");
    Ok(0)
}
