//! The options that every subcommand of `allot` takes, and the connection that they describe.

use allot_client::{Client, ClientError};
use allot_config::{ConfigError, Masters, Role, Sources};
use clap::Args;

use crate::output::console;
use crate::settings::{self, SettingsArgs};

#[derive(Debug, Args)]
pub(super) struct GlobalOptions {
    /// host:port of the master [default: $ALLOT_MASTER, spark.master, else 127.0.0.1:7077]
    #[arg(long, global = true, help_heading = "Settings")]
    pub(super) master: Option<String>,
    #[command(flatten)]
    pub(super) settings: SettingsArgs,
}

impl GlobalOptions {
    pub(super) fn sources(&self, roles: &[Role]) -> Sources {
        self.settings.sources(roles).flag(Role::Client, "--master", self.master.as_deref())
    }

    pub(super) fn masters(&self) -> Result<Masters, ConfigError> {
        settings::load(&self.sources(&[Role::Client]))?.masters()
    }

    pub(super) async fn connect(&self) -> anyhow::Result<Client> {
        Ok(connect(&self.masters()?).await?)
    }
}

pub(super) async fn connect(masters: &Masters) -> Result<Client, ClientError> {
    Client::connect(masters, |notice| console::say(notice)).await
}
