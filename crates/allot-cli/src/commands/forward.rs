//! `allot forward`: listens on this machine, and carries each connection to a port of running work.

use allot_client::{Client, Part, reason};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::output::console;

#[derive(Debug, Args)]
pub(super) struct ForwardArgs {
    /// The application's id, the number at its end, or the name of one of yours
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    id: String,
    /// The name of its port, after the number to listen on here [default: its first port, on any free number]
    #[arg(value_name = "[LOCAL:]NAME")]
    port: Option<String>,
    /// The port of this task of an array or a job, or of this rank of a gang [default: the first that runs]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    task: Option<u32>,
    /// In this stage of a job
    #[arg(long, value_name = "NAME")]
    stage: Option<String>,
}

/// Returns when the application has ended.
pub(super) async fn forward(client: &Client, ForwardArgs { id, port, task, stage }: ForwardArgs) -> anyhow::Result<()> {
    let forwarder = client.forwarder(&id, port.as_deref(), Part { stage, task, executor: None }).await?;
    let (address, start) = (forwarder.address(), forwarder.start());
    console::say(format_args!(
        "listening on {address} for port {} of {}; Ctrl-C stops this, and leaves that running",
        start.port, start.app_id
    ));
    console::print(address)?;
    let app = forwarder.serve().await?;
    console::say(format_args!("{} has ended: {}", app.id, reason(&app).summary));
    Ok(())
}
