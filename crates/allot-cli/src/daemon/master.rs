//! `allot-master`.

use std::path::PathBuf;
use std::process::ExitCode;

use allot_config::{MasterSettings, Role, Settings, Sources, service_dir, state_dir};
use allot_master::{Controls, Master};
use clap::Parser;
use tokio::runtime::Builder;

use super::systemd::{self, Reloads};
use super::{allocator, help, load_and_log, logging, refuse_reload};
use crate::exit::{self, conclude};
use crate::output::console;
use crate::settings::{self, SettingsArgs};
use crate::signals::Stops;

/// The Allot master: keeps the queue, and places executors on workers.
#[derive(Debug, Parser)]
#[command(name = "allot-master", version, disable_help_flag = true, args_override_self = true)]
pub(crate) struct MasterArgs {
    /// The address to listen on [default: 127.0.0.1]
    #[arg(short = 'h', long, num_args = 0..=1)]
    host: Option<Option<String>>,
    /// The port to listen on; 0 picks a free one [default: 7077]
    #[arg(short, long)]
    port: Option<String>,
    /// The port of the web UI and of /metrics; 0 picks a free one [default: the first that is free from 8080 on]
    #[arg(long, value_name = "PORT")]
    webui_port: Option<String>,
    /// Copy the store and the history to this new file and exit; a master may be running on it
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,
    /// Make the store, which must not exist yet, from this backup and exit
    #[arg(long, value_name = "FILE", conflicts_with = "backup")]
    restore: Option<PathBuf>,
    /// Give the stopped cluster a new key, revoke every token, and exit
    #[arg(long, conflicts_with_all = ["backup", "restore"])]
    replace_key: bool,
    /// Print help; so does -h alone
    #[arg(long, action = clap::ArgAction::Help)]
    help: (),
    #[command(flatten)]
    settings: SettingsArgs,
}

pub(crate) fn main() -> ExitCode {
    allocator::release_large_buffers();
    let mut runtime = Builder::new_multi_thread();
    // Tasks that the engine's thread wakes, such as those that send its answers, wait in the global queue. By default a
    // busy thread looks there so seldom that they would wait behind thousands of connections.
    runtime.global_queue_interval(2);
    conclude(runtime, exit::status, master(MasterArgs::parse()))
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
    let settings = settings::load(sources)?;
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
        let contents = allot_master::back_up(&master_view(&settings::load(&sources)?)?, file).await?;
        console::say(format_args!("wrote {} ({contents})", file.display()));
        return Ok(0);
    } else if let Some(file) = &args.restore {
        let contents = allot_master::restore(&master_view(&settings::load(&sources)?)?, file).await?;
        console::say(format_args!("restored {} ({contents}); now start the master", file.display()));
        return Ok(0);
    } else if args.replace_key {
        let revoked = allot_master::replace_key(master_view(&settings::load(&sources)?)?).await?;
        console::say("the key is replaced; start the master, and give the workers its new worker.token");
        if !revoked.is_empty() {
            console::say(format_args!("these tokens are revoked, and must be made again: {}", revoked.join(", ")));
        }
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
    if let Some(folder) = folder {
        tracing::info!("admin.token and worker.token are in {}", folder.display());
    }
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
        never = systemd::notify_watchdog(async || controls.ping().await) => match never {},
        never = allocator::keep_purging() => match never {},
        () = reload => {}
    }
    tracing::info!("stopped; running work goes on");
    Ok(0)
}
