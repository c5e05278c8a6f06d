//! How a program ends: its message and its exit status.

use std::process::ExitCode;

use allot_client::{BadInput, ClientError};
use allot_config::{ConfigError, TextError};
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
        let way_out = error.downcast_ref().map_or("", ClientError::command_line_advice);
        console::error(format_args!("{error}{way_out}"));
        failure_status(&error)
    }))
}
