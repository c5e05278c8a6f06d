//! The container runtime of this worker, and its commands.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use allot_proto::executor::v1::{ContainerSite, Spec};
use rustix::fs::Access;

use crate::os::account::Account;
use crate::os::program::resolve;

const COMPLAINT_CHARS: usize = 400;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Podman,
    Apptainer,
}

pub(super) struct Runtime {
    pub(super) kind: Kind,
    program: PathBuf,
    /// For all its commands.
    global_options: Vec<String>,
    /// For each container.
    pub(super) options: Vec<String>,
    /// Whether the work's account is another than root.
    pub(super) is_rootless: bool,
    variables: Vec<(OsString, OsString)>,
}

/// Whether the runtime gets this variable from the worker.
fn is_for_runtime(name: &str) -> bool {
    let is_of_a_family = ["CONTAINERS_", "APPTAINER_", "XDG_", "SSL_CERT_"].iter().any(|it| name.starts_with(it));
    is_of_a_family
        || name.to_ascii_lowercase().ends_with("_proxy")
        || ["HOME", "LOGNAME", "PATH", "REGISTRY_AUTH_FILE", "TMPDIR", "USER"].contains(&name)
}

fn variables(account: &Account) -> Vec<(OsString, OsString)> {
    let is_workers_own = account.variables.is_empty();
    let is_writable = |folder: &OsString| account.may(Access::WRITE_OK, folder.as_ref());
    let applies = |(name, value): &(OsString, OsString)| match name.to_str().unwrap_or_default() {
        "TMPDIR" => is_writable(value),
        name if name.starts_with("XDG_") => is_workers_own,
        name => is_for_runtime(name),
    };
    let own = account.variables.iter().map(|(name, value)| (name.into(), value.into()));
    // As in a login, so that this podman and the user's own share their state.
    let of_login = account.act(|| format!("/run/user/{}", rustix::process::geteuid().as_raw()).into()).ok();
    let of_login =
        of_login.filter(|folder| !is_workers_own && is_writable(folder)).map(|it| ("XDG_RUNTIME_DIR".into(), it));
    std::env::vars_os().filter(applies).chain(own).chain(of_login).collect()
}

/// What a command that has succeeded has printed, or else the last line of its complaint.
pub(super) fn printed(Output { status, stdout, stderr }: Output) -> io::Result<String> {
    if status.success() {
        return Ok(String::from_utf8_lossy(&stdout).trim().into());
    }
    let complaint = String::from_utf8_lossy(&stderr).lines().rfind(|line| !line.trim().is_empty()).map(String::from);
    Err(io::Error::other(allot_proto::words::shortened(&complaint.unwrap_or(status.to_string()), COMPLAINT_CHARS)))
}

impl Runtime {
    /// `is_for_path` says that the image is a file or a directory. Fails with the cause and the way out.
    pub(super) fn find(spec: &Spec, account: &Account, is_for_path: bool) -> Result<Self, String> {
        let ContainerSite { runtime: chosen, options } = spec.containers.clone().unwrap_or_default();
        let (worker, search) = (&spec.worker_id, std::env::var_os("PATH").unwrap_or_default());
        let installed = |name: &str| resolve(name.as_ref(), &search, Path::new("/")).filter(|file| file.exists());
        let kind_of = |name: &str| if Path::new(name).ends_with("podman") { Kind::Podman } else { Kind::Apptainer };
        let is_chosen = chosen.first().is_none_or(|name| !is_for_path || kind_of(name) == Kind::Apptainer);
        let (words, options) = if is_chosen { (chosen, options) } else { Default::default() };
        let (names, lack) = match words.first() {
            Some(name) => {
                (vec![name.as_str()], format!("{name}, which spark.allot.worker.containerRuntime names; install it"))
            }
            None if is_for_path => (
                vec!["apptainer"],
                "Apptainer, which an image file needs; install it, or name an image in a registry".into(),
            ),
            None => (vec!["podman", "apptainer"], "podman or Apptainer; install one, or leave --image out".into()),
        };
        let found = names.into_iter().find_map(|name| Some((kind_of(name), installed(name)?)));
        let (kind, program) = found.ok_or_else(|| format!("worker {worker} does not have {lack}"))?;
        let is_rootless = !account.act(|| rustix::process::geteuid().is_root()).map_err(|error| error.to_string())?;
        let global_options = words.into_iter().skip(1).collect();
        Ok(Self { kind, program, global_options, options, is_rootless, variables: variables(account) })
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.env_clear().envs(self.variables.iter().cloned()).current_dir("/").args(&self.global_options);
        if self.kind == Kind::Podman {
            // Either would have systemd move the container out of the executor's cgroup.
            command.args(["--cgroup-manager", "cgroupfs"]).env("DBUS_SESSION_BUS_ADDRESS", "disabled:");
        }
        command
    }

    /// Runs one of its commands to the end under the account, and returns what that has printed.
    pub(super) async fn ask(&self, account: &Account, words: &[&str]) -> io::Result<String> {
        let mut command = tokio::process::Command::from(self.command());
        command.args(words).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        printed(account.act(|| command.spawn())??.wait_with_output().await?)
    }
}
