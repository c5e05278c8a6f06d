//! An application's result as the status of a process.

use allot_core::Exit;
use allot_proto::v1::{Application, ApplicationState};

/// The status for when Allot itself refuses or fails, since every lower one may be the command's.
pub const OWN_FAILURE: u8 = 125;
/// What a shell reports for a process that TERM has ended.
const TERMINATED: u8 = 128 + 15;

/// The status that stands for an application that has ended. It is 0 only if the application has finished, since a
/// command that is killed may save its state and exit with 0 before its work is done.
pub fn exit_status(app: &Application) -> u8 {
    let status = match Exit::from(app.exit.clone().unwrap_or_default()) {
        Exit::Code(code) => code as u8,
        Exit::Signal(signal) => 128 | signal as u8,
        Exit::Cancelled | Exit::TimedOut(_) => TERMINATED,
        Exit::NotStarted(_) | Exit::Failed(_) | Exit::Unhealthy(_) | Exit::Lost(_) => OWN_FAILURE,
    };
    match (status, app.state()) {
        (1.., _) | (0, ApplicationState::Finished) => status,
        (0, ApplicationState::Killed) => TERMINATED,
        (0, _) => OWN_FAILURE,
    }
}
