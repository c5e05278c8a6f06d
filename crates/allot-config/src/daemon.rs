//! What the master and the worker have in common as services.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::keys::{self, ALL};
use crate::{ConfigError, Role, Settings};

/// How a daemon writes its log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LogFormat {
    /// For people.
    Text,
    /// One object on each line.
    Json,
}

/// The folder under which the daemons keep their data by default: `$XDG_STATE_HOME/allot`, else
/// `~/.local/state/allot`.
pub fn state_dir() -> PathBuf {
    let xdg = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let home = || std::env::home_dir().map(|home| home.join(".local/state"));
    xdg.or_else(home).unwrap_or_else(|| "/var/lib".into()).join("allot")
}

/// The folder that systemd has made for a unit with `StateDirectory=allot/DAEMON`. Any other unit's is not ours.
pub fn service_dir(daemon: &str) -> Option<PathBuf> {
    let folder = PathBuf::from(std::env::var_os("STATE_DIRECTORY")?);
    folder.ends_with(format!("allot/{daemon}")).then_some(folder)
}

impl Settings {
    /// How a daemon is to write its log.
    pub fn log_format(&self) -> Result<LogFormat, ConfigError> {
        self.value(&keys::LOG_FORMAT)
    }

    /// The keys that differ from those that a master started with, and that it takes only at a start.
    pub fn needing_restart(&self, at_start: &Self) -> BTreeSet<&'static str> {
        let fixed = ALL.iter().filter(|spec| spec.is_for(&[Role::Master]) && !spec.reloads);
        let value = |settings: &Self, spec: &keys::Spec| {
            settings.entry(spec, "").map(|entry| entry.value.clone()).or(spec.default.map(Into::into))
        };
        fixed.filter(|spec| value(self, spec) != value(at_start, spec)).map(|spec| spec.name).collect()
    }
}
