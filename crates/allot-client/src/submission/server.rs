//! The options of a command that serves.

use std::time::Duration;

use allot_core::quoted;

use super::Command;

/// A command's ports, its restarts and its health check.
#[derive(Debug, Clone, Default)]
pub struct Server {
    /// It gets a free port for each of these names.
    pub ports: Vec<String>,
    /// Whether it starts again whenever it ends, until it is killed.
    pub restart: bool,
    /// It is ready once this path on its first port answers with 2xx, and starts again when that has stopped.
    pub health_path: Option<String>,
    /// For how long it may fail to answer. The default is 30 seconds.
    pub health_timeout: Option<Duration>,
}

impl Command {
    /// One for each `{port.NAME}` that names no port. It may be the program's own text, so it is no error.
    pub(super) fn port_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for word in self.argv.iter().map(|word| word.to_string_lossy()) {
            let names = word.split("{port.").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
            for name in names.filter(|name| self.server.ports.iter().all(|port| port != name)) {
                warnings.push(format!(
                    "there is no port {}, so its placeholder is passed on as it is; ask for it with --port",
                    quoted(name)
                ));
            }
        }
        warnings
    }
}
