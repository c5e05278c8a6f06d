//! `spark.allot.worker.resource.NAME.healthScript`.

use std::path::PathBuf;
use std::time::Duration;

use allot_config::Located;
use allot_core::Address;

use crate::DiscoveryError;
use crate::script::{self, Ending};

const REASON_CHARS: usize = 300;

/// Runs the script for one address, and returns the device's fault if it has one. Fails if the script cannot be run.
pub fn check_health(
    script: &Located<PathBuf>,
    address: &Address,
    timeout: Duration,
) -> Result<Option<String>, DiscoveryError> {
    let ran = script::execute(&script.value, &[address.as_str()], timeout);
    let (ending, status, outputs) = ran.map_err(|error| error.at(&script.place))?;
    let last_line = |bytes: &Vec<u8>| {
        let text = String::from_utf8_lossy(bytes);
        Some(text.trim().lines().next_back()?.replace(char::is_control, " ").chars().take(REASON_CHARS).collect())
    };
    Ok(match (ending, status) {
        (Ending::Exited, Some(status)) if status.success() => None,
        (Ending::Exited, Some(status)) => {
            outputs.iter().find_map(last_line).or(Some(format!("its health script failed ({status})")))
        }
        (Ending::TooMuchOutput, _) => Some("its health script printed without end".into()),
        _ => Some(format!("its health script did not end within {timeout:?}")),
    })
}
