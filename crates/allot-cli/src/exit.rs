//! How a program ends: its message and its exit status.

use std::path::Path;
use std::process::ExitCode;

use allot_client::{BadInput, ClientError};
use allot_config::{ConfigError, MasterAddress, SITE_FILE, TextError};
use allot_devices::DiscoveryError;
use allot_worker::WorkerError;
use tokio::runtime::Builder;

use crate::output::console;

/// 2 for a bad request or setting, 1 for anything else.
pub(crate) fn status(error: &anyhow::Error) -> u8 {
    let is_bad_input = error.is::<BadInput>()
        || error.is::<ConfigError>()
        || error.is::<TextError>()
        || matches!(error.downcast_ref(), Some(allot_spark::SparkError::Usage(_)))
        || error.is::<DiscoveryError>()
        || matches!(error.downcast_ref(), Some(allot_master::MasterError::Certificate(_)))
        || matches!(error.downcast_ref(), Some(ClientError::BadRequest(_) | ClientError::Refused(_)))
        || matches!(
            error.downcast_ref(),
            Some(WorkerError::Discovery(_) | WorkerError::Inventory(_) | WorkerError::Root | WorkerError::Account(_))
        );
    if is_bad_input { 2 } else { 1 }
}

/// Whether nothing says that this machine belongs to a cluster.
fn is_own_guess(masters: &str) -> bool {
    masters == MasterAddress::usual().to_string() && !Path::new(SITE_FILE).exists()
}

/// Runs a program's work to its end, and turns the result into an exit status.
pub(crate) fn conclude(
    mut runtime: Builder,
    failure_status: fn(&anyhow::Error) -> u8,
    work: impl Future<Output = anyhow::Result<u8>>,
) -> ExitCode {
    let result = runtime.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(work);
        // A thread may be blocked on stdin or stdout for ever.
        runtime.shutdown_background();
        result
    });
    ExitCode::from(result.unwrap_or_else(|error| {
        let way_out = match error.downcast_ref() {
            Some(ClientError::Unreachable { masters, .. }) if is_own_guess(masters) => {
                "; start one (`allot local` or `allot-master`), or name yours with --master"
            }
            Some(ClientError::Unreachable { .. }) => {
                "; check that the master there is running or ask its administrator, or name another with --master"
            }
            _ => "",
        };
        console::error(format_args!("{error}{way_out}"));
        failure_status(&error)
    }))
}
