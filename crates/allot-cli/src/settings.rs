//! The options by which every program is given settings. Flags that are also settings stay text until then, so that
//! one parser checks them wherever they were written.

use std::path::PathBuf;

use allot_config::{ConfigError, Role, Settings, Sources};
use clap::Args;

use crate::output::console;

#[derive(Debug, Args)]
#[command(next_help_heading = "Settings")]
pub(crate) struct SettingsArgs {
    /// Read this file instead of /etc/allot/allot.conf and $SPARK_CONF_DIR/spark-defaults.conf
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) properties_file: Option<PathBuf>,
    /// Set one key; may repeat. `allot settings` lists them
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    pub(crate) conf: Vec<String>,
}

impl SettingsArgs {
    pub(crate) fn sources(&self, roles: &[Role]) -> Sources {
        Sources::new(roles).environment(self.properties_file.as_deref()).conf(&self.conf)
    }

    /// Without the default files and the variables.
    pub(crate) fn only_given(&self, roles: &[Role]) -> Sources {
        self.properties_file.iter().fold(Sources::new(roles).conf(&self.conf), |sources, path| sources.file(path))
    }
}

/// Loads settings and shows their warnings.
pub(crate) fn load(sources: &Sources) -> Result<Settings, ConfigError> {
    let settings = Settings::load(sources)?;
    console::warn_all(settings.warnings());
    Ok(settings)
}
