//! An account's first podman command leaves a process that all its containers need for as long as they run. No executor
//! may be the one to start it, so the worker does. It goes through our program under another name, because an account
//! could signal a worker that took on its id.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use super::runtime::{Runtime, printed};
use crate::disk::executor_dir;
use crate::os::account::Account;

pub(crate) const PROGRAM_NAME: &str = "allot-podman";
const PATIENCE: Duration = Duration::from_secs(120);

/// For the worker: starts it for the account of the executor with this folder, unless it runs.
pub(crate) async fn start(executors_folder: &Path) -> io::Result<()> {
    let mut command = tokio::process::Command::new("/proc/self/exe");
    command.arg0(PROGRAM_NAME).current_dir(executors_folder).process_group(0).kill_on_drop(true);
    let child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    let hangs = |_| io::Error::other("podman does not answer; try `podman unshare true` under that account");
    printed(tokio::time::timeout(PATIENCE, child.wait_with_output()).await.map_err(hangs)??).map(drop)
}

/// Returns only if podman cannot be started.
pub(crate) fn run() -> io::Result<()> {
    let spec = executor_dir::read_spec(Path::new("."))?;
    let account = Account::of(&spec).map_err(io::Error::other)?;
    let mut command = Runtime::find(&spec, &account, false).map_err(io::Error::other)?.command();
    Err(account.act(|| command.args(["unshare", "true"]).exec())?)
}
