//! The programs that keep running: `allot-master`, `allot-worker`, and both of them inside one process.

mod allocator;
pub(crate) mod local_cluster;
pub(crate) mod logging;
pub(crate) mod master;
mod systemd;
pub(crate) mod worker;

use allot_config::{LogFormat, Settings, Sources};
use clap::CommandFactory;

use crate::output::console;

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
