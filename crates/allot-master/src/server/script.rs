//! Running one of the site's scripts.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::fs::{Access, access};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::time::timeout;

/// Otherwise a mistake would show only when the script is needed. `key` is the setting that names it.
pub(super) fn warn_unless_executable(script: Option<&Path>, key: &str, consequence: &str) {
    if let Some(script) = script.filter(|it| !it.is_file() || access(*it, Access::EXEC_OK).is_err()) {
        tracing::warn!(
            "{key} is {}, which is not an executable file, so {consequence}; correct the path or its permissions",
            script.display()
        );
    }
}

/// A script, which is killed with its children if it has not been waited for.
struct Script(Child);

impl Drop for Script {
    fn drop(&mut self) {
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// What it prints goes to the master's stderr. Fails with words that follow the script's name.
pub(super) async fn run(command: &mut Command, input: &[u8], patience: Duration) -> Result<(), String> {
    command.stdin(Stdio::piped()).stdout(std::io::stderr()).process_group(0);
    let mut script = Script(command.spawn().map_err(|error| format!("could not be started ({error})"))?);
    let finish = async {
        if let Some(mut stdin) = script.0.stdin.take() {
            // It need not read its input.
            let _ = stdin.write_all(input).await;
        }
        script.0.wait().await
    };
    match timeout(patience, finish).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(format!("ended with {status}")),
        Ok(Err(error)) => Err(format!("could not be waited for ({error})")),
        Err(_) => Err(format!("took longer than {patience:?}")),
    }
}
