//! What makes a command a server: its named ports, its health check and its restarts.

use std::collections::BTreeSet;
use std::time::Duration;

use allot_core::{Restart, quoted};

use crate::{Invalid, v1};

const MAX_PORTS: usize = 16;
const MAX_NAME_BYTES: usize = 50;
const MAX_PATH_BYTES: usize = 2000;
const USUAL_HEALTH_TIMEOUT: Duration = Duration::from_secs(30);

/// The variable that has the number of the port with this name.
pub fn port_variable(name: &str) -> String {
    format!("ALLOT_PORT_{}", name.to_ascii_uppercase().replace('-', "_"))
}

/// What stands for that number in an argument.
pub fn port_placeholder(name: &str) -> String {
    format!("{{port.{name}}}")
}

fn check_port_name(name: &str) -> Result<(), Invalid> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    if name.parse::<u16>().is_ok() {
        Err(Invalid(format!(
            "Allot chooses the number of a port; give it a name such as web in place of {name}, \
             and have the program listen on {{port.web}}"
        )))
    } else if name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(is_allowed)
        && name.len() <= MAX_NAME_BYTES
    {
        Ok(())
    } else {
        Err(Invalid(format!(
            "{} cannot name a port; use up to {MAX_NAME_BYTES} letters, digits, '-' and '_', and begin with a letter",
            quoted(name)
        )))
    }
}

impl v1::Command {
    /// When it starts again without using a retry.
    pub fn restart_policy(&self) -> Restart {
        match (self.restart, self.health_path.is_empty()) {
            (true, _) => Restart::Always,
            (false, false) => Restart::WhenUnhealthy,
            (false, true) => Restart::Never,
        }
    }

    /// For how long it may fail its health check once it has been ready.
    pub fn health_timeout(&self) -> Duration {
        Some(Duration::from_millis(self.health_timeout_ms)).filter(|it| !it.is_zero()).unwrap_or(USUAL_HEALTH_TIMEOUT)
    }

    pub(crate) fn check_server(&self) -> Result<(), Invalid> {
        if self.ports.len() > MAX_PORTS {
            return Err(Invalid(format!("a command may have {MAX_PORTS} ports; ask for fewer")));
        }
        let mut variables = BTreeSet::new();
        for name in &self.ports {
            check_port_name(name)?;
            if !variables.insert(port_variable(name)) {
                return Err(Invalid(format!("two ports would be in {}; rename one", port_variable(name))));
            }
        }
        let path = &self.health_path;
        if path.is_empty() {
            Ok(())
        } else if self.ports.is_empty() {
            Err(Invalid("a health check needs a port; ask for one, as in --port web".into()))
        } else if !path.starts_with('/')
            || path.len() > MAX_PATH_BYTES
            || path.parse::<http::uri::PathAndQuery>().is_err()
        {
            Err(Invalid(format!("the health check is {}; write the path of a URL, such as /health", quoted(path))))
        } else {
            Ok(())
        }
    }
}
