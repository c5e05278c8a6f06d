//! `allot local`.

use allot_config::{Role, Settings};
use clap::Args;
use serde::Serialize;

use crate::attach::stdin;
use crate::daemon::local_cluster::LocalCluster;
use crate::daemon::master::announce_web_ui;
use crate::daemon::worker::MachineArgs;
use crate::daemon::{load_and_log, logging};
use crate::output::{console, tables};
use crate::settings::{self, SettingsArgs};
use crate::signals::Stops;

#[derive(Debug, Args)]
pub(super) struct LocalArgs {
    /// Make devices up instead of finding them, as in gpu=4,fpga=2
    #[arg(long, value_name = "NAME=N,...")]
    fake: Option<String>,
    /// The port to listen on; with 0, a free one and nothing is kept [default: 7077]
    #[arg(short, long)]
    port: Option<String>,
    /// The port of the web UI and of /metrics; 0 picks a free one [default: the first that is free from 8080 on]
    #[arg(long, value_name = "PORT")]
    webui_port: Option<String>,
    /// For another program: keep nothing, print the address and a token as JSON, and stop when stdin ends
    #[arg(long, conflicts_with_all = ["port", "webui_port"])]
    private: bool,
    #[command(flatten)]
    machine: MachineArgs,
}

pub(super) async fn local(args: LocalArgs, given: &SettingsArgs) -> anyhow::Result<()> {
    if args.private {
        return private(&settings::load(&args.machine.add_to(given.sources(&[Role::Worker])))?, args.fake.as_deref())
            .await;
    }
    let sources = (args.machine.add_to(given.sources(&[Role::Master, Role::Worker])))
        .flag(Role::Master, "--port", args.port.as_deref())
        .flag(Role::Master, "--webui-port", args.webui_port.as_deref());
    let settings = load_and_log(&sources)?;
    let cluster = LocalCluster::shared(&settings, args.fake.as_deref()).await?;
    let stops = Stops::listen(cluster.is_transient())?;
    announce_web_ui(cluster.master());
    let ready = format!("listening on {}, with {}", cluster.address(), tables::offer(cluster.inventory()));
    let serve = async {
        tracing::info!("{ready}");
        stops.first().await;
        Ok(())
    };
    if let ((), left @ 1..) = cluster.run(serve).await? {
        console::say(format_args!("commands left running: {left}; start `allot local` again to follow or kill them"));
    }
    Ok(())
}

#[derive(Serialize)]
struct Access {
    master: String,
    token: Option<String>,
}

async fn private(settings: &Settings, fake: Option<&str>) -> anyhow::Result<()> {
    logging::log_warnings();
    let cluster = LocalCluster::private(settings, fake, &[], true).await?;
    let stops = Stops::listen(true)?;
    let token = cluster.master().own_tokens().map(|[admin, _worker]| admin.reveal().to_string());
    let access = Access { master: cluster.address().to_string(), token };
    let serve = async {
        console::print(serde_json::to_string(&access)?)?;
        tokio::select! {
            () = stops.first() => {}
            () = stdin::until_closed() => {}
        }
        Ok(())
    };
    cluster.run(serve).await.map(drop)
}
