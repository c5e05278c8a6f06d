//! Tells a shutdown of the machine from a stop of one service.

use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether systemd is powering off, halting or rebooting. It says `stopping` from the moment that `shutdown.target` is
/// queued, which is before any unit is stopped for it. False where there is no systemd, or it does not answer.
pub(crate) async fn is_under_way() -> bool {
    let mut systemctl = Command::new("systemctl");
    systemctl.arg("is-system-running").env_remove("NOTIFY_SOCKET").stdin(Stdio::null()).kill_on_drop(true);
    // Its status is not 0 in any state but `running`.
    let answer = tokio::time::timeout(ANSWER_TIMEOUT, systemctl.output()).await;
    matches!(answer, Ok(Ok(output)) if output.stdout.trim_ascii() == b"stopping")
}
