//! Apptainer's command lines.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::process::Command;

use allot_core::attribute;

use super::runtime::Runtime;
use super::{Container, Task, fully_qualified};
use crate::os::account::Account;

/// Makes an image file at `record`, so that the registry is asked once and not for each task. Apptainer's own cache
/// spares the download.
pub(super) async fn pull(runtime: &Runtime, account: &Account, image: &str, record: &Path) -> io::Result<OsString> {
    if !account.act(|| record.exists())? {
        let draft = record.with_extension(std::process::id().to_string());
        runtime
            .ask(account, &["--silent", "pull", "--force", &draft.to_string_lossy(), &fully_qualified(image)])
            .await?;
        account.act(|| std::fs::rename(&draft, record))??;
    }
    Ok(record.into())
}

/// Apptainer sets variables through a shell script, and sets none if that cannot take one of them.
fn is_shell_name(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    name.first().is_some_and(|first| !first.is_ascii_digit())
        && name.iter().all(|it| it.is_ascii_alphanumeric() || *it == b'_')
}

/// It shares the machine's network, processes, `/dev` and `/tmp`, so a second container serves for `allot exec`.
pub(super) fn exec(container: &Container, mut task: Task<'_>) -> Command {
    let Container { runtime, mounts, .. } = container;
    let mut command = runtime.command();
    command.args(["--silent", "exec", "--cleanenv", "--no-eval", "--no-mount", "home,cwd"]).args(mounts.options());
    // This is the only way to set that variable.
    let home = task.variables.remove(&OsString::from("HOME")).unwrap_or(mounts.home.clone().into());
    command.arg("--home").arg([mounts.home.as_os_str(), &home].join(":".as_ref()));
    command.arg("--pwd").arg(mounts.directory.as_ref().unwrap_or(&mounts.home));
    if task.devices.iter().any(|(device, is_nvidia)| *is_nvidia && device.text(attribute::UUID).is_some()) {
        command.arg("--nv");
    }
    command.envs(
        task.variables
            .into_iter()
            .filter(|(name, _)| is_shell_name(name))
            .map(|(name, value)| (["APPTAINERENV_".into(), name].join("".as_ref()), value)),
    );
    command.args(&runtime.options).arg(&container.image);
    command
}
